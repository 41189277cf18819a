//! A copy of the input under one block, laid out so that each tap reads its windows from consecutive floats.
//!
//! Padding becomes zeros, and a stride deals the input into several strands, as even and odd pixels for a stride of 2.
//! Taps that overlap share a strand, so for most kernels the copy is little larger than the input under it. It is never
//! larger than the matrix of all the block's patches.

use std::array::from_fn;

use fearless_simd::Simd;

use super::block::{Axis, Block};
use super::copy::{Corners, Span, copy, merged};
use super::grid::{AXES, dense_strides, greatest_common_divisor, position};
use crate::dense::matrix::{Target, pieces};
use crate::loan::{Loan, lendable};
use crate::vector::{Element, LANES, store, vectorized};

/// Up to [`LANES`] windows that are consecutive in the copy.
#[derive(Clone, Copy)]
pub struct Vector {
    /// Where the first tap of the first window is.
    pub place: usize,
    /// The number of the first window.
    pub window: usize,
    pub count: usize,
}

lendable!(Vector);
lendable!(usize);

/// The layout `[groups, strands.., positions..]`. It also serves any block that is smaller along its outermost axis.
pub struct Stage {
    strands: [usize; AXES],
    /// The positions in a strand.
    lengths: [usize; AXES],
    /// From one window to the next.
    pub strides: [usize; AXES],
    /// The floats of one group.
    pub group_stride: usize,
    /// Where each run of consecutive windows starts. Made last, and so returned first.
    runs: Loan<usize>,
    /// Where each tap is in the first window.
    pub taps: Loan<usize>,
    run_length: usize,
}

impl Stage {
    /// `block` must have no spread, and not be empty.
    pub fn new(block: &Block) -> Self {
        // How many strands there are, and how much further along one of them its next tap is.
        let sharing = block.axes.map(|Axis { windows, taps, stride, dilation, .. }| {
            let divisor = greatest_common_divisor(stride, dilation);
            if dilation / divisor > windows { (taps, 0) } else { (taps.min(stride / divisor), dilation / divisor) }
        });
        let strands = sharing.map(|(strands, _)| strands);
        let lengths = from_fn(|at| block.axes[at].windows + (block.axes[at].taps - 1) / strands[at] * sharing[at].1);
        let (strides, strand_size) = (dense_strides(lengths, 1), lengths.iter().product());
        let strand_strides = dense_strides(strands, strand_size);

        // Each tap is a step away from the one before it, or from the last on its own strand.
        let mut taps = Loan::empty();
        taps.push(0);
        for at in (0..AXES).rev() {
            let ((strands, shift), inner) = (sharing[at], taps.len());
            for tap in 1..block.axes[at].taps {
                let (earlier, step) =
                    if tap < strands { (tap - 1, strand_strides[at]) } else { (tap - strands, shift * strides[at]) };
                taps.extend_from_within(earlier * inner..(earlier + 1) * inner);
                taps[tap * inner..].iter_mut().for_each(|place| *place += step);
            }
        }
        let span = |at: usize| Span { count: block.axes[at].windows, from: strides[at] as isize, to: 0 };
        let mut spans = merged((0..AXES).map(span));
        let is_consecutive = spans.last().is_some_and(|span| span.from == 1);
        let run_length = is_consecutive.then(|| spans.pop()).flatten().map_or(1, |span| span.count);
        let mut runs = Loan::empty();
        runs.extend(Corners::new(&spans).map(|(from, _)| from as usize));
        let group_stride = strand_size * strands.iter().product::<usize>();
        Self { strands, lengths, strides, group_stride, taps, runs, run_length }
    }

    /// The floats that the copy takes, with slack so that a whole vector can be read from anywhere in it.
    pub fn size(&self, groups: usize) -> usize {
        groups * self.group_stride + LANES
    }

    /// Copies the input under `block` to `staged`.
    ///
    /// # Safety
    /// The input must be readable, and `staged` writable for [`Self::size`].
    pub unsafe fn fill(&self, block: &Block, staged: *mut f32) {
        let is_inside = |(at, axis): (usize, &Axis)| {
            let reach = (self.lengths[at] - 1) * axis.stride + (self.strands[at] - 1) * axis.dilation;
            axis.start >= 0 && axis.start as usize + reach < axis.length
        };
        let (size, strand_size) = (self.size(block.groups.count), self.lengths.iter().product::<usize>());
        let zeros = if block.axes.iter().enumerate().all(is_inside) { LANES } else { size };
        // SAFETY: these are the last floats of `staged`.
        unsafe { staged.add(size - zeros).write_bytes(0, zeros) };

        let groups =
            Span { count: block.groups.count, from: block.groups.input_stride, to: self.group_stride as isize };
        for number in 0..self.group_stride / strand_size {
            let (mut source, mut target) = (block.input, staged.wrapping_add(number * strand_size));
            let strand = position(self.strands, number);
            let spans: [Span; AXES] = from_fn(|at| {
                let axis = &block.axes[at];
                let start = axis.start + (strand[at] * axis.dilation) as isize;
                let before = |edge: usize| ((edge as isize - start).max(0) as usize).div_ceil(axis.stride);
                let [first, end] = [0, axis.length].map(|edge| before(edge).min(self.lengths[at]));
                source = source.offset((start + (first * axis.stride) as isize).wrapping_mul(axis.input_stride));
                target = target.wrapping_add(first * self.strides[at]);
                let from = axis.input_stride.wrapping_mul(axis.stride as isize);
                Span { count: end - first, from, to: self.strides[at] as isize }
            });
            // SAFETY: the spans are cut to the part of the strand that lies inside the input.
            unsafe { copy(source, target, [groups].into_iter().chain(spans)) };
        }
    }

    /// Cuts the first `windows` into vectors that cross no multiple of `width`.
    pub fn vectors(&self, windows: usize, width: usize) -> Loan<Vector> {
        let mut vectors = Loan::empty();
        let mut edge = width;
        for (&run, (first, length)) in self.runs.iter().zip(pieces(windows, self.run_length)) {
            let mut window = first;
            while window < first + length {
                edge += if window == edge { width } else { 0 };
                let count = LANES.min(edge.min(first + length) - window);
                vectors.push(Vector { place: run + window - first, window, count });
                window += count;
            }
        }
        vectors
    }

    /// Writes the matrix of the first `taps` by the first `windows` as panels of `width` windows, and spoils a vector
    /// past them. A panel's rows are whole vectors.
    ///
    /// # Safety
    /// `staged` must be filled, and `panels` have room.
    pub unsafe fn unfold_panels(
        &self,
        staged: *const f32,
        [taps, windows]: [usize; 2],
        width: usize,
        panels: *mut f32,
    ) {
        let (mut vectors, taps) = (self.vectors(windows, width), &self.taps[..taps]);
        let row_stride = width.next_multiple_of(LANES);
        for (number, vectors) in vectors.chunk_by_mut(|a, b| a.window / width == b.window / width).enumerate() {
            let panel = Target { data: panels.wrapping_add(number * row_stride * taps.len()), row_stride };
            vectors.iter_mut().for_each(|vector| vector.window -= number * width);
            // SAFETY: the caller's promise. What a panel spoils belongs to the next.
            unsafe {
                if (number + 1) * width > windows {
                    panel.clear(taps.len(), row_stride);
                }
                unfold(staged, taps, vectors, panel);
            }
        }
    }
}

/// Writes the windows of each tap to a row of `target`. Whole vectors move, in order, each over the excess of the last.
///
/// # Safety
/// Whole vectors must be readable in `staged` and writable in `target`.
pub unsafe fn unfold(staged: *const f32, taps: &[usize], vectors: &[Vector], target: Target) {
    #[inline(always)]
    unsafe fn rows<S: Simd>(simd: S, staged: *const f32, taps: &[usize], vectors: &[Vector], target: Target) {
        for (row, &tap) in taps.iter().enumerate() {
            for vector in vectors {
                // SAFETY: the caller's promise.
                unsafe { store(target.at(row, vector.window).data, f32::load(simd, staged.add(tap + vector.place))) };
            }
        }
    }
    // SAFETY: the caller's promise. The few vectors of a panel are spelled out, which keeps them in registers.
    vectorized!(simd => unsafe {
        match *vectors {
            [a] => rows(simd, staged, taps, &[a], target),
            [a, b] => rows(simd, staged, taps, &[a, b], target),
            [a, b, c] => rows(simd, staged, taps, &[a, b, c], target),
            _ => rows(simd, staged, taps, vectors, target),
        }
    })
}
