//! Constant 3 by 3 filters by Winograd's method, in a quarter of the multiplications.
//!
//! The output is cut into tiles of 4 by 4. Transforming the 6 by 6 pixels under each, and the filters, leaves 36 matrix
//! products of `[tiles, channels]` by `[channels, filters]`. Vectors run along the channels and the filters, so the
//! input is transposed on its way in and the output on its way out.
//!
//! This is a trade. An error is relative to the largest outputs near it and not to its own, and an infinity or a NaN
//! makes NaN of the whole tiles that it touches.

mod transforms;

use std::array::from_fn;
use std::sync::Arc;

use frit_ir::DType;

use self::transforms::Square;
use super::block::Block;
use super::copy::{Span, copy};
use super::grid::{AXES, Cuts, Grid, dense_strides};
use super::{Finished, pixel_runs};
use crate::dense::matrix::{Shape, Target, pieces};
use crate::dense::panels::{Ahead, Panels};
use crate::dense::scratch::{LINE, Scratch, spread};
use crate::dense::simd::{LANES, vectorized};
use crate::dense::tile::{PANEL, TILE_ROWS, Tiles, Write};
use crate::memory::{Form, HostMemory, Key};
use crate::pool::Pool;

/// Along each axis: the taps of a filter, the outputs of a tile, and the pixels under one.
const TAPS: usize = 3;
const OUTPUTS: usize = 4;
const SIDE: usize = OUTPUTS + TAPS - 1;

/// The products that a convolution becomes.
const POINTS: usize = SIDE * SIDE;

/// How many windows a tile has along each axis of a block.
const TILE: [usize; AXES] = [1, 1, 1, OUTPUTS, OUTPUTS];

/// The filters whose sums are finished together, while they are in cache.
const BUNDLE: usize = 2 * PANEL;

/// With fewer channels or filters, the transforms cost what the products save.
const LEAST_WIDTH: usize = 16;

/// With more, the transformed input of a block would outgrow a thread's scratch.
const MOST_CHANNELS: usize = 640;

/// With fewer tiles, fetching weights that are four times as large takes longer than the products save.
const LEAST_TILES: usize = 9;

/// The tiles in a block, and the floats of transformed input that it aims for: half of a small L2.
const BLOCK_TILES: [usize; 2] = [16, 48];
const BLOCK_FLOATS: usize = 64 * 1024;

/// Transforming a block's input takes as long as multiplying by this many more filters.
const TRANSFORM_FILTERS: usize = 12;

/// Fetching the weights for a block takes as long as multiplying this many more tiles.
const FETCH_TILES: usize = 4;

/// Whether the method applies, and is the faster.
pub fn pays(whole: &Block) -> bool {
    let [channels, _, layers, rows, columns] = whole.axes;
    let tiles: usize = tile_counts(whole).iter().product();
    [rows, columns].iter().all(|axis| (axis.taps, axis.stride, axis.dilation, axis.spread) == (TAPS, 1, 1, 1))
        && (whole.groups.count, layers.taps, layers.windows, layers.length, layers.start) == (1, 1, 1, 1, 0)
        && (LEAST_WIDTH..=MOST_CHANNELS).contains(&channels.taps)
        && whole.filters.count >= LEAST_WIDTH
        && tiles >= LEAST_TILES
        && 2 * POINTS * tiles <= TAPS * TAPS * whole.window_count()
}

fn tile_counts(block: &Block) -> [usize; AXES] {
    from_fn(|axis| block.axes[axis].windows.div_ceil(TILE[axis]))
}

/// The transformed filters, as `[bundles, points, panels, channels, PANEL]`. The last bundle may have one panel.
///
/// # Safety
/// The weight must be readable `f32`, and be what `key` describes in `constant`.
pub unsafe fn pack(pool: &Pool, whole: &Block, constant: &HostMemory, key: Key) -> Option<Arc<Form>> {
    let [channels, _, _, rows, columns] = whole.axes;
    let (filters, padded) = (whole.filters.count, whole.filters.count.next_multiple_of(PANEL));
    constant.packed(key, POINTS * channels.taps * padded, |data| {
        let target = &Target { data, row_stride: channels.taps };
        pool.run(padded / PANEL, &|panel| {
            let (first, bundle) = (panel * PANEL, panel * PANEL / BUNDLE * BUNDLE);
            for (channel, lane) in (0..channels.taps).flat_map(|channel| (0..PANEL).map(move |lane| (channel, lane))) {
                // Spare lanes repeat the last filter, and their sums are dropped.
                let filter =
                    whole.weight.offset((first + lane).min(filters - 1) as isize * whole.filters.weight_stride);
                let taps = filter.offset(channel as isize * channels.weight_stride).data.cast::<f32>();
                let offset = |row: usize, column: usize| {
                    row as isize * rows.weight_stride + column as isize * columns.weight_stride
                };
                // SAFETY: the taps are in the caller's weight, and each task has its own panels of the form.
                unsafe {
                    let taps = from_fn(|row| from_fn(|column| *taps.offset(offset(row, column))));
                    for (point, &value) in transforms::filter(taps).as_flattened().iter().enumerate() {
                        let row = POINTS * bundle + point * BUNDLE.min(padded - bundle) + first - bundle;
                        *target.at(row, channel * PANEL + lane).data = value;
                    }
                }
            }
        });
    })
}

/// # Safety
/// As for [`convolution`](super::convolution). `form` must come from [`pack`] for the same weight.
pub unsafe fn convolve(pool: &Pool, whole: &Block, form: &Form, finished: Finished) {
    let (tiles, filters) = divide(whole, pool.threads());
    let windows = tiles.scaled(whole.windows(), TILE);
    pool.run(windows.count() * filters.count(), &|task| {
        let (cell, filters) = (windows.cell(task / filters.count()), filters.part(task % filters.count()));
        let weights = form.data().wrapping_add(POINTS * whole.axes[0].taps * filters.start);
        // SAFETY: the block is part of the caller's convolution, and no other task has any of its output.
        unsafe { compute(&whole.with_filters(0..1, filters.clone()).with_windows(&cell), weights) };
        pixel_runs(whole, &cell).for_each(|pixels| finished([cell[1].clone(), 0..1, filters.clone(), pixels]));
    });
}

/// The cuts of the tiles and of the filters with which the last thread should end soonest. They change no sum.
fn divide(whole: &Block, threads: usize) -> (Grid, Cuts) {
    let (counts, filters) = (tile_counts(whole), whole.filters.count);
    let most = (BLOCK_FLOATS / POINTS / whole.axes[0].taps).clamp(BLOCK_TILES[0], BLOCK_TILES[1]);
    let grids = [most, most * 3 / 4, most / 2].map(|most| Grid::new(counts, most, 1));
    let cuts = (0..=threads.next_power_of_two().ilog2()).map(|halvings| filters.div_ceil(1 << halvings));
    let candidates = cuts.flat_map(|most| grids.map(|tiles| (tiles, Cuts::new(filters, most, BUNDLE))));
    let time = |(tiles, filters): &(Grid, Cuts)| {
        let (tile_count, filter_count) = (tiles.cell(0).iter().map(|it| it.len()).product(), filters.part(0).len());
        let rounds = (tiles.count() * filters.count()).div_ceil(threads);
        rounds * (usize::saturating_mul(tile_count, filter_count + TRANSFORM_FILTERS) + FETCH_TILES * filter_count)
    };
    candidates.min_by_key(time).expect("there is at least one thread")
}

/// The first pixel of each tile, among pixels with these strides.
#[inline(always)]
fn corners([_, images, _, rows, columns]: [usize; AXES], strides: [usize; AXES]) -> impl Iterator<Item = usize> {
    (0..images * rows * columns).map(move |tile| {
        let (image, row, column) = (tile / columns / rows, tile / columns % rows, tile % columns);
        image * strides[1] + OUTPUTS * (row * strides[3] + column * strides[4])
    })
}

/// Computes one block, whose transformed filters start at `weights`.
unsafe fn compute(block: &Block, weights: *const f32) {
    let (counts, channels, filters) = (tile_counts(block), block.axes[0].taps, block.filters.count);
    let tiles: usize = counts.iter().product();
    let covered: [usize; AXES] = from_fn(|axis| counts[axis] * TILE[axis]);
    let (input_stride, sum_stride) = (spread(tiles * spread(channels)), spread(tiles * BUNDLE));
    let (_scratch, [inputs, sums, pixels]) =
        Scratch::new([POINTS * input_stride, POINTS * sum_stride, tiles * OUTPUTS * OUTPUTS * BUNDLE]);
    // SAFETY: the block is the caller's, and `inputs` has a matrix for each point.
    unsafe { transform_input(block, Target { data: inputs, row_stride: spread(channels) }, input_stride) };

    let strides = dense_strides(covered, BUNDLE);
    for (first, count) in pieces(filters, BUNDLE) {
        let shape = Shape { rows: tiles, columns: count.next_multiple_of(PANEL), depth: channels };
        for point in 0..POINTS {
            let data = weights.wrapping_add((POINTS * first + point * shape.columns) * channels);
            let next = data.wrapping_add(shape.columns * channels).cast();
            let left = Target { data: inputs.wrapping_add(point * input_stride), row_stride: spread(channels) };
            let out = Target { data: sums.wrapping_add(point * sum_stride), row_stride: BUNDLE };
            let (left, panels) = (left.as_matrix(), Panels::dense(data, channels));
            let ahead = &mut Ahead::new(Some(next), shape.columns * channels, DType::F32, tiles.div_ceil(TILE_ROWS));
            // SAFETY: each point has its own matrix in all three.
            unsafe { Tiles { shape, left, panels, out, write: Write::Replace }.multiply(ahead) };
        }
        // SAFETY: every point's sums are written in whole panels, and `pixels` has room for whole tiles.
        unsafe {
            vectorized!(simd => for (tile, corner) in corners(counts, strides).enumerate() {
                for (lane, _) in pieces(count, LANES) {
                    let data = sums.add(tile * BUNDLE + lane);
                    let sums = Square { data, row_stride: SIDE * sum_stride, column_stride: sum_stride };
                    let data = pixels.add(corner + lane);
                    transforms::output(simd, sums, Square { data, row_stride: strides[3], column_stride: BUNDLE });
                }
            });
            block.with_filters(0..1, first..first + count).deliver(pixels, [0, 1], strides);
        }
    }
}

/// Writes a `[tiles, channels]` matrix for each point, the first to `target`. Its rows must be whole cache lines.
unsafe fn transform_input(block: &Block, target: Target, point_stride: usize) {
    let (counts, channels) = (tile_counts(block), block.axes[0]);
    let lengths: [usize; AXES] = from_fn(|axis| counts[axis] * TILE[axis] + if axis >= 3 { TAPS - 1 } else { 0 });
    let (strides, size) = (dense_strides(lengths, LINE), LINE * lengths.iter().product::<usize>());
    let (_scratch, [staged]) = Scratch::new([size]);
    // SAFETY: the scratch has this size. The zeros that no copy replaces are the padding.
    unsafe { staged.write_bytes(0, size) };

    let (mut source, mut inside) = (block.input, staged);
    let spans = [1, 3, 4].map(|at| {
        let axis = &block.axes[at];
        let [first, end] = [0, axis.length].map(|edge| ((edge as isize - axis.start).max(0) as usize).min(lengths[at]));
        source = source.offset((axis.start + first as isize).wrapping_mul(axis.input_stride));
        inside = inside.wrapping_add(first * strides[at]);
        Span { count: end - first, from: axis.input_stride, to: strides[at] as isize }
    });
    for (first, count) in pieces(channels.taps, LINE) {
        let spans = spans.into_iter().chain([Span { count, from: channels.input_stride, to: 1 }]);
        // SAFETY: the spans are cut to the input, `staged` holds whole tiles, and `target` whole lines.
        unsafe {
            copy(source.offset(first as isize * channels.input_stride), inside, spans);
            vectorized!(simd => for (tile, corner) in corners(counts, strides).enumerate() {
                for (lane, _) in pieces(count, LANES) {
                    let data = staged.add(corner + lane);
                    let pixels = Square { data, row_stride: strides[3], column_stride: LINE };
                    let data = target.at(tile, first + lane).data;
                    let points = Square { data, row_stride: SIDE * point_stride, column_stride: point_stride };
                    transforms::input(simd, pixels, points);
                }
            });
        }
    }
}
