//! A result of a random program, with a bound on how far it may be from the reference.

use crate::{DType, Tensor};

/// The relative error allowed for each step that may round differently from the reference.
const ROUNDING: f64 = 1e-6;

#[derive(Clone)]
pub struct Sample {
    pub tensor: Tensor,
    /// No finite element is larger.
    pub bound: f64,
    /// 0 if it must equal the reference, which is what the steps that jump, such as comparisons, need.
    pub error: f64,
    /// Whether every finite element is a whole number, so that sums and products are exact in any order.
    pub whole: bool,
    pub finite: bool,
}

impl Sample {
    #[cfg(test)]
    pub fn within(tensor: Tensor, error: f64) -> Self {
        Self { tensor, bound: f64::INFINITY, error, whole: false, finite: true }
    }

    pub fn with(&self, tensor: Tensor) -> Self {
        Self { tensor, ..*self }
    }

    /// What may hold elements of either.
    pub fn or(&self, other: &Self, tensor: Tensor) -> Self {
        let (bound, error) = (self.bound.max(other.bound), self.error.max(other.error));
        Self { tensor, bound, error, whole: self.whole && other.whole, finite: self.finite && other.finite }
    }

    /// After arithmetic that gives at most `bound`, and multiplies the errors so far by at most `gain`.
    pub fn rounded(self, bound: f64, gain: f64) -> Self {
        let rounding = match self.tensor.dtype() {
            _ if self.whole && self.error == 0.0 => 0.0,
            Ok(DType::F16 | DType::BF16) => 1.0 / 64.0,
            _ => ROUNDING,
        };
        Self { bound, error: self.error * gain + rounding * bound, ..self }
    }

    pub fn fractional(&self, tensor: Tensor) -> Self {
        Self { tensor, whole: false, ..*self }
    }

    /// An exact result that says nothing of its size, which is cut to a known one before anything inexact sees it.
    pub fn exact(tensor: Tensor) -> Self {
        Self { tensor, bound: f64::INFINITY, error: 0.0, whole: false, finite: false }
    }

    /// Infinity times something that may round to either side of zero could be anything.
    pub fn multiplies_predictably(&self, other: &Self) -> bool {
        (self.finite || other.error == 0.0) && (other.finite || self.error == 0.0)
    }

    pub fn shape(&self) -> Vec<usize> {
        self.tensor.shape().unwrap()
    }

    pub fn is_float(&self) -> bool {
        self.tensor.dtype().unwrap().is_float()
    }
}
