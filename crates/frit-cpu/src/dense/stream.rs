//! Products of a few rows by weights that are read once, straight from where they lie.

use fearless_simd::f32x4;
use fearless_simd::prelude::*;

use super::matrix::{Matrix, Shape, Target, pieces};
use super::pack::pack;
use crate::scratch::{LINE_BYTES, Scratch};
use crate::vector::transpose::transpose_quarters;
use crate::vector::{Element, Floats, Lookahead, prefetch, with_element, with_widest};

/// The most rows that meet a vector of weights at once. With [`WIDTH`], that is 12 sums, 3 factors and 1 vector of
/// weights: all 16 registers of AVX2.
pub const GROUP: usize = 3;

/// The vectors of weights in one step.
pub const WIDTH: usize = 4;

/// The weights that all groups of rows use before moving on, and so how far ahead to prefetch: a small part of L1.
const BLOCK_BYTES: usize = 4096;

/// Runs of at least this length are worth following as separate streams.
const LONG_RUN_BYTES: usize = 512;

/// How many contiguous rows of weights are read side by side. More would overflow a set of L1 when their stride is a
/// power of two.
const STREAMS: usize = 8;

/// The side of the squares in which weights with no unit stride are gathered: 16 KB, half of L1.
const GATHERED: usize = 64;

/// Adds the product of `left`, which is f32 with contiguous rows, and `weights` to `out`.
///
/// Unless the weights are contiguous along the depth, the terms join `out` one by one, in the order of a register tile.
///
/// # Safety
/// All three must be valid for `shape`, and `out` must be initialised and overlap neither operand.
pub unsafe fn add_product(shape: Shape, left: Matrix, weights: Matrix, out: Target) {
    // SAFETY: the caller's promise. Each gathered square is part of `weights`, and fits its buffer.
    unsafe {
        if weights.row_stride == 1 {
            with_element!(weights.dtype, E => Operands::<E>::new(left, weights, out).add_dots(shape))
        } else if weights.column_stride == 1 {
            with_element!(weights.dtype, E => Operands::<E>::new(left, weights.transposed(), out).add_rows(shape))
        } else {
            let (_scratch, [data]) = Scratch::new([GATHERED * GATHERED]);
            let square = Target { data, row_stride: GATHERED };
            for (column, columns) in pieces(shape.columns, GATHERED) {
                for (start, depth) in pieces(shape.depth, GATHERED) {
                    pack(weights.at(start, column), depth, columns, square);
                    let shape = Shape { columns, depth, ..shape };
                    add_product(shape, left.at(0, start), square.as_matrix(), out.at(0, column));
                }
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Operands<E> {
    left: *const f32,
    left_stride: isize,
    weights: *const E,
    /// From one contiguous run of weights to the next.
    run_stride: isize,
    out: Target,
}

impl<E: Element> Operands<E> {
    /// The columns of `runs` are contiguous.
    fn new(left: Matrix, runs: Matrix, out: Target) -> Self {
        let (left_stride, run_stride) = (left.row_stride, runs.column_stride);
        Self { left: left.data.cast(), left_stride, weights: runs.data.cast(), run_stride, out }
    }

    #[inline(always)]
    fn left_row(self, row: usize) -> *const f32 {
        self.left.wrapping_offset(row as isize * self.left_stride)
    }

    #[inline(always)]
    fn run(self, index: usize) -> *const E {
        self.weights.wrapping_offset(index as isize * self.run_stride)
    }

    /// For weights that are contiguous along the depth: each output is the dot product of a row and a run.
    #[inline(never)]
    unsafe fn add_dots(self, Shape { rows, columns, depth }: Shape) {
        let (groups, run_bytes) = (rows.div_ceil(GROUP), depth * size_of::<E>());
        // A single group waits for memory, which is fastest when asked for a few long streams and given no hints. So
        // each tile takes a run from every quarter of the weights.
        if groups == 1 && run_bytes >= LONG_RUN_BYTES {
            let shape = Shape { rows, columns, depth };
            // SAFETY: the caller's promise.
            return unsafe { self.add_dot_group(shape, columns.div_ceil(WIDTH), &mut Lookahead::idle()) };
        }
        // Otherwise the next block is prefetched, at a pace spread evenly over the groups that share this one.
        let dense = self.run_stride == depth as isize;
        for (column, columns) in pieces(columns, (BLOCK_BYTES / run_bytes.max(1)).max(1).next_multiple_of(WIDTH)) {
            let step = if dense { LINE_BYTES.div_ceil(groups) } else { 0 };
            let mut ahead = Lookahead { address: self.run(column + if dense { columns } else { 0 }).cast(), step };
            for (row, rows) in pieces(rows, GROUP) {
                let (left, weights, out) = (self.left_row(row), self.run(column), self.out.at(row, column));
                // SAFETY: the group has `rows` rows and `columns` columns of the caller's.
                unsafe {
                    Self { left, weights, out, ..self }.add_dot_group(Shape { rows, columns, depth }, 1, &mut ahead)
                };
            }
        }
    }

    /// At most [`GROUP`] rows, in tiles whose columns are `spacing` apart: either 1, or a quarter of them rounded up.
    #[inline(never)]
    unsafe fn add_dot_group(&self, shape: Shape, spacing: usize, ahead: &mut Lookahead) {
        // SAFETY: the caller's promise.
        with_widest!(simd, Vector => unsafe {
            match shape.rows {
                1 => self.dot_tiles::<_, Vector<_>, 1>(simd, shape, spacing, ahead),
                2 => self.dot_tiles::<_, Vector<_>, 2>(simd, shape, spacing, ahead),
                _ => self.dot_tiles::<_, Vector<_>, GROUP>(simd, shape, spacing, ahead),
            }
        })
    }

    #[inline(always)]
    unsafe fn dot_tiles<S: Simd, V: Floats<S>, const ROWS: usize>(
        self,
        simd: S,
        shape: Shape,
        spacing: usize,
        ahead: &mut Lookahead,
    ) {
        let mut lookahead = *ahead;
        for tile in 0..shape.columns.div_ceil(WIDTH) {
            let first = if spacing == 1 { tile * WIDTH } else { tile };
            // Past the last column the last run repeats, and its sums are dropped.
            let mut runs = [self.weights; WIDTH];
            for (index, run) in runs.iter_mut().enumerate() {
                *run = self.run((first + index * spacing).min(shape.columns - 1));
            }
            // SAFETY: the runs are the caller's, and only columns that the output has are written.
            unsafe {
                let totals = self.dots::<S, V, ROWS>(simd, runs, shape.depth, &mut lookahead);
                for (row, &totals) in totals.iter().enumerate() {
                    if spacing == 1 && first + WIDTH <= shape.columns {
                        let target = self.out.at(row, first).data.cast::<[f32; WIDTH]>();
                        *target = (totals + f32x4::simd_from(simd, *target)).to_array();
                        continue;
                    }
                    for index in 0..WIDTH {
                        if first + index * spacing < shape.columns {
                            *self.out.at(row, first + index * spacing).data += totals[index];
                        }
                    }
                }
            }
        }
        *ahead = lookahead;
    }

    /// The dot product of each row with each run.
    #[inline(always)]
    unsafe fn dots<S: Simd, V: Floats<S>, const ROWS: usize>(
        self,
        simd: S,
        runs: [*const E; WIDTH],
        depth: usize,
        ahead: &mut Lookahead,
    ) -> [f32x4<S>; ROWS] {
        let zero = V::splat(simd, 0.0);
        let (mut sums, mut factors) = ([[zero; WIDTH]; ROWS], [zero; ROWS]);
        let rest = depth % V::LEN;
        // SAFETY: whole vectors and then `rest` elements make up `depth`, which the rows and the runs all have.
        unsafe {
            for vector in 0..depth / V::LEN {
                for _ in 0..WIDTH * V::LEN * size_of::<E>() / LINE_BYTES {
                    ahead.advance();
                }
                for (row, factor) in factors.iter_mut().enumerate() {
                    *factor = V::read(simd, self.left_row(row).add(vector * V::LEN));
                }
                for (index, run) in runs.iter().enumerate() {
                    add_column(&mut sums, index, &factors, V::read(simd, run.add(vector * V::LEN)));
                }
            }
            if rest > 0 {
                for (row, factor) in factors.iter_mut().enumerate() {
                    *factor = V::read_first(simd, self.left_row(row).add(depth - rest), rest);
                }
                for (index, run) in runs.iter().enumerate() {
                    add_column(&mut sums, index, &factors, V::read_first(simd, run.add(depth - rest), rest));
                }
            }
        }
        let mut totals = [f32x4::splat(simd, 0.0); ROWS];
        for row in 0..ROWS {
            let [a, b, c, d] = sums[row];
            let [a, b, c, d] = transpose_quarters(simd, [a.folded(), b.folded(), c.folded(), d.folded()]);
            let (low, high) = ((a + b) + (c + d)).split();
            totals[row] = low + high;
        }
        totals
    }

    /// For weights that are contiguous along the columns: each row of the output gains a multiple of every run.
    #[inline(never)]
    unsafe fn add_rows(self, shape: Shape) {
        with_widest!(simd, Vector => for (start, depth) in pieces(shape.depth, STREAMS) {
            for (row, rows) in pieces(shape.rows, GROUP) {
                let left = self.left_row(row).wrapping_add(start);
                let group = Self { left, weights: self.run(start), out: self.out.at(row, 0), ..self };
                // SAFETY: the group has `rows` rows and `depth` runs of the caller's.
                unsafe {
                    match rows {
                        1 => group.row_tiles::<_, Vector<_>, 1>(simd, shape.columns, depth),
                        2 => group.row_tiles::<_, Vector<_>, 2>(simd, shape.columns, depth),
                        _ => group.row_tiles::<_, Vector<_>, GROUP>(simd, shape.columns, depth),
                    }
                }
            }
        })
    }

    #[inline(always)]
    unsafe fn row_tiles<S: Simd, V: Floats<S>, const ROWS: usize>(self, simd: S, columns: usize, depth: usize) {
        let zero = V::splat(simd, 0.0);
        let whole = columns - columns % (WIDTH * V::LEN);
        for (column, _) in pieces(whole, WIDTH * V::LEN) {
            let mut sums = [[zero; WIDTH]; ROWS];
            // SAFETY: the tile ends at or before `whole`, in the runs and in the output.
            unsafe {
                for (row, sums) in sums.iter_mut().enumerate() {
                    for (index, sum) in sums.iter_mut().enumerate() {
                        *sum = V::read(simd, self.out.at(row, column + index * V::LEN).data);
                    }
                }
                for step in 0..depth {
                    let (factors, run) = (self.factors(simd, step), self.run(step).add(column));
                    // Hints speed halves up by a tenth, and slow floats down by as much.
                    if size_of::<E>() < size_of::<f32>() {
                        for line in 0..WIDTH * V::LEN * size_of::<E>() / LINE_BYTES {
                            let ahead = run.wrapping_offset(STREAMS as isize * self.run_stride);
                            prefetch(ahead.wrapping_byte_add(line * LINE_BYTES));
                        }
                    }
                    for index in 0..WIDTH {
                        add_column(&mut sums, index, &factors, V::read(simd, run.add(index * V::LEN)));
                    }
                }
                for (row, sums) in sums.iter().enumerate() {
                    for (index, &sum) in sums.iter().enumerate() {
                        sum.write(self.out.at(row, column + index * V::LEN).data);
                    }
                }
            }
        }
        for (column, count) in pieces(columns - whole, V::LEN) {
            let mut sums = [[zero; 1]; ROWS];
            // SAFETY: the runs and the output have `count` columns here.
            unsafe {
                for (row, [sum]) in sums.iter_mut().enumerate() {
                    *sum = V::read_first(simd, self.out.at(row, whole + column).data, count);
                }
                for step in 0..depth {
                    let run = self.run(step).add(whole + column);
                    let weights = V::read_first(simd, run, count);
                    add_column(&mut sums, 0, &self.factors(simd, step), weights);
                }
                for (row, &[sum]) in sums.iter().enumerate() {
                    sum.write_first(self.out.at(row, whole + column).data, count);
                }
            }
        }
    }

    /// One column of `left`, each element across all lanes.
    #[inline(always)]
    unsafe fn factors<S: Simd, V: Floats<S>, const ROWS: usize>(self, simd: S, column: usize) -> [V; ROWS] {
        let mut factors = [V::splat(simd, 0.0); ROWS];
        for (row, factor) in factors.iter_mut().enumerate() {
            // SAFETY: the caller's column has `ROWS` rows.
            *factor = V::splat(simd, unsafe { *self.left_row(row).add(column) });
        }
        factors
    }
}

/// Adds each row's factor times `weights` to that row's sum in `column`.
#[inline(always)]
pub fn add_column<S: Simd, V: Floats<S>, const ROWS: usize, const COLUMNS: usize>(
    sums: &mut [[V; COLUMNS]; ROWS],
    column: usize,
    factors: &[V; ROWS],
    weights: V,
) {
    for row in 0..ROWS {
        sums[row][column] = factors[row].mul_add(weights, sums[row][column]);
    }
    if ROWS * COLUMNS == GROUP * WIDTH {
        for row in sums {
            row[column] = row[column].settled();
        }
    }
}
