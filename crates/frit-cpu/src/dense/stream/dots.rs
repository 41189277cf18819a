//! For weights that are contiguous along the depth: each output is the dot product of a row and a run.

use fearless_simd::f32x4;
use fearless_simd::prelude::*;

use super::{GROUP, Operands, WIDTH, add_column, lone, sum_lanes};
use crate::dense::matrix::{Shape, pieces};
use crate::scratch::LINE_BYTES;
use crate::vector::{Element, Floats, Lookahead, with_widest};

/// The weights that all groups of rows use before moving on, and so how far ahead to prefetch: a small part of L1.
const BLOCK_BYTES: usize = 4096;

/// Runs of at least this length are worth following as separate streams.
const LONG_RUN_BYTES: usize = 512;

impl<E: Element> Operands<E> {
    #[inline(never)]
    pub(super) unsafe fn add_dots(self, Shape { rows, columns, depth }: Shape) {
        let (groups, run_bytes) = (rows.div_ceil(GROUP), depth * size_of::<E>());
        if rows == 1 && depth >= lone::LEAST_DEPTH {
            // SAFETY: the caller's promise.
            return unsafe { self.add_lone_dots(columns, depth) };
        }
        // A single group waits for memory, and its tile reads several runs at once. Those arrive soonest as long streams,
        // so each tile takes a run from every quarter of the weights.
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
            totals[row] = sum_lanes(simd, [a.folded(), b.folded(), c.folded(), d.folded()]);
        }
        totals
    }
}
