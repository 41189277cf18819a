//! How well a model predicts a text.

use frit::{Error, Result, nn};

use super::session::{CHUNK_LENGTH, as_ids};
use super::{LanguageModel, damaged_weights};
use crate::decoder::Cache;
use crate::text::check_tokens;

/// Logits are computed for this many positions at a time, since each has a float for every token of the vocabulary.
const PIECE_LENGTH: usize = 64;

/// # Perplexity
impl LanguageModel {
    /// The number of tokens in a window of [`perplexity`](Self::perplexity).
    pub const PERPLEXITY_WINDOW: usize = 512;

    /// Among how many tokens the model hesitates, on average, as it reads `text`. Lower is better.
    ///
    /// The method is that of llama.cpp's `llama-perplexity`, so the figures compare. The text is cut into windows of 512
    /// tokens, and what is left over is dropped. Each window is read afresh, with any start token in place of its
    /// first, and the predictions in its second half are scored. A shorter text or context makes the window shorter.
    ///
    /// ```no_run
    /// let model = frit_models::LanguageModel::load("HuggingFaceTB/SmolLM2-135M-Instruct")?;
    /// println!("{:.2}", model.perplexity(&std::fs::read_to_string("essay.txt")?)?);
    /// # Ok::<(), frit::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the text has fewer than two tokens or over 16 MB, or the tokenizer does not fit the model.
    pub fn perplexity(&self, text: &str) -> Result<f64> {
        self.running_perplexity(text, Self::PERPLEXITY_WINDOW)?.try_fold(f64::NAN, |_, so_far| so_far)
    }

    /// As [`perplexity`](Self::perplexity), with windows of `window` tokens. Each item reads one more of them, and is
    /// the perplexity so far. There is at least one.
    ///
    /// # Errors
    ///
    /// Those of [`perplexity`](Self::perplexity), and if the window has fewer than two tokens.
    pub fn running_perplexity(
        &self,
        text: &str,
        window: usize,
    ) -> Result<impl ExactSizeIterator<Item = Result<f64>> + use<'_>> {
        let tokens = self.0.tokenizer.encode(text, true)?;
        check_tokens(&tokens, self.0.decoder.config.vocabulary_size)?;
        let lengths = [("text", tokens.len()), ("window", window), ("context", self.context_length())];
        if let Some((what, length)) = lengths.into_iter().find(|&(_, length)| length < 2) {
            return Err(Error::msg(format!("perplexity needs at least 2 tokens, but the {what} has {length}")));
        }
        let window = window.min(tokens.len()).min(self.context_length());
        let start_token = self.0.tokenizer.encode("", true)?.first().copied().filter(|&marker| marker == tokens[0]);
        let mut cache = self.0.decoder.new_cache();
        cache.reserve(window - 1)?;

        let mut total = 0.0;
        Ok((0..tokens.len() / window).map(move |number| {
            let mut tokens = tokens[number * window..][..window].to_vec();
            tokens[0] = start_token.unwrap_or(tokens[0]);
            total += frit::no_grad(|| self.mean_loss(&tokens, &cache))?;
            let perplexity = (total / (number + 1) as f64).exp();
            if perplexity.is_finite() { Ok(perplexity) } else { Err(damaged_weights()) }
        }))
    }

    /// The mean cross-entropy of what the second half of `tokens` predicts.
    fn mean_loss(&self, tokens: &[u32], cache: &Cache) -> Result<f64> {
        let (decoder, inputs) = (&self.0.decoder, &tokens[..tokens.len() - 1]);
        let first_scored = (tokens.len() / 2).min(inputs.len() - 1);
        let mut total = 0.0;
        for (start, chunk) in (0..).step_by(CHUNK_LENGTH).zip(inputs.chunks(CHUNK_LENGTH)) {
            let end = start + chunk.len();
            let labels = &tokens[first_scored.clamp(start, end) + 1..end + 1];
            let states = decoder.states(&as_ids(chunk), start.into(), Some(cache), labels.len().max(1).into())?;
            if labels.is_empty() {
                drop(states);
                cache.eval()?;
                continue;
            }
            frit::eval([&states])?;
            for (offset, labels) in (0..).step_by(PIECE_LENGTH).zip(labels.chunks(PIECE_LENGTH)) {
                let logits = decoder.logits(&states.narrow(1, offset, labels.len()));
                let loss: f32 = nn::cross_entropy(logits.squeeze(0), as_ids(labels).squeeze(0)).item()?;
                total += f64::from(loss) * labels.len() as f64;
            }
        }
        Ok(total / (inputs.len() - first_scored) as f64)
    }
}
