//! Takes the spread out of a block, so that a transposed convolution multiplies none of the zeros between its inputs.

use std::slice;

use fearless_simd::f32x4;
use fearless_simd::prelude::*;

use super::block::{Axis, Block};
use super::copy::{Corners, HALF, Span, merged};
use super::grid::{AXES, dense_strides, position};
use crate::dense::matrix::pieces;
use crate::scratch::Scratch;
use crate::vector::{LANES, store, vectorized};

/// Computes `block` by calling `kernel` with each of its phases.
///
/// # Safety
/// The output of `block` must be writable, with contiguous rows, and `kernel` must write all the output of a phase.
pub unsafe fn by_phases(block: &Block, kernel: impl Fn(&Block)) {
    let (mut phases, columns) = (phases(block), block.axes[AXES - 1]);
    if columns.window_period() != 2 || columns.windows < LANES {
        return phases.for_each(|phase| kernel(&phase));
    }
    // Alone, a phase writes one element at a time. The even and odd columns of the commonest stride make vectors.
    while let (Some(even), Some(odd)) = (phases.next(), phases.next()) {
        let (_scratch, halves) = Scratch::new([even.outputs(), odd.outputs()]);
        kernel(&redirected(even, halves[0]));
        kernel(&redirected(odd, halves[1]));
        // SAFETY: the kernel has filled both halves, and their rows are the caller's.
        unsafe { interleave(&even, columns.windows, halves) };
    }
}

/// Sorts the windows by which of their taps fall on elements, and not in the gaps of a spread input. Each class is
/// a convolution with no spread and only those taps, of which there may be none.
fn phases(block: &Block) -> impl Iterator<Item = Block> {
    let counts = block.axes.map(|axis| axis.window_period().min(axis.windows));
    (0..counts.iter().product()).map(move |number| {
        let mut phase = *block;
        for (axis, first) in phase.axes.iter_mut().zip(position(counts, number)).filter(|it| it.0.spread > 1) {
            let (window_period, tap_period, spread) = (axis.window_period(), axis.tap_period(), axis.spread);
            let place = |tap: usize| axis.start + (first * axis.stride + tap * axis.dilation) as isize;
            let hit = (0..axis.taps.min(tap_period)).find(|&tap| place(tap) % spread as isize == 0);
            let first_tap = hit.unwrap_or(axis.taps);
            phase.weight = phase.weight.offset(first_tap as isize * axis.weight_stride);
            phase.out = phase.out.wrapping_offset(first as isize * axis.out_stride);
            *axis = Axis {
                windows: (axis.windows - first).div_ceil(window_period),
                taps: (axis.taps - first_tap).div_ceil(tap_period),
                start: place(first_tap) / spread as isize,
                stride: axis.stride * window_period / spread,
                dilation: axis.dilation * tap_period / spread,
                spread: 1,
                weight_stride: axis.weight_stride * tap_period as isize,
                out_stride: axis.out_stride * window_period as isize,
                ..*axis
            };
        }
        phase
    })
}

/// The same phase with a dense output of its own.
fn redirected(mut phase: Block, out: *mut f32) -> Block {
    let strides = dense_strides(phase.windows(), 1);
    phase.axes.iter_mut().zip(strides).for_each(|(axis, stride)| axis.out_stride = stride as isize);
    phase.filters.out_stride = phase.window_count() as isize;
    phase.groups.out_stride = (phase.filters.count * phase.window_count()) as isize;
    Block { out, ..phase }
}

/// Writes `width` columns from the start of each row of `even`, taking them from two dense halves in turn. There must
/// be enough for a vector.
unsafe fn interleave(even: &Block, width: usize, halves: [*mut f32; 2]) {
    let stacks = [even.groups, even.filters].map(|stack| (stack.count, stack.out_stride));
    let axes = even.axes[..AXES - 1].iter().map(|axis| (axis.windows, axis.out_stride));
    let rows = merged(stacks.into_iter().chain(axes).map(|(count, to)| Span { count, from: 0, to }));
    let (lengths, pairs) = ([width.div_ceil(2), width / 2], width / 2);
    vectorized!(simd => for (row, (_, to)) in Corners::new(&rows).enumerate() {
        // SAFETY: the halves have a row of these lengths for each of the output's.
        let (first, second, out) = unsafe {
            let half = |which: usize| slice::from_raw_parts(halves[which].add(row * lengths[which]), lengths[which]);
            (half(0), half(1), even.out.offset(to))
        };
        // SAFETY: every write is within the row, since the last vector steps back to overlap the one before.
        unsafe {
            for (pair, _) in pieces(pairs, HALF) {
                let pair = pair.min(pairs - HALF);
                let evens = f32x4::from_slice(simd, &first[pair..][..HALF]);
                let odds = f32x4::from_slice(simd, &second[pair..][..HALF]);
                store(out.add(2 * pair), evens.zip_low(odds).combine(evens.zip_high(odds)));
            }
            if let Some(&last) = first.get(pairs) {
                out.add(width - 1).write(last);
            }
        }
    })
}
