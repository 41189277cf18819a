//! Language models through the public API.

mod generation;
mod loading;
mod logits;
mod lora;
mod pretrained;
mod reference;
#[path = "../support/mod.rs"]
mod support;
