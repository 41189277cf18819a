//! Convolution itself, and its input gradient, which is one too.

use std::array::from_fn;

use frit_ir::DType;

use super::tiles::{Points, TILE, corners, tile_counts, transform};
use super::transforms::{Filter, Input, Output, Square, Transform};
use super::{OUTPUTS, POINTS, SIDE, TAPS};
use crate::dense::convolution::block::Block;
use crate::dense::convolution::grid::{AXES, Cuts, Grid, dense_strides};
use crate::dense::convolution::{Finished, pixel_runs};
use crate::dense::matrix::{Shape, Target, pieces};
use crate::dense::panels::{Ahead, PANEL, Panels};
use crate::dense::tile::{TILE_ROWS, Tiles, Write};
use crate::pool::Pool;
use crate::scratch::{LINE, Scratch, spread};
use crate::vector::vectorized;

/// The filters whose sums are finished together, while they are in cache.
const BUNDLE: usize = 2 * PANEL;

/// The tiles in a block, and the floats of transformed input that it aims for: half of a small L2.
const BLOCK_TILES: [usize; 2] = [16, 48];
const BLOCK_FLOATS: usize = 64 * 1024;

/// Transforming a block's input takes as long as multiplying by this many more filters.
const TRANSFORM_FILTERS: usize = 12;

/// Fetching the weights for a block takes as long as multiplying this many more tiles.
const FETCH_TILES: usize = 4;

pub fn transformed_floats(whole: &Block) -> usize {
    (POINTS * whole.axes[0].taps).saturating_mul(whole.filters.count.next_multiple_of(PANEL))
}

/// Writes `[bundles, points, panels, channels, PANEL]`. The last bundle may have one panel.
///
/// # Safety
/// The weight must be readable, and `data` have room for [`transformed_floats`].
pub unsafe fn transform_filters(pool: &Pool, whole: &Block, data: *mut f32) {
    let (channels, filters) = (whole.axes[0].taps, whole.filters.count);
    let (target, padded) = (&Target { data, row_stride: channels }, filters.next_multiple_of(PANEL));
    pool.run(padded / PANEL, &|panel| {
        let (first, bundle) = (panel * PANEL, panel * PANEL / BUNDLE * BUNDLE);
        let (points, point_stride) =
            (target.at(POINTS * bundle + first - bundle, 0).data, BUNDLE.min(padded - bundle) * channels);
        let (_scratch, [taps]) = Scratch::new([whole.depth() * PANEL]);
        // SAFETY: the filters are the caller's, the scratch holds one panel, and each task has its own of `target`.
        unsafe {
            whole.with_filters(0..1, first..filters.min(first + PANEL)).pack_panel(taps);
            vectorized!(wide simd => for channel in 0..channels {
                let taps = Square::regular(taps.add(channel * TAPS * TAPS * PANEL), TAPS, PANEL);
                Filter::apply(simd, taps, Square::regular(points.add(channel * PANEL), SIDE, point_stride));
            });
        }
    });
}

/// # Safety
/// As for [`convolution`](crate::dense::convolution()). `weights` must come from [`transform_filters`].
pub unsafe fn convolve(pool: &Pool, whole: &Block, weights: *const f32, finished: Finished) {
    let (tiles, filters) = divide(whole, pool.threads());
    let windows = tiles.scaled(whole.windows(), TILE);
    let weights = &Panels::dense(weights, POINTS * whole.axes[0].taps);
    pool.run(windows.count() * filters.count(), &|task| {
        let (cell, filters) = (windows.cell(task / filters.count()), filters.part(task % filters.count()));
        let block = whole.with_filters(0..1, filters.clone()).with_windows(&cell);
        // SAFETY: the block is part of the caller's convolution, and no other task has any of its output.
        unsafe { compute(&block, weights.at(0, filters.start).data) };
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

/// Computes one block, whose transformed filters start at `weights`.
unsafe fn compute(block: &Block, weights: *const f32) {
    let (counts, channels, filters) = (tile_counts(block), block.axes[0].taps, block.filters.count);
    let tiles: usize = counts.iter().product();
    let covered: [usize; AXES] = from_fn(|axis| counts[axis] * TILE[axis]);
    let (point_stride, sum_stride) = (spread(tiles * spread(channels)), spread(tiles * BUNDLE));
    let (_scratch, [inputs, sums, pixels]) =
        Scratch::new([POINTS * point_stride, POINTS * sum_stride, tiles * OUTPUTS * OUTPUTS * BUNDLE]);
    let points = Points { data: inputs, point_stride, tile_stride: spread(channels), line_stride: LINE };
    // SAFETY: the block is the caller's, and `inputs` has a matrix for each point.
    unsafe { transform::<Input, SIDE>(block, points) };

    let strides = dense_strides(covered, BUNDLE);
    for (first, count) in pieces(filters, BUNDLE) {
        let shape = Shape { rows: tiles, columns: count.next_multiple_of(PANEL), depth: channels };
        for point in 0..POINTS {
            let data = weights.wrapping_add((POINTS * first + point * shape.columns) * channels);
            let next = data.wrapping_add(shape.columns * channels).cast();
            let left = Target { data: inputs.wrapping_add(point * point_stride), row_stride: spread(channels) };
            let out = Target { data: sums.wrapping_add(point * sum_stride), row_stride: BUNDLE };
            let (left, panels) = (left.as_matrix(), Panels::dense(data, channels));
            let ahead = &mut Ahead::new(Some(next), shape.columns * channels, DType::F32, tiles.div_ceil(TILE_ROWS));
            // SAFETY: each point has its own matrix in all three.
            unsafe { Tiles { shape, left, panels, out, write: Write::Replace }.multiply(ahead) };
        }
        // SAFETY: every point's sums are written in whole panels, and `pixels` has room for whole tiles.
        unsafe {
            vectorized!(wide simd => for (tile, corner) in corners(counts, strides).enumerate() {
                for (lane, _) in pieces(count, LINE) {
                    let sums = Square::regular(sums.add(tile * BUNDLE + lane), SIDE, sum_stride);
                    let data = pixels.add(corner + lane);
                    Output::apply(simd, sums, Square { data, row_stride: strides[3], column_stride: BUNDLE });
                }
            });
            block.with_filters(0..1, first..first + count).deliver(pixels, [0, 1], strides);
        }
    }
}
