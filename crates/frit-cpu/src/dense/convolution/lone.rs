//! A lone filter that moves down the rows as its taps do, as most depthwise ones do.
//!
//! Loads that straddle cache lines are what limits `direct`. Here each serves several taps, in rows of windows that lie
//! below one another.

use fearless_simd::Simd;

use super::block::Block;
use super::copy::{Corners, Span};
use super::grid::Grid;
use super::stage::Stage;
use crate::dense::matrix::{Target, pieces};
use crate::dense::tile::Write;
use crate::scratch::{LINE, Scratch, spread};
use crate::vector::{Floats, with_widest};

/// The rows of windows that are summed at once, and the most rows of taps that they meet at once.
pub const ROWS: usize = 8;
const TAP_ROWS: usize = 3;

/// A block has whole rows, and with longer ones they would outgrow the caches.
const MOST_COLUMNS: usize = 2048;

pub fn suits(whole: &Block) -> bool {
    let [.., rows, columns] = whole.axes;
    whole.filters.count == 1
        && whole.axes.iter().all(|axis| axis.spread == 1)
        && rows.stride == rows.dilation
        && rows.taps >= TAP_ROWS
        && 2 * rows.windows > ROWS
        && columns.windows <= MOST_COLUMNS
}

/// # Safety
/// `block` must be valid, and part of a convolution that this [`suits`]. `depth` must cut its taps.
pub unsafe fn slide(block: &Block, depth: &Grid) {
    let (groups, [_, images, layers, rows, columns]) = (block.groups, block.axes);
    let stage = Stage::new(&block.with_taps(&depth.cell(0)));
    // The last rows and columns are read as if they were whole, and their sums are dropped.
    let (size, pitch) = (stage.size(groups.count), stage.strides[3]);
    let slack = (rows.windows.next_multiple_of(ROWS) - rows.windows) * pitch + LINE;
    let (_scratch, [staged, spare]) = Scratch::new([size + slack, groups.count * spread(stage.taps.len())]);
    let planes = [(images, 1), (layers, 2)].map(|(axis, at)| Span {
        count: axis.windows,
        from: stage.strides[at] as isize,
        to: axis.out_stride,
    });
    // SAFETY: the scratch has room for the slack, and for the first part, which is the largest.
    unsafe {
        staged.add(size).write_bytes(0, slack);
        for (part, write) in block.parts(depth) {
            stage.fill(&part, staged);
            let (weights, weight_stride) = part.filter_rows(spare);
            let (taps, [.., height, width]) = (&stage.taps[..part.depth()], part.taps());
            for group in 0..groups.count {
                let weights = weights.offset(group as isize * weight_stride).data.cast();
                for (from, to) in Corners::new(&planes) {
                    let input = staged.add(group * stage.group_stride).offset(from);
                    let data = block.out.offset(group as isize * groups.out_stride + to);
                    let out = Target { data, row_stride: rows.out_stride as usize };
                    let plane = Plane { input, pitch, taps, height, width, weights, out, write };
                    with_widest!(simd, Vector => plane.slide::<_, Vector<_>>(simd, rows.windows, columns.windows));
                }
            }
        }
    }
}

/// The rows and columns of one output, and the staged input under them.
struct Plane<'a> {
    input: *const f32,
    /// From one row of the input to the next.
    pitch: usize,
    /// Rectangles of `height` by `width`, one for each channel and layer. There is a weight for each.
    taps: &'a [usize],
    height: usize,
    width: usize,
    weights: *const f32,
    out: Target,
    write: Write,
}

impl Plane<'_> {
    #[inline(always)]
    unsafe fn slide<S: Simd, V: Floats<S>>(&self, simd: S, rows: usize, columns: usize) {
        for (row, rows) in pieces(rows, ROWS) {
            for (column, count) in pieces(columns, V::LEN) {
                let (input, mut sums) =
                    (self.input.wrapping_add(row * self.pitch + column), [V::splat(simd, 0.0); ROWS]);
                // SAFETY: the staged input has slack for whole rows and vectors, and only real windows are written.
                unsafe {
                    for (rectangle, _) in pieces(self.taps.len(), self.height * self.width) {
                        for (top, height) in pieces(self.height, TAP_ROWS) {
                            let first = rectangle + top * self.width;
                            match height {
                                1 => self.add_taps::<S, V, 1>(simd, &mut sums, input, first),
                                2 => self.add_taps::<S, V, 2>(simd, &mut sums, input, first),
                                _ => self.add_taps::<S, V, TAP_ROWS>(simd, &mut sums, input, first),
                            }
                        }
                    }
                    if (rows, count, self.write) == (ROWS, V::LEN, Write::Replace) {
                        for (offset, sum) in sums.iter().enumerate() {
                            sum.write(self.out.at(row + offset, column).data);
                        }
                        continue;
                    }
                    // Indexing the sums themselves at run time would keep them in memory throughout.
                    for (offset, &sum) in std::hint::black_box(sums).iter().enumerate().take(rows) {
                        let target = self.out.at(row + offset, column).data;
                        match self.write {
                            Write::Replace => sum.write_first(target, count),
                            Write::Add => (sum + V::read_first(simd, target, count)).write_first(target, count),
                        }
                    }
                }
            }
        }
    }

    /// Adds `HEIGHT` rows of taps, from the tap `first` on.
    #[inline(always)]
    unsafe fn add_taps<S: Simd, V: Floats<S>, const HEIGHT: usize>(
        &self,
        simd: S,
        sums: &mut [V; ROWS],
        input: *const f32,
        first: usize,
    ) {
        for tap in first..first + self.width {
            let (mut factors, mut lines) = ([V::splat(simd, 0.0); HEIGHT], [V::splat(simd, 0.0); HEIGHT]);
            let mut next = input.wrapping_add(self.taps[tap]);
            // SAFETY: the caller's taps exist, and so do the rows of the input under them.
            unsafe {
                for below in 0..HEIGHT {
                    factors[below] = V::splat(simd, *self.weights.add(tap + below * self.width));
                    if below > 0 {
                        (lines[below], next) = (V::read(simd, next), next.wrapping_add(self.pitch));
                    }
                }
                for sum in sums.iter_mut() {
                    for below in 1..HEIGHT {
                        lines[below - 1] = lines[below];
                    }
                    (lines[HEIGHT - 1], next) = (V::read(simd, next), next.wrapping_add(self.pitch));
                    for below in 0..HEIGHT {
                        *sum = factors[below].mul_add(lines[below], *sum);
                    }
                    *sum = sum.settled();
                }
            }
        }
    }
}
