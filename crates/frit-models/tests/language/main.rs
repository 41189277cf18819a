//! Language models through the public API.

mod damage;
mod families;
mod generation;
mod gguf;
mod limits;
mod llama_cpp;
mod loading;
mod logits;
mod lora;
mod perplexity;
mod pretrained;
mod reference;
#[path = "../support/mod.rs"]
mod support;
mod traits;
