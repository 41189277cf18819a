//! Constant filters that are packed once, for images of few pixels.
//!
//! Vectors run along the filters, so none of their lanes is wasted on an odd number of pixels, and the weights arrive
//! from memory in one stream that can be fetched ahead. Each sum has the order that `tiled` gives it.

use std::sync::Arc;

use super::block::Block;
use super::grid::{Grid, dense_strides};
use super::stage::Stage;
use crate::dense::matrix::{Shape, Target, pieces};
use crate::dense::panels::{Ahead, PANEL, Panels};
use crate::dense::tile::{TILE_ROWS, Tiles, tile_columns};
use crate::memory::{Form, HostMemory, Key};
use crate::pool::Pool;
use crate::scratch::{Scratch, spread};
use crate::vector::LANES;

/// With fewer terms in a sum, turning the output back takes longer than packing saves.
const LEAST_DEPTH: usize = 128;

/// With fewer filters, so does unfolding the input.
const LEAST_FILTERS: usize = 4 * PANEL;

/// A tile of fewer rows waits for its own sums, and takes as long as one of this many.
const SHORTEST_TILE: usize = 4;

/// Whether the weight is large enough beside the input to be worth holding twice.
pub fn pays(whole: &Block) -> bool {
    let filters = whole.filters.count;
    whole.axes.iter().all(|axis| axis.spread == 1)
        && whole.depth() >= LEAST_DEPTH
        && filters >= LEAST_FILTERS.max(whole.window_count())
}

/// The filters of each group as panels, and the same convolution reading those.
///
/// # Safety
/// The weight must be readable, and be what `key` describes in `constant`.
pub unsafe fn pack(pool: &Pool, whole: &Block, constant: &HostMemory, key: Key) -> Option<(Arc<Form>, Block)> {
    let (filters, depth) = (whole.filters.count, whole.depth());
    let per_group = filters.div_ceil(PANEL);
    let panels = whole.groups.count * per_group;
    let form = constant.packed(key, panels * PANEL * depth, |data| {
        let target = &Target { data, row_stride: PANEL * depth };
        pool.run(panels, &|panel| {
            let (group, first) = (panel / per_group, panel % per_group * PANEL);
            let part = whole.with_filters(group..group + 1, first..filters.min(first + PANEL));
            // SAFETY: the filters are the caller's, and each task has its own panel of the form.
            unsafe { part.pack_panel(target.at(panel, 0).data) };
        });
    })?;
    // These strides hold wherever a block starts with a whole panel.
    let mut block = *whole;
    block.weight.data = form.data().cast();
    block.groups.weight_stride = (per_group * PANEL * depth) as isize;
    block.filters.weight_stride = depth as isize;
    for (axis, stride) in block.axes.iter_mut().zip(dense_strides(whole.taps(), PANEL)) {
        axis.weight_stride = stride as isize;
    }
    Some((form, block))
}

/// Multiplies strips of windows by the panels of filters.
///
/// # Safety
/// `block` must be part of one from [`pack`], with one group, and start with a whole panel. `depth` must cut its taps.
pub unsafe fn multiply(block: &Block, depth: &Grid) {
    let (filters, windows) = (block.filters.count, block.window_count());
    let cost = |rows: usize| pieces(windows, rows).map(|(_, rows)| 8 * rows.max(SHORTEST_TILE) + 1).sum::<usize>();
    let strip_rows = if cost(TILE_ROWS - 1) < cost(TILE_ROWS) { TILE_ROWS - 1 } else { TILE_ROWS };
    let strip_count = windows.div_ceil(strip_rows);
    let stage = Stage::new(&block.with_taps(&depth.cell(0)));
    let (_scratch, [staged, strips, sums]) =
        Scratch::new([stage.size(1), (strip_count * stage.taps.len() + 1) * LANES, windows * spread(filters)]);
    let sums = Target { data: sums, row_stride: spread(filters) };

    let mut parts = block.parts(depth).peekable();
    while let Some((part, write)) = parts.next() {
        let depth = part.depth();
        let panels = Panels { data: part.weight.data.cast(), stride: PANEL * part.filters.weight_stride as usize };
        // SAFETY: the scratch has room for the first part, which is the largest.
        unsafe {
            stage.fill(&part, staged);
            stage.unfold_panels(staged, [depth, windows], strip_rows, strips);
            for (first, columns) in pieces(filters, tile_columns()) {
                let next = match parts.peek() {
                    _ if first + columns < filters => Some(panels.at(0, first + columns).data),
                    later => later.map(|(part, _)| part.weight.data.cast()),
                };
                let next = next.map(|data| Panels { data, ..panels });
                let (panels, mut ahead) = (panels.at(0, first), Ahead::of_panels(next, depth, columns, strip_count));
                for (number, (window, rows)) in pieces(windows, strip_rows).enumerate() {
                    let strip = Target { data: strips.add(number * depth * LANES), row_stride: LANES };
                    let (shape, left) = (Shape { rows, columns, depth }, strip.as_matrix().transposed());
                    Tiles { shape, left, panels, out: sums.at(window, first), write }.multiply(&mut ahead);
                }
            }
        }
    }
    // SAFETY: the tiles have written every sum.
    unsafe { block.deliver(sums.data, [0, 1], dense_strides(block.windows(), sums.row_stride)) };
}
