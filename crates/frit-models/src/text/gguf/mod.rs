//! The tokenizer, chat template and stop tokens in a GGUF file's metadata.
//!
//! The two kinds of tokenizer are written out here, over one compact vocabulary. The `tokenizers` crate would hold each
//! token in two tables of strings, and has no model that merges by scores.

mod byte_level;
mod from_json;
mod keys;
mod merge;
mod roles;
mod sentence_piece;
mod splitting;
#[cfg(test)]
mod tests;
mod tokenizer;
mod vocabulary;

use frit::gguf::Metadata;
use frit::{Error, Result};

pub use self::tokenizer::Tokenizer;
use super::ChatTemplate;
use crate::panics::contain;

/// A result whose error is only the reason. The caller knows which file or task it is about.
type Reasoned<T> = std::result::Result<T, String>;

/// All that a model needs to go between text and tokens.
pub struct Text {
    pub tokenizer: super::Tokenizer,
    pub chat_template: Option<ChatTemplate>,
    pub stop_tokens: Vec<u32>,
}

/// Nothing in the result borrows from `metadata`, which can be dropped.
pub fn read(metadata: &Metadata) -> Result<Text> {
    let tokenizer = Tokenizer::read(metadata)?;
    let Tokenizer { vocabulary, roles, .. } = &tokenizer;
    let template = metadata.optional::<&str>(keys::CHAT_TEMPLATE)?;
    let chat_template = template.map(|text| ChatTemplate::new(text, roles.spellings(vocabulary)));
    let stop_tokens = roles.stop_tokens(vocabulary);
    Ok(Text { tokenizer: super::Tokenizer::Gguf(Box::new(tokenizer)), chat_template, stop_tokens })
}

/// Sets the `tokenizer.*` keys, with the vocabulary padded to the model's `vocabulary_size`. If GGUF cannot express
/// them, the error says why, and `metadata` is unchanged.
pub fn write(
    metadata: &mut Metadata,
    tokenizer: &super::Tokenizer,
    chat_template: Option<&ChatTemplate>,
    stop_tokens: &[u32],
    vocabulary_size: usize,
) -> Result<()> {
    let refuse = |reason: String| Error::msg(format!("GGUF cannot hold this model's tokenizer: {reason}"));
    let converted;
    let tokenizer = match tokenizer {
        super::Tokenizer::Gguf(tokenizer) => &**tokenizer,
        super::Tokenizer::Json(tokenizer) => {
            converted = contain(|| from_json::convert(tokenizer, vocabulary_size)).flatten().map_err(refuse)?;
            &converted
        }
    };
    let (vocabulary, mut roles) = (&tokenizer.vocabulary, tokenizer.roles.clone());
    vocabulary::check_size(vocabulary.len(), vocabulary_size).map_err(refuse)?;
    chat_template.map_or(Ok(()), |template| roles.follow(template, vocabulary)).map_err(refuse)?;
    roles.stop_at(stop_tokens, vocabulary).map_err(refuse)?;

    tokenizer.write(metadata, vocabulary_size);
    roles.write(metadata);
    if let Some(template) = chat_template {
        metadata.insert(keys::CHAT_TEMPLATE, &*template.text);
    }
    Ok(())
}
