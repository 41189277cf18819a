//! Pretrained models for [frit], written on its public API.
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

mod files;
mod hub;
mod language;
mod llama;
mod source;
mod text;

pub use language::{GenerateOptions, Generation, LanguageModel, LoraOptions, Session, Speed, StopReason};
pub use text::Message;
