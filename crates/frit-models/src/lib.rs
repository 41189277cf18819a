//! Pretrained models for [frit], written on its public API: [`LanguageModel`], [`EmbeddingModel`] and
//! [`ImageClassifier`].
//!
//! ```no_run
//! use frit_models::{GenerateOptions, LanguageModel, Message, Session};
//!
//! let model = LanguageModel::load("HuggingFaceTB/SmolLM2-135M-Instruct")?;
//! let prompt = model.encode_chat(&[Message::user("Why is the sky blue?")])?;
//! for piece in Session::new(&model).generate(&prompt, &GenerateOptions::new().max_tokens(200))? {
//!     print!("{}", piece?);
//! }
//! # Ok::<(), frit::Error>(())
//! ```

mod bert;
mod checkpoint;
mod decoder;
mod embedding;
mod files;
mod hub;
mod language;
mod panics;
mod resnet;
mod source;
mod text;
mod vision;

pub use decoder::WeightFormat;
pub use embedding::EmbeddingModel;
pub use language::{GenerateOptions, Generation, LanguageModel, LoraOptions, Session, Speed, StopReason};
pub use text::Message;
pub use vision::{ImageClassifier, Prediction};
