//! Products of a few rows by weights that are read once, straight from where they lie.

use fearless_simd::prelude::*;
use fearless_simd::{f32x4, f32x8};

use super::matrix::{Matrix, Shape, Target, pieces};
use super::pack::pack;
use super::scratch::Scratch;
use super::simd::{Element, LANES, prefetch, store, store_first, vectorized, with_element};
use super::transpose::transpose_quarters;

/// The most rows that meet a vector of weights at once. With [`WIDTH`], that is 12 sums, 3 factors and 1 vector of
/// weights: all 16 registers of AVX2.
const GROUP: usize = 3;

/// The vectors of weights in one step.
const WIDTH: usize = 4;

/// How far ahead of the reads to prefetch: more than memory delivers within its latency, and a small part of L1.
const BYTES_AHEAD: isize = 2048;

/// How many contiguous rows of weights are read side by side. More would overflow a set of L1 when their stride is a
/// power of two.
const STREAMS: usize = 8;

/// The side of the squares in which weights with no unit stride are gathered: 16 KB, half of L1.
const GATHERED: usize = 64;

/// Adds the product of `left`, which is f32 with contiguous rows, and `weights` to `out`.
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

/// An address to prefetch, and how far it moves with each step of a kernel.
struct Lookahead {
    address: *const u8,
    step: usize,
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
    unsafe fn add_dots(self, shape: Shape) {
        let groups = shape.rows.div_ceil(GROUP);
        // Dense weights are prefetched in one line, at a pace spread evenly over the groups that reuse them.
        let dense = self.run_stride == shape.depth as isize;
        let step = if dense { (WIDTH * LANES * size_of::<E>()).div_ceil(groups) } else { 0 };
        vectorized!(simd => for (column, count) in pieces(shape.columns, WIDTH) {
            // Past the last column the last run repeats, and its sums are dropped.
            let mut runs = [self.weights; WIDTH];
            for (index, run) in runs.iter_mut().enumerate() {
                *run = self.run(column + index.min(count - 1));
            }
            let address = self.run(column + WIDTH).cast::<u8>().wrapping_offset(BYTES_AHEAD);
            let mut ahead = Lookahead { address, step };
            for (row, rows) in pieces(shape.rows, GROUP) {
                let group = Self { left: self.left_row(row), out: self.out.at(row, column), ..self };
                // SAFETY: the group has `rows` rows and `count` columns of the caller's.
                unsafe {
                    match rows {
                        1 => group.dot_tile::<_, 1>(simd, runs, count, shape.depth, &mut ahead),
                        2 => group.dot_tile::<_, 2>(simd, runs, count, shape.depth, &mut ahead),
                        _ => group.dot_tile::<_, GROUP>(simd, runs, count, shape.depth, &mut ahead),
                    }
                }
            }
        })
    }

    #[inline(always)]
    unsafe fn dot_tile<S: Simd, const ROWS: usize>(
        self,
        simd: S,
        runs: [*const E; WIDTH],
        columns: usize,
        depth: usize,
        ahead: &mut Lookahead,
    ) {
        let zero = f32x8::splat(simd, 0.0);
        let (mut sums, mut factors) = ([[zero; WIDTH]; ROWS], [zero; ROWS]);
        let rest = depth % LANES;
        // SAFETY: whole vectors and then `rest` elements make up `depth`, which the rows and the runs all have.
        unsafe {
            for vector in 0..depth / LANES {
                prefetch(ahead.address);
                if size_of::<E>() == size_of::<f32>() {
                    prefetch(ahead.address.wrapping_add(64));
                }
                ahead.address = ahead.address.wrapping_add(ahead.step);
                for (row, factor) in factors.iter_mut().enumerate() {
                    *factor = f32::load(simd, self.left_row(row).add(vector * LANES));
                }
                for (index, run) in runs.iter().enumerate() {
                    add_column(&mut sums, index, &factors, E::load(simd, run.add(vector * LANES)));
                }
            }
            if rest > 0 {
                for (row, factor) in factors.iter_mut().enumerate() {
                    *factor = f32::load_first(simd, self.left_row(row).add(depth - rest), rest);
                }
                for (index, run) in runs.iter().enumerate() {
                    add_column(&mut sums, index, &factors, E::load_first(simd, run.add(depth - rest), rest));
                }
            }
        }
        for (row, &sums) in sums.iter().enumerate() {
            let [a, b, c, d] = transpose_quarters(simd, sums);
            let (low, high) = ((a + b) + (c + d)).split();
            let (totals, target) = (low + high, self.out.at(row, 0).data);
            // SAFETY: the output has `columns` columns here.
            unsafe {
                if columns == WIDTH {
                    let target = target.cast::<[f32; WIDTH]>();
                    *target = (totals + f32x4::simd_from(simd, *target)).to_array();
                } else {
                    store_first(target, totals.combine(totals) + f32::load_first(simd, target, columns), columns);
                }
            }
        }
    }

    /// For weights that are contiguous along the columns: each row of the output gains a multiple of every run.
    #[inline(never)]
    unsafe fn add_rows(self, shape: Shape) {
        let streams = STREAMS;
        vectorized!(simd => for (start, depth) in pieces(shape.depth, streams) {
            for (row, rows) in pieces(shape.rows, GROUP) {
                let left = self.left_row(row).wrapping_add(start);
                let group = Self { left, weights: self.run(start), out: self.out.at(row, 0), ..self };
                // SAFETY: the group has `rows` rows and `depth` runs of the caller's.
                unsafe {
                    match rows {
                        1 => group.row_tiles::<_, 1>(simd, shape.columns, depth),
                        2 => group.row_tiles::<_, 2>(simd, shape.columns, depth),
                        _ => group.row_tiles::<_, GROUP>(simd, shape.columns, depth),
                    }
                }
            }
        })
    }

    #[inline(always)]
    unsafe fn row_tiles<S: Simd, const ROWS: usize>(self, simd: S, columns: usize, depth: usize) {
        let zero = f32x8::splat(simd, 0.0);
        let whole = columns - columns % (WIDTH * LANES);
        for (column, _) in pieces(whole, WIDTH * LANES) {
            let mut sums = [[zero; WIDTH]; ROWS];
            // SAFETY: the tile ends at or before `whole`, in the runs and in the output.
            unsafe {
                for step in 0..depth {
                    let (factors, run) = (self.factors(simd, step), self.run(step).add(column));
                    let upcoming = run.wrapping_offset(depth as isize * self.run_stride);
                    prefetch(upcoming);
                    if size_of::<E>() == size_of::<f32>() {
                        prefetch(upcoming.wrapping_byte_add(64));
                    }
                    for index in 0..WIDTH {
                        add_column(&mut sums, index, &factors, E::load(simd, run.add(index * LANES)));
                    }
                }
                for (row, sums) in sums.iter().enumerate() {
                    for (index, &sum) in sums.iter().enumerate() {
                        let target = self.out.at(row, column + index * LANES).data;
                        store(target, sum + f32::load(simd, target));
                    }
                }
            }
        }
        for (column, count) in pieces(columns - whole, LANES) {
            let mut sums = [[zero; 1]; ROWS];
            // SAFETY: the runs and the output have `count` columns here.
            unsafe {
                for step in 0..depth {
                    let run = self.run(step).add(whole + column);
                    let weights = if count == LANES { E::load(simd, run) } else { E::load_first(simd, run, count) };
                    add_column(&mut sums, 0, &self.factors(simd, step), weights);
                }
                for (row, &[sum]) in sums.iter().enumerate() {
                    let target = self.out.at(row, whole + column).data;
                    store_first(target, sum + f32::load_first(simd, target, count), count);
                }
            }
        }
    }

    /// One column of `left`, each element across all lanes.
    #[inline(always)]
    unsafe fn factors<S: Simd, const ROWS: usize>(self, simd: S, column: usize) -> [f32x8<S>; ROWS] {
        let mut factors = [f32x8::splat(simd, 0.0); ROWS];
        for (row, factor) in factors.iter_mut().enumerate() {
            // SAFETY: the caller's column has `ROWS` rows.
            *factor = f32x8::splat(simd, unsafe { *self.left_row(row).add(column) });
        }
        factors
    }
}

/// Adds each row's factor times `weights` to that row's sum in `column`.
#[inline(always)]
fn add_column<S: Simd, const ROWS: usize, const COLUMNS: usize>(
    sums: &mut [[f32x8<S>; COLUMNS]; ROWS],
    column: usize,
    factors: &[f32x8<S>; ROWS],
    weights: f32x8<S>,
) {
    for row in 0..ROWS {
        sums[row][column] = factors[row].mul_add(weights, sums[row][column]);
    }
}
