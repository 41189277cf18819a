//! Between text and tokens.

mod chat;
mod gguf;
pub mod metadata;
mod stream;
mod tokenizer;

pub use chat::{ChatTemplate, Message};
pub use stream::TextStream;
pub use tokenizer::{Tokenizer, check_tokens};
