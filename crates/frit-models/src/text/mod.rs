//! Between text and tokens.

mod chat;
pub mod gguf;
mod stream;
mod tokenizer;

pub use chat::{ChatTemplate, Message};
pub use stream::TextStream;
pub use tokenizer::{Tokenizer, check_tokens};
