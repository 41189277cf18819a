//! A model's tokenizer.

use std::path::Path;

use frit::{Error, Result};
use tokenizers::normalizers::{Lowercase, NormalizerWrapper, Sequence};
use tokenizers::{TruncationDirection, TruncationParams};

use super::gguf;
use crate::files::{Json, error_in, read_text};

pub enum Tokenizer {
    /// From a `tokenizer.json`.
    Json(Box<tokenizers::Tokenizer>),
    Gguf(Box<gguf::Tokenizer>),
}

impl Tokenizer {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&read_text(path)?).map_err(|error| error_in(path, format!("not a valid tokenizer: {error}")))
    }

    pub fn parse(json: &str) -> tokenizers::Result<Self> {
        let mut tokenizer: tokenizers::Tokenizer = json.parse()?;
        // Some files keep these from training, where they would silently cut or pad a prompt.
        tokenizer.with_padding(None).with_truncation(None)?;
        Ok(Self::Json(Box::new(tokenizer)))
    }

    fn pipeline(&mut self) -> Result<&mut tokenizers::Tokenizer> {
        match self {
            Self::Json(tokenizer) => Ok(tokenizer),
            Self::Gguf(_) => Err(Error::msg("a GGUF file's tokenizer takes no settings")),
        }
    }

    /// Follows a `tokenizer_config.json`, and cuts every text to `longest` tokens, its markers included.
    pub fn configured(mut self, settings: &Json, longest: usize) -> Result<Self> {
        // In `transformers` these settings win over the tokenizer's own file.
        if let Some(&NormalizerWrapper::BertNormalizer(mut normalizer)) = self.pipeline()?.get_normalizer() {
            normalizer.lowercase = settings.optional("do_lower_case")?.unwrap_or(normalizer.lowercase);
            normalizer.strip_accents = settings.optional("strip_accents")?.or(normalizer.strip_accents);
            normalizer.handle_chinese_chars =
                settings.optional("tokenize_chinese_chars")?.unwrap_or(normalizer.handle_chinese_chars);
            self.pipeline()?.with_normalizer(Some(normalizer)).map_err(Error::msg)?;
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
        self.pipeline()?.with_truncation(Some(truncation)).map_err(Error::msg)?;
        Ok(self)
    }

    /// Lowers the case of every text, but not of the special tokens in it.
    pub fn lower_case(&mut self) -> Result<()> {
        let steps = [Lowercase.into()].into_iter().chain(self.pipeline()?.get_normalizer().cloned()).collect();
        self.pipeline()?.with_normalizer(Some(Sequence::new(steps))).map(drop).map_err(Error::msg)
    }

    /// With `add_markers`, the tokens that the model expects around any text are added, such as a start token.
    pub fn encode(&self, text: &str, add_markers: bool) -> Result<Vec<u32>> {
        let tokens = match self {
            Self::Json(tokenizer) => tokenizer.encode_fast(text, add_markers).map(|it| it.get_ids().to_vec()),
            Self::Gguf(tokenizer) => tokenizer.encode(text, add_markers).map_err(Into::into),
        };
        tokens.map_err(|error| Error::msg(format!("cannot tokenize the text: {error}")))
    }

    /// Special tokens are left out.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        let text = match self {
            Self::Json(tokenizer) => tokenizer.decode(tokens, true),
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
