//! The decoder in a GGUF file, which has its own names for the tensors and its own order for some of their rows.

mod format;
mod settings;

use std::path::Path;

use frit::gguf::{self, Metadata};
use frit::prelude::*;
use frit::{Result, Tensors};

pub use format::WeightFormat;

use super::config::Family;
use super::load::take_weight;
use super::{Config, Decoder};
use crate::checkpoint::Checkpoint;

const TABLE: &str = "token_embd.weight";
const OUTPUT: &str = "output.weight";
/// What each rotary frequency is divided by. Only Llama's files may have it.
const DIVISORS: &str = "rope_freqs.weight";

/// The parts of a name in Hugging Face's files, and in GGUF.
const NAMES: [(&str, &str); 15] = [
    ("model.embed_tokens.", "token_embd."),
    ("model.norm.", "output_norm."),
    ("lm_head.", "output."),
    ("model.layers.", "blk."),
    ("input_layernorm", "attn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_norm", "attn_k_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

impl Decoder {
    /// Weights whose rows must be put back in order are read here, and the others when they are first used.
    pub fn load_gguf(path: &Path, metadata: &Metadata, tensors: Tensors) -> Result<Self> {
        let mut config = settings::read(path, metadata, &tensors)?;
        let mut checkpoint = Checkpoint::new(path, "its metadata", tensors);
        if is_stored_as_llama(&config) && checkpoint.contains(DIVISORS) {
            let divisors = take_weight(&mut checkpoint, DIVISORS, &[config.head_size / 2])?;
            let scaling = config.rotary.scaling.divided_by(divisors.to_dtype(DType::F32).to_vec()?);
            config.rotary.scaling = scaling.map_err(|problem| checkpoint.error(DIVISORS, problem))?;
        }
        let decoder = Self::build(&config, &mut |name, shape| {
            let stored = take_weight(&mut checkpoint, &stored_name(name), shape)?;
            if !is_interleaved(&config, name) {
                return Ok(stored);
            }
            // At once, so that only one of them at a time is held twice.
            let weight = transpose_rows(&stored, [config.head_size / 2, 2])?;
            frit::eval([&weight]).map(|()| weight)
        })?;
        checkpoint.finish().map(|()| decoder)
    }

    /// Adds the decoder's settings to `metadata`, and writes the file. Any adapters are merged into the weights.
    pub fn save_gguf(self, path: &Path, mut metadata: Metadata, format: WeightFormat) -> Result<()> {
        let config = self.config.clone();
        format.describe(&mut metadata)?;
        settings::write(&config, &mut metadata)?;
        let divisors = config.rotary.divisors(config.head_size);
        let mut tensors =
            Vec::from_iter(divisors.map(|it| (DIVISORS.into(), Tensor::from_vec(it, [config.head_size / 2]))));
        // From here on only `tensors` holds the weights, so each is freed once it has been written.
        let weights = self.merged().state_dict();
        let output = if config.tied_output { TABLE } else { OUTPUT };
        for (name, weight) in weights {
            let stored_name = stored_name(&name);
            let mut weight = format.convert(&weight.detach(), stored_name == output)?;
            if is_interleaved(&config, &name) {
                weight = transpose_rows(&weight, [2, config.head_size / 2])?;
            }
            if !(config.tied_output && stored_name == OUTPUT) {
                tensors.push((stored_name, weight));
            }
        }
        gguf::save(path, &metadata, tensors)
    }
}

fn stored_name(name: &str) -> String {
    NAMES.iter().fold(name.into(), |name, (ours, stored)| name.replacen(ours, stored, 1))
}

fn is_stored_as_llama(config: &Config) -> bool {
    matches!(config.family, Family::Llama | Family::Mistral)
}

/// Whether the file puts the two features of each rotary pair side by side, where the decoder has them half a head apart.
fn is_interleaved(config: &Config, name: &str) -> bool {
    is_stored_as_llama(config) && (name.contains(".q_proj.") || name.contains(".k_proj."))
}

/// Takes the rows of each head as a `grid`, and transposes that. Quantized rows move as the bytes that they are.
fn transpose_rows(weight: &Tensor, grid: [usize; 2]) -> Result<Tensor> {
    if let Some(format) = weight.quantization() {
        return Ok(Tensor::from_blocks(transpose_rows(&weight.blocks(), grid)?, format));
    }
    let heads = weight.size(0) / (grid[0] * grid[1]);
    Ok(weight.reshape((heads, grid[0], grid[1], -1)).transpose(1, 2).reshape(weight.shape()?))
}
