//! A tokenizer of either kind to and from a GGUF file's metadata, with the chat template and the stop tokens.

use frit::gguf::Metadata;
use frit::{Error, Result};

use super::{ChatTemplate, Tokenizer, gguf};
use crate::panics::contain;

/// All that a model needs to go between text and tokens.
pub struct Text {
    pub tokenizer: Tokenizer,
    pub chat_template: Option<ChatTemplate>,
    pub stop_tokens: Vec<u32>,
}

/// Nothing in the result borrows from `metadata`, which can be dropped.
pub fn read(metadata: &Metadata) -> Result<Text> {
    let (tokenizer, chat_template, stop_tokens) = gguf::read(metadata)?;
    Ok(Text { tokenizer: Tokenizer::Gguf(Box::new(tokenizer)), chat_template, stop_tokens })
}

/// Sets the `tokenizer.*` keys, with the vocabulary padded to the model's `vocabulary_size`. If GGUF cannot express
/// them, the error says why, and `metadata` is unchanged.
pub fn write(
    metadata: &mut Metadata,
    tokenizer: &Tokenizer,
    chat_template: Option<&ChatTemplate>,
    stop_tokens: &[u32],
    vocabulary_size: usize,
) -> Result<()> {
    let mut write = |tokenizer: &_| gguf::write(metadata, tokenizer, chat_template, stop_tokens, vocabulary_size);
    let outcome = match tokenizer {
        Tokenizer::Gguf(tokenizer) => write(&**tokenizer),
        Tokenizer::Json(tokenizer) => {
            contain(|| gguf::convert(tokenizer, vocabulary_size)).flatten().and_then(|converted| write(&converted))
        }
    };
    outcome.map_err(|reason| Error::msg(format!("GGUF cannot hold this model's tokenizer: {reason}")))
}
