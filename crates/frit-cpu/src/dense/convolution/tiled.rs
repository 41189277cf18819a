//! Blocks with many filters, as products on the register tile.

use super::block::Block;
use super::grid::{Grid, dense_strides};
use super::stage::{Stage, unfold};
use crate::dense::matrix::{Shape, Target, pieces};
use crate::dense::panels::{Ahead, PANEL, Panels};
use crate::dense::tile::{TILE_ROWS, Tiles};
use crate::scratch::{Scratch, spread};
use crate::vector::LANES;

/// The filters that are copied at a time: whole tiles, and whole cache lines of a transposed weight.
const STRIP_FILTERS: usize = 8 * TILE_ROWS;

/// The patches that are unfolded at a time, few enough to stay in L1 until they are used.
const STRIP_PATCHES: usize = 2 * TILE_ROWS;

/// Multiplies rows of filters by panels of windows.
///
/// # Safety
/// `block` must be valid and have one group and no spread. `depth` must cut its taps.
pub unsafe fn multiply_across_windows(block: &Block, depth: &Grid) {
    let (filters, windows) = (block.filters.count, block.window_count());
    let stage = Stage::new(&block.with_taps(&depth.cell(0)));
    let (in_place, row_stride) = (block.out_rows(), spread(stage.taps.len()));
    let (_scratch, [staged, panels, strip, sums]) = Scratch::new([
        stage.size(1),
        stage.taps.len() * windows.next_multiple_of(PANEL) + LANES,
        STRIP_FILTERS * row_stride,
        if in_place.is_some() { 0 } else { filters * spread(windows) },
    ]);
    let out = in_place.unwrap_or(Target { data: sums, row_stride: spread(windows) });

    for (part, write) in block.parts(depth) {
        let depth = part.depth();
        // SAFETY: the scratch has room for the first part, which is the largest.
        unsafe {
            stage.fill(&part, staged);
            stage.unfold_panels(staged, [depth, windows], PANEL, panels);
            let panels = Panels::dense(panels, depth);
            for (first, rows) in pieces(filters, STRIP_FILTERS) {
                let (left, _) = part.with_filters(0..1, first..first + rows).filter_rows(strip);
                let shape = Shape { rows, columns: windows, depth };
                Tiles { shape, left, panels, out: out.at(first, 0), write }.multiply(&mut Ahead::idle());
            }
        }
    }
    if in_place.is_none() {
        // SAFETY: the tiles have written every sum.
        unsafe { block.deliver(sums, [0, out.row_stride], dense_strides(block.windows(), 1)) };
    }
}

/// Multiplies rows of patches by panels of filters, which suits a kernel that is larger than the output.
///
/// # Safety
/// As for [`multiply_across_windows`].
pub unsafe fn multiply_across_filters(block: &Block, depth: &Grid) {
    let (filters, windows) = (block.filters.count, block.window_count());
    let largest = block.with_taps(&depth.cell(0));
    let (stage, row_stride) = (Stage::new(&largest.turned()), spread(largest.depth() + LANES));
    let columns = filters.next_multiple_of(PANEL);
    let (_scratch, [staged, panels, strip, sums]) =
        Scratch::new([stage.size(1), largest.depth() * columns, STRIP_PATCHES * row_stride, windows * columns]);
    let (strip, sums) = (Target { data: strip, row_stride }, Target { data: sums, row_stride: columns });

    for (part, write) in block.parts(depth) {
        let depth = part.depth();
        let vectors = stage.vectors(depth, usize::MAX);
        // SAFETY: the scratch has room for the first part, which is the largest.
        unsafe {
            stage.fill(&part.turned(), staged);
            for (first, count) in pieces(filters, PANEL) {
                part.with_filters(0..1, first..first + count).pack_panel(panels.add(first * depth));
            }
            let panels = Panels::dense(panels, depth);
            for (first, rows) in pieces(windows, STRIP_PATCHES) {
                unfold(staged, &stage.taps[first..first + rows], &vectors, strip);
                let (shape, left) = (Shape { rows, columns, depth }, strip.as_matrix());
                Tiles { shape, left, panels, out: sums.at(first, 0), write }.multiply(&mut Ahead::idle());
            }
        }
    }
    // SAFETY: the tiles have written every sum.
    unsafe { block.deliver(sums.data, [0, 1], dense_strides(block.windows(), columns)) };
}
