//! A model's `tokenizer.json`.

use std::path::Path;

use frit::{Error, Result};

use crate::files::{error_in, read_text};

pub struct Tokenizer(tokenizers::Tokenizer);

impl Tokenizer {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&read_text(path)?).map_err(|error| error_in(path, format!("not a valid tokenizer: {error}")))
    }

    pub fn parse(json: &str) -> tokenizers::Result<Self> {
        let mut tokenizer: tokenizers::Tokenizer = json.parse()?;
        // Some files keep these from training, where they would silently cut or pad a prompt.
        tokenizer.with_padding(None).with_truncation(None)?;
        Ok(Self(tokenizer))
    }

    /// With `add_markers`, the tokens that the model expects around any text are added, such as a start token.
    pub fn encode(&self, text: &str, add_markers: bool) -> Result<Vec<u32>> {
        let encoding = self.0.encode_fast(text, add_markers);
        Ok(encoding.map_err(|error| Error::msg(format!("cannot tokenize the text: {error}")))?.get_ids().to_vec())
    }

    /// Special tokens are left out.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.0.decode(tokens, true).map_err(|error| Error::msg(format!("cannot turn tokens into text: {error}")))
    }

    /// How the vocabulary spells `token`, or `None` if decoding leaves it out.
    pub fn spelling(&self, token: u32) -> Option<String> {
        self.0.id_to_token(token).filter(|spelling| !self.0.get_added_vocabulary().is_special_token(spelling))
    }
}
