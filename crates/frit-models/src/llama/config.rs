//! A Llama model's `config.json`.

use frit::Result;
use serde_json::{Value, json};

use super::rotary;
use crate::files::Json;

#[derive(Clone)]
pub struct Config {
    pub vocabulary_size: usize,
    pub context_length: usize,
    pub layers: usize,
    pub hidden_size: usize,
    pub feed_forward_size: usize,
    pub heads: usize,
    pub key_value_heads: usize,
    pub head_size: usize,
    pub norm_epsilon: f64,
    pub attention_bias: bool,
    pub feed_forward_bias: bool,
    pub tied_output: bool,
    pub rotary: rotary::Config,
}

impl Config {
    /// Settings that may be left out have the defaults of `transformers`.
    pub fn parse(json: &Json) -> Result<Self> {
        refuse_unsupported(json)?;
        let flag = |key| json.optional(key).map(Option::unwrap_or_default);

        let (hidden_size, heads) = (json.size("hidden_size")?, json.size("num_attention_heads")?);
        let key_value_heads = json.size_or("num_key_value_heads", heads)?;
        if !heads.is_multiple_of(key_value_heads) {
            return Err(json.error(format!(
                "`num_attention_heads` ({heads}) is not a multiple of `num_key_value_heads` ({key_value_heads})"
            )));
        }
        let head_size = json.size_or("head_dim", hidden_size / heads)?;
        if head_size == 0 || !head_size.is_multiple_of(2) {
            return Err(json.error(format!("`head_dim` must be even and above 0, not {head_size}")));
        }
        let norm_epsilon = json.optional("rms_norm_eps")?.unwrap_or(1e-6);
        if norm_epsilon < 0.0 {
            return Err(json.error(format!("`rms_norm_eps` must be 0 or more, not {norm_epsilon}")));
        }
        Ok(Self {
            vocabulary_size: json.size("vocab_size")?,
            context_length: json.size_or("max_position_embeddings", 2048)?,
            layers: json.size("num_hidden_layers")?,
            hidden_size,
            feed_forward_size: json.size("intermediate_size")?,
            heads,
            key_value_heads,
            head_size,
            norm_epsilon,
            attention_bias: flag("attention_bias")?,
            feed_forward_bias: flag("mlp_bias")?,
            tied_output: flag("tie_word_embeddings")?,
            rotary: rotary::Config::parse(json)?,
        })
    }
}

/// Ignoring any of these settings would give fluent but wrong text.
fn refuse_unsupported(json: &Json) -> Result<()> {
    json.required::<String>("model_type")?;
    let supported = [
        ("model_type", json!("llama")),
        ("hidden_act", json!("silu")),
        ("rope_interleaved", json!(false)),
        ("is_causal", json!(true)),
        ("sliding_window", Value::Null),
        ("attention_chunk_size", Value::Null),
        ("quantization_config", Value::Null),
    ];
    json.allow_only(supported)?;
    // Early checkpoints spell it "LLaMA".
    json.choice("architectures", &[(&["LlamaForCausalLM"][..], ()), (&["LLaMAForCausalLM"], ())])?;
    let layer_types: Vec<String> = json.optional("layer_types")?.unwrap_or_default();
    match layer_types.iter().find(|kind| *kind != "full_attention") {
        Some(kind) => Err(json.error(format!("`layer_types` {kind:?} is not supported, only \"full_attention\""))),
        None => Ok(()),
    }
}
