//! Work on one panel, which has a position in each lane: a query on the way forward, and a key on the way back.

use std::slice;

use fearless_simd::f32x8;
use fearless_simd::prelude::*;

use super::Attention;
use super::heads::MatrixMut;
use crate::dense::matrix::{Matrix, Shape, Target};
use crate::dense::panels::{Ahead, PANEL, Panels};
use crate::dense::tile::{Tiles, Write};
use crate::vector::{Element, LANES, settle, store, vectorized};

pub type Row = [f32; PANEL];

/// Multiplies `left` by one panel, into another.
///
/// # Safety
/// The three matrices must be valid for `shape`, and distinct.
pub unsafe fn multiply(shape: Shape, left: Matrix, panels: *const f32, out: *mut f32, write: Write) {
    let panels = Panels::dense(panels, shape.depth);
    let tiles = Tiles { shape, left, panels, out: Target { data: out, row_stride: PANEL }, write };
    // SAFETY: the caller's three matrices are valid for `shape`, and distinct.
    unsafe { tiles.multiply(&mut Ahead::idle()) }
}

/// # Safety
/// The panel must have `count` initialised rows, which nothing else uses while the result lives.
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

/// What the lanes of a panel of scores run over. Its rows run over the other.
#[derive(Clone, Copy)]
pub enum Lanes {
    Queries,
    Keys,
}

/// Applies the causal rule to the scores of the queries from `first_query` on, and the keys from `first_key` on.
pub fn hide_future(attention: &Attention, scores: &mut [Row], lanes: Lanes, first_query: usize, first_key: usize) {
    // A key's lead is how far it lies beyond the last that a query sees. Only rows with a positive lead are visited.
    let lead = (first_key + attention.queries) as isize - (first_query + attention.keys) as isize;
    let (rows, lead, gain_per_lane) = match lanes {
        _ if !attention.causal => return,
        Lanes::Queries => ((1 - lead).max(0)..scores.len() as isize, lead.max(1), -1.0),
        Lanes::Keys => (0..(lead + PANEL as isize - 1).min(scores.len() as isize), lead, 1.0),
    };
    if rows.is_empty() {
        return;
    }
    vectorized!(simd => {
        let leads: Row = std::array::from_fn(|lane| lead as f32 + gain_per_lane * lane as f32);
        let (mut leads, hidden) = (halves(simd, &leads), f32x8::splat(simd, f32::NEG_INFINITY));
        for row in &mut scores[rows.start as usize..rows.end as usize] {
            let [low, high] = halves(simd, row);
            let [low, high] = [leads[0].simd_gt(0.0).select(hidden, low), leads[1].simd_gt(0.0).select(hidden, high)];
            // Unsettled, these become masked stores, which take AMD's processors dozens of cycles.
            set_halves(row, [settle(simd, low), settle(simd, high)]);
            leads = [leads[0] - gain_per_lane, leads[1] - gain_per_lane];
        }
    })
}

/// Writes each of the first `width` lanes of a panel as a row of `out`.
///
/// # Safety
/// The panel must have `depth` rows, and `out` room for them as `width` rows of its own.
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
