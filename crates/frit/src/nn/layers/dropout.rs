//! Dropout.

use super::{Site, shape_of_floats};
use crate::nn::Mode;
use crate::ops::random::uniform_part;
use crate::record::{record, require};
use crate::{Layer, Module, Operand, Tensor, job};

/// In training mode, zeroes elements at random and scales up the rest, so that the mean stays. Otherwise does nothing.
///
/// ```
/// use frit::{nn, prelude::*};
///
/// let (layer, x) = (nn::Dropout::new(0.5), Tensor::ones([1000]));
/// assert_eq!(layer.forward(&x).unique().to_vec::<f32>()?, [0.0, 2.0]);
/// layer.set_training(false);
/// assert!(layer.forward(&x).allclose(&x)?);
/// # frit::Result::Ok(())
/// ```
#[derive(Debug, Module)]
#[must_use]
pub struct Dropout {
    #[module(skip)]
    probability: f64,
    mode: Mode,
    site: Site,
}

impl Dropout {
    /// Zeroes each element with this probability.
    #[track_caller]
    pub fn new(probability: f64) -> Self {
        Site::make("Dropout", |site| Self { probability, mode: Mode::default(), site })
    }

    /// Whether `forward` would change anything.
    pub(super) fn is_active(&self) -> bool {
        self.probability != 0.0 && self.mode.is_training()
    }
}

impl Layer for Dropout {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.site.record(|| Ok(dropout(x, self.probability, self.mode.is_training())))
    }
}

/// What a [`Dropout`] layer gives.
#[track_caller]
pub fn dropout(x: impl Operand, probability: f64, is_training: bool) -> Tensor {
    record("dropout", || {
        let x = x.tensor();
        x.check()?;
        require!((0.0..=1.0).contains(&probability), Other, "the probability must be from 0 to 1, not {probability}");
        if !is_training || probability == 0.0 {
            return Ok(x);
        }
        // Ranks with one seed draw the parts of the mask that one process would draw for the whole batch.
        let is_kept = uniform_part(shape_of_floats(&x)?, job::rank_so_far())?.ge(probability);
        let scale = if probability < 1.0 { (1.0 - probability).recip() } else { 0.0 };
        Ok(is_kept.select(x * scale, 0))
    })
}
