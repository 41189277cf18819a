//! Initial values for parameters, drawn as PyTorch's `nn.init` draws them.
//!
//! Each gives a new `f32` tensor. For another gain, multiply it.
//!
//! ```
//! use frit::{nn::init, prelude::*};
//!
//! let weight = Var::param(init::kaiming_normal([64, 3, 7, 7]));
//! weight.set(init::xavier_uniform(weight.get().shape()?) * 0.5)?;
//! # frit::Result::Ok(())
//! ```

use std::f64::consts::{FRAC_2_PI, FRAC_2_SQRT_PI, SQRT_2};

use frit_ir::dim::element_count;
use frit_ir::{Dim, Result};

use crate::record::{record, require};
use crate::{IntoShape, Tensor};

/// Drawn evenly between `low` and `high`.
#[track_caller]
pub fn uniform(shape: impl IntoShape, low: f64, high: f64) -> Tensor {
    record("uniform", || {
        require!(low <= high, Other, "there are no numbers from {low} up to {high}");
        Ok(Tensor::rand(shape) * (high - low) + low)
    })
}

/// Drawn from a normal distribution.
#[track_caller]
pub fn normal(shape: impl IntoShape, mean: f64, std: f64) -> Tensor {
    record("normal", || {
        require!(std >= 0.0, Other, "the standard deviation must be at least 0, not {std}");
        Ok(Tensor::randn(shape) * std + mean)
    })
}

/// Drawn from the part of a normal distribution that lies between `low` and `high`, which are values and not counts of
/// standard deviations.
#[track_caller]
pub fn trunc_normal(shape: impl IntoShape, mean: f64, std: f64, low: f64, high: f64) -> Tensor {
    record("trunc_normal", || {
        require!(std > 0.0, Other, "the standard deviation must be above 0, not {std}");
        require!(low <= high, Other, "there are no numbers from {low} up to {high}");
        let scale = std * SQRT_2;
        let [least, greatest] = [low, high].map(|bound| Tensor::full((), (bound - mean) / scale).erf());
        let drawn = Tensor::rand(shape) * (greatest - &least) + least;
        Ok((inverse_erf(&drawn) * scale + mean).clamp(low, high))
    })
}

/// Winitzki's approximation, which is within 0.2%, and a step of Newton's method.
fn inverse_erf(y: &Tensor) -> Tensor {
    const FIT: f64 = 0.147;
    let y = y.clamp(f32::EPSILON - 1.0, 1.0 - f32::EPSILON);
    let logarithm = (-y.square()).log1p();
    let middle = &logarithm * 0.5 + FRAC_2_PI / FIT;
    let guess = ((middle.square() - logarithm / FIT).sqrt() - middle).relu().sqrt() * y.sign();
    &guess - (guess.erf() - y) * guess.square().exp() / FRAC_2_SQRT_PI
}

/// Uniform with a variance of `2 / fan_in`, which keeps the size of activations through a `relu`.
///
/// A weight is `[outputs, inputs, taps..]`. Its `fan_in` is the inputs times the taps, and its `fan_out` the outputs
/// times the taps.
#[track_caller]
pub fn kaiming_uniform(shape: impl IntoShape) -> Tensor {
    record("kaiming_uniform", || scaled(shape, unit_uniform, |fan_in, _| fan_in / 2.0))
}

/// Normal with a variance of `2 / fan_in`.
#[track_caller]
pub fn kaiming_normal(shape: impl IntoShape) -> Tensor {
    record("kaiming_normal", || scaled(shape, unit_normal, |fan_in, _| fan_in / 2.0))
}

/// Uniform with a variance of `2 / fan_out`, which keeps the size of gradients through a `relu`.
#[track_caller]
pub fn kaiming_uniform_fan_out(shape: impl IntoShape) -> Tensor {
    record("kaiming_uniform", || scaled(shape, unit_uniform, |_, fan_out| fan_out / 2.0))
}

/// Normal with a variance of `2 / fan_out`.
#[track_caller]
pub fn kaiming_normal_fan_out(shape: impl IntoShape) -> Tensor {
    record("kaiming_normal", || scaled(shape, unit_normal, |_, fan_out| fan_out / 2.0))
}

/// Uniform with a variance of `2 / (fan_in + fan_out)`.
#[track_caller]
pub fn xavier_uniform(shape: impl IntoShape) -> Tensor {
    record("xavier_uniform", || scaled(shape, unit_uniform, f64::midpoint))
}

/// Normal with a variance of `2 / (fan_in + fan_out)`.
#[track_caller]
pub fn xavier_normal(shape: impl IntoShape) -> Tensor {
    record("xavier_normal", || scaled(shape, unit_normal, f64::midpoint))
}

fn unit_uniform(shape: &[Dim]) -> Tensor {
    uniform(shape, -3f64.sqrt(), 3f64.sqrt())
}

fn unit_normal(shape: &[Dim]) -> Tensor {
    Tensor::randn(shape)
}

/// Draws with a variance of 1, and divides that by what `divisor` makes of the fans in and out.
fn scaled(shape: impl IntoShape, draw: fn(&[Dim]) -> Tensor, divisor: fn(f64, f64) -> f64) -> Result<Tensor> {
    let shape = shape.sizes()?;
    require!(shape.len() >= 2, Shape, "a weight has at least 2 axes, but the shape is {shape:?}");
    let drawn = draw(&shape);
    drawn.check()?;
    let [fan_in, fan_out] = [shape[1], shape[0]].map(|size| (size * element_count(&shape[2..])).get() as f64);
    Ok(drawn / divisor(fan_in, fan_out).sqrt())
}

/// Uniform within one over the root of `fan`, which is how most of PyTorch's layers begin.
pub(super) fn within_fan(shape: impl IntoShape, fan: crate::Dim) -> Tensor {
    let bound = fan.get().map(|fan| if fan == 0 { 0.0 } else { (fan as f64).sqrt().recip() });
    bound.map(|bound| uniform(shape, -bound, bound)).into()
}
