//! The sums of a convolution: one node for the dtypes that have a kernel, and ordinary operations for the rest.

use frit_ir::dim::element_count;
use frit_ir::dtype::is_half;
use frit_ir::graph::{Op, Slide};
use frit_ir::{DType, Dim, Result, Shape, View};

use crate::Tensor;
use crate::ops::view::joined;
use crate::record::{node, values};

/// The images, groups and channels that come before the spatial axes.
const LEADING_AXES: usize = 3;

/// Up to this many filters do not pay for a copy of every window.
const FEW_FILTERS: i64 = 3;

/// What [`Op::Convolution`] computes, for operands that meet in `dtype`. The result is not yet rounded to it.
///
/// A slide may have a stride or a spread, but not both.
pub(super) fn correlate(
    input: &Tensor,
    weight: &Tensor,
    slides: Box<[Slide]>,
    shape: Shape,
    dtype: DType,
) -> Result<Tensor> {
    if dtype == DType::F32 || is_half(dtype) {
        let operands = [input.float_or(dtype)?, weight.float_or(dtype)?];
        return node(Op::Convolution(slides), values(operands.each_ref())?, DType::F32, shape);
    }
    let is_spread = slides.iter().any(|slide| slide.spread > 1);
    let method = if is_spread { add_patches } else { multiply_windows };
    method(&input.to_dtype(dtype), &weight.to_dtype(dtype), &slides, shape)
}

/// Views the input as `[images, groups, channels, taps.., windows..]`, and sums its products with each filter.
fn multiply_windows(input: &Tensor, weight: &Tensor, slides: &[Slide], shape: Shape) -> Result<Tensor> {
    let (filter, windows) = (&weight.value()?.shape()[2..], &shape[LEADING_AXES..]);
    let (mut view, mut amounts) = (View::of_axes(shape.len(), (0..LEADING_AXES).map(Some)), Vec::new());
    for step in [|slide: &Slide| slide.dilation, |slide: &Slide| slide.stride] {
        view.steps.extend((LEADING_AXES..).zip(slides).map(|(axis, slide)| Some((axis, Dim::new(step(slide).into())))));
    }
    for (at, slide) in slides.iter().enumerate().rev() {
        let [stride, dilation, padding] = [slide.stride.into(), slide.dilation.into(), i64::from(slide.padding)];
        let reach = (windows[at] - 1) * stride + (filter[1 + at] - 1) * dilation + 1 - padding;
        amounts.extend([padding.max(0).into(), (reach - input.value()?.shape()[LEADING_AXES + at]).greater(Dim::ZERO)]);
        view.starts[LEADING_AXES + at] = Dim::new(-padding.min(0));
    }
    let padded = input.pad(amounts);
    let is_dense = slides.len() > 1 && slides.iter().all(|slide| slide.stride == 1);
    // The stray windows of a run would give a float's gradient NaNs where the input has infinities.
    if is_dense
        && !weight.dtype()?.is_float()
        && let Some(sums) = multiply_run(&padded, weight, slides, &shape)?
    {
        return Ok(sums);
    }
    let patches = padded.viewed(view, joined(&[&shape[..2], filter, windows]))?;
    if weight.dtype()? == DType::F64 && shape[2] > FEW_FILTERS {
        let columns = patches.reshaped(joined(&[&shape[..2], &[element_count(filter), element_count(windows)]]))?;
        return weight.flatten_axes(2, -1).matmul(columns).reshaped(shape);
    }
    sum_products(&patches, weight)
}

/// Sums each filter's products with `[images, groups, channels, taps.., windows..]`.
fn sum_products(patches: &Tensor, weight: &Tensor) -> Result<Tensor> {
    let filters = weight.value()?.shape();
    let window_axes = patches.value()?.shape().len() - filters.len();
    let terms = patches.unsqueeze(2) * weight.reshaped(joined(&[filters, &[Dim::ONE; 3][..window_axes]]))?;
    Ok(terms.sum((LEADING_AXES..=filters.len()).collect::<Vec<_>>()))
}

/// With strides of 1, the windows of an image are one run through it, but for strays that straddle two rows. One long
/// loop is quicker than many short ones, so this sums the strays too, and drops them. `None` if they are too many.
fn multiply_run(padded: &Tensor, weight: &Tensor, slides: &[Slide], shape: &[Dim]) -> Result<Option<Tensor>> {
    let (pixels, windows) = (&padded.value()?.shape()[LEADING_AXES..], &shape[LEADING_AXES..]);
    let pitches: Shape = (1..=pixels.len()).map(|later| element_count(&pixels[later..])).collect();
    let run = windows.iter().zip(&pitches).fold(Dim::ONE, |run, (&count, &pitch)| run + (count - 1) * pitch);
    if run > element_count(windows) * 2 {
        return Ok(None);
    }
    let mut view = View::of_axes(LEADING_AXES + 1, (0..LEADING_AXES).map(Some));
    let mut places = Tensor::full([1; 0], 0).to_dtype(DType::I64);
    for ((slide, &pitch), &count) in slides.iter().zip(&pitches).zip(windows) {
        view.steps.push(Some((LEADING_AXES, pitch * i64::from(slide.dilation))));
        view.starts[LEADING_AXES] = view.starts[LEADING_AXES] - pitch * i64::from(slide.padding.min(0));
        places = places.unsqueeze(-1) + Tensor::arange(count) * pitch;
    }
    view.steps.push(Some((LEADING_AXES, Dim::ONE)));
    let sizes = joined(&[&shape[..2], &weight.value()?.shape()[2..], &[run]]);
    let sums = sum_products(&padded.flatten_axes(LEADING_AXES, -1).viewed(view, sizes)?, weight)?;
    // A view would fuse with the sums, and cut their loop into rows again.
    sums.index_select(-1, places.flatten()).reshaped(shape.into()).map(Some)
}

/// Makes a patch from each pixel of the input and adds them up where they overlap, so as to multiply no zeros.
fn add_patches(input: &Tensor, weight: &Tensor, slides: &[Slide], shape: Shape) -> Result<Tensor> {
    let [pixels, taps] = values([input, weight])?.map(|value| &value.shape()[LEADING_AXES..]);
    let rows = weight.flip((LEADING_AXES..shape.len()).collect::<Vec<_>>()).movedim(2, -1).flatten_axes(1, -2);
    let patches = rows.matmul(input.flatten_axes(LEADING_AXES, -1));
    // Where each element of each patch falls, in a flat plane that spans them all.
    let (mut places, mut spans) = (Tensor::full([1; 0], 0).to_dtype(DType::I64), Shape::new());
    for (at, slide) in slides.iter().enumerate() {
        let along = |count: Dim, step: u32, later_axes: usize| {
            (Tensor::arange(count) * i64::from(step)).reshaped(joined(&[&[count], &[Dim::ONE; 6][..later_axes]]))
        };
        let later = slides.len() - 1 - at;
        spans.push((taps[at] - 1) * i64::from(slide.dilation) + (pixels[at] - 1) * i64::from(slide.spread) + 1);
        places = places * spans[at]
            + along(taps[at], slide.dilation, later + slides.len())?
            + along(pixels[at], slide.spread, later)?;
    }
    let plane = |size: Dim| joined(&[&shape[..LEADING_AXES], &[size]]);
    let patches = patches.reshaped(plane(element_count(taps) * element_count(pixels)))?;
    let zeros = Tensor::full(&plane(element_count(&spans))[..], 0).to_dtype(patches.dtype()?);
    let sums = zeros.index_add(-1, places.flatten(), patches).reshaped(joined(&[&shape[..LEADING_AXES], &spans]))?;
    let (mut kept, mut amounts) = (View::identity(shape.len()), Vec::new());
    for (at, slide) in slides.iter().enumerate().rev() {
        let axis = LEADING_AXES + at;
        kept.starts[axis] = (taps[at] - 1) * i64::from(slide.dilation) - i64::from(slide.padding);
        let missing = kept.starts[axis] + shape[axis] - sums.value()?.shape()[axis];
        amounts.extend([Dim::ZERO, missing.greater(Dim::ZERO)]);
    }
    sums.pad(amounts).viewed(kept, shape)
}
