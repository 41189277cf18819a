//! An encoder's `config.json`.

use frit::{Result, Tensor};
use serde_json::{Value, json};

use super::BUCKETS;
use super::family::{FAMILIES, Family};
use crate::checkpoint::layer_count;
use crate::files::Json;

pub type Activation = fn(&Tensor) -> Tensor;

const ACTIVATIONS: [(&str, Activation); 6] = [
    ("gelu", Tensor::gelu),
    ("gelu_new", Tensor::gelu_tanh),
    ("gelu_pytorch_tanh", Tensor::gelu_tanh),
    ("relu", Tensor::relu),
    ("silu", Tensor::silu),
    ("swish", Tensor::silu),
];

#[derive(Clone, Copy)]
pub struct Config {
    pub(super) family: &'static Family,
    pub vocabulary_size: usize,
    pub padding_token: usize,
    pub token_types: Option<usize>,
    pub first_position: usize,
    pub longest_sequence: usize,
    pub layers: usize,
    pub heads: usize,
    pub hidden_size: usize,
    pub feed_forward_size: usize,
    pub activation: Activation,
    pub norm_epsilon: f64,
}

impl Config {
    /// Settings that may be left out have the defaults of `transformers`.
    pub fn parse(json: &Json) -> Result<Self> {
        let family = json.look_up("model_type", &json.required("model_type")?, &FAMILIES)?;
        json.allow_only([
            ("position_embedding_type", json!("absolute")),
            ("relative_attention_num_buckets", json!(BUCKETS)),
            ("is_decoder", json!(false)),
            ("auto_map", Value::Null),
            ("quantization_config", Value::Null),
        ])?;
        let keys = &family.keys;
        let (hidden_size, heads) = (json.size(keys.hidden_size)?, json.size(keys.heads)?);
        if !hidden_size.is_multiple_of(heads) {
            let problem =
                format!("`{}` ({hidden_size}) is not a multiple of `{}` ({heads})", keys.hidden_size, keys.heads);
            return Err(json.error(problem));
        }
        let vocabulary_size = json.size("vocab_size")?;
        let padding_token = json.optional("pad_token_id")?.unwrap_or(usize::from(family.counts_from_padding));
        if padding_token >= vocabulary_size {
            return Err(json.error(format!("`pad_token_id` {padding_token} is not one of {vocabulary_size} tokens")));
        }
        let first_position = if family.counts_from_padding { padding_token + 1 } else { 0 };
        Ok(Self {
            family,
            vocabulary_size,
            padding_token,
            token_types: family.has_token_types.then(|| json.size_or("type_vocab_size", 2)).transpose()?,
            first_position,
            longest_sequence: json.size_or("max_position_embeddings", 512)?.saturating_sub(first_position),
            layers: layer_count(json, keys.layers, json.size(keys.layers)?)?,
            heads,
            hidden_size,
            feed_forward_size: json.size(keys.feed_forward_size)?,
            activation: json.choice(keys.activation, &ACTIVATIONS)?,
            norm_epsilon: json.value("layer_norm_eps").map_or(Ok(1e-12), |_| json.epsilon("layer_norm_eps"))?,
        })
    }
}
