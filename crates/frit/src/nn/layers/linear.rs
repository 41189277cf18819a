//! The fully connected layer.

use super::{Site, size};
use crate::nn::init::within_fan;
use crate::record::{earliest_error, record, require, values};
use crate::{IntoDim, Layer, Module, Operand, Tensor, Var};

/// `x * weight' + bias` over the last axis.
///
/// ```
/// use frit::{nn, prelude::*};
///
/// let layer = nn::Linear::new(784, 128);
/// assert_eq!(layer.forward(&Tensor::ones([32, 784])).shape()?, [32, 128]);
///
/// let (words, mut tied) = (nn::Embedding::new(1000, 64), nn::Linear::new(64, 1000).no_bias());
/// tied.weight = words.weight.clone();
/// assert_eq!((words, tied).parameters().len(), 1);
/// # frit::Result::Ok(())
/// ```
#[derive(Debug, Module)]
#[must_use]
pub struct Linear {
    /// `[out_features, in_features]`.
    pub weight: Var,
    /// `[out_features]`.
    pub bias: Option<Var>,
    site: Site,
}

impl Linear {
    /// A layer whose weight and bias are uniform within one over the root of `in_features`.
    #[track_caller]
    pub fn new(in_features: impl IntoDim, out_features: impl IntoDim) -> Self {
        Site::make("Linear", |site| {
            let (inputs, outputs) = (size(in_features), size(out_features));
            let weight = Var::param(within_fan([outputs, inputs], inputs));
            Self { weight, bias: Some(Var::param(within_fan([outputs], inputs))), site }
        })
    }

    /// Leaves out the bias.
    pub fn no_bias(self) -> Self {
        Self { bias: None, ..self }
    }
}

impl Layer for Linear {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.site.record(|| Ok(linear(x, &self.weight, self.bias.as_ref().map(Var::get).as_ref())))
    }
}

/// What a [`Linear`] layer with this weight and bias gives.
#[track_caller]
pub fn linear(x: impl Operand, weight: impl Operand, bias: Option<&Tensor>) -> Tensor {
    record("linear", || {
        let (x, weight) = (x.tensor(), weight.tensor());
        earliest_error([&x, &weight].into_iter().chain(bias))?;
        let [shape, sizes] = values([&x, &weight])?.map(|value| value.shape());
        require!(sizes.len() == 2, Shape, "the weight must be a matrix, not {sizes:?}");
        let (outputs, inputs) = (sizes[0], sizes[1]);
        require!(shape.last() == Some(&inputs), Shape, "the input {shape:?} must end in {inputs} features");
        let product = x.matmul(weight.t());
        let Some(bias) = bias else { return Ok(product) };
        let found = bias.value()?.shape();
        require!(found[..] == [outputs], Shape, "the weight {sizes:?} needs a bias [{outputs}], not {found:?}");
        Ok(product + bias)
    })
}
