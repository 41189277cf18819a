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

use frit::Result;
use frit::gguf::Metadata;

pub use self::from_json::convert;
pub use self::tokenizer::Tokenizer;
use super::ChatTemplate;

/// A result whose error is only the reason. The caller knows which file or task it is about.
type Reasoned<T> = std::result::Result<T, String>;

/// The tokenizer, any chat template, and the stop tokens.
pub fn read(metadata: &Metadata) -> Result<(Tokenizer, Option<ChatTemplate>, Vec<u32>)> {
    let tokenizer = Tokenizer::read(metadata)?;
    let Tokenizer { vocabulary, roles, .. } = &tokenizer;
    let template = metadata.optional::<&str>(keys::CHAT_TEMPLATE)?;
    let chat_template = template.map(|text| ChatTemplate::new(text, roles.spellings(vocabulary)));
    let stop_tokens = roles.stop_tokens(vocabulary);
    Ok((tokenizer, chat_template, stop_tokens))
}

/// After an error, `metadata` is unchanged.
pub fn write(
    metadata: &mut Metadata,
    tokenizer: &Tokenizer,
    chat_template: Option<&ChatTemplate>,
    stop_tokens: &[u32],
    vocabulary_size: usize,
) -> Reasoned<()> {
    let (vocabulary, mut roles) = (&tokenizer.vocabulary, tokenizer.roles.clone());
    vocabulary::check_size(vocabulary.len(), vocabulary_size)?;
    chat_template.map_or(Ok(()), |template| roles.follow(template, vocabulary))?;
    roles.stop_at(stop_tokens, vocabulary)?;

    tokenizer.write(metadata, vocabulary_size);
    roles.write(metadata);
    if let Some(template) = chat_template {
        metadata.insert(keys::CHAT_TEMPLATE, &*template.text);
    }
    Ok(())
}
