//! Copies blocks of any dtype and strides into the f32 layouts that the kernels read.

use fearless_simd::f32x8;
use fearless_simd::prelude::*;
use frit_ir::DType;

use super::matrix::{Matrix, Target, pieces};
use super::panels::PANEL;
use crate::vector::transpose::{LEAST_SIDE, transpose};
use crate::vector::{Element, LANES, prefetch, store, store_first, vectorized, with_element};

/// How many rows ahead to prefetch. Short rows far apart are a pattern that the processor does not predict.
const ROWS_AHEAD: usize = 8;

/// How many elements are gathered along one side before stepping along the other, so that their lines stay in L1.
const STRIP: usize = 64;

/// Copies a block of `source` to `target`, widened.
///
/// # Safety
/// The block must be readable in `source` and writable in `target`, and the two must not overlap.
pub unsafe fn pack(source: Matrix, rows: usize, columns: usize, target: Target) {
    // SAFETY: the caller's promise.
    with_element!(source.dtype, E => unsafe {
        if source.column_stride == 1 {
            vectorized!(simd => copy_rows::<_, E>(simd, source, rows, columns, target))
        } else if source.row_stride == 1 && rows.min(columns) >= LEAST_SIDE {
            let stride = target.row_stride as isize;
            transpose([rows, columns], source.data.cast::<E>(), source.column_stride, target.data, stride)
        } else {
            gather::<E>(source, rows, columns, target)
        }
    })
}

/// The block as f32 with contiguous rows: `source` itself if it is that already, or else a copy in `spare`.
///
/// # Safety
/// As for [`pack`].
pub unsafe fn as_rows(source: Matrix, rows: usize, columns: usize, spare: Target) -> Matrix {
    if has_f32_rows(source) {
        return source;
    }
    // SAFETY: the caller's promise.
    unsafe { pack(source, rows, columns, spare) };
    spare.as_matrix()
}

pub fn has_f32_rows(matrix: Matrix) -> bool {
    matrix.dtype == DType::F32 && matrix.column_stride == 1
}

/// Copies a block of `source` into consecutive dense `[depth, PANEL]` panels. The last is padded with values of no meaning.
///
/// # Safety
/// The block must be readable, and `panels` must have room for it with `columns` rounded up to whole panels.
pub unsafe fn pack_panels(source: Matrix, depth: usize, columns: usize, panels: *mut f32) {
    // SAFETY: each part of the block goes to its own panel.
    unsafe {
        if source.column_stride == 1 {
            return with_element!(source.dtype, E => {
                vectorized!(simd => deal_rows::<_, E>(simd, source, depth, columns, panels))
            });
        }
        if source.column_stride == 0 {
            return with_element!(source.dtype, E => repeat_column::<E>(source, depth, columns, panels));
        }
        for (column, width) in pieces(columns, PANEL) {
            let panel = Target { data: panels.add(column * depth), row_stride: PANEL };
            if width < PANEL {
                panel.clear(depth, PANEL);
            }
            pack(source.at(0, column), depth, width, panel);
        }
    }
}

/// [`pack`] for contiguous rows.
#[inline(always)]
unsafe fn copy_rows<S: Simd, E: Element>(simd: S, source: Matrix, rows: usize, columns: usize, target: Target) {
    let whole = columns - columns % LANES;
    for row in 0..rows {
        let from = source.data.cast::<E>().wrapping_offset(row as isize * source.row_stride);
        let to = target.at(row, 0).data;
        // SAFETY: every access is within the row's `columns` elements.
        unsafe {
            for vector in 0..columns / LANES {
                store(to.add(vector * LANES), E::load(simd, from.add(vector * LANES)));
            }
            if whole < columns {
                store_first(to.add(whole), E::load_first(simd, from.add(whole), columns - whole), columns - whole);
            }
        }
    }
}

/// [`pack_panels`] for contiguous rows. It reads a few rows at a time from end to end, which suits the source, and
/// gives each panel a run of lines, which suits the target.
#[inline(always)]
unsafe fn deal_rows<S: Simd, E: Element>(simd: S, source: Matrix, depth: usize, columns: usize, panels: *mut f32) {
    for (first_row, rows) in pieces(depth, ROWS_AHEAD) {
        for (column, width) in pieces(columns, PANEL) {
            for row in first_row..first_row + rows {
                let from = source.data.cast::<E>().wrapping_offset(row as isize * source.row_stride + column as isize);
                prefetch(from.wrapping_offset(ROWS_AHEAD as isize * source.row_stride));
                // SAFETY: `width` elements are read from the row, and one row of a panel is written.
                unsafe {
                    let [low, high] = if width == PANEL {
                        [E::load(simd, from), E::load(simd, from.add(LANES))]
                    } else if width > LANES {
                        [E::load(simd, from), E::load_first(simd, from.add(LANES), width - LANES)]
                    } else {
                        [E::load_first(simd, from, width), f32x8::splat(simd, 0.0)]
                    };
                    let to = panels.add(column * depth + row * PANEL);
                    store(to, low);
                    store(to.add(LANES), high);
                }
            }
        }
    }
}

/// [`pack_panels`] for columns that are all the same, as in a mask that depends only on the key.
unsafe fn repeat_column<E: Element>(source: Matrix, depth: usize, columns: usize, panels: *mut f32) {
    for (column, _) in pieces(columns, PANEL) {
        for row in 0..depth {
            // SAFETY: one element of the block is read, and one row of a panel is written.
            unsafe {
                let value = source.data.cast::<E>().offset(row as isize * source.row_stride).read().widen();
                panels.add(column * depth + row * PANEL).cast::<[f32; PANEL]>().write([value; PANEL]);
            }
        }
    }
}

/// [`pack`] for any strides.
unsafe fn gather<E: Element>(source: Matrix, rows: usize, columns: usize, target: Target) {
    let copy = |row: usize, column: usize| {
        let offset = row as isize * source.row_stride + column as isize * source.column_stride;
        // SAFETY: the loops below stay in the block.
        unsafe { target.at(row, column).data.write(source.data.cast::<E>().offset(offset).read().widen()) };
    };
    // A loop over two or three columns would be mostly overhead, so a narrow block is walked downwards.
    if columns >= rows.min(LANES) {
        for (first, width) in pieces(columns, STRIP) {
            (0..rows).for_each(|row| (first..first + width).for_each(|column| copy(row, column)));
        }
    } else {
        for (first, height) in pieces(rows, STRIP) {
            (0..columns).for_each(|column| (first..first + height).for_each(|row| copy(row, column)));
        }
    }
}
