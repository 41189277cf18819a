//! The decoder of Llama, Mistral, Qwen2 and Qwen3, as plain tensor code. Generating and training both run it.
//!
//! Activations are f32, of shape `[batch, length, hidden]`. Weights stay in their file's format, which `matmul` reads
//! directly. Fields have Hugging Face's names, and a clone shares every weight.

mod adapter;
mod attention;
mod cache;
mod config;
mod gguf;
mod load;
mod rotary;
mod scaling;

use frit::prelude::*;
use frit::{Result, nn};

use adapter::Adapter;
use attention::Attention;
pub use cache::Cache;
pub use config::Config;
pub use gguf::WeightFormat;
use rotary::Rotary;

/// Fewer positions wait for the weights to arrive from memory, however they are multiplied.
const LEAST_ROUNDED: usize = 16;

#[derive(Clone, Module)]
pub struct Decoder {
    #[module(skip)]
    pub config: Config,
    model: Stack,
    lm_head: Linear,
}

impl Decoder {
    /// Reads `ids`, which are `[batch, length]` and follow `start` positions in the cache, and gives the states of the
    /// last `wanted` of them.
    pub fn states(&self, ids: &Tensor, start: Dim, cache: Option<&Cache>, wanted: Dim) -> Result<Tensor> {
        let Stack { embed_tokens, layers, norm, rotary } = &self.model;
        let rotation = rotary.at(start, ids.size(1));
        let rounding = self.rounding(cache, ids.size(1))?;
        let mut x = embed_tokens.get().index_select(0, ids).to_dtype(DType::F32);
        for (number, block) in layers.iter().enumerate() {
            // Of the other positions, the last layer needs only the keys and values.
            let wanted = if number + 1 == layers.len() { wanted } else { ids.size(1) };
            let cache = cache.map(|cache| &cache.layers[number]);
            let normed = rounding.apply(block.input_layernorm.forward(&x));
            let mixed = block.self_attn.gather(&normed, &rotation, start, cache, wanted)?;
            x = last(&x, 1, wanted) + block.self_attn.o_proj.forward(&rounding.apply(mixed));
            let inner = block.mlp.gated(&rounding.apply(block.post_attention_layernorm.forward(&x)));
            x = &x + block.mlp.down_proj.forward(&rounding.apply(inner));
        }
        Ok(norm.forward(&x))
    }

    /// The logits of the token after each of `states`.
    pub fn logits(&self, states: &Tensor) -> Tensor {
        self.lm_head.forward(states)
    }

    /// The logits of the token after `ids`, which are `[1, length]`.
    pub fn next_logits(&self, ids: &Tensor, start: Dim, cache: &Cache) -> Result<Tensor> {
        Ok(self.logits(&self.states(ids, start, Some(cache), 1.into())?).reshape([-1]))
    }

    /// A cache that holds nothing yet. It rounds to halves, which are quicker to read, if the weights are rounded too.
    pub fn new_cache(&self) -> Cache {
        let is_precise = self.weight_dtype() == Some(DType::F32) || frit::is_exact();
        Cache::new(&self.config, if is_precise { DType::F32 } else { DType::F16 })
    }

    /// A prompt meets `bf16` weights as `bf16`, if that is faster. Training has no cache, and rounds nothing.
    fn rounding(&self, cache: Option<&Cache>, length: Dim) -> Result<Rounding> {
        let is_traded = cache.is_some()
            && self.weight_dtype() == Some(DType::BF16)
            && !frit::is_exact()
            && self.model.embed_tokens.get().device()?.has_fast_bf16()?
            && length >= LEAST_ROUNDED;
        Ok(Rounding(if is_traded { DType::BF16 } else { DType::F32 }))
    }

    /// `None` if the weights are quantized.
    fn weight_dtype(&self) -> Option<DType> {
        let weight = self.model.layers[0].self_attn.k_proj.weight.get();
        weight.dtype().ok().filter(|_| weight.quantization().is_none())
    }
}

/// The precision of what the linear layers are given. Their sums and results are `f32` regardless.
#[derive(Clone, Copy)]
struct Rounding(DType);

impl Rounding {
    fn apply(self, x: Tensor) -> Tensor {
        x.to_dtype(self.0).to_dtype(DType::F32)
    }
}

/// The last `count` positions along `axis`.
fn last(x: &Tensor, axis: usize, count: Dim) -> Tensor {
    x.narrow(axis, x.size(axis) - count, count)
}

#[derive(Clone, Module)]
struct Stack {
    #[module(rename = "embed_tokens.weight")]
    embed_tokens: Var,
    layers: Vec<Block>,
    norm: RmsNorm,
    rotary: Rotary,
}

#[derive(Clone, Module)]
struct Block {
    input_layernorm: RmsNorm,
    self_attn: Attention,
    post_attention_layernorm: RmsNorm,
    mlp: FeedForward,
}

#[derive(Clone, Module)]
struct FeedForward {
    gate_proj: Linear,
    up_proj: Linear,
    down_proj: Linear,
}

impl FeedForward {
    /// The input of `down_proj`.
    fn gated(&self, x: &Tensor) -> Tensor {
        self.gate_proj.forward(x).silu() * self.up_proj.forward(x)
    }
}

#[derive(Clone, Module)]
struct RmsNorm {
    weight: Var,
    #[module(skip)]
    epsilon: f64,
}

impl Layer for RmsNorm {
    fn forward(&self, x: &Tensor) -> Tensor {
        nn::rms_norm(x, &self.weight, self.epsilon)
    }
}

#[derive(Clone, Module)]
struct Linear {
    weight: Var,
    bias: Option<Var>,
    #[module(flatten)]
    adapter: Option<Adapter>,
}

impl Layer for Linear {
    fn forward(&self, x: &Tensor) -> Tensor {
        let product = nn::linear(x, &self.weight, self.bias.as_ref().map(Var::get).as_ref());
        match &self.adapter {
            Some(adapter) => product + adapter.forward(x),
            None => product,
        }
    }
}
