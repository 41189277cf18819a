//! The settings for one answer.

use frit::{Error, Result};

/// How tokens are picked, and how many.
///
/// The temperature applies first, then top-k, then top-p. The defaults are cautious, since small models lose their
/// way when they are not.
///
/// ```
/// let options = frit_models::GenerateOptions::new().temperature(0.8).top_k(40).seed(7).max_tokens(100);
/// assert!(options.check().is_ok());
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct GenerateOptions {
    pub(super) max_tokens: usize,
    pub(super) temperature: f64,
    pub(super) top_k: usize,
    pub(super) top_p: f64,
    pub(super) seed: Option<u64>,
}

impl GenerateOptions {
    /// Temperature 0.3, top-p 0.9, no top-k, no limit on the length, and a fresh seed for each answer.
    pub fn new() -> Self {
        Self { max_tokens: usize::MAX, temperature: 0.3, top_k: 0, top_p: 0.9, seed: None }
    }

    /// Ends the answer after this many tokens at the latest.
    pub fn max_tokens(self, max_tokens: usize) -> Self {
        Self { max_tokens, ..self }
    }

    /// Divides the logits, so higher is more adventurous. 0 always takes the likeliest token, and the first of equals.
    pub fn temperature(self, temperature: f64) -> Self {
        Self { temperature, ..self }
    }

    /// Picks among only this many of the likeliest tokens. 0 keeps them all.
    pub fn top_k(self, top_k: usize) -> Self {
        Self { top_k, ..self }
    }

    /// Picks among the fewest likeliest tokens whose probabilities add up to `top_p`. 1 keeps them all.
    pub fn top_p(self, top_p: f64) -> Self {
        Self { top_p, ..self }
    }

    /// Makes the answer repeatable.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Reports a value that is out of range. Generating does so too, but this needs no model.
    ///
    /// # Errors
    ///
    /// If the temperature is negative or not finite, or top-p is not above 0 and at most 1.
    pub fn check(&self) -> Result<()> {
        let &Self { temperature, top_p, .. } = self;
        if !(temperature >= 0.0 && temperature.is_finite()) {
            return Err(Error::msg(format!("the temperature must be a finite number, 0 or more, not {temperature}")));
        }
        if !(top_p > 0.0 && top_p <= 1.0) {
            return Err(Error::msg(format!("top-p must be above 0 and at most 1, not {top_p}")));
        }
        Ok(())
    }
}

impl Default for GenerateOptions {
    fn default() -> Self {
        Self::new()
    }
}
