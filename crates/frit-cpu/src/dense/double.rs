//! Matrix products of `f64`.
//!
//! As for `f32`, a task packs its columns of `right` into panels and runs the rows of `left` past them. There is no
//! kernel for a few rows or columns, since the compiler makes those products loops.

use std::ops::Range;

use fearless_simd::f64x8;
use fearless_simd::prelude::*;

use super::matrix::{Matrix, even_step, pieces};
use super::plan::Method;
use super::product::{Finished, Product};
use super::tile::TILE_ROWS;
use crate::pool::Pool;
use crate::scratch::Scratch;
use crate::vector::{prefetch, vectorized};

/// The columns of a panel: one cache line, and two registers of AVX2.
const PANEL: usize = 8;

/// The most depth that is summed at a time. A strip of `left` then takes half of L1.
const DEPTH: usize = 384;

/// The elements of `right` that are packed at a time: 256 KB, half of a small L2.
const PACKED: usize = 32 * 1024;

/// The rows multiplied between calls to the epilogue.
const STRIP_ROWS: usize = 8 * TILE_ROWS;

/// As [`matmul`](super::matmul()), for operands and an output of `f64`. The depth must not be 0.
///
/// # Safety
/// As for that function.
pub unsafe fn matmul(pool: &Pool, product: &Product, finished: Finished) {
    Method::Packed.share(pool, pool.threads(), product, |batch, rows, columns| {
        // SAFETY: the block is part of the caller's product, and no other task has any of its output.
        unsafe { multiply_block(product, batch, rows, columns, finished) }
    });
}

unsafe fn multiply_block(
    product: &Product,
    batch: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    finished: Finished,
) {
    let [left, right] = (product.batch_offsets)(batch);
    let (left, right) = (product.left.offset(left), product.right.offset(right));
    let depth_step = even_step(product.depth, product.depth.div_ceil(DEPTH), 1);
    let column_step = even_step(columns.len(), (columns.len() * depth_step).div_ceil(PACKED), PANEL);
    let (_scratch, regions) = Scratch::new([depth_step * column_step, depth_step * STRIP_ROWS].map(|count| 2 * count));
    let [panels, strip] = regions.map(<*mut f32>::cast::<f64>);

    for (column, width) in pieces(columns.len(), column_step).map(|(at, width)| (columns.start + at, width)) {
        for (start, depth) in pieces(product.depth, depth_step) {
            // SAFETY: the piece is part of `right`, and `panels` has room for the largest.
            unsafe { pack::<PANEL>(right.at(start, column), depth, width, panels) };
            for (row, height) in pieces(rows.len(), STRIP_ROWS).map(|(at, height)| (rows.start + at, height)) {
                let out =
                    product.out.cast::<f64>().wrapping_add((batch * product.rows + row) * product.columns + column);
                let tiles = Tiles { width, depth, panels, out, out_stride: product.columns, adds: start > 0 };
                // SAFETY: the pieces are parts of `left` and `out`, and `strip` has room for the largest.
                unsafe { tiles.multiply(left.at(row, start), height, strip) };
                if start + depth == product.depth {
                    finished(batch, row..row + height, column..column + width);
                }
            }
        }
    }
}

/// Copies a block into consecutive `[depth, WIDTH]` panels. In the last, the last column repeats to fill it.
unsafe fn pack<const WIDTH: usize>(source: Matrix, depth: usize, columns: usize, panels: *mut f64) {
    // Contiguous rows are read a few at a time from end to end, and anything else a panel at a time.
    let band = if source.column_stride == 1 { 8 } else { depth };
    vectorized!(_simd => for (first, rows) in pieces(depth, band) {
        // Copies stay in registers, where the originals would be read again after each write.
        let (source, band) = (source, band);
        for (column, width) in pieces(columns, WIDTH) {
            let corner = source.data.cast::<f64>().wrapping_offset(column as isize * source.column_stride);
            let panel = panels.wrapping_add(column * depth).cast::<[f64; WIDTH]>();
            // SAFETY: only the block's own columns are read, and one row of a panel is written for each of its rows.
            unsafe {
                if source.column_stride == 1 && width == WIDTH {
                    for row in first..first + rows {
                        prefetch(corner.wrapping_offset((row + band) as isize * source.row_stride));
                        *panel.add(row) = *corner.offset(row as isize * source.row_stride).cast();
                    }
                    continue;
                }
                for row in first..first + rows {
                    for lane in 0..WIDTH {
                        let offset = lane.min(width - 1) as isize * source.column_stride;
                        (*panel.add(row))[lane] = *corner.offset(row as isize * source.row_stride + offset);
                    }
                }
            }
        }
    })
}

/// Packed columns of `right`, and where their products go.
struct Tiles {
    width: usize,
    depth: usize,
    panels: *const f64,
    out: *mut f64,
    out_stride: usize,
    /// Whether the output holds sums already.
    adds: bool,
}

impl Tiles {
    /// Multiplies `height` rows of `left`, which are first copied to `spare` unless they are contiguous.
    unsafe fn multiply(&self, left: Matrix, height: usize, spare: *mut f64) {
        // SAFETY: the caller's promise. Past the last row it repeats, and its sums are dropped.
        unsafe {
            if left.column_stride != 1 {
                pack::<TILE_ROWS>(left.transposed(), self.depth, height, spare);
            }
            vectorized!(simd => for (row, count) in pieces(height, TILE_ROWS) {
                let mut rows = [left.data.cast::<f64>(); TILE_ROWS];
                if left.column_stride == 1 {
                    for (index, start) in rows.iter_mut().enumerate() {
                        *start = start.offset((row + index.min(count - 1)) as isize * left.row_stride);
                    }
                    self.strip(simd, rows, 1, row, count);
                } else {
                    for (index, start) in rows.iter_mut().enumerate() {
                        *start = spare.add(row * self.depth + index);
                    }
                    self.strip(simd, rows, TILE_ROWS, row, count);
                }
            })
        }
    }

    /// One row of tiles, whose factors are `stride` apart in each of `rows`. It writes `count` rows from `first` on.
    #[inline(always)]
    unsafe fn strip<S: Simd>(&self, simd: S, rows: [*const f64; TILE_ROWS], stride: usize, first: usize, count: usize) {
        for (column, width) in pieces(self.width, PANEL) {
            let mut sums = [f64x8::splat(simd, 0.0); TILE_ROWS];
            // SAFETY: every step is below `depth`, and only the rows and columns that the output has are written.
            unsafe {
                let (panel, out) =
                    (self.panels.add(column * self.depth), self.out.add(first * self.out_stride + column));
                for row in 0..TILE_ROWS {
                    prefetch(out.wrapping_add(row * self.out_stride + PANEL - 1));
                }
                for step in 0..self.depth {
                    let weights = f64x8::simd_from(simd, *panel.cast::<[f64; PANEL]>().add(step));
                    for row in 0..TILE_ROWS {
                        sums[row] = f64x8::splat(simd, *rows[row].add(step * stride)).mul_add(weights, sums[row]);
                    }
                }
                for (row, &sum) in sums.iter().enumerate() {
                    let target = out.wrapping_add(row * self.out_stride);
                    if row < count && width == PANEL {
                        let target = target.cast::<[f64; PANEL]>();
                        *target = if self.adds { sum + f64x8::simd_from(simd, *target) } else { sum }.into();
                    } else if row < count {
                        for (lane, sum) in sum.to_array().into_iter().enumerate() {
                            if lane < width {
                                *target.add(lane) = if self.adds { sum + *target.add(lane) } else { sum };
                            }
                        }
                    }
                }
            }
        }
    }
}
