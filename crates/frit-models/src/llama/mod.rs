//! The Llama decoder, as plain tensor code. Generating and training both run it.
//!
//! Activations are f32, of shape `[batch, length, hidden]`. Weights stay in their file's dtype, which `matmul` reads
//! directly. Fields have Hugging Face's names, and a clone shares every weight.

mod adapter;
mod cache;
mod config;
mod load;
mod rotary;

use frit::prelude::*;
use frit::{Result, nn};

use adapter::Adapter;
pub use cache::Cache;
use cache::LayerCache;
pub use config::Config;
use rotary::Rotation;

#[derive(Clone, Module)]
pub struct Llama {
    #[module(skip)]
    pub config: Config,
    model: Decoder,
    lm_head: Linear,
}

impl Llama {
    /// Reads `ids`, which are `[1, length]` and follow `start` positions in the cache, and gives the logits of the token
    /// after them.
    pub fn next_logits(&self, ids: &Tensor, start: Dim, cache: &Cache) -> Result<Tensor> {
        let states = self.model.forward(ids, start, Some(cache))?;
        Ok(self.logits(&states.narrow(1, -1, 1)).reshape([-1]))
    }

    /// The logits of the token after each of `ids`, which are `[batch, length]`.
    pub fn all_logits(&self, ids: &Tensor) -> Result<Tensor> {
        Ok(self.logits(&self.model.forward(ids, 0.into(), None)?))
    }

    fn logits(&self, states: &Tensor) -> Tensor {
        self.lm_head.forward(&self.model.norm.forward(states))
    }
}

#[derive(Clone, Module)]
struct Decoder {
    #[module(rename = "embed_tokens.weight")]
    embed_tokens: Var,
    layers: Vec<Block>,
    norm: RmsNorm,
    #[module(transient)]
    frequencies: Var,
}

impl Decoder {
    /// The state of each position, before the last norm.
    fn forward(&self, ids: &Tensor, start: Dim, cache: Option<&Cache>) -> Result<Tensor> {
        let rotation = Rotation::new(&self.frequencies.get(), start, ids.size(1));
        let mut x = self.embed_tokens.get().index_select(0, ids).to_dtype(DType::F32);
        for (number, block) in self.layers.iter().enumerate() {
            let cache = cache.map(|cache| &cache.layers[number]);
            x = &x + block.self_attn.forward(&block.input_layernorm.forward(&x), &rotation, start, cache)?;
            x = &x + block.mlp.forward(&block.post_attention_layernorm.forward(&x));
        }
        Ok(x)
    }
}

#[derive(Clone, Module)]
struct Block {
    input_layernorm: RmsNorm,
    self_attn: Attention,
    post_attention_layernorm: RmsNorm,
    mlp: FeedForward,
}

#[derive(Clone, Module)]
struct Attention {
    q_proj: Linear,
    k_proj: Linear,
    v_proj: Linear,
    o_proj: Linear,
    #[module(skip)]
    head_size: usize,
}

impl Attention {
    fn forward(&self, x: &Tensor, rotation: &Rotation, start: Dim, cache: Option<&LayerCache>) -> Result<Tensor> {
        let (batch, length) = (x.size(0), x.size(1));
        let heads = |linear: &Linear| linear.forward(x).reshape((batch, length, -1, self.head_size)).transpose(1, 2);

        let queries = rotation.apply(&heads(&self.q_proj));
        let (mut keys, mut values) = (rotation.apply(&heads(&self.k_proj)), heads(&self.v_proj));
        if let Some(cache) = cache {
            (keys, values) = (cache.keys.extend(start, &keys)?, cache.values.extend(start, &values)?);
        }
        let mixed = nn::Attention::new().causal().apply(&queries, &keys, &values);
        Ok(self.o_proj.forward(&mixed.transpose(1, 2).reshape((batch, length, -1))))
    }
}

#[derive(Clone, Module)]
struct FeedForward {
    gate_proj: Linear,
    up_proj: Linear,
    down_proj: Linear,
}

impl Layer for FeedForward {
    fn forward(&self, x: &Tensor) -> Tensor {
        self.down_proj.forward(&(self.gate_proj.forward(x).silu() * self.up_proj.forward(x)))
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
