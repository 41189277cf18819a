//! The decoder's configuration as a file's metadata, whose keys begin with the name of the architecture.

use std::path::Path;

use frit::gguf::{self, Metadata};
use frit::{Error, Result, Tensors};
use serde_json::{Number, Value, json};

use super::{OUTPUT, TABLE, is_stored_as_llama};
use crate::checkpoint::layer_count;
use crate::decoder::config::{Biases, Config, Family, attention_sizes};
use crate::decoder::scaling::{Band, DEFAULT_BASE, RotaryConfig, Scaling};
use crate::files::Json;

const ARCHITECTURE: &str = "general.architecture";
const LAYERS: &str = "block_count";
const CONTEXT_LENGTH: &str = "context_length";
const FEED_FORWARD_SIZE: &str = "feed_forward_length";
const ATTENTION_SIZES: [&str; 4] =
    ["embedding_length", "attention.head_count", "attention.head_count_kv", "attention.key_length"];
/// These must be the size of a head too.
const HEAD_SIZES: [&str; 2] = ["attention.value_length", "rope.dimension_count"];
const NORM_EPSILON: &str = "attention.layer_norm_rms_epsilon";
const WINDOW: &str = "attention.sliding_window";
/// For each layer, whether it has the window.
const WINDOW_PATTERN: &str = "attention.sliding_window_pattern";
const BASE: &str = "rope.freq_base";
const SCALING: &str = "rope.scaling.type";
const FACTOR: &str = "rope.scaling.factor";
const ORIGINAL_CONTEXT: &str = "rope.scaling.original_context_length";
/// Multiplies the magnitude that the scaling itself gives.
const EXTRA_MAGNITUDE: &str = "rope.scaling.attn_factor";

pub fn read(path: &Path, metadata: &Metadata, tensors: &Tensors) -> Result<Config> {
    if let Some(parts @ 2..) = metadata.optional::<u64>("split.count")? {
        return Err(metadata.error(format!(
            "it is one of {parts} parts, and split files are not supported; `llama-gguf-split --merge` joins them"
        )));
    }
    let names = [("llama", Family::Llama), ("qwen2", Family::Qwen2), ("qwen3", Family::Qwen3)];
    let (whole, name) = (settings_under("", path.display().to_string(), metadata), metadata.get::<&str>(ARCHITECTURE)?);
    let family = whole.look_up(ARCHITECTURE, &name.into(), &names)?;
    let json = &settings_under(&format!("{name}."), format!("{}: in `{name}`", path.display()), metadata);

    let [hidden_size, heads, key_value_heads, head_size] = attention_sizes(json, ATTENTION_SIZES)?;
    // Ignoring any of these would give fluent but wrong text.
    whole.allow_only([("general.type", json!("model")), ("prism.hadamard.version", Value::Null)])?;
    json.allow_only(HEAD_SIZES.map(|key| (key, json!(head_size))))?;
    json.allow_only([
        ("expert_count", json!(0)),
        ("attention.causal", json!(true)),
        ("attention.scale", Value::Null),
        ("attention.rope_pattern", Value::Null),
        ("rope.dimension_sections", Value::Null),
        ("rope.freq_base_swa", Value::Null),
        ("rope.scaling.yarn_log_multiplier", Value::Null),
        ("rope.scaling.yarn_ext_factor", json!(1.0)),
    ])?;
    let context_length = json.size(CONTEXT_LENGTH)?;
    let rotary = read_rotary(json, context_length)?.checked(json)?;
    let has_bias = |part| tensors.contains(&format!("blk.0.{part}.bias"));
    Ok(Config {
        family,
        vocabulary_size: tensors.get(TABLE).size(0).get()?,
        context_length: rotary.scaling.reach(context_length),
        hidden_size,
        feed_forward_size: json.size(FEED_FORWARD_SIZE)?,
        heads,
        key_value_heads,
        head_size,
        windows: read_windows(json)?,
        norm_epsilon: json.epsilon(NORM_EPSILON)?,
        biases: Biases {
            query_key_value: has_bias("attn_q"),
            attention_output: has_bias("attn_output"),
            feed_forward: has_bias("ffn_up"),
        },
        tied_output: !tensors.contains(OUTPUT),
        rotary,
    })
}

/// The keys that begin with `prefix`, without it, so that they are checked as those of `config.json` are.
fn settings_under(prefix: &str, place: String, metadata: &Metadata) -> Json {
    let convert = |key: &str, value: &gguf::Value| {
        let number = || metadata.get(key).ok().and_then(Number::from_f64).map(Value::Number);
        match value {
            gguf::Value::Bool(flag) => Some(json!(flag)),
            gguf::Value::String(text) => Some(json!(text)),
            gguf::Value::Array(_) => metadata.get::<Vec<bool>>(key).ok().map(Value::from),
            _ => metadata.get::<i64>(key).ok().map(Value::from).or_else(number),
        }
        // No setting takes any other value, but an error can show it.
        .unwrap_or_else(|| value.to_string().into())
    };
    let fields =
        metadata.iter().filter_map(|(key, value)| Some((key.strip_prefix(prefix)?.into(), convert(key, value))));
    Json::new(place, fields.collect())
}

fn read_windows(json: &Json) -> Result<Vec<Option<usize>>> {
    let layers = layer_count(json, LAYERS, json.size(LAYERS)?)?;
    let window = json.optional::<u32>(WINDOW)?.filter(|&window| window > 0).map(|window| window as usize);
    let pattern = json.optional(WINDOW_PATTERN)?.unwrap_or_else(|| vec![true; layers]);
    if pattern.len() != layers {
        return Err(json.error(format!("`{WINDOW_PATTERN}` lists {} layers, but there are {layers}", pattern.len())));
    }
    Ok(pattern.into_iter().map(|slides| window.filter(|_| slides)).collect())
}

fn read_rotary(json: &Json, context_length: usize) -> Result<RotaryConfig> {
    // Old files have the second key. A factor of 0 stands for none.
    let stated = [FACTOR, "rope.scale_linear"].into_iter().find(|key| json.value(key).is_some_and(|it| *it != 0.0));
    let factor = stated.map_or(Ok(1.0), |key| json.positive(key))?;
    let scaling = match json.choice(SCALING, &["linear", "none", "yarn"].map(|kind| (kind, kind)))? {
        "linear" if stated.is_some() => Scaling::Linear(factor),
        "yarn" => {
            let keys = ["rope.scaling.yarn_beta_slow", "rope.scaling.yarn_beta_fast"];
            let original_context = json.positive_or(ORIGINAL_CONTEXT, context_length as f32)?;
            let band = Band::parse(json, keys, Some(Scaling::YARN_TURNS), factor, original_context)?;
            Scaling::Yarn { band, whole_pairs: json.optional("rope.scaling.yarn_truncate")?.unwrap_or(true) }
        }
        _ => Scaling::None,
    };
    let magnitude = json.positive_or("rope.scaling.yarn_attn_factor", scaling.usual_magnitude())?;
    let magnitude = magnitude * json.positive_or(EXTRA_MAGNITUDE, 1.0)?;
    Ok(RotaryConfig { base: json.positive_or(BASE, DEFAULT_BASE)?, scaling, magnitude })
}

pub fn write(config: &Config, metadata: &mut Metadata) -> Result<()> {
    if let Some(feature) = beyond_llama_cpp(config) {
        return Err(Error::msg(format!("cannot write this model as GGUF: llama.cpp does not run {feature}")));
    }
    let name = match config.family {
        Family::Llama | Family::Mistral => "llama",
        Family::Qwen2 => "qwen2",
        Family::Qwen3 => "qwen3",
    };
    metadata.insert(ARCHITECTURE, name);
    let mut set = |key: &str, value: gguf::Value| drop(metadata.insert(format!("{name}.{key}"), value));

    let &Config { hidden_size, heads, key_value_heads, head_size, ref windows, ref rotary, .. } = config;
    let sizes = [
        ("vocab_size", config.vocabulary_size),
        (LAYERS, windows.len()),
        (CONTEXT_LENGTH, config.context_length),
        (FEED_FORWARD_SIZE, config.feed_forward_size),
    ];
    let window = windows.iter().flatten().next().map(|&window| (WINDOW, window));
    (sizes.into_iter().chain(window))
        .chain(ATTENTION_SIZES.into_iter().zip([hidden_size, heads, key_value_heads, head_size]))
        .chain(HEAD_SIZES.map(|key| (key, head_size)))
        .for_each(|(key, size)| set(key, (size as u32).into()));
    if window.is_some() {
        set(WINDOW_PATTERN, Vec::from_iter(windows.iter().map(Option::is_some)).into());
    }
    set(NORM_EPSILON, (config.norm_epsilon as f32).into());
    set(BASE, rotary.base.into());
    match rotary.scaling {
        Scaling::Linear(factor) => {
            set(SCALING, "linear".into());
            set(FACTOR, factor.into());
        }
        Scaling::Yarn { band, .. } => {
            set(SCALING, "yarn".into());
            set(FACTOR, band.factor.into());
            set(ORIGINAL_CONTEXT, (band.original_context as u32).into());
        }
        Scaling::None | Scaling::Llama3(_) | Scaling::Divisors(_) => {}
    }
    if rotary.magnitude != rotary.scaling.usual_magnitude() {
        set(EXTRA_MAGNITUDE, (rotary.magnitude / rotary.scaling.usual_magnitude()).into());
    }
    Ok(())
}

/// What would make llama.cpp refuse the file, or run another model.
fn beyond_llama_cpp(config: &Config) -> Option<&'static str> {
    let is_qwen = !is_stored_as_llama(config);
    match config.rotary.scaling {
        Scaling::Yarn { band, whole_pairs }
            if !whole_pairs || [band.few_turns, band.many_turns] != Scaling::YARN_TURNS =>
        {
            Some("YaRN with its own `beta_slow`, `beta_fast` or `truncate`")
        }
        Scaling::Llama3(_) if is_qwen => Some("Qwen with Llama 3's rotary scaling"),
        _ if is_qwen && config.biases.attention_output => Some("Qwen with `attention_bias`"),
        _ if config.family == Family::Qwen2 && config.heads * config.head_size != config.hidden_size => {
            Some("Qwen2 with its own `head_dim`")
        }
        _ => None,
    }
}
