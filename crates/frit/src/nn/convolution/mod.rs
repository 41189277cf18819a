//! Convolution and its transpose: the options, and the checks on them.

mod correlate;
mod methods;
mod windows;

use frit_ir::{DType, Dim, Result};

use self::correlate::correlate;
use super::Sizes;
use super::sizes::GivenSizes;
use super::sizes::sealed::Sizes as _;
use crate::arguments::Argument;
use crate::ops::view::joined;
use crate::record::{earliest_error, named, record, require, values};
use crate::{IntoDim, Operand, Tensor};

/// A convolution over one, two or three spatial axes, with PyTorch's options and defaults.
///
/// The input is `[batch, channels, pixels..]`, or one image with no batch axis. The weight is
/// `[filters, channels / groups, taps..]`, and its rank gives the number of spatial axes. As everywhere in deep
/// learning, the kernel is not flipped.
///
/// Tensors of `f32`, `f16` and `bf16` in any mix use the tuned kernels, which sum in `f32` and round once, after the
/// bias. Elementwise operations that follow, such as an activation or a residual, run in the same kernel. Those of
/// `f64` and integers are fused multiplications and sums, and are much slower.
///
/// ```
/// use frit::{nn, prelude::*};
///
/// let (images, weight, bias) = (Tensor::randn([2, 3, 32, 32]), Tensor::randn([8, 3, 3, 3]), Tensor::zeros([8]));
/// let features = nn::Convolution::new().stride(2).padding(1).bias(&bias).apply(&images, &weight).relu();
/// assert_eq!(features.shape()?, [2, 8, 16, 16]);
///
/// let upsampling = nn::Convolution::new().transposed().stride(2).padding(1).output_padding(1);
/// assert_eq!(upsampling.apply(&features, &weight).shape()?, [2, 3, 32, 32]);
/// # frit::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Convolution {
    stride: GivenSizes,
    padding: Padding,
    dilation: GivenSizes,
    output_padding: GivenSizes,
    groups: Result<Dim>,
    transposed: bool,
    bias: Option<Tensor>,
}

#[derive(Clone, Debug)]
enum Padding {
    Given(GivenSizes),
    Same,
}

impl Default for Convolution {
    fn default() -> Self {
        Self {
            stride: 1.given(),
            padding: Padding::Given(0.given()),
            dilation: 1.given(),
            output_padding: 0.given(),
            groups: Ok(Dim::ONE),
            transposed: false,
            bias: None,
        }
    }
}

impl Convolution {
    /// A convolution with a stride and a dilation of 1, one group, no padding and no bias.
    pub fn new() -> Self {
        Self::default()
    }

    /// The distance between windows.
    pub fn stride(self, stride: impl Sizes) -> Self {
        Self { stride: stride.given(), ..self }
    }

    /// The zeros added to both ends of each axis. A transposed convolution crops its output by as much.
    pub fn padding(self, padding: impl Sizes) -> Self {
        Self { padding: Padding::Given(padding.given()), ..self }
    }

    /// Pads so that the output is as large as the input, with the odd zero at the end. The stride must be 1, and the
    /// convolution not transposed.
    pub fn padding_same(self) -> Self {
        Self { padding: Padding::Same, ..self }
    }

    /// The distance between the taps of the kernel.
    pub fn dilation(self, dilation: impl Sizes) -> Self {
        Self { dilation: dilation.given(), ..self }
    }

    /// Cuts the channels and the filters into this many groups, and connects each only to its own. With as many groups
    /// as channels, the convolution is depthwise.
    #[track_caller]
    pub fn groups(self, groups: impl IntoDim) -> Self {
        Self { groups: named("convolution", || groups.dim()), ..self }
    }

    /// A vector to add, with an element for each channel of the output.
    #[track_caller]
    pub fn bias(self, bias: impl Operand) -> Self {
        Self { bias: Some(named("convolution", || bias.tensor())), ..self }
    }

    /// Makes this the transpose of the convolution that the other options describe, so that a stride enlarges the
    /// image. The weight is then `[channels, filters / groups, taps..]`.
    pub fn transposed(self) -> Self {
        Self { transposed: true, ..self }
    }

    /// Lengthens the output of a transposed convolution at the end of each axis, since a stride maps several lengths to
    /// one. It must be less than the stride or the dilation.
    pub fn output_padding(self, output_padding: impl Sizes) -> Self {
        Self { output_padding: output_padding.given(), ..self }
    }

    /// The convolution of `input` with `weight`: `[batch, filters, pixels..]`, with a batch axis if the input has one.
    #[track_caller]
    pub fn apply(&self, input: impl Operand, weight: impl Operand) -> Tensor {
        record("convolution", || self.record(&input.tensor(), &weight.tensor()))
    }

    fn record(&self, input: &Tensor, weight: &Tensor) -> Result<Tensor> {
        let operands = || [input, weight].into_iter().chain(&self.bias);
        earliest_error(operands())?;
        for operand in operands() {
            require!(operand.dtype()? != DType::Bool, DType, "does not take bool: use `to_dtype` first");
        }
        let dtype = Argument::common_dtype(&operands().cloned().map(Argument::Tensor).collect::<Vec<_>>())?;

        let [image, kernel] = values([input, weight])?.map(|value| value.shape());
        let shapes = format_args!("input {image:?} and weight {kernel:?}");
        let rank = kernel.len();
        require!((3..=5).contains(&rank), Shape, "{shapes}: the weight needs 3, 4 or 5 axes");
        let is_batched = image.len() == rank;
        require!(is_batched || image.len() == rank - 1, Shape, "{shapes}: the input needs {} or {rank} axes", rank - 1);
        let (batch, image) = image.split_at(usize::from(is_batched));
        let (channels, pixels, taps) = (image[0], &image[1..], &kernel[2..]);

        let groups = self.groups.clone()?;
        require!(groups > 0, Shape, "there must be at least 1 group, not {groups}");
        for count in [channels, kernel[0]] {
            require!(count % groups == 0, Shape, "{shapes}: {count} channels do not divide into {groups} groups");
        }
        let (taken, filters) =
            if self.transposed { (kernel[0] / groups, kernel[1]) } else { (kernel[1], kernel[0] / groups) };
        let given = channels / groups;
        require!(given == taken, Shape, "{shapes}: the weight takes {taken} channels in each group, not {given}");
        let (slides, windows) = self.windows(pixels, taps, shapes)?;

        let images = batch.first().copied().unwrap_or(Dim::ONE);
        let input = input.reshaped(joined(&[&[images, groups, given], pixels]))?;
        let mut weight = weight.reshaped(joined(&[&[groups, kernel[0] / groups, kernel[1]], taps]))?;
        if self.transposed {
            weight = weight.transpose(1, 2).flip((3..=rank).collect::<Vec<_>>());
        }
        let sums = correlate(&input, &weight, slides, joined(&[&[images, groups, filters], &windows]), dtype)?;
        let filters = groups * filters;
        let mut sums = sums.reshaped(joined(&[batch, &[filters], &windows]))?;
        if let Some(bias) = &self.bias {
            let shape = bias.value()?.shape();
            require!(shape[..] == [filters], Shape, "{shapes}: the bias must be [{filters}], not {shape:?}");
            let column = bias.reshaped(joined(&[&[filters], &[Dim::ONE; 3][..taps.len()]]))?;
            sums = column.to_dtype(sums.dtype()?) + sums;
        }
        Ok(sums.to_dtype(dtype))
    }
}
