//! Blocks with too few filters to pay for unfolding the input, as in a depthwise convolution. They read it as staged.

use fearless_simd::f32x8;
use fearless_simd::prelude::*;

use super::block::Block;
use super::grid::{Grid, dense_strides};
use super::stage::{Stage, Vector};
use crate::dense::matrix::{Matrix, Target, pieces};
use crate::dense::stream::{GROUP, WIDTH, add_column};
use crate::dense::tile::Write;
use crate::loan::Loan;
use crate::scratch::{Scratch, spread};
use crate::vector::{Element, LANES, store, store_first, vectorized};

/// The sums that a lone filter works on at once: enough to hide their latency, with a register for each one's address.
const LONE_WIDTH: usize = 8;

/// The same for dot products, where a ninth takes the commonest output, 3 by 3, in one pass.
const LONE_DOTS: usize = 9;

/// Adds a multiple of the staged input for each tap, to a few vectors of windows at a time.
///
/// # Safety
/// `block` must be valid and have no spread. `depth` must cut its taps.
pub unsafe fn slide_filters(block: &Block, depth: &Grid) {
    let (groups, filters, windows) = (block.groups.count, block.filters.count, block.window_count());
    let stage = Stage::new(&block.with_taps(&depth.cell(0)));
    let (vectors, in_place) = (&stage.vectors(windows, usize::MAX), block.out_rows());
    let sum_count = if in_place.is_some() { 0 } else { groups * filters * windows };
    let (_scratch, [staged, spare, sums]) =
        Scratch::new([stage.size(groups), groups * filters * spread(stage.taps.len()), sum_count]);
    let (out, out_stride) = match in_place {
        Some(rows) => (rows, block.groups.out_stride as usize),
        None => (Target { data: sums, row_stride: windows }, filters * windows),
    };

    for (part, write) in block.parts(depth) {
        let taps = &stage.taps[..part.depth()];
        // SAFETY: the scratch has room for the first part, which is the largest.
        unsafe {
            stage.fill(&part, staged);
            let (weights, weight_stride) = part.filter_rows(spare);
            vectorized!(simd => for group in 0..groups {
                for (first, count) in pieces(filters, GROUP) {
                    let input = staged.add(group * stage.group_stride);
                    let weights = weights.offset(group as isize * weight_stride).at(first, 0);
                    let few = Few { input, taps, vectors, weights, out: out.at(first, group * out_stride), write };
                    match count {
                        1 => few.slide::<_, 1, LONE_WIDTH>(simd),
                        2 => few.slide::<_, 2, WIDTH>(simd),
                        _ => few.slide::<_, GROUP, WIDTH>(simd),
                    }
                }
            });
        }
    }
    if in_place.is_none() {
        // SAFETY: the slides have written every sum.
        unsafe { block.deliver(sums, [out_stride, windows], dense_strides(block.windows(), 1)) };
    }
}

/// Takes the dot product of each patch with each filter, which suits a kernel that is larger than the output.
///
/// # Safety
/// As for [`slide_filters`].
pub unsafe fn dot_patches(block: &Block, depth: &Grid) {
    let (groups, filters, windows) = (block.groups.count, block.filters.count, block.window_count());
    let largest = block.with_taps(&depth.cell(0));
    let stage = Stage::new(&largest.turned());
    let (_scratch, [staged, spare, sums]) =
        Scratch::new([stage.size(groups), groups * filters * spread(largest.depth()), groups * filters * windows]);
    let (taps, out) = (&stage.taps[..], Target { data: sums, row_stride: windows });

    let (mut vectors, mut length) = (Loan::empty(), 0);
    for (part, write) in block.parts(depth) {
        if std::mem::replace(&mut length, part.depth()) != length {
            vectors = stage.vectors(length, usize::MAX);
        }
        // SAFETY: the scratch has room for the first part, which is the largest.
        unsafe {
            stage.fill(&part.turned(), staged);
            let (weights, weight_stride) = part.filter_rows(spare);
            vectorized!(simd => for group in 0..groups {
                for (first, count) in pieces(filters, GROUP) {
                    let (input, out) = (staged.add(group * stage.group_stride), out.at(group * filters + first, 0));
                    let weights = weights.offset(group as isize * weight_stride).at(first, 0);
                    let few = Few { input, taps, vectors: &vectors, weights, out, write };
                    match count {
                        1 => few.dot::<_, 1, LONE_DOTS>(simd),
                        2 => few.dot::<_, 2, WIDTH>(simd),
                        _ => few.dot::<_, GROUP, { LONE_DOTS / GROUP }>(simd),
                    }
                }
            });
        }
    }
    // SAFETY: the dot products have written every sum.
    unsafe { block.deliver(sums, [filters * windows, windows], dense_strides(block.windows(), 1)) };
}

/// A few filters of one group, and its staged input. All must be valid for the taps and the vectors.
struct Few<'a> {
    input: *const f32,
    taps: &'a [usize],
    vectors: &'a [Vector],
    /// In f32, with contiguous rows.
    weights: Matrix,
    out: Target,
    write: Write,
}

impl Few<'_> {
    #[inline(always)]
    fn weight(&self, filter: usize, column: usize) -> *const f32 {
        self.weights.data.cast::<f32>().wrapping_offset(filter as isize * self.weights.row_stride).wrapping_add(column)
    }

    /// Sums over the taps, for `SUMS` vectors at a time.
    #[inline(always)]
    unsafe fn slide<S: Simd, const FILTERS: usize, const SUMS: usize>(&self, simd: S) {
        let zero = f32x8::splat(simd, 0.0);
        let end = self.vectors.last().map_or(0, |last| last.window + last.count);
        for vectors in self.vectors.chunks(SUMS) {
            let (mut sums, mut factors) = ([[zero; SUMS]; FILTERS], [zero; FILTERS]);
            // Past the last vector the first repeats, and its sums are dropped.
            let mut inputs = [self.input; SUMS];
            for (index, input) in inputs.iter_mut().enumerate() {
                *input = input.wrapping_add(vectors.get(index).unwrap_or(&vectors[0]).place);
            }
            // SAFETY: the staged input has slack for a whole vector, and only the windows that exist are written.
            unsafe {
                for (column, &tap) in self.taps.iter().enumerate() {
                    for (filter, factor) in factors.iter_mut().enumerate() {
                        *factor = f32x8::splat(simd, *self.weight(filter, column));
                    }
                    for (index, input) in inputs.iter().enumerate() {
                        add_column(&mut sums, index, &factors, f32::load(simd, input.add(tap)));
                    }
                }
                for index in 0..SUMS {
                    let Some(&Vector { window, count, .. }) = vectors.get(index) else { continue };
                    for (filter, sums) in sums.iter().enumerate() {
                        let (target, sum) = (self.out.at(filter, window).data, sums[index]);
                        match self.write {
                            // Lanes past `count` land on later windows, which are about to be replaced.
                            Write::Replace if window + LANES <= end => store(target, sum),
                            Write::Replace => store_first(target, sum, count),
                            Write::Add if count == LANES => store(target, sum + f32::load(simd, target)),
                            Write::Add => store_first(target, sum + f32::load_first(simd, target, count), count),
                        }
                    }
                }
            }
        }
    }

    /// Sums over the vectors, for `SUMS` taps at a time. The stage is turned, so each of those is an output.
    #[inline(always)]
    unsafe fn dot<S: Simd, const FILTERS: usize, const SUMS: usize>(&self, simd: S) {
        let zero = f32x8::splat(simd, 0.0);
        for (first, count) in pieces(self.taps.len(), SUMS) {
            let (mut sums, mut factors) = ([[zero; SUMS]; FILTERS], [zero; FILTERS]);
            // Past the last tap it repeats, and its sums are dropped.
            let mut inputs = [self.input; SUMS];
            for (index, input) in inputs.iter_mut().enumerate() {
                *input = input.wrapping_add(self.taps[first + index.min(count - 1)]);
            }
            // SAFETY: only the lanes that a vector has are read, and only the outputs that exist are written.
            unsafe {
                for &Vector { place, window, count } in self.vectors {
                    for (filter, factor) in factors.iter_mut().enumerate() {
                        *factor = f32::load_first(simd, self.weight(filter, window), count);
                    }
                    // A zero weight would not do for the other lanes, since the input there may be infinite.
                    for (index, input) in inputs.iter().enumerate() {
                        add_column(&mut sums, index, &factors, f32::load_first(simd, input.add(place), count));
                    }
                }
                for (filter, sums) in sums.iter().enumerate() {
                    for (index, sum) in sums.iter().enumerate() {
                        let (low, high) = sum.split();
                        let ([a, b, c, d], target) = ((low + high).to_array(), self.out.at(filter, first + index).data);
                        if index < count {
                            *target = (a + c) + (b + d) + if self.write == Write::Add { *target } else { 0.0 };
                        }
                    }
                }
            }
        }
    }
}
