//! Timing a model.

use std::time::Instant;

use frit::{Error, Result};

use super::sampler::Sampler;
use super::session::CHUNK_LENGTH;
use super::{GenerateOptions, LanguageModel, Session};

/// How fast a model ran, from [`LanguageModel::measure_speed`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Speed {
    /// Tokens of the prompt read in a second.
    pub prefill_tokens_per_second: f64,
    /// Tokens generated in a second, one at a time, after the prompt.
    pub decode_tokens_per_second: f64,
    /// The seconds of the very first step of decoding, which is traced and compiled as well as run.
    pub first_decode_seconds: f64,
}

impl LanguageModel {
    /// Times reading a made-up prompt into a new session, and then decoding `new_tokens` greedily, past any stop token.
    /// A short run comes first, which loads the weights and compiles the kernels.
    ///
    /// # Errors
    ///
    /// If a count is 0, or the two together exceed the context.
    pub fn measure_speed(&self, prompt_tokens: usize, new_tokens: usize) -> Result<Speed> {
        if prompt_tokens == 0 || new_tokens == 0 {
            return Err(Error::msg("timing needs at least one prompt token and one new token"));
        }
        let context = self.context_length();
        if prompt_tokens.saturating_add(new_tokens) > context {
            return Err(Error::msg(format!(
                "{prompt_tokens} prompt tokens and {new_tokens} new ones do not fit the model's context of {context}"
            )));
        }
        let [_, first_decode_seconds] = self.time(prompt_tokens.min(2 * CHUNK_LENGTH), 1)?;
        let [prefill, decode] = self.time(prompt_tokens, new_tokens)?;
        Ok(Speed {
            prefill_tokens_per_second: prompt_tokens as f64 / prefill,
            decode_tokens_per_second: new_tokens as f64 / decode,
            first_decode_seconds,
        })
    }

    /// The seconds for the prompt, and for the new tokens.
    fn time(&self, prompt_tokens: usize, new_tokens: usize) -> Result<[f64; 2]> {
        let vocabulary = 0..self.0.decoder.config.vocabulary_size as u32;
        let mut tokens: Vec<u32> = vocabulary.cycle().take(prompt_tokens).collect();
        let mut session = Session::new(self);
        let mut sampler = Sampler::new(&GenerateOptions::new().temperature(0.0));
        let mut seconds_for = |steps| -> Result<f64> {
            let start = Instant::now();
            for _ in 0..steps {
                tokens.push(sampler.pick(session.logits(&tokens)?)?);
            }
            Ok(start.elapsed().as_secs_f64())
        };
        Ok([seconds_for(1)?, seconds_for(new_tokens)?])
    }
}
