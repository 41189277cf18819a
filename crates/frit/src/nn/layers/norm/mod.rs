//! Normalization. Halves are computed in `f32`, and rounded once.

mod channels;
mod features;

pub use self::channels::{BatchNorm, GroupNorm};
pub use self::features::{LayerNorm, RmsNorm, layer_norm, rms_norm};
use crate::record::require;
use crate::{Tensor, attempt, keep};

/// One over the root of a variance and `eps`.
fn inverse_deviation(variance: &Tensor, eps: f64) -> Tensor {
    attempt(|| {
        require!(eps >= 0.0, Other, "eps must be 0 or more, not {eps}");
        Ok((variance + eps).rsqrt())
    })
}

/// The mean and the variance over some axes, which they keep, arranged so that the gradient is cheap.
///
/// Deviations are taken from a copy of the mean that has no gradient, and `drift` makes up the difference, so that
/// derivatives of every order stay exact. The gradient then needs two sums that do not wait for each other, as the
/// closed form does.
struct Moments {
    mean: Tensor,
    deviations: Tensor,
    /// Zero, with the gradient of the mean.
    drift: Tensor,
    /// Divides by the number of elements.
    variance: Tensor,
}

impl Moments {
    fn of(x: &Tensor, axes: &[usize]) -> Self {
        let mean = x.mean(keep(axes));
        let (deviations, drift) = (x - mean.detach(), &mean - mean.detach());
        let variance = deviations.square().mean(keep(axes)) - drift.square();
        Self { mean, deviations, drift, variance }
    }
}
