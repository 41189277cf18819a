//! Language models: from a prompt to streamed text.

mod generation;
mod gguf;
mod lora;
mod options;
mod perplexity;
mod sampler;
mod session;
mod speed;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use frit::{Error, Layer, Module, Result, Tensor, Visitor};

pub use generation::{Generation, StopReason};
pub use lora::LoraOptions;
pub use options::GenerateOptions;
pub use session::Session;
pub use speed::Speed;

use crate::decoder::{Config, Decoder};
use crate::files::Json;
use crate::source::{Source, find_gguf};
use crate::text::{ChatTemplate, Message, Tokenizer};

/// A pretrained language model with its tokenizer and chat template.
///
/// Generating never changes it: what a conversation has read is in its [`Session`]. Clones share the weights, and any
/// number of threads can use them at once.
///
/// It is a [`Module`] with Hugging Face's tensor names, whose weights begin frozen, and a [`Layer`] from token ids to
/// logits. [`with_lora`](Self::with_lora) adds adapters to train.
#[derive(Clone)]
pub struct LanguageModel(Arc<Parts>);

#[derive(Clone)]
struct Parts {
    decoder: Decoder,
    tokenizer: Arc<Tokenizer>,
    chat_template: Option<Arc<ChatTemplate>>,
    stop_tokens: Vec<u32>,
    /// What the decoder's adapters were made with, if it has any.
    lora: Option<LoraOptions>,
}

impl LanguageModel {
    /// Loads a Llama, Mistral, Qwen2 or Qwen3 model from a GGUF file, a folder, a file in one, or a Hugging Face name:
    /// `owner/model`, or `owner/model/file.gguf`.
    ///
    /// A name is downloaded into Hugging Face's standard cache, with progress on standard error. Once it is there, the
    /// network is not used. Weights are read from their file when they are first needed.
    ///
    /// # Errors
    ///
    /// If the model cannot be found or downloaded, a file is damaged, or the configuration is not supported.
    pub fn load(model: impl AsRef<Path>) -> Result<Self> {
        if let Some(path) = find_gguf(model.as_ref())? {
            return Self::load_gguf(&path);
        }
        let source = Source::find(model.as_ref(), &["config.json", "tokenizer_config.json", "tokenizer.json"])?;
        let lacking = || source.lacks("config.json; for a GGUF model, add `/` and the name of its file");
        let settings = Json::read(&source.optional("config.json")?.ok_or_else(lacking)?)?;
        let stated_stop_tokens = stop_tokens(&settings)?;
        let config = Config::parse(settings)?;
        // The optional files come first, so that an interrupted download never looks complete without them.
        let generation_settings = source.optional_json("generation_config.json")?;
        let stop_tokens = [stated_stop_tokens, stop_tokens(&generation_settings)?].concat();
        let chat_template = ChatTemplate::find(&source)?.map(Arc::new);
        let tokenizer = Arc::new(Tokenizer::read(&source.required("tokenizer.json")?)?);
        let decoder = Decoder::load(config, &source.weights()?)?;
        Ok(Self(Arc::new(Parts { decoder, tokenizer, chat_template, stop_tokens, lora: None })))
    }

    /// The most tokens that a prompt and its answer can have together.
    pub fn context_length(&self) -> usize {
        self.0.decoder.config.context_length
    }

    /// The prompt that has the model continue `text`. It begins with a start token if the model expects one.
    ///
    /// # Errors
    ///
    /// If `text` is empty or has over 16 MB, or the tokenizer is faulty.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        if text.is_empty() {
            return Err(empty_prompt());
        }
        self.0.tokenizer.encode(text, true)
    }

    /// The prompt that has the model answer the last of `messages`, laid out by its own chat template.
    ///
    /// # Errors
    ///
    /// If the last message is empty, the model has no chat template, or the template refuses the conversation.
    pub fn encode_chat(&self, messages: &[Message]) -> Result<Vec<u32>> {
        if messages.last().is_none_or(|message| message.content().is_empty()) {
            return Err(empty_prompt());
        }
        let template = self.0.chat_template.as_ref().ok_or_else(|| {
            Error::msg("the model has no chat template, so it can only continue text, as `frit generate --raw` does")
        })?;
        // The template writes any start token itself.
        self.0.tokenizer.encode(&template.render(messages)?, false)
    }

    /// The text of `tokens`, without the special ones and those that the tokenizer does not know.
    ///
    /// # Errors
    ///
    /// If the tokenizer is faulty.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.0.tokenizer.decode(tokens)
    }

    #[track_caller]
    fn check_batch(&self, ids: &Tensor) -> Result<()> {
        let ([_, length], dtype, context) = (ids.dims()?, ids.dtype()?, self.context_length());
        if !dtype.is_integer() {
            return Err(Error::msg(format!("token ids are integers, not {dtype}")));
        }
        if length.get()? > context {
            return Err(Error::msg(format!(
                "the sequences have {length} tokens, but the model's context holds {context}"
            )));
        }
        Ok(())
    }
}

impl Module for LanguageModel {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.0.decoder.visit(visitor);
    }
}

impl Layer for LanguageModel {
    /// From integer token ids `[batch, length]` to the `f32` logits of the token after each,
    /// `[batch, length, vocabulary]`. It uses no key-value cache, and can be differentiated.
    ///
    /// A position sees only those before it, so sequences that are padded at the end need no mask.
    #[track_caller]
    fn forward(&self, ids: &Tensor) -> Tensor {
        let decoder = &self.0.decoder;
        decoder.logits(&self.check_batch(ids).and_then(|()| decoder.states(ids, 0.into(), None, ids.size(1))).into())
    }
}

impl fmt::Debug for LanguageModel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("LanguageModel").field("context_length", &self.context_length()).finish_non_exhaustive()
    }
}

/// The setting is one token or a list of them.
fn stop_tokens(settings: &Json) -> Result<Vec<u32>> {
    const KEY: &str = "eos_token_id";
    match settings.value(KEY) {
        Some(tokens) if tokens.is_array() => settings.required(KEY),
        _ => settings.optional(KEY).map(Vec::from_iter),
    }
}

fn damaged_weights() -> Error {
    Error::msg("the model's output is not a number; its weights may be damaged")
}

fn empty_prompt() -> Error {
    Error::msg("the prompt is empty")
}
