//! Activations. Each is ordinary tensor code, so a variant of your own is just as fast.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use crate::record::record;
use crate::{Axis, Tensor, keep};

impl Tensor {
    /// `max(x, 0)`.
    #[track_caller]
    pub fn relu(&self) -> Self {
        record("relu", || Ok(self.maximum(0)))
    }

    /// `1 / (1 + exp(-x))`.
    #[track_caller]
    pub fn sigmoid(&self) -> Self {
        record("sigmoid", || self.in_float(|x| 1.0 / ((-x).exp() + 1.0)))
    }

    /// `x * sigmoid(x)`.
    #[track_caller]
    pub fn silu(&self) -> Self {
        record("silu", || self.in_float(|x| x / ((-x).exp() + 1.0)))
    }

    /// `x` times the normal distribution's probability of being below `x`.
    #[track_caller]
    pub fn gelu(&self) -> Self {
        record("gelu", || self.in_float(|x| x * ((x * FRAC_1_SQRT_2).erf() * 0.5 + 0.5)))
    }

    /// The approximation of [`gelu`](Self::gelu) by `tanh`.
    #[track_caller]
    pub fn gelu_tanh(&self) -> Self {
        let inner = |x: &Self| (x.square() * 0.044715 + 1.0) * x * (2.0 / PI).sqrt();
        record("gelu_tanh", || self.in_float(|x| x * (inner(x).tanh() * 0.5 + 0.5)))
    }

    /// Exponentials scaled to sum to 1 along `axis`.
    #[track_caller]
    pub fn softmax(&self, axis: impl Axis) -> Self {
        record("softmax", || {
            self.in_float(|x| {
                let exponentials = x.below_greatest(axis).exp();
                &exponentials / exponentials.sum(keep(axis))
            })
        })
    }

    /// The logarithm of [`softmax`](Self::softmax), which stays finite where that rounds to 0.
    #[track_caller]
    pub fn log_softmax(&self, axis: impl Axis) -> Self {
        record("log_softmax", || {
            self.in_float(|x| {
                let shifted = x.below_greatest(axis);
                &shifted - shifted.exp().sum(keep(axis)).log()
            })
        })
    }

    /// Unlike `max`, this takes an empty axis.
    fn below_greatest(&self, axis: impl Axis) -> Self {
        self - Self::from(self.reduce(frit_ir::ReduceOp::Max, &keep(axis)))
    }
}
