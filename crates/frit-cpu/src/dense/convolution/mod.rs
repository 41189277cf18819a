//! Convolution, as [`Op::Convolution`](frit_ir::graph::Op::Convolution) defines it.
//!
//! `plan` cuts the output into blocks, and `phases` splits each into parts that have no spread. A kernel then takes a
//! few hundred taps at a time: `stage` copies the input under them, and `tiled` or `direct` multiplies. Each of those
//! has one kernel for more pixels than taps, and one for the reverse, as in a weight gradient. `lone` is for
//! a single filter.
//!
//! `winograd` takes the place of all that for many 3 by 3 filters. Constant filters may be prepared once, for it or for
//! `packed`.

mod block;
mod copy;
mod direct;
mod grid;
mod lone;
mod packed;
mod phases;
mod plan;
mod stage;
mod tiled;
mod winograd;

use std::ops::Range;

use frit_ir::graph::Slide;

use self::block::Block;
use self::copy::{Span, single_stride};
use self::grid::{AXES, Cell, Grid};
use self::phases::by_phases;
use self::plan::{Method, Plan};
use super::matmul::matmul;
use super::matrix::{Matrix, Target};
use super::product::Product;
use crate::memory::{Format, HostMemory, Key};
use crate::operand::Operand;
use crate::pool::Pool;
use crate::scratch::{LINE, Scratch};

/// An output that makes fewer tasks than this has its taps divided too.
const ENOUGH_TASKS: usize = 32;

/// The least depth in a part of a divided convolution, which makes adding up the parts cheap beside computing them.
const PART_DEPTH: usize = 1024;

/// The most floats in the outputs of all the parts: 1 MB.
const PART_OUTPUTS: usize = 256 * 1024;

/// Smaller images waste too much of their last panel as separate products, so they are staged side by side.
const PRODUCT_PIXELS: usize = 128;

/// Takes the images, groups, filters and pixels of a block of the output. Pixels are counted in row-major order.
type Finished<'a> = &'a (dyn Fn([Range<usize>; 4]) + Sync);

/// Computes `out`, and calls `finished` with each block of it as it becomes final, on the thread that made it. The
/// blocks cover the output once, and `finished` may overwrite its own. There are at most three `slides`.
///
/// `constant` is the buffer of a weight that is `f32` and likely to be used again.
///
/// # Safety
/// `input` and `weight` must each lie in a readable buffer. `out` must be row-major and writable, and overlap neither.
pub unsafe fn convolution(
    pool: &Pool,
    slides: &[Slide],
    [input, weight, out]: [&Operand; 3],
    constant: Option<&HostMemory>,
    finished: Finished,
) {
    let whole = &Block::new(slides, [input, weight, out]);
    if whole.outputs() == 0 {
        return;
    }
    let key = |format| Key::new(format, weight.address, &weight.sizes, &weight.strides);
    // SAFETY: the caller's promise, and the keys describe the weight.
    unsafe {
        if winograd::convolve(pool, whole, constant, key(Format::Winograd), finished).is_some() {
            return;
        }
        // Packed filters take the place of a kernel whose order of sums they can follow, so that they change no bit.
        let with_packed_filters = |most_taps: Option<usize>, parts| {
            let (most_taps, constant) = most_taps.zip(constant).filter(|_| packed::pays(whole))?;
            let (_form, block) = packed::pack(pool, whole, constant, key(Format::FilterPanels))?;
            divide(pool, &block, Method::Packed(most_taps), parts, finished);
            Some(())
        };
        if let Some(pixels) = pixel_matrix(whole) {
            let offsets = batch_offsets(whole);
            let product = pixel_product(whole, pixels, &offsets);
            return with_packed_filters(product.most_depth(), 1).unwrap_or_else(|| {
                matmul(pool, &product, None, &|batch, filters, pixels| {
                    let (image, group) = (batch / whole.groups.count, batch % whole.groups.count);
                    finished([image..image + 1, group..group + 1, filters, pixels]);
                });
            });
        }
        let plan = Plan::new(whole, None, 1);
        let affordable = (whole.depth() / PART_DEPTH).min(PART_OUTPUTS / whole.outputs());
        // A power of two is the likeliest number to divide among the threads.
        let parts = 1 << affordable.min(ENOUGH_TASKS / plan.tasks()).max(1).ilog2();
        let is_tiled = matches!(plan.method, Method::AcrossWindows | Method::AcrossFilters);
        with_packed_filters(is_tiled.then_some(plan.most_taps), parts)
            .unwrap_or_else(|| divide(pool, whole, plan.method, parts, finished));
    }
}

/// Whether [`convolution`] trades accuracy for speed with these operands.
#[cfg(test)]
pub(super) fn is_traded(slides: &[Slide], operands: [&Operand; 3], is_constant: bool) -> bool {
    winograd::Way::choose(&Block::new(slides, operands), is_constant).is_some()
}

/// The first image as `[channels, pixels]`, if each window is its own pixel and nothing else.
fn pixel_matrix(whole: &Block) -> Option<Matrix> {
    let [channels, _, pixels @ ..] = &whole.axes;
    let is_pointwise = pixels
        .iter()
        .all(|axis| (axis.taps, axis.start, axis.stride, axis.spread) == (1, 0, 1, 1) && axis.windows == axis.length);
    let spans = pixels.map(|axis| Span { count: axis.windows, from: axis.input_stride, to: 0 });
    let is_large =
        whole.axes[1].windows == 1 || spans.iter().map(|span| span.count).product::<usize>() >= PRODUCT_PIXELS;
    let column_stride = single_stride(&spans).filter(|_| is_pointwise && is_large)?;
    Some(Matrix { data: whole.input.data, dtype: whole.input.dtype, row_stride: channels.input_stride, column_stride })
}

/// Where the weight and the input start for each group of each image.
fn batch_offsets(whole: &Block) -> impl Fn(usize) -> [isize; 2] + Sync {
    let (groups, images) = (whole.groups, whole.axes[1]);
    move |batch| {
        let (image, group) = ((batch / groups.count) as isize, (batch % groups.count) as isize);
        [group * groups.weight_stride, image * images.input_stride + group * groups.input_stride]
    }
}

/// A matrix product for each group of each image.
fn pixel_product<'a>(
    whole: &Block,
    right: Matrix,
    batch_offsets: &'a (dyn Fn(usize) -> [isize; 2] + Sync),
) -> Product<'a> {
    let (groups, images) = (whole.groups, whole.axes[1]);
    Product {
        rows: whole.filters.count,
        columns: whole.window_count() / images.windows,
        depth: whole.depth(),
        left: whole.weight_matrix().expect("a filter has one axis"),
        right,
        out: whole.out,
        batches: images.windows * groups.count,
        batch_offsets,
    }
}

/// Shares the work among the threads, with the taps in about `parts` slices.
unsafe fn divide(pool: &Pool, whole: &Block, method: Method, parts: usize, finished: Finished) {
    // SAFETY: the caller's promise.
    unsafe {
        if parts > 1 {
            divide_depth(pool, whole, method, parts, finished)
        } else {
            divide_output(pool, whole, method, finished)
        }
    }
}

/// Computes blocks of the output side by side.
unsafe fn divide_output(pool: &Pool, whole: &Block, method: Method, finished: Finished) {
    let plan = Plan::new(whole, Some(method), pool.threads());
    pool.run(plan.tasks(), &|task| {
        let (groups, filters, windows) = plan.task(task);
        // SAFETY: the block is part of the caller's convolution, and no other task has any of its output.
        unsafe { compute(&plan, &whole.with_filters(groups.clone(), filters.clone()).with_windows(&windows)) };
        for pixels in pixel_runs(whole, &windows) {
            finished([windows[1].clone(), groups.clone(), filters.clone(), pixels]);
        }
    });
}

/// Convolves with about `parts` slices of the taps side by side, and adds up the results in order.
unsafe fn divide_depth(pool: &Pool, whole: &Block, method: Method, parts: usize, finished: Finished) {
    let (groups, filters, images) = (whole.groups.count, whole.filters.count, whole.axes[1].windows);
    let outputs = whole.outputs();
    let parts = Grid::new(whole.taps(), whole.depth().div_ceil(parts), 1);
    let row_stride = outputs.next_multiple_of(LINE);
    let (_scratch, [data]) = Scratch::new([parts.count() * row_stride]);
    let partial = &Target { data, row_stride };

    let plan = Plan::new(whole, Some(method), pool.threads().div_ceil(parts.count()));
    pool.run(parts.count() * plan.tasks(), &|task| {
        let (part, (groups, filters, windows)) = (task / plan.tasks(), plan.task(task % plan.tasks()));
        let slice = Block { out: partial.at(part, 0).data, ..whole.with_taps(&parts.cell(part)) };
        // SAFETY: the block is part of the caller's convolution, and has its own place in `partial`.
        unsafe { compute(&plan, &slice.with_filters(groups, filters).with_windows(&windows)) };
    });
    // SAFETY: the caller's output and each row of `partial` hold `outputs` elements, and every task has ended.
    unsafe { partial.add_rows(parts.count(), outputs, whole.out) };
    finished([0..images, 0..groups, 0..filters, 0..whole.window_count() / images]);
}

/// Computes one task's block, a phase at a time.
unsafe fn compute(plan: &Plan, block: &Block) {
    // SAFETY: each phase is part of the caller's block, and every method writes all its output.
    unsafe {
        by_phases(block, |phase| match plan.method {
            _ if phase.depth() == 0 => phase.deliver(&0.0, [0; 2], [0; AXES]),
            Method::AcrossWindows => tiled::multiply_across_windows(phase, &plan.depth(phase)),
            Method::AcrossFilters => tiled::multiply_across_filters(phase, &plan.depth(phase)),
            Method::Packed(_) => packed::multiply(phase, &plan.depth(phase)),
            Method::SlideFilters => direct::slide_filters(phase, &plan.depth(phase)),
            Method::SlideLone => lone::slide(phase, &plan.depth(phase)),
            Method::DotPatches => direct::dot_patches(phase, &plan.depth(phase)),
        });
    }
}

/// The pixels of a cell, as ranges in row-major order. Only one with several phases has more than one.
fn pixel_runs(whole: &Block, cell: &Cell) -> impl Iterator<Item = Range<usize>> {
    let [.., height, width] = whole.windows();
    let rows = cell[2].clone().flat_map(move |layer| cell[3].clone().map(move |row| layer * height + row));
    let mut rows = rows.map(move |row| row * width + cell[4].start..row * width + cell[4].end).peekable();
    std::iter::from_fn(move || {
        let mut run = rows.next()?;
        while let Some(row) = rows.next_if(|row| row.start == run.end) {
            run.end = row.end;
        }
        Some(run)
    })
}
