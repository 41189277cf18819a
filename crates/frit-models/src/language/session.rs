//! Running a model over a growing sequence without reading anything twice.

use std::fmt;

use frit::{Compiled, DimVar, Error, Result, Tensor};

use super::{LanguageModel, empty_prompt};
use crate::decoder::Cache;
use crate::text::check_tokens;

/// A long prompt is read this many tokens at a time: enough for matrix products to run at full speed, and few enough
/// for activations to stay small.
pub const CHUNK_LENGTH: usize = 256;

/// A model and its key-value cache.
///
/// Every call takes the whole sequence, and only what follows the part that it shares with the last one is computed.
/// So a conversation passes its whole history each turn, and may also edit it. The cache does not follow changes to the
/// weights, so start a new session after training.
pub struct Session {
    pub(super) model: LanguageModel,
    pub(super) reader: Reader,
}

impl Session {
    /// A session that has read nothing yet. Its cache grows as it is needed.
    pub fn new(model: &LanguageModel) -> Self {
        Self { model: model.clone(), reader: Reader::new(model) }
    }

    /// The model's score for each token of the vocabulary to follow `tokens`, as a vector of f32.
    ///
    /// # Errors
    ///
    /// If `tokens` is empty, is longer than the context, or holds a token outside the vocabulary.
    pub fn logits(&mut self, tokens: &[u32]) -> Result<Tensor> {
        check_prompt(&self.model, tokens)?;
        self.reader.logits(&self.model, tokens)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Session").field("tokens", &self.reader.tokens.len()).finish_non_exhaustive()
    }
}

/// The part of a session that changes.
pub struct Reader {
    cache: Cache,
    /// The tokens whose keys and values are in the cache.
    tokens: Vec<u32>,
    position: DimVar,
    /// Reads one token at `position`.
    step: Compiled<'static, 1>,
}

impl Reader {
    fn new(model: &LanguageModel) -> Self {
        let (cache, position) = (model.0.decoder.new_cache(), DimVar::new(0));
        let step = {
            let (model, cache, position) = (model.clone(), cache.clone(), position.clone());
            frit::compile(move |[id]| model.0.decoder.next_logits(&id, position.get(), &cache))
        };
        Self { cache, tokens: Vec::new(), position, step }
    }

    /// `tokens` has passed [`check_prompt`]. A prompt's last chunk is left pending, to be evaluated with whatever the
    /// caller makes of its logits.
    pub fn logits(&mut self, model: &LanguageModel, tokens: &[u32]) -> Result<Tensor> {
        // Logits are not kept, so the last token is read even if the cache has it.
        let shared = self.tokens.iter().zip(&tokens[..tokens.len() - 1]).take_while(|(old, new)| old == new).count();
        self.tokens.truncate(shared);
        self.cache.reserve(tokens.len())?;
        loop {
            let start = self.tokens.len();
            let chunk = &tokens[start..tokens.len().min(start + CHUNK_LENGTH)];
            let ids = as_ids(chunk);
            // Recording is a negligible part of reading many tokens, and a compiled step would keep the weights packed.
            let logits = frit::no_grad(|| match chunk {
                [_] => self.position.set(start).and_then(|()| self.step.call([ids])),
                _ => model.0.decoder.next_logits(&ids, start.into(), &self.cache),
            })?;
            self.tokens.extend(chunk);
            if self.tokens.len() == tokens.len() {
                return Ok(logits);
            }
            drop(logits);
            self.cache.eval()?;
        }
    }
}

/// A batch of one sequence.
pub fn as_ids(tokens: &[u32]) -> Tensor {
    Tensor::from_vec(tokens.iter().copied().map(i64::from).collect(), [1, tokens.len()])
}

pub fn check_prompt(model: &LanguageModel, tokens: &[u32]) -> Result<()> {
    let (length, context) = (tokens.len(), model.context_length());
    if length == 0 {
        return Err(empty_prompt());
    }
    if length > context {
        return Err(Error::msg(format!("the prompt has {length} tokens, but the model's context holds {context}")));
    }
    check_tokens(tokens, model.0.decoder.config.vocabulary_size)
}
