//! The weight gradient: for each point, a product of `[channels, tiles]` by `[tiles, filters]`.
//!
//! As a convolution it has the channels for images, and the output's gradient for a weight. Here they have the names
//! that they have on the way forward.

use std::ops::Range;

use super::tiles::{Points, TILE, tile_counts, transform};
use super::transforms::{FilterGradient, Input, OutputGradient, Square, Transform};
use super::{OUTPUTS, POINTS, SIDE, TAPS};
use crate::dense::convolution::Finished;
use crate::dense::convolution::block::{Axis, Block};
use crate::dense::convolution::grid::{Cuts, Grid, dense_strides};
use crate::dense::matrix::{Shape, Target, pieces};
use crate::dense::panels::{Ahead, PANEL, Panels};
use crate::dense::tile::{Tiles, Write};
use crate::pool::Pool;
use crate::scratch::{LINE, Scratch, spread};
use crate::vector::vectorized;

/// The most channels, and the most filters, of a task. Its sums then take 600 KB.
const MOST_WIDTH: usize = 64;

/// The tiles that are transformed at a time.
const CELL_TILES: usize = 32;

/// The tiles are divided too, until there are about this many tasks. It is a constant because that affects rounding.
const ENOUGH_TASKS: usize = 16;

/// The fewest cells in a part, which make up for transforming its sums back.
const PART_CELLS: usize = 4;

/// # Safety
/// As for [`convolution`](crate::dense::convolution()).
pub unsafe fn convolve(pool: &Pool, whole: &Block, finished: Finished) {
    let cells = Grid::new(tile_counts(&whole.turned()), CELL_TILES, 1).scaled(whole.turned().windows(), TILE);
    let channels = Cuts::new(whole.axes[1].windows, MOST_WIDTH, LINE);
    let filters = Cuts::new(whole.filters.count, MOST_WIDTH, 2 * PANEL);
    let units = channels.count() * filters.count();
    let wanted = 1 << (ENOUGH_TASKS / units).min(cells.count() / PART_CELLS).max(1).ilog2();
    let parts = Cuts::new(cells.count(), cells.count().div_ceil(wanted), 1);

    let ranges = |unit: usize| (channels.part(unit / filters.count()), filters.part(unit % filters.count()));
    let block =
        |(channels, filters)| whole.with_filters(0..1, filters).with_windows(&[0..1, channels, 0..1, 0..TAPS, 0..TAPS]);
    let size = channels.part(0).len() * TAPS * TAPS * filters.part(0).len().next_multiple_of(PANEL);
    let finish = |unit: usize, taps: *const f32| {
        let ((channels, filters), block) = (ranges(unit), block(ranges(unit)));
        // SAFETY: `taps` is the unit's whole gradient, and no other task has any of its output.
        unsafe { block.deliver(taps, [0, 1], dense_strides(block.windows(), filters.len().next_multiple_of(PANEL))) };
        finished([channels, 0..1, filters, 0..TAPS * TAPS]);
    };
    if parts.count() == 1 {
        return pool.run(units, &|unit| {
            let (_scratch, [taps]) = Scratch::new([size]);
            // SAFETY: the block is part of the caller's convolution, and the scratch has room for the largest.
            unsafe { sum_cells(&block(ranges(unit)), &cells, parts.part(0), taps) };
            finish(unit, taps);
        });
    }
    let (_scratch, [data]) = Scratch::new([units * parts.count() * size]);
    let partial = &Target { data, row_stride: size };
    pool.run(units * parts.count(), &|task| {
        let (unit, part) = (task / parts.count(), task % parts.count());
        // SAFETY: as above, and each task has its own row of `partial`.
        unsafe { sum_cells(&block(ranges(unit)), &cells, parts.part(part), partial.at(task, 0).data) };
    });
    pool.run(units, &|unit| {
        let ((channels, filters), (_scratch, [taps])) = (ranges(unit), Scratch::new([size]));
        let written = channels.len() * TAPS * TAPS * filters.len().next_multiple_of(PANEL);
        // SAFETY: the unit's tasks have written this much of their rows.
        unsafe { partial.at(unit * parts.count(), 0).add_rows(parts.count(), written, taps) };
        finish(unit, taps);
    });
}

/// Writes what some of the `cells` add to the gradient, as `[channels, TAPS, TAPS, filters]` in whole panels.
unsafe fn sum_cells(block: &Block, cells: &Grid, numbers: Range<usize>, taps: *mut f32) {
    let (channels, columns) = (block.axes[1].windows, block.filters.count.next_multiple_of(PANEL));
    let [input_stride, slope_stride, sum_stride] =
        [CELL_TILES * spread(channels), CELL_TILES * columns, channels * columns].map(spread);
    let (_scratch, [inputs, slopes, sums]) =
        Scratch::new([input_stride, slope_stride, sum_stride].map(|it| POINTS * it));
    for number in numbers.clone() {
        let mut cell = cells.cell(number);
        cell.swap(0, 1);
        let part = block.with_taps(&cell);
        let depth = tile_counts(&part.turned()).iter().product();
        let write = if number == numbers.start { Write::Replace } else { Write::Add };
        // SAFETY: the part is the caller's, and the scratch has a matrix of each kind for each point.
        unsafe {
            let (tile_stride, line_stride) = (spread(channels), depth * PANEL);
            let points = Points { data: inputs, point_stride: input_stride, tile_stride, line_stride: LINE };
            transform::<Input, SIDE>(&part.turned(), points);
            let points = Points { data: slopes, point_stride: slope_stride, tile_stride: PANEL, line_stride };
            transform::<OutputGradient, OUTPUTS>(&weight_as_input(&part), points);
            for point in 0..POINTS {
                Tiles {
                    shape: Shape { rows: channels, columns, depth },
                    left: Target { data: inputs.add(point * input_stride), row_stride: tile_stride }
                        .as_matrix()
                        .transposed(),
                    panels: Panels::dense(slopes.add(point * slope_stride), depth),
                    out: Target { data: sums.add(point * sum_stride), row_stride: columns },
                    write,
                }
                .multiply(&mut Ahead::idle());
            }
        }
    }
    vectorized!(wide simd => for channel in 0..channels {
        for (lane, _) in pieces(columns, LINE) {
            // SAFETY: every point's sums are written in whole panels, and the caller's `taps` has room.
            unsafe {
                let sums = Square::regular(sums.add(channel * columns + lane), SIDE, sum_stride);
                let taps = Square::regular(taps.add(channel * TAPS * TAPS * columns + lane), TAPS, columns);
                FilterGradient::apply(simd, sums, taps);
            }
        }
    });
}

/// A block whose input is the weight of this one, with a channel for each filter and a window for each element.
fn weight_as_input(block: &Block) -> Block {
    let mut turned = Block { input: block.weight, ..block.turned() };
    for axis in &mut turned.axes {
        *axis = Axis { start: 0, length: axis.windows, input_stride: axis.weight_stride, ..*axis };
    }
    turned.axes[0] = Axis { taps: block.filters.count, input_stride: block.filters.weight_stride, ..turned.axes[0] };
    turned
}
