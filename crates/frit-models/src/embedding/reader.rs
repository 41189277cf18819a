//! From texts to the tokens that the encoder reads.

use std::collections::BTreeMap;

use frit::Result;

use super::layout::Layout;
use crate::bert::Config;
use crate::files::Json;
use crate::text::{Tokenizer, check_tokens};

pub struct Reader {
    tokenizer: Tokenizer,
    /// What goes before every text. Usually nothing.
    prompt: String,
    vocabulary_size: usize,
}

impl Reader {
    pub fn load(layout: &Layout, encoder: &Config) -> Result<Self> {
        let &Config { longest_sequence: positions, vocabulary_size, .. } = encoder;
        let Layout { source, model_settings, encoder_settings, .. } = layout;
        let settings = source.optional_json("tokenizer_config.json")?;
        // A tokenizer with no limit says 1e30.
        let limit = settings.optional("model_max_length")?.map_or(positions, |limit: f64| limit as usize);
        let longest = encoder_settings.size_or("max_seq_length", limit)?.min(positions);
        let mut tokenizer = Tokenizer::read(&source.required("tokenizer.json")?)?.configured(&settings, longest)?;
        if encoder_settings.flag("do_lower_case")? {
            tokenizer = tokenizer.in_lower_case()?;
        }
        Ok(Self { tokenizer, prompt: default_prompt(model_settings)?, vocabulary_size })
    }

    pub fn read(&self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<Vec<u32>>> {
        let read = |text: &str| {
            let tokens = self.tokenizer.encode(&[&self.prompt, text].concat(), true)?;
            check_tokens(&tokens, self.vocabulary_size).map(|()| tokens)
        };
        texts.into_iter().map(|text| read(text.as_ref())).collect()
    }

    /// How many of a text's first tokens belong to the prompt, with the marker before it.
    pub fn prompt_length(&self) -> Result<usize> {
        if self.prompt.is_empty() {
            return Ok(0);
        }
        let tokens = self.tokenizer.encode(&self.prompt, true)?;
        let ends_with_marker = tokens.last().is_some_and(|&token| self.tokenizer.spelling(token).is_none());
        Ok(tokens.len() - usize::from(ends_with_marker))
    }
}

fn default_prompt(settings: &Json) -> Result<String> {
    let Some(name) = settings.optional::<String>("default_prompt_name")? else { return Ok(String::new()) };
    let mut prompts: BTreeMap<String, Option<String>> = settings.optional("prompts")?.unwrap_or_default();
    let prompt = prompts.remove(&name).map(Option::unwrap_or_default);
    prompt.ok_or_else(|| settings.error(format!("`default_prompt_name` {name:?} is not among the `prompts`")))
}
