//! Work on one panel, which has a position in each lane: a query on the way forward, and a key on the way back.

use std::ops::Range;
use std::slice;

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f32x16, i32x16};

use super::heads::MatrixMut;
use crate::dense::matrix::{Matrix, Shape, Target};
use crate::dense::simd::{Element, LANES, Lookahead, store, vectorized};
use crate::dense::tile::{PANEL, Tiles, Write};

pub type Row = [f32; PANEL];

/// Multiplies `left` by one panel, into another.
pub unsafe fn multiply(shape: Shape, left: Matrix, panels: *const f32, out: *mut f32, write: Write) {
    let tiles = Tiles { shape, left, panels, out: Target { data: out, row_stride: PANEL }, write };
    // SAFETY: the caller's three matrices are valid for `shape`, and distinct.
    unsafe { tiles.multiply(&mut Lookahead::idle()) }
}

pub unsafe fn rows<'a>(panel: *mut f32, count: usize) -> &'a mut [Row] {
    // SAFETY: the caller's panel has that many initialised rows, and nothing else uses them meanwhile.
    unsafe { slice::from_raw_parts_mut(panel.cast(), count) }
}

pub fn add(scores: &mut [Row], bias: &[Row]) {
    vectorized!(_simd => for (score, bias) in scores.as_flattened_mut().iter_mut().zip(bias.as_flattened()) {
        *score += bias;
    })
}

pub fn scale(rows: &mut [Row], factor: f32) {
    vectorized!(_simd => for element in rows.as_flattened_mut() {
        *element *= factor;
    })
}

/// Sets the `hidden` lanes of each row of scores to negative infinity.
pub fn hide(scores: &mut [Row], hidden: impl Fn(usize) -> Range<usize>) {
    vectorized!(simd => {
        let lanes = i32x16::simd_from(simd, std::array::from_fn(|lane| lane as i32));
        for (index, row) in scores.iter_mut().enumerate() {
            let Range { start, end } = hidden(index);
            let inside = lanes.simd_ge(start as i32) & lanes.simd_lt(end as i32);
            *row = inside.select(f32x16::splat(simd, f32::NEG_INFINITY), f32x16::simd_from(simd, *row)).into();
        }
    })
}

/// Writes each of the first `width` lanes of a panel as a row of `out`.
pub unsafe fn unpack_lanes(panel: *mut f32, width: usize, depth: usize, out: MatrixMut) {
    // SAFETY: the caller's panel has `depth` rows, and `out` has room for them as columns.
    unsafe { out.copy_from(Target { data: panel, row_stride: PANEL }.as_matrix().transposed(), width, depth) }
}

#[inline(always)]
pub fn halves<S: Simd>(simd: S, row: &Row) -> [f32x8<S>; 2] {
    // SAFETY: a row is two vectors long.
    unsafe { [f32::load(simd, row.as_ptr()), f32::load(simd, row.as_ptr().add(LANES))] }
}

#[inline(always)]
pub fn set_halves<S: Simd>(row: &mut Row, [low, high]: [f32x8<S>; 2]) {
    // SAFETY: a row is two vectors long.
    unsafe {
        store(row.as_mut_ptr(), low);
        store(row.as_mut_ptr().add(LANES), high);
    }
}
