//! Losses that compare each element with its own target.

use frit_ir::Result;

use super::{Reduction, loss};
use crate::arguments::Argument;
use crate::ops::elementwise::widened;
use crate::record::{named, record, require, values};
use crate::{Operand, Tensor};

/// `other` in the input's dtype, if it broadcasts to the input's shape.
///
/// PyTorch would broadcast the input too, and warn. That is nearly always `[n, 1]` against `[n]`, by mistake.
fn fitted(name: &str, other: &Tensor, input: &Tensor) -> Result<Tensor> {
    let [found, shape] = values([other, input])?.map(|value| value.shape());
    let mut pairs = found.iter().rev().zip(shape.iter().rev());
    let fits = found.len() <= shape.len() && pairs.all(|(found, size)| found == size || *found == 1);
    require!(fits, Shape, "the {name} {found:?} does not broadcast to the input {shape:?}");
    Ok(other.to_dtype(input.dtype()?))
}

/// [`mse_loss`] with options.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct MseLoss {
    reduction: Reduction,
}

loss! {
    /// The mean of the squares of the differences. The target must broadcast to the input's shape.
    ///
    /// ```
    /// use frit::{nn, prelude::*};
    ///
    /// assert_eq!(nn::mse_loss(tensor![1.0, 5.0], tensor![0.0, 2.0]).item::<f32>()?, 5.0);
    /// # frit::Result::Ok(())
    /// ```
    mse_loss(input, target) for MseLoss
}

impl MseLoss {
    fn loss(&self, input: &Tensor, target: &Tensor) -> Result<Tensor> {
        self.reduction.of((input - fitted("target", target, input)?).square())
    }
}

/// [`l1_loss`] with options.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct L1Loss {
    reduction: Reduction,
}

loss! {
    /// The mean of the sizes of the differences.
    l1_loss(input, target) for L1Loss
}

impl L1Loss {
    fn loss(&self, input: &Tensor, target: &Tensor) -> Result<Tensor> {
        self.reduction.of((input - fitted("target", target, input)?).abs())
    }
}

/// [`huber_loss`] with options.
#[derive(Clone, Debug)]
#[must_use]
pub struct HuberLoss {
    delta: f64,
    reduction: Reduction,
}

loss! {
    /// The mean of a loss that is half the square of a difference up to 1, and grows linearly beyond.
    huber_loss(input, target) for HuberLoss
}

impl Default for HuberLoss {
    fn default() -> Self {
        Self { delta: 1.0, reduction: Reduction::Mean }
    }
}

impl HuberLoss {
    /// The difference at which the loss turns linear.
    pub fn delta(self, delta: f64) -> Self {
        Self { delta, ..self }
    }

    fn loss(&self, input: &Tensor, target: &Tensor) -> Result<Tensor> {
        let (delta, difference) = (self.delta, input - fitted("target", target, input)?);
        require!(delta > 0.0, Other, "delta must be above 0, not {delta}");
        let is_near = difference.abs().lt(delta);
        let quadratic = is_near.select(&difference, 0).square() * 0.5;
        self.reduction.of(is_near.select(quadratic, (difference.abs() - delta * 0.5) * delta))
    }
}

/// [`binary_cross_entropy_with_logits`] with options.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct BceWithLogitsLoss {
    weight: Option<Tensor>,
    pos_weight: Option<Tensor>,
    reduction: Reduction,
}

loss! {
    /// The mean cross-entropy between targets from 0 to 1 and the sigmoid of `logits`. It stays finite where that
    /// sigmoid rounds to 0 or 1.
    ///
    /// ```
    /// use frit::{nn, prelude::*};
    ///
    /// let loss = nn::binary_cross_entropy_with_logits(tensor![100.0, 100.0], tensor![1.0, 0.0]);
    /// assert_eq!(loss.item::<f32>()?, 50.0);
    /// # frit::Result::Ok(())
    /// ```
    binary_cross_entropy_with_logits(logits, targets) for BceWithLogitsLoss
}

impl BceWithLogitsLoss {
    /// Multiplies the loss of each element. It broadcasts.
    #[track_caller]
    pub fn weight(self, weight: impl Operand) -> Self {
        Self { weight: Some(named("weight", || weight.tensor())), ..self }
    }

    /// Multiplies the part of the loss that is due to positive targets. It broadcasts, usually along the classes.
    #[track_caller]
    pub fn pos_weight(self, weight: impl Operand) -> Self {
        Self { pos_weight: Some(named("pos_weight", || weight.tensor())), ..self }
    }

    fn loss(&self, logits: &Tensor, targets: &Tensor) -> Result<Tensor> {
        let targets = fitted("target", targets, logits)?;
        let mut log_sigmoid = logits.log_sigmoid();
        if let Some(weight) = &self.pos_weight {
            log_sigmoid *= (fitted("pos_weight", weight, logits)? - 1) * &targets + 1;
        }
        let mut losses = (1 - targets) * logits - log_sigmoid;
        if let Some(weight) = &self.weight {
            losses *= fitted("weight", weight, logits)?;
        }
        self.reduction.of(losses)
    }
}

/// [`kl_div`] with options.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct KlDivLoss {
    log_target: bool,
    reduction: Reduction,
}

loss! {
    /// The mean of `target * (log(target) - log_probabilities)`, where a target of 0 gives 0.
    ///
    /// As in PyTorch, the mean is over every element. The Kullback-Leibler divergence of each row, averaged over the
    /// rows, is [`Reduction::BatchMean`].
    kl_div(log_probabilities, target) for KlDivLoss
}

impl KlDivLoss {
    /// Takes the target as log-probabilities too.
    pub fn log_target(self) -> Self {
        Self { log_target: true, ..self }
    }

    fn loss(&self, input: &Tensor, target: &Tensor) -> Result<Tensor> {
        let target = fitted("target", target, input)?;
        self.reduction.of(if self.log_target {
            target.exp() * target.isneginf().select(0, &target - input)
        } else {
            let is_zero = target.eq(0);
            &target * is_zero.select(0, is_zero.select(1, &target).log() - input)
        })
    }
}
