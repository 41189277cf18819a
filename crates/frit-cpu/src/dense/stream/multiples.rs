//! For weights that are contiguous along the columns: each row of the output gains a multiple of every run.

use fearless_simd::prelude::*;

use super::{GROUP, Operands, WIDTH, add_column};
use crate::dense::matrix::{Shape, pieces};
use crate::vector::{Element, Floats, prefetch_lines, with_widest};

/// How many contiguous rows of weights are read side by side. More would overflow a set of L1 when their stride is a
/// power of two.
const STREAMS: usize = 8;

/// Short runs, such as the values of attention, are prefetched at least this far ahead.
const AHEAD_BYTES: usize = 4096;

impl<E: Element> Operands<E> {
    #[inline(never)]
    pub(super) unsafe fn add_multiples(self, shape: Shape) {
        let runs_ahead = (AHEAD_BYTES / (shape.columns * size_of::<E>()).max(1)).max(STREAMS);
        let ahead = (runs_ahead as isize).wrapping_mul(self.run_stride);
        with_widest!(simd, Vector => for (start, depth) in pieces(shape.depth, STREAMS) {
            for (row, rows) in pieces(shape.rows, GROUP) {
                let left = self.left_row(row).wrapping_add(start);
                let group = Self { left, weights: self.run(start), out: self.out.at(row, 0), ..self };
                // SAFETY: the group has `rows` rows and `depth` runs of the caller's.
                unsafe {
                    match rows {
                        1 => group.row_tiles::<_, Vector<_>, 1>(simd, shape.columns, depth, ahead),
                        2 => group.row_tiles::<_, Vector<_>, 2>(simd, shape.columns, depth, ahead),
                        _ => group.row_tiles::<_, Vector<_>, GROUP>(simd, shape.columns, depth, ahead),
                    }
                }
            }
        })
    }

    /// `ahead` is how many elements ahead to prefetch.
    #[inline(always)]
    unsafe fn row_tiles<S: Simd, V: Floats<S>, const ROWS: usize>(
        self,
        simd: S,
        columns: usize,
        depth: usize,
        ahead: isize,
    ) {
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
                        prefetch_lines(run.wrapping_offset(ahead), WIDTH * V::LEN * size_of::<E>());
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
