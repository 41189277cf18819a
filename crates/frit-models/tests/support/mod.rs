//! A tiny language model with seeded weights, for the tests here and those of the command line.

#![allow(dead_code, reason = "each test program uses its own part")]

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use frit::{bf16, f16};
use serde_json::{Value, json};
use tempfile::TempDir;

/// One token for each byte, then `<s>` and `</s>`, then one that only the model knows, as in a padded table.
pub const VOCABULARY_SIZE: usize = 259;
pub const START_TOKEN: u32 = 256;
pub const END_TOKEN: u32 = 257;
pub const CONTEXT_LENGTH: usize = 600;
pub const SHARDS: [&str; 2] = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];

pub struct Weight {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

pub struct TinyModel {
    pub config: Value,
    pub weights: BTreeMap<String, Weight>,
    /// As safetensors spells it.
    pub dtype: &'static str,
    pub sharded: bool,
}

impl TinyModel {
    /// It has no stop token, so its answers are as long as they are allowed to be.
    pub fn new() -> Self {
        Self::with(json!({}))
    }

    /// A model with other settings, and weights to match.
    pub fn with(changes: Value) -> Self {
        let config = json!({
            "model_type": "llama", "vocab_size": VOCABULARY_SIZE, "max_position_embeddings": CONTEXT_LENGTH,
            "hidden_size": 24, "intermediate_size": 40, "num_hidden_layers": 2, "rms_norm_eps": 1e-5,
            "num_attention_heads": 4, "num_key_value_heads": 2, "rope_theta": 1000, "tie_word_embeddings": false,
        });
        let mut model = Self { config, weights: BTreeMap::new(), dtype: "F32", sharded: false }.claiming(changes);
        model.fill_weights();
        model
    }

    /// Changes the settings and leaves the weights as they are.
    pub fn claiming(mut self, changes: Value) -> Self {
        self.config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        self
    }

    pub fn size(&self, key: &str) -> usize {
        self.config[key].as_u64().unwrap() as usize
    }

    pub fn head_size(&self) -> usize {
        match self.config.get("head_dim") {
            Some(_) => self.size("head_dim"),
            None => self.size("hidden_size") / self.size("num_attention_heads"),
        }
    }

    fn fill_weights(&mut self) {
        let (hidden, inner) = (self.size("hidden_size"), self.size("intermediate_size"));
        let [queries, keys] =
            ["num_attention_heads", "num_key_value_heads"].map(|key| self.size(key) * self.head_size());
        self.add("model.embed_tokens.weight".into(), &[VOCABULARY_SIZE, hidden], 0.0);
        self.add("model.norm.weight".into(), &[hidden], 1.0);
        if self.config["tie_word_embeddings"] != true {
            self.add("lm_head.weight".into(), &[VOCABULARY_SIZE, hidden], 0.0);
        }
        for layer in 0..self.size("num_hidden_layers") {
            for norm in ["input_layernorm", "post_attention_layernorm"] {
                self.add(format!("model.layers.{layer}.{norm}.weight"), &[hidden], 1.0);
            }
            if self.config["model_type"] == "qwen3" {
                for norm in ["q_norm", "k_norm"] {
                    self.add(format!("model.layers.{layer}.self_attn.{norm}.weight"), &[self.head_size()], 1.0);
                }
            }
            let [output_bias, mlp_bias] = ["attention_bias", "mlp_bias"].map(|key| self.config[key] == true);
            let input_bias = output_bias || self.config["model_type"] == "qwen2";
            for (name, shape, has_bias) in [
                ("self_attn.q_proj", [queries, hidden], input_bias),
                ("self_attn.k_proj", [keys, hidden], input_bias),
                ("self_attn.v_proj", [keys, hidden], input_bias),
                ("self_attn.o_proj", [hidden, queries], output_bias),
                ("mlp.gate_proj", [inner, hidden], mlp_bias),
                ("mlp.up_proj", [inner, hidden], mlp_bias),
                ("mlp.down_proj", [hidden, inner], mlp_bias),
            ] {
                self.add(format!("model.layers.{layer}.{name}.weight"), &shape, 0.0);
                if has_bias {
                    self.add(format!("model.layers.{layer}.{name}.bias"), &shape[..1], 0.0);
                }
            }
        }
    }

    /// The values are multiples of 1/128 within 0.5 of `centre`, which every dtype holds exactly.
    /// `scripts/make_decoder_fixtures.py` gives `transformers` the same ones.
    pub fn add(&mut self, name: String, shape: &[usize], centre: f32) {
        let mut state = name.bytes().fold(7u64, |state, byte| state.wrapping_mul(31).wrapping_add(byte.into()));
        let value = |_| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            centre + (state >> 57) as f32 / 128.0 - 0.5
        };
        let values = (0..shape.iter().product()).map(value).collect();
        self.weights.insert(name, Weight { shape: shape.into(), values });
    }

    /// The model's files, by name.
    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let template =
            "{{ bos_token }}{% for m in messages %}{{ m.role[0] }}:{{ m.content }}{{ eos_token }}{% endfor %}a:";
        let tokenizer_config = json!({"bos_token": "<s>", "eos_token": {"content": "</s>"}, "chat_template": template});
        let mut files = vec![
            ("config.json", self.config.to_string().into_bytes()),
            ("tokenizer.json", tokenizer().to_string().into_bytes()),
            ("tokenizer_config.json", tokenizer_config.to_string().into_bytes()),
        ];
        let names: Vec<_> = self.weights.keys().collect();
        if self.sharded {
            let shards = SHARDS.into_iter().zip(names.chunks(names.len().div_ceil(2)));
            let map: Value =
                shards.clone().flat_map(|(shard, names)| names.iter().map(move |&name| (name, shard))).collect();
            files.push(("model.safetensors.index.json", json!({"weight_map": map}).to_string().into_bytes()));
            files.extend(shards.map(|(shard, names)| (shard, self.safetensors(names))));
        } else {
            files.push(("model.safetensors", self.safetensors(&names)));
        }
        files.into_iter().map(|(name, contents)| (name.into(), contents)).collect()
    }

    /// A new folder that holds the model.
    pub fn write(&self) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        self.write_to(folder.path());
        folder
    }

    pub fn write_to(&self, folder: &Path) {
        for (name, contents) in self.files() {
            fs::write(folder.join(name), contents).unwrap();
        }
    }

    fn safetensors(&self, names: &[&String]) -> Vec<u8> {
        let (mut header, mut data) = (json!({}), Vec::new());
        for &name in names {
            let (Weight { shape, values }, start) = (&self.weights[name], data.len());
            for &value in values {
                match self.dtype {
                    "BF16" => data.extend(bf16::from_f32(value).to_le_bytes()),
                    "F16" => data.extend(f16::from_f32(value).to_le_bytes()),
                    _ => data.extend(value.to_le_bytes()),
                }
            }
            header[name] = json!({"dtype": self.dtype, "shape": shape, "data_offsets": [start, data.len()]});
        }
        let header = header.to_string();
        [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
    }
}

/// Token `n` is byte `n`, and plain text gets a start token. It asks for truncation, which must not happen.
fn tokenizer() -> Value {
    // Byte-level vocabularies spell the bytes that do not print with the characters from U+0100 on.
    let mut stand_ins = '\u{100}'..;
    let spell = |byte| match byte {
        b'!'..=b'~' | 0xa1..=0xac | 0xae..=0xff => char::from(byte),
        _ => stand_ins.next().unwrap(),
    };
    let vocabulary: Value = (0..=255).map(spell).zip(0..).collect();
    let special = |id: u32, content: &str| {
        json!({
            "id": id, "content": content, "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    };
    let byte_level = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
    json!({
        "truncation": {"max_length": 8, "strategy": "LongestFirst", "stride": 0},
        "added_tokens": [special(START_TOKEN, "<s>"), special(END_TOKEN, "</s>")],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
            "pair": [{"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 0}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [START_TOKEN], "tokens": ["<s>"]}},
        },
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    })
}

/// A varied sequence of tokens.
pub fn tokens(length: usize) -> Vec<u32> {
    (0..length).map(|index| ((index * index + 37 * index + 11) % VOCABULARY_SIZE) as u32).collect()
}

/// The tokens of `text`, in which `[` stands for the start token and `]` for the end token.
pub fn spelled(text: &str) -> Vec<u32> {
    let token = |byte| match byte {
        b'[' => START_TOKEN,
        b']' => END_TOKEN,
        _ => u32::from(byte),
    };
    text.bytes().map(token).collect()
}
