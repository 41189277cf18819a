//! The operators of the `com.microsoft` domain that ONNX Runtime's tools put in transformers.

mod attention;
mod layers;

pub const FAMILIES: &[&[super::Operator]] = &[attention::OPERATORS, layers::OPERATORS];
