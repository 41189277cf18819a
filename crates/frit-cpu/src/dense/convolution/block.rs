//! A convolution as pointers and strides, and the parts of it that are convolutions themselves.

use std::array::from_fn;
use std::ops::Range;

use frit_ir::graph::Slide;

use super::copy::{Source, Span, copy, single_stride};
use super::grid::{AXES, Cell, Grid, dense_strides, greatest_common_divisor};
use crate::dense::matrix::{Matrix, Target};
use crate::dense::pack::has_f32_rows;
use crate::dense::panels::PANEL;
use crate::dense::tile::Write;
use crate::operand::Operand;
use crate::scratch::spread;

/// An axis along which windows slide. Positions count in the input as it is once spread.
#[derive(Clone, Copy)]
pub struct Axis {
    pub windows: usize,
    pub taps: usize,
    /// The input's elements.
    pub length: usize,
    /// The position of the first tap of the first window.
    pub start: isize,
    pub stride: usize,
    pub dilation: usize,
    pub spread: usize,
    pub input_stride: isize,
    pub weight_stride: isize,
    pub out_stride: isize,
}

impl Axis {
    const UNUSED: Self = Self {
        windows: 1,
        taps: 1,
        length: 1,
        start: 0,
        stride: 1,
        dilation: 1,
        spread: 1,
        input_stride: 0,
        weight_stride: 0,
        out_stride: 0,
    };

    /// How many windows it takes to come back to the same place between spread elements.
    pub fn window_period(&self) -> usize {
        self.spread / greatest_common_divisor(self.spread, self.stride)
    }

    /// The same for taps.
    pub fn tap_period(&self) -> usize {
        self.spread / greatest_common_divisor(self.spread, self.dilation)
    }
}

/// The groups or the filters, along which nothing slides.
#[derive(Clone, Copy)]
pub struct Stack {
    pub count: usize,
    pub input_stride: isize,
    pub weight_stride: isize,
    pub out_stride: isize,
}

/// A convolution, or a box of one.
#[derive(Clone, Copy)]
pub struct Block {
    pub groups: Stack,
    pub filters: Stack,
    pub axes: [Axis; AXES],
    pub input: Source,
    pub weight: Source,
    pub out: *mut f32,
}

// SAFETY: the pointers are only addresses. Each task writes its own box of the output.
unsafe impl Sync for Block {}

impl Block {
    pub fn new(slides: &[Slide], [input, weight, out]: [&Operand; 3]) -> Self {
        let mut axes = [Axis::UNUSED; AXES];
        let (channels, images) = (input.sizes[2], input.sizes[0]);
        let (input_stride, weight_stride) = (input.strides[2], weight.strides[2]);
        axes[0] = Axis { taps: channels, length: channels, input_stride, weight_stride, ..Axis::UNUSED };
        let (input_stride, out_stride) = (input.strides[0], out.strides[0]);
        axes[1] = Axis { windows: images, length: images, input_stride, out_stride, ..Axis::UNUSED };
        for ((axis, slide), at) in axes[2..][3 - slides.len()..].iter_mut().zip(slides).zip(3..) {
            *axis = Axis {
                windows: out.sizes[at],
                taps: weight.sizes[at],
                length: input.sizes[at],
                start: -(slide.padding as isize),
                stride: slide.stride as usize,
                dilation: slide.dilation as usize,
                spread: slide.spread as usize,
                input_stride: input.strides[at],
                weight_stride: weight.strides[at],
                out_stride: out.strides[at],
            };
        }
        let stack = |at: usize, input_stride| Stack {
            count: weight.sizes[at],
            input_stride,
            weight_stride: weight.strides[at],
            out_stride: out.strides[at + 1],
        };
        let [input_at, weight] = [input, weight].map(|operand| Source { data: operand.address, dtype: operand.dtype });
        Self { groups: stack(0, input.strides[1]), filters: stack(1, 0), axes, input: input_at, weight, out: out.at(0) }
    }

    pub fn windows(&self) -> [usize; AXES] {
        self.axes.map(|axis| axis.windows)
    }

    pub fn taps(&self) -> [usize; AXES] {
        self.axes.map(|axis| axis.taps)
    }

    /// The outputs of one filter.
    pub fn window_count(&self) -> usize {
        self.windows().iter().product()
    }

    pub fn outputs(&self) -> usize {
        self.groups.count * self.filters.count * self.window_count()
    }

    /// The terms in each sum.
    pub fn depth(&self) -> usize {
        self.taps().iter().product()
    }

    pub fn with_filters(mut self, groups: Range<usize>, filters: Range<usize>) -> Self {
        for (stack, range) in [(&mut self.groups, groups), (&mut self.filters, filters)] {
            let first = range.start as isize;
            stack.count = range.len();
            self.input = self.input.offset(first * stack.input_stride);
            self.weight = self.weight.offset(first * stack.weight_stride);
            self.out = self.out.wrapping_offset(first * stack.out_stride);
        }
        self
    }

    pub fn with_windows(mut self, cell: &Cell) -> Self {
        for (axis, range) in self.axes.iter_mut().zip(cell) {
            axis.windows = range.len();
            axis.start += (range.start * axis.stride) as isize;
            self.out = self.out.wrapping_offset(range.start as isize * axis.out_stride);
        }
        self
    }

    pub fn with_taps(mut self, cell: &Cell) -> Self {
        for (axis, range) in self.axes.iter_mut().zip(cell) {
            axis.taps = range.len();
            axis.start += (range.start * axis.dilation) as isize;
            self.weight = self.weight.offset(range.start as isize * axis.weight_stride);
        }
        self
    }

    /// This block with each cell of its taps in turn, and what becomes of the sums so far.
    pub fn parts(&self, depth: &Grid) -> impl Iterator<Item = (Self, Write)> {
        let write = |number| if number == 0 { Write::Replace } else { Write::Add };
        (0..depth.count()).map(move |number| (self.with_taps(&depth.cell(number)), write(number)))
    }

    /// The same reads of the input with windows for taps and taps for windows. Nothing else in it has a meaning.
    pub fn turned(mut self) -> Self {
        for axis in &mut self.axes {
            *axis =
                Axis { windows: axis.taps, taps: axis.windows, stride: axis.dilation, dilation: axis.stride, ..*axis };
        }
        self.axes.swap(0, 1);
        self
    }

    /// The copy of one filter to consecutive places that are `step` apart.
    pub fn filter_spans(&self, step: usize) -> [Span; AXES] {
        let strides = dense_strides(self.taps(), step);
        from_fn(|at| Span { count: self.axes[at].taps, from: self.axes[at].weight_stride, to: strides[at] as isize })
    }

    /// The filters of the first group as a matrix, if strides can express it.
    pub fn weight_matrix(&self) -> Option<Matrix> {
        let column_stride = single_stride(&self.filter_spans(1))?;
        let Source { data, dtype } = self.weight;
        Some(Matrix { data, dtype, row_stride: self.filters.weight_stride, column_stride })
    }

    /// The same in f32 with contiguous rows, and the stride between groups: the weight itself, or a copy in `spare`.
    ///
    /// # Safety
    /// The weight must be readable, and `spare` have a row of `spread(depth)` for each filter of each group.
    pub unsafe fn filter_rows(&self, spare: *mut f32) -> (Matrix, isize) {
        if let Some(matrix) = self.weight_matrix().filter(|&matrix| has_f32_rows(matrix)) {
            return (matrix, self.groups.weight_stride);
        }
        let row_stride = spread(self.depth());
        let group_stride = (self.filters.count * row_stride) as isize;
        let stacks = [(self.groups, group_stride), (self.filters, row_stride as isize)];
        let stacks = stacks.map(|(stack, to)| Span { count: stack.count, from: stack.weight_stride, to });
        // SAFETY: the caller's promise.
        unsafe { copy(self.weight, spare, stacks.into_iter().chain(self.filter_spans(1))) };
        (Target { data: spare, row_stride }.as_matrix(), group_stride)
    }

    /// Copies the filters of the first group, of which there are at most [`PANEL`], to the columns of one panel.
    ///
    /// # Safety
    /// The weight must be readable, and `panel` have a row for each tap.
    pub unsafe fn pack_panel(&self, panel: *mut f32) {
        let filters = Span { count: self.filters.count, from: self.filters.weight_stride, to: 1 };
        // SAFETY: the caller's promise.
        unsafe {
            if filters.count < PANEL {
                panel.write_bytes(0, self.depth() * PANEL);
            }
            copy(self.weight, panel, self.filter_spans(PANEL).into_iter().chain([filters]));
        }
    }

    /// The output of the first group as a row for each filter, if its windows are contiguous.
    pub fn out_rows(&self) -> Option<Target> {
        let spans = self.axes.map(|axis| Span { count: axis.windows, from: axis.out_stride, to: 0 });
        (single_stride(&spans)? == 1).then_some(Target { data: self.out, row_stride: self.filters.out_stride as usize })
    }

    /// Copies `sums` to the output. The strides are theirs, from group to group, filter to filter and window to window.
    ///
    /// # Safety
    /// `sums` must be readable with those strides, and the output writable.
    pub unsafe fn deliver(&self, sums: *const f32, [group, filter]: [usize; 2], windows: [usize; AXES]) {
        let stacks = [(self.groups, group), (self.filters, filter)].map(|(it, from)| (it.count, from, it.out_stride));
        let axes = self.axes.iter().zip(windows).map(|(axis, from)| (axis.windows, from, axis.out_stride));
        let spans = stacks.into_iter().chain(axes).map(|(count, from, to)| Span { count, from: from as isize, to });
        // SAFETY: the caller's promise.
        unsafe { copy(Source::floats(sums), self.out, spans) }
    }
}
