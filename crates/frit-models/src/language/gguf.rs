//! A whole model in one GGUF file.

use std::path::Path;
use std::sync::Arc;

use frit::Result;
use frit::gguf::Metadata;

use super::{LanguageModel, Parts};
use crate::decoder::{Decoder, WeightFormat};
use crate::text::metadata::{self as text, Text};

/// # GGUF
impl LanguageModel {
    pub(super) fn load_gguf(path: &Path) -> Result<Self> {
        let (metadata, tensors) = frit::gguf::load(path)?;
        // First, so that a file of some other kind is refused for its architecture and not for its tokenizer.
        let decoder = Decoder::load_gguf(path, &metadata, tensors)?;
        let Text { tokenizer, chat_template, stop_tokens } = text::read(&metadata)?;
        let (tokenizer, chat_template) = (Arc::new(tokenizer), chat_template.map(Arc::new));
        Ok(Self(Arc::new(Parts { decoder, tokenizer, chat_template, stop_tokens, lora: None })))
    }

    /// Writes the model, with its tokenizer, chat template and stop tokens, as a file that [`load`](Self::load) and
    /// llama.cpp run. Any adapters are merged into the weights.
    ///
    /// Matrices are stored in `format`, and norms and biases as `f32`. In a quantized file the output table is Q8_0, and
    /// a matrix whose rows are not whole blocks is `f16`.
    ///
    /// It takes the model so that each weight can be read, converted, written and freed in turn. To go on using the
    /// model, call it on a clone.
    ///
    /// ```no_run
    /// let model = frit_models::LanguageModel::load("HuggingFaceTB/SmolLM2-135M-Instruct")?;
    /// model.save_gguf("small.gguf", frit::Quantization::Q8_0)?;
    /// # Ok::<(), frit::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If `format` is one that frit only reads, GGUF cannot express the tokenizer or a setting, or the file cannot be
    /// written. An old file is then as it was.
    pub fn save_gguf(self, path: impl AsRef<Path>, format: impl Into<WeightFormat>) -> Result<()> {
        let Parts { decoder, tokenizer, chat_template, stop_tokens, .. } = Arc::unwrap_or_clone(self.0);
        let mut metadata = Metadata::new();
        text::write(&mut metadata, &tokenizer, chat_template.as_deref(), &stop_tokens, decoder.config.vocabulary_size)?;
        decoder.save_gguf(path.as_ref(), metadata, format.into())
    }
}
