//! Norms over the last axes.

use frit_ir::{DType, Dim, Result, Shape};

use super::{Moments, inverse_deviation};
use crate::nn::layers::{Site, shape_of_floats};
use crate::record::{earliest_error, record, require};
use crate::{IntoDim, IntoShape, Layer, Module, Operand, Tensor, Var, keep};

/// Gives the last axes a mean of 0 and a variance of 1, and then applies a weight and a bias.
///
/// ```
/// use frit::{nn, prelude::*};
///
/// let normalized = nn::LayerNorm::new(2).eps(0.0).forward(&tensor![[1.0, 5.0], [0.0, -1.0]]);
/// assert_eq!(normalized.to_vec::<f32>()?, [-1.0, 1.0, 1.0, -1.0]);
/// # frit::Result::Ok(())
/// ```
#[derive(Debug, Module)]
#[must_use]
pub struct LayerNorm {
    /// Has the normalized shape, and begins as ones.
    pub weight: Option<Var>,
    /// Has the normalized shape, and begins as zeros.
    pub bias: Option<Var>,
    #[module(skip)]
    shape: Result<Shape>,
    #[module(skip)]
    eps: f64,
    site: Site,
}

impl LayerNorm {
    /// Normalizes the last axis, which has this size.
    #[track_caller]
    pub fn new(features: impl IntoDim) -> Self {
        Self::with_shape([features])
    }

    /// Normalizes the last axes together, which have this shape.
    #[track_caller]
    pub fn with_shape(shape: impl IntoShape) -> Self {
        Site::make("LayerNorm", |site| {
            let shape = shape.sizes();
            Self { weight: Some(filled(&shape, 1.0)), bias: Some(filled(&shape, 0.0)), shape, eps: 1e-5, site }
        })
    }

    /// What is added to the variance, in place of 1e-5.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// Leaves out the bias.
    pub fn no_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// Leaves out the weight and the bias.
    pub fn no_affine(self) -> Self {
        Self { weight: None, bias: None, ..self }
    }
}

impl Layer for LayerNorm {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.site.record(|| {
            let affine = [&self.weight, &self.bias].map(|var| var.as_ref().map(Var::get));
            normalized(x, &self.shape.clone()?, affine, |x, axes| standardized(x, axes, self.eps))
        })
    }
}

/// What a [`LayerNorm`] gives. The weight's shape says which axes are normalized.
#[track_caller]
pub fn layer_norm(x: impl Operand, weight: impl Operand, bias: Option<&Tensor>, eps: f64) -> Tensor {
    record("layer_norm", || {
        let (x, weight) = (x.tensor(), weight.tensor());
        earliest_error([&x, &weight])?;
        let affine = [Some(weight.clone()), bias.cloned()];
        normalized(&x, weight.value()?.shape(), affine, |x, axes| standardized(x, axes, eps))
    })
}

/// Divides the last axes by the root of their mean square, and then applies a weight.
#[derive(Debug, Module)]
#[must_use]
pub struct RmsNorm {
    /// Has the normalized shape, and begins as ones.
    pub weight: Option<Var>,
    #[module(skip)]
    shape: Result<Shape>,
    #[module(skip)]
    eps: Option<f64>,
    site: Site,
}

impl RmsNorm {
    /// Normalizes the last axis, which has this size.
    #[track_caller]
    pub fn new(features: impl IntoDim) -> Self {
        Self::with_shape([features])
    }

    /// Normalizes the last axes together, which have this shape.
    #[track_caller]
    pub fn with_shape(shape: impl IntoShape) -> Self {
        Site::make("RmsNorm", |site| {
            let shape = shape.sizes();
            Self { weight: Some(filled(&shape, 1.0)), shape, eps: None, site }
        })
    }

    /// What is added to the mean square, in place of the machine epsilon of `f32`, or of `f64` for an input of that.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps: Some(eps), ..self }
    }

    /// Leaves out the weight.
    pub fn no_affine(self) -> Self {
        Self { weight: None, ..self }
    }
}

impl Layer for RmsNorm {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.site.record(|| {
            let eps = self.eps.unwrap_or(if x.dtype()? == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() });
            let affine = [self.weight.as_ref().map(Var::get), None];
            normalized(x, &self.shape.clone()?, affine, |x, axes| rescaled(x, axes, eps))
        })
    }
}

/// What an [`RmsNorm`] gives. The weight's shape says which axes are normalized.
#[track_caller]
pub fn rms_norm(x: impl Operand, weight: impl Operand, eps: f64) -> Tensor {
    record("rms_norm", || {
        let (x, weight) = (x.tensor(), weight.tensor());
        earliest_error([&x, &weight])?;
        normalized(&x, weight.value()?.shape(), [Some(weight.clone()), None], |x, axes| rescaled(x, axes, eps))
    })
}

fn filled(shape: &Result<Shape>, value: f64) -> Var {
    Var::param(Tensor::from(shape.clone().map(|shape| Tensor::full(&shape[..], value))))
}

fn standardized(x: &Tensor, axes: &[usize], eps: f64) -> Tensor {
    let Moments { mean, variance, .. } = Moments::of(x, axes);
    (x - mean) * inverse_deviation(&variance, eps)
}

fn rescaled(x: &Tensor, axes: &[usize], eps: f64) -> Tensor {
    x * inverse_deviation(&x.square().mean(keep(axes)), eps)
}

/// Applies `norm` to the last axes, whose shape is `last`, and then a weight and a bias.
fn normalized(
    x: &Tensor,
    last: &[Dim],
    affine: [Option<Tensor>; 2],
    norm: impl FnOnce(&Tensor, &[usize]) -> Tensor,
) -> Result<Tensor> {
    earliest_error(affine.iter().flatten().chain([x]))?;
    let shape = shape_of_floats(x)?;
    require!(!last.is_empty(), Shape, "the normalized shape needs an axis");
    require!(shape.ends_with(last), Shape, "the input {shape:?} must end in {last:?}");
    for parameter in affine.iter().flatten() {
        let found = parameter.value()?.shape();
        require!(found[..] == *last, Shape, "the weight and the bias must be {last:?}, not {found:?}");
    }
    let axes: Vec<usize> = (shape.len() - last.len()..shape.len()).collect();
    let [weight, bias] = affine;
    x.in_float(|x| {
        let weighted = weight.into_iter().fold(norm(x, &axes), |y, weight| y * weight);
        bias.into_iter().fold(weighted, |y, bias| y + bias)
    })
}
