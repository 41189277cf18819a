//! The Llama decoder, as plain tensor code.
//!
//! Activations are f32, of shape `[batch, length, hidden]`. Weights stay in their file's dtype, which `matmul` reads
//! directly. Norms, rotations and activations are written out, and the compiler fuses them.

mod cache;
mod config;
mod load;
mod rotary;

use frit::prelude::*;
use frit::{Result, nn};

pub use cache::Cache;
use cache::LayerCache;
pub use config::Config;
use rotary::Rotation;

pub struct Llama {
    pub config: Config,
    embedding: Tensor,
    frequencies: Tensor,
    blocks: Vec<Block>,
    norm: RmsNorm,
    output: Linear,
}

impl Llama {
    /// Reads `tokens`, which follow `start` positions in the cache, and gives the logits of the token after them.
    pub fn forward(&self, tokens: &[u32], start: usize, cache: &Cache) -> Result<Tensor> {
        let length = tokens.len();
        let ids = Tensor::from_vec(tokens.iter().copied().map(i64::from).collect(), [length]);
        let rotation = Rotation::new(&self.frequencies, start, length);

        let mut x = self.embedding.index_select(0, &ids).to_dtype(DType::F32).unsqueeze(0);
        for (block, cache) in self.blocks.iter().zip(&cache.layers) {
            x = &x + block.attention.forward(&block.attention_norm.forward(&x), &rotation, start, cache)?;
            x = &x + block.feed_forward.forward(&block.feed_forward_norm.forward(&x));
        }
        let last = x.narrow(1, length - 1, 1);
        Ok(self.output.forward(&self.norm.forward(&last)).reshape([-1]))
    }
}

struct Block {
    attention_norm: RmsNorm,
    attention: Attention,
    feed_forward_norm: RmsNorm,
    feed_forward: FeedForward,
}

struct Attention {
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
    head_size: usize,
}

impl Attention {
    fn forward(&self, x: &Tensor, rotation: &Rotation, start: usize, cache: &LayerCache) -> Result<Tensor> {
        let (batch, length) = (x.size(0), x.size(1));
        let heads = |linear: &Linear| linear.forward(x).reshape((batch, length, -1, self.head_size)).transpose(1, 2);

        let queries = rotation.apply(&heads(&self.query));
        let keys = cache.keys.extend(start, &rotation.apply(&heads(&self.key)))?;
        let values = cache.values.extend(start, &heads(&self.value))?;
        let mixed = nn::Attention::new().causal().apply(&queries, &keys, &values);
        Ok(self.output.forward(&mixed.transpose(1, 2).reshape((batch, length, -1))))
    }
}

struct FeedForward {
    gate: Linear,
    up: Linear,
    down: Linear,
}

impl FeedForward {
    fn forward(&self, x: &Tensor) -> Tensor {
        self.down.forward(&(self.gate.forward(x).silu() * self.up.forward(x)))
    }
}

struct RmsNorm {
    weight: Tensor,
    epsilon: f64,
}

impl RmsNorm {
    fn forward(&self, x: &Tensor) -> Tensor {
        x * (x.square().mean(keep(-1)) + self.epsilon).rsqrt() * &self.weight
    }
}

struct Linear {
    weight: Tensor,
    bias: Option<Tensor>,
}

impl Linear {
    fn forward(&self, x: &Tensor) -> Tensor {
        let product = x.matmul(self.weight.t());
        match &self.bias {
            Some(bias) => product + bias,
            None => product,
        }
    }
}
