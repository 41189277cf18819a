//! The loop that picks one token after another.

use std::fmt;
use std::iter::FusedIterator;

use frit::Result;

use super::sampler::Sampler;
use super::session::{Reader, check_prompt};
use super::{GenerateOptions, LanguageModel, Session};
use crate::text::TextStream;

impl Session {
    /// Continues `prompt`. The work is done as the result is iterated.
    ///
    /// # Errors
    ///
    /// If an option is out of range, or `prompt` is one that [`logits`](Self::logits) refuses.
    pub fn generate(&mut self, prompt: &[u32], options: &GenerateOptions) -> Result<Generation<'_>> {
        options.check()?;
        check_prompt(&self.model, prompt)?;
        Ok(Generation {
            model: &self.model,
            reader: &mut self.reader,
            sampler: Sampler::new(options),
            text: TextStream::new(&self.model.0.tokenizer),
            sequence: prompt.to_vec(),
            prompt_length: prompt.len(),
            max_tokens: options.max_tokens,
            finished: false,
        })
    }
}

/// An answer in the making: an iterator over pieces of text.
///
/// No piece is empty or ends inside a character, and together they are exactly the decoded answer. It ends after the
/// first error. Dropping it early is fine, and leaves the session usable.
#[must_use = "nothing is generated until this is iterated"]
pub struct Generation<'a> {
    model: &'a LanguageModel,
    reader: &'a mut Reader,
    sampler: Sampler,
    text: TextStream<'a>,
    /// The prompt, then the answer so far.
    sequence: Vec<u32>,
    prompt_length: usize,
    max_tokens: usize,
    finished: bool,
}

/// Why an answer ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StopReason {
    /// The model ended it.
    StopToken,
    /// It reached [`GenerateOptions::max_tokens`].
    MaxTokens,
    /// Together with the prompt it fills the model's context.
    ContextFull,
}

impl Generation<'_> {
    /// The answer's tokens so far. A stop token is included here, though not in the text.
    pub fn tokens(&self) -> &[u32] {
        &self.sequence[self.prompt_length..]
    }

    /// Why the answer ended, once it has.
    pub fn stop_reason(&self) -> Option<StopReason> {
        if self.tokens().last().is_some_and(|token| self.model.0.stop_tokens.contains(token)) {
            Some(StopReason::StopToken)
        } else if self.tokens().len() >= self.max_tokens {
            Some(StopReason::MaxTokens)
        } else if self.sequence.len() >= self.model.context_length() {
            Some(StopReason::ContextFull)
        } else {
            None
        }
    }

    /// Adds a token, or finishes, and gives the text that this completes.
    fn step(&mut self) -> Result<String> {
        if self.stop_reason().is_some() {
            self.finished = true;
            return self.text.waiting_text();
        }
        let token = self.sampler.pick(self.reader.logits(self.model, &self.sequence)?)?;
        self.sequence.push(token);
        if self.stop_reason() == Some(StopReason::StopToken) { Ok(String::new()) } else { self.text.push(token) }
    }
}

impl Iterator for Generation<'_> {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.finished {
            let piece = self.step();
            self.finished |= piece.is_err();
            if !piece.as_ref().is_ok_and(String::is_empty) {
                return Some(piece);
            }
        }
        None
    }
}

impl FusedIterator for Generation<'_> {}

impl fmt::Debug for Generation<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Generation").field("tokens", &self.tokens()).finish_non_exhaustive()
    }
}
