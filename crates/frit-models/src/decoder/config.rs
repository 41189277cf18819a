//! What tells one decoder from another, and how `config.json` says it.

use frit::Result;
use serde_json::{Value, json};

use super::scaling::RotaryConfig;
use crate::checkpoint::layer_count;
use crate::files::Json;

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Llama,
    Mistral,
    Qwen2,
    /// Normalizes each head of the queries and keys.
    Qwen3,
}

#[derive(Clone)]
pub struct Config {
    pub family: Family,
    pub vocabulary_size: usize,
    pub context_length: usize,
    pub hidden_size: usize,
    pub feed_forward_size: usize,
    pub heads: usize,
    pub key_value_heads: usize,
    pub head_size: usize,
    /// For each layer, how many positions a query sees, if not all.
    pub windows: Vec<Option<usize>>,
    pub norm_epsilon: f64,
    pub biases: Biases,
    pub tied_output: bool,
    pub rotary: RotaryConfig,
}

/// Which projections have a bias.
#[derive(Clone, Copy, Default)]
pub struct Biases {
    pub query_key_value: bool,
    pub attention_output: bool,
    pub feed_forward: bool,
}

impl Config {
    /// Settings that may be left out have the defaults of `transformers`.
    pub fn parse(json: Json) -> Result<Self> {
        let family = Family::parse(&json)?;
        let json = &json.with_defaults(family.defaults());
        // Ignoring any of these would give fluent but wrong text.
        json.allow_only([
            ("hidden_act", json!("silu")),
            ("rope_interleaved", json!(false)),
            ("is_causal", json!(true)),
            ("attention_chunk_size", Value::Null),
            ("quantization_config", Value::Null),
        ])?;
        let keys = ["hidden_size", "num_attention_heads", "num_key_value_heads", "head_dim"];
        let [hidden_size, heads, key_value_heads, head_size] = attention_sizes(json, keys)?;
        let context_length = json.size("max_position_embeddings")?;
        let rotary = RotaryConfig::parse(json, context_length)?.checked(json)?;
        let biases = match (family, json.flag("attention_bias")?) {
            (Family::Mistral, _) => Biases::default(),
            (Family::Qwen2, _) => Biases { query_key_value: true, ..Biases::default() },
            (Family::Llama | Family::Qwen3, attention) => Biases {
                query_key_value: attention,
                attention_output: attention,
                feed_forward: family == Family::Llama && json.flag("mlp_bias")?,
            },
        };
        Ok(Self {
            family,
            vocabulary_size: json.size("vocab_size")?,
            context_length: rotary.scaling.reach(context_length),
            hidden_size,
            feed_forward_size: json.size("intermediate_size")?,
            heads,
            key_value_heads,
            head_size,
            windows: family.windows(json)?,
            norm_epsilon: json.epsilon("rms_norm_eps")?,
            biases,
            tied_output: json.flag("tie_word_embeddings")?,
            rotary,
        })
    }
}

impl Family {
    fn parse(json: &Json) -> Result<Self> {
        let names =
            [("llama", Self::Llama), ("mistral", Self::Mistral), ("qwen2", Self::Qwen2), ("qwen3", Self::Qwen3)];
        let family = json.look_up("model_type", &json.required("model_type")?, &names)?;
        let classes: &[(&[&str], ())] = match family {
            // Early checkpoints spell it "LLaMA".
            Self::Llama => &[(&["LlamaForCausalLM"], ()), (&["LLaMAForCausalLM"], ())],
            Self::Mistral => &[(&["MistralForCausalLM"], ())],
            Self::Qwen2 => &[(&["Qwen2ForCausalLM"], ())],
            Self::Qwen3 => &[(&["Qwen3ForCausalLM"], ())],
        };
        json.choice("architectures", classes).map(|()| family)
    }

    fn defaults(self) -> Vec<(&'static str, Value)> {
        let qwen = [("max_position_embeddings", 32_768), ("sliding_window", 4096), ("max_window_layers", 28)];
        let sizes = match self {
            Self::Llama => vec![("max_position_embeddings", 2048)],
            Self::Mistral => {
                vec![("max_position_embeddings", 131_072), ("sliding_window", 4096), ("num_key_value_heads", 8)]
            }
            Self::Qwen2 => [&qwen[..], &[("num_key_value_heads", 32)]].concat(),
            Self::Qwen3 => [&qwen[..], &[("num_key_value_heads", 32), ("head_dim", 128)]].concat(),
        };
        sizes.into_iter().map(|(key, size)| (key, json!(size))).chain([("rms_norm_eps", json!(1e-6))]).collect()
    }

    fn windows(self, json: &Json) -> Result<Vec<Option<usize>>> {
        let layers = layer_count(json, "num_hidden_layers", json.size("num_hidden_layers")?)?;
        let stated = || json.value("sliding_window").map(|_| json.size("sliding_window")).transpose();
        let (window, first_sliding) = match self {
            Self::Llama => json.allow_only([("sliding_window", Value::Null)]).map(|()| (None, 0))?,
            Self::Mistral => (stated()?, 0),
            _ if json.flag("use_sliding_window")? => (stated()?, json.required("max_window_layers")?),
            _ => (None, 0),
        };
        let Some(kinds) = json.optional::<Vec<Value>>("layer_types")? else {
            return Ok((0..layers).map(|layer| window.filter(|_| layer >= first_sliding)).collect());
        };
        if kinds.len() != layers {
            return Err(json.error(format!("`layer_types` lists {} layers, but there are {layers}", kinds.len())));
        }
        let choices = [("full_attention", None), ("sliding_attention", window)];
        let choices = &choices[..if window.is_some() { 2 } else { 1 }];
        kinds.iter().map(|kind| json.look_up("layer_types", kind, choices)).collect()
    }
}

/// The hidden size, the number of heads, that of key-value heads, and the size of a head, which are under `keys`.
pub fn attention_sizes(json: &Json, keys: [&str; 4]) -> Result<[usize; 4]> {
    let [hidden_key, heads_key, shared_key, size_key] = keys;
    let (hidden_size, heads) = (json.size(hidden_key)?, json.size(heads_key)?);
    let shared = json.size_or(shared_key, heads)?;
    if !heads.is_multiple_of(shared) {
        return Err(json.error(format!("`{heads_key}` ({heads}) is not a multiple of `{shared_key}` ({shared})")));
    }
    match json.size_or(size_key, hidden_size / heads)? {
        size if size > 0 && size.is_multiple_of(2) => Ok([hidden_size, heads, shared, size]),
        size => Err(json.error(format!("`{size_key}` must be even and above 0, not {size}"))),
    }
}
