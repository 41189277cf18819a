//! The sums of a convolution: one node for the dtypes that have a kernel, and ordinary operations for the rest.

use frit_ir::dtype::is_half;
use frit_ir::graph::{Op, Slide};
use frit_ir::{DType, Dim, Result, Shape, View};

use crate::Tensor;
use crate::record::{node, values};

/// The images, groups and channels that come before the spatial axes.
const LEADING_AXES: usize = 3;

/// What [`Op::Convolution`] computes, for operands that meet in `dtype`. The result is not yet rounded to it.
pub(super) fn correlate(
    input: &Tensor,
    weight: &Tensor,
    slides: Box<[Slide]>,
    shape: Shape,
    dtype: DType,
) -> Result<Tensor> {
    if dtype != DType::F32 && !is_half(dtype) {
        return multiply_windows(&input.to_dtype(dtype), &weight.to_dtype(dtype), &slides, shape);
    }
    node(Op::Convolution(slides), values([&input.float_or(dtype)?, &weight.float_or(dtype)?])?, DType::F32, shape)
}

/// Views both operands as `[images, groups, filters, windows.., channels, taps..]`, and sums their products.
fn multiply_windows(input: &Tensor, weight: &Tensor, slides: &[Slide], shape: Shape) -> Result<Tensor> {
    let (rank, kernel) = (shape.len(), weight.value()?.shape());
    let padded = pad(input, slides, &shape, kernel)?;
    let moves = |step: fn(&Slide) -> u32| {
        (LEADING_AXES..).zip(slides).map(move |(axis, slide)| Some((axis, Dim::new(step(slide).into()))))
    };
    let mut windows = View::of_axes(rank, [Some(0), Some(1), None]);
    windows.steps.extend(moves(|slide| slide.stride).chain([Some((2, Dim::ONE))]).chain(moves(|slide| slide.dilation)));
    for (start, slide) in windows.starts[LEADING_AXES..].iter_mut().zip(slides) {
        *start = Dim::new(-i64::from(slide.padding.min(0)));
    }
    let repeated = slides.iter().map(|_| None);
    let filters = View::of_axes(rank, [None, Some(0), Some(1)].into_iter().chain(repeated).chain((2..rank).map(Some)));

    let terms: Shape = shape.iter().chain(&kernel[2..]).copied().collect();
    Ok((padded.viewed(windows, terms.clone())? * weight.viewed(filters, terms.clone())?)
        .sum((rank..terms.len()).collect::<Vec<_>>()))
}

/// Spreads the input out among zeros, so that every tap of every window falls on an element.
fn pad(input: &Tensor, slides: &[Slide], output: &[Dim], kernel: &[Dim]) -> Result<Tensor> {
    let source = input.value()?;
    let (mut shape, mut place) = (source.shape().clone(), View::identity(source.rank()));
    for (axis, slide) in (LEADING_AXES..).zip(slides) {
        let [stride, dilation, spread] = [slide.stride, slide.dilation, slide.spread].map(i64::from);
        let (before, skipped) = (i64::from(slide.padding.max(0)), -i64::from(slide.padding.min(0)));
        let last_tap = (output[axis] - 1) * stride + (kernel[axis] - 1) * dilation + skipped;
        shape[axis] = last_tap.greater((shape[axis] - 1) * spread + before) + 1;
        (place.starts[axis], place.steps[axis]) = (before.into(), Some((axis, spread.into())));
    }
    if shape == *source.shape() {
        return Ok(input.clone());
    }
    node(Op::Constant(0), [], source.dtype(), shape)?.updated(place, input)
}
