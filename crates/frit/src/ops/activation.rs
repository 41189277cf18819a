//! Activations. Each is ordinary tensor code, so a variant of your own is just as fast.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use frit_ir::{ReduceOp, ScalarOp};

use super::elementwise::{promoted, unary};
use crate::arguments::sealed::Operand as _;
use crate::record::{record, require};
use crate::{Axis, Operand, Tensor, keep};

/// # Activations
impl Tensor {
    unary! {
        /// `max(x, 0)`.
        relu Relu;
        /// `1 / (1 + exp(-x))`.
        sigmoid Sigmoid;
    }

    /// `x` limited to the range from 0 to 6.
    #[track_caller]
    pub fn relu6(&self) -> Self {
        record("relu6", || Ok(self.clamp(0, 6)))
    }

    /// `x` above zero, and `0.01 * x` below.
    #[track_caller]
    pub fn leaky_relu(&self) -> Self {
        record("leaky_relu", || Ok(self.leaky_relu_slope(0.01)))
    }

    /// `x` above zero, and `slope * x` below. With a tensor as the slope, this is PReLU.
    #[track_caller]
    pub fn leaky_relu_slope(&self, slope: impl Operand) -> Self {
        record("leaky_relu", || Ok(self.gt(0).select(self, self * slope)))
    }

    /// `x` above zero, and `exp(x) - 1` below.
    #[track_caller]
    pub fn elu(&self) -> Self {
        record("elu", || Ok(self.elu_alpha(1.0)))
    }

    /// `x` above zero, and `alpha * (exp(x) - 1)` below.
    #[track_caller]
    pub fn elu_alpha(&self, alpha: f64) -> Self {
        record("elu", || self.in_float(|x| x.gt(0).select(x, x.gt(0).select(0, x).expm1() * alpha)))
    }

    /// The scaled [`elu`](Self::elu) that keeps a mean of 0 and a variance of 1.
    #[track_caller]
    pub fn selu(&self) -> Self {
        record("selu", || self.in_float(|x| x.elu_alpha(1.673_263_242_354_377_2) * 1.050_700_987_355_480_5))
    }

    /// `log(1 + exp(x))`, and `x` itself above 20.
    #[track_caller]
    pub fn softplus(&self) -> Self {
        record("softplus", || self.in_float(|x| x.gt(20).select(x, x.gt(20).select(0, x).exp().log1p())))
    }

    /// `x / (1 + |x|)`.
    #[track_caller]
    pub fn softsign(&self) -> Self {
        record("softsign", || self.in_float(|x| x / (x.abs() + 1)))
    }

    /// `x * tanh(softplus(x))`.
    #[track_caller]
    pub fn mish(&self) -> Self {
        record("mish", || self.in_float(|x| x * x.softplus().tanh()))
    }

    /// `x` limited to the range from -1 to 1.
    #[track_caller]
    pub fn hardtanh(&self) -> Self {
        record("hardtanh", || Ok(self.clamp(-1, 1)))
    }

    /// `relu6(x + 3) / 6`.
    #[track_caller]
    pub fn hardsigmoid(&self) -> Self {
        record("hardsigmoid", || self.in_float(|x| (x + 3).relu6() / 6))
    }

    /// `x * hardsigmoid(x)`.
    #[track_caller]
    pub fn hardswish(&self) -> Self {
        record("hardswish", || self.in_float(|x| x * x.hardsigmoid()))
    }

    /// The logarithm of [`sigmoid`](Self::sigmoid), which stays finite where that rounds to 0.
    #[track_caller]
    pub fn log_sigmoid(&self) -> Self {
        record("log_sigmoid", || self.in_float(|x| x.lt(0).select(x, 0) - x.lt(0).select(x, -x).exp().log1p()))
    }

    /// The first half of an axis, times the [`sigmoid`](Self::sigmoid) of the second half.
    #[track_caller]
    pub fn glu(&self, axis: impl Axis) -> Self {
        record("glu", || {
            let shape = self.value()?.shape();
            let size = shape[axis.resolve(shape)?];
            require!(size % 2 == 0, Shape, "cannot halve an axis of size {size} in {shape:?}");
            let half = size / 2;
            self.in_float(|x| x.narrow(axis, 0, half) * x.narrow(axis, half, half).sigmoid())
        })
    }

    /// `x * sigmoid(x)`.
    #[track_caller]
    pub fn silu(&self) -> Self {
        record("silu", || self.in_float(|x| x * x.sigmoid()))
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
    ///
    /// ```
    /// use frit::prelude::*;
    ///
    /// let scores = tensor![[0.0, 0.0], [1000.0, f32::NEG_INFINITY]];
    /// assert_eq!(scores.softmax(-1).to_vec::<f32>()?, [0.5, 0.5, 1.0, 0.0]);
    /// # frit::Result::Ok(())
    /// ```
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

    /// Unlike `max`, this takes an empty axis. The shift changes no result, so it has no gradient.
    fn below_greatest(&self, axis: impl Axis) -> Self {
        self - Self::from(self.detach().reduce(ReduceOp::Max, &keep(axis)))
    }
}
