//! The register-blocked microkernel: rows of f32 by packed panels.

use fearless_simd::f32x8;
use fearless_simd::prelude::*;

use super::matrix::{Matrix, Shape, Target, pieces};
use super::simd::{Element, LANES, prefetch, store, store_first, vectorized};

/// The rows of a tile. On AVX2, 6 by 2 vectors of sums, 2 of the panel and 1 broadcast take 15 of the 16 registers.
pub const TILE_ROWS: usize = 6;

/// The columns of a tile, and of a packed panel.
pub const PANEL: usize = 2 * LANES;

/// Steps of depth in one turn of the inner loop.
const UNROLL: usize = 4;

/// What becomes of the values already in the output.
#[derive(Clone, Copy, PartialEq)]
pub enum Write {
    Replace,
    Add,
}

/// Multiplies `left`, which is f32 with any strides, by `panels` as [`pack_panels`](super::pack::pack_panels) lays
/// them out. Each element is summed in order of depth, wherever it falls in a tile.
///
/// # Safety
/// All three must be valid for `shape`, and `out` must overlap neither operand.
#[inline(never)]
pub unsafe fn multiply(shape: Shape, left: Matrix, panels: *const f32, out: Target, write: Write) {
    // SAFETY: the caller's promise.
    vectorized!(simd => unsafe { multiply_strips(simd, shape, left, panels, out, write) })
}

#[inline(always)]
unsafe fn multiply_strips<S: Simd>(simd: S, shape: Shape, left: Matrix, panels: *const f32, out: Target, write: Write) {
    let mut row = 0;
    while row < shape.rows {
        // A tile of under four rows has too few sums to hide their latency, so the last two share their rows.
        let rows = match shape.rows - row {
            remaining @ 7..=9 => remaining.div_ceil(2),
            remaining => remaining.min(TILE_ROWS),
        };
        let data = left.data.cast::<f32>().wrapping_offset(row as isize * left.row_stride).cast();
        let (left, out) = (Matrix { data, ..left }, out.at(row, 0));
        // SAFETY: the strip has `rows` rows of the caller's.
        unsafe {
            match rows {
                1 => strip::<S, 1>(simd, shape, left, panels, out, write),
                2 => strip::<S, 2>(simd, shape, left, panels, out, write),
                3 => strip::<S, 3>(simd, shape, left, panels, out, write),
                4 => strip::<S, 4>(simd, shape, left, panels, out, write),
                5 => strip::<S, 5>(simd, shape, left, panels, out, write),
                _ => strip::<S, TILE_ROWS>(simd, shape, left, panels, out, write),
            }
        }
        row += rows;
    }
}

/// One row of tiles.
#[inline(always)]
unsafe fn strip<S: Simd, const ROWS: usize>(
    simd: S,
    Shape { columns, depth, .. }: Shape,
    left: Matrix,
    panels: *const f32,
    out: Target,
    write: Write,
) {
    for (column, width) in pieces(columns, PANEL) {
        let out = out.at(0, column);
        for row in 0..ROWS {
            prefetch(out.at(row, PANEL - 1).data);
        }
        let mut tile = Tile::<S, ROWS> { simd, sums: [[f32x8::splat(simd, 0.0); 2]; ROWS] };
        // SAFETY: `depth` steps stay within the panel and the rows of `left`, and `width` columns within `out`.
        unsafe {
            let (mut factors, mut panel) = (left.data.cast::<f32>(), panels.add(column * depth));
            for _ in 0..depth / UNROLL {
                for _ in 0..UNROLL {
                    tile.step(factors, left.row_stride, panel);
                    (factors, panel) = (factors.wrapping_offset(left.column_stride), panel.add(PANEL));
                }
            }
            for _ in 0..depth % UNROLL {
                tile.step(factors, left.row_stride, panel);
                (factors, panel) = (factors.wrapping_offset(left.column_stride), panel.add(PANEL));
            }
            if width == PANEL { tile.write(out, write) } else { tile.write_first(out, write, width) }
        }
    }
}

struct Tile<S: Simd, const ROWS: usize> {
    simd: S,
    sums: [[f32x8<S>; 2]; ROWS],
}

impl<S: Simd, const ROWS: usize> Tile<S, ROWS> {
    /// Adds the outer product of a column of `ROWS` factors and a row of a panel.
    #[inline(always)]
    unsafe fn step(&mut self, factors: *const f32, row_stride: isize, panel: *const f32) {
        // SAFETY: the caller's column and row are readable.
        unsafe {
            let (low, high) = (f32::load(self.simd, panel), f32::load(self.simd, panel.add(LANES)));
            for (row, sums) in self.sums.iter_mut().enumerate() {
                let factor = f32x8::splat(self.simd, *factors.offset(row as isize * row_stride));
                *sums = [factor.mul_add(low, sums[0]), factor.mul_add(high, sums[1])];
            }
        }
    }

    #[inline(always)]
    unsafe fn write(self, out: Target, write: Write) {
        for row in 0..ROWS {
            for half in 0..2 {
                let (target, sum) = (out.at(row, half * LANES).data, self.sums[row][half]);
                // SAFETY: the caller's whole tile is in the output.
                unsafe { store(target, if write == Write::Add { sum + f32::load(self.simd, target) } else { sum }) };
            }
        }
    }

    /// Writes only the first `width` columns.
    #[inline(always)]
    unsafe fn write_first(self, out: Target, write: Write, width: usize) {
        // Indexing the sums themselves at run time would keep them in memory throughout the inner loop.
        let mut copy = [[0.0; PANEL]; ROWS];
        // SAFETY: `copy` holds a whole tile, and the caller's output holds `width` columns of one.
        unsafe {
            let simd = self.simd;
            self.write(Target { data: copy.as_mut_ptr().cast(), row_stride: PANEL }, Write::Replace);
            for (column, count) in pieces(width, LANES) {
                for (row, sums) in copy.iter().enumerate() {
                    let (target, mut sum) = (out.at(row, column).data, f32::load(simd, sums.as_ptr().add(column)));
                    if write == Write::Add {
                        sum += f32::load_first(simd, target, count);
                    }
                    store_first(target, sum, count);
                }
            }
        }
    }
}
