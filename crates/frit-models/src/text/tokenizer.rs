//! A model's tokenizer.

use std::path::Path;

use frit::{Error, Result};
use serde::de::IgnoredAny;
use tokenizers::normalizers::{Lowercase, NormalizerWrapper, Sequence};
use tokenizers::{TruncationDirection, TruncationParams};

use super::gguf;
use crate::files::{Json, error_in, read_text};
use crate::panics::contain;

/// Several times the size of the largest real files.
const MOST_FILE_BYTES: usize = 128_000_000;
/// The `tokenizers` crate takes over a hundred bytes of memory for each byte of text.
const MOST_TEXT_BYTES: usize = 16_000_000;

pub enum Tokenizer {
    /// From a `tokenizer.json`.
    Json(Box<tokenizers::Tokenizer>),
    Gguf(Box<gguf::Tokenizer>),
}

impl Tokenizer {
    pub fn read(path: &Path) -> Result<Self> {
        let json = read_text(path, MOST_FILE_BYTES)?;
        Self::parse(&json).map_err(|problem| match serde_json::from_str::<IgnoredAny>(&json) {
            Err(error) => error_in(path, format!("not valid JSON: {error}")),
            Ok(_) => error_in(path, format!("not a valid tokenizer: {problem}")),
        })
    }

    pub fn parse(json: &str) -> std::result::Result<Self, String> {
        attempt(|| {
            let mut tokenizer: tokenizers::Tokenizer = json.parse()?;
            // Some files keep these from training, where they would silently cut or pad a prompt.
            tokenizer.with_padding(None).with_truncation(None)?;
            Ok(Self::Json(Box::new(tokenizer)))
        })
    }

    fn change(self, change: impl FnOnce(&mut tokenizers::Tokenizer) -> tokenizers::Result<()>) -> Result<Self> {
        let Self::Json(mut tokenizer) = self else {
            return Err(Error::msg("a GGUF file's tokenizer takes no settings"));
        };
        attempt(|| change(&mut tokenizer)).map_err(|problem| Error::msg(in_file(problem)))?;
        Ok(Self::Json(tokenizer))
    }

    /// Follows a `tokenizer_config.json`, and cuts every text to `longest` tokens, its markers included.
    pub fn configured(mut self, settings: &Json, longest: usize) -> Result<Self> {
        // In `transformers` these settings win over the tokenizer's own file.
        if let Self::Json(tokenizer) = &self
            && let Some(&NormalizerWrapper::BertNormalizer(mut normalizer)) = tokenizer.get_normalizer()
        {
            normalizer.lowercase = settings.optional("do_lower_case")?.unwrap_or(normalizer.lowercase);
            normalizer.strip_accents = settings.optional("strip_accents")?.or(normalizer.strip_accents);
            normalizer.handle_chinese_chars =
                settings.optional("tokenize_chinese_chars")?.unwrap_or(normalizer.handle_chinese_chars);
            self = self.change(|tokenizer| tokenizer.with_normalizer(Some(normalizer)).map(drop))?;
        }
        let markers = self.encode("", true)?.len();
        if longest <= markers {
            return Err(Error::msg(format!(
                "the model's longest sequence is {longest}, which leaves no room for text beside its {markers} markers"
            )));
        }
        let sides = [("right", TruncationDirection::Right), ("left", TruncationDirection::Left)];
        let direction = settings.choice("truncation_side", &sides)?;
        let truncation = TruncationParams { max_length: longest, direction, ..TruncationParams::default() };
        self.change(|tokenizer| tokenizer.with_truncation(Some(truncation)).map(drop))
    }

    /// Lowers the case of every text, but not of the special tokens in it.
    pub fn in_lower_case(self) -> Result<Self> {
        self.change(|tokenizer| {
            let steps = [Lowercase.into()].into_iter().chain(tokenizer.get_normalizer().cloned()).collect();
            tokenizer.with_normalizer(Some(Sequence::new(steps))).map(drop)
        })
    }

    /// With `add_markers`, the tokens that the model expects around any text are added, such as a start token.
    pub fn encode(&self, text: &str, add_markers: bool) -> Result<Vec<u32>> {
        let tokens = match self {
            _ if text.len() > MOST_TEXT_BYTES => {
                Err(format!("it has {} bytes, but the limit is {MOST_TEXT_BYTES}", text.len()))
            }
            Self::Json(tokenizer) => {
                attempt(|| Ok(tokenizer.encode_fast(text, add_markers)?.get_ids().to_vec())).map_err(in_file)
            }
            Self::Gguf(tokenizer) => tokenizer.encode(text, add_markers),
        };
        tokens.map_err(|error| Error::msg(format!("cannot tokenize the text: {error}")))
    }

    /// Special tokens are left out.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        let text = match self {
            Self::Json(tokenizer) => attempt(|| tokenizer.decode(tokens, true)).map_err(in_file),
            Self::Gguf(tokenizer) => Ok(tokenizer.decode(tokens)),
        };
        text.map_err(|error| Error::msg(format!("cannot turn tokens into text: {error}")))
    }

    /// How the vocabulary spells `token`, or `None` if decoding leaves it out.
    pub fn spelling(&self, token: u32) -> Option<String> {
        match self {
            Self::Json(tokenizer) => {
                tokenizer.id_to_token(token).filter(|it| !tokenizer.get_added_vocabulary().is_special_token(it))
            }
            Self::Gguf(tokenizer) => tokenizer.spelling(token).map(String::from),
        }
    }
}

/// Refuses a token that the model has no row for, as comes of another model's tokenizer.
pub fn check_tokens(tokens: &[u32], vocabulary_size: usize) -> Result<()> {
    match tokens.iter().find(|&&token| token as usize >= vocabulary_size) {
        Some(token) => {
            Err(Error::msg(format!("the token {token} is outside the model's vocabulary of {vocabulary_size}")))
        }
        None => Ok(()),
    }
}

/// Calls the `tokenizers` crate.
fn attempt<T>(work: impl FnOnce() -> tokenizers::Result<T>) -> std::result::Result<T, String> {
    contain(work)?.map_err(|error| error.to_string())
}

fn in_file(problem: String) -> String {
    format!("tokenizer.json: {problem}")
}
