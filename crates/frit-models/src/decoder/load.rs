//! Building the decoder from a checkpoint.

use std::path::Path;

use frit::Result;
use frit::prelude::*;

use super::config::Family;
use super::{Attention, Block, Config, Decoder, FeedForward, Linear, RmsNorm, Rotary, Stack};
use crate::checkpoint::Checkpoint;

impl Decoder {
    /// From Hugging Face's files. Only their headers are read here, and each weight when it is first used.
    pub fn load(mut config: Config, path: &Path) -> Result<Self> {
        // Old files also store the rotary frequencies, which follow from the configuration.
        let mut checkpoint = Checkpoint::open(path, |name| (!name.ends_with(".inv_freq")).then(|| name.into()))?;
        // As in `transformers`, an output table in the file wins over the setting that ties it.
        config.tied_output &= !checkpoint.contains("lm_head.weight");
        let decoder = Self::build(&config, &mut |name, shape| take_weight(&mut checkpoint, name, shape))?;
        checkpoint.finish().map(|()| decoder)
    }

    pub(super) fn build(config: &Config, weight: Weights<'_>) -> Result<Self> {
        let (mut builder, table) = (Builder { config, weight }, [config.vocabulary_size, config.hidden_size]);
        let embed_tokens = builder.parameter("model.embed_tokens.weight", &table)?;
        let layers = (0..config.windows.len()).map(|layer| builder.block(layer)).collect::<Result<_>>()?;
        let norm = builder.norm("model.norm", config.hidden_size)?;
        let lm_head = match config.tied_output {
            true => Linear { weight: embed_tokens.clone(), bias: None, adapter: None },
            false => builder.linear("lm_head", table, false)?,
        };
        let model = Stack { embed_tokens, layers, norm, rotary: Rotary::new(config) };
        Ok(Self { config: config.clone(), model, lm_head })
    }
}

pub(super) fn take_weight(checkpoint: &mut Checkpoint<'_>, name: &str, shape: &[usize]) -> Result<Tensor> {
    let tensor = checkpoint.take(name, shape)?;
    match tensor.dtype()? {
        DType::F32 | DType::BF16 | DType::F16 => Ok(tensor),
        dtype => Err(checkpoint.error(name, format!("is {dtype}, but weights must be f32, bf16 or f16"))),
    }
}

/// Gives the tensor that has this name in Hugging Face's checkpoints, and this shape.
type Weights<'a> = &'a mut dyn FnMut(&str, &[usize]) -> Result<Tensor>;

struct Builder<'a, 'b> {
    config: &'a Config,
    weight: Weights<'b>,
}

impl Builder<'_, '_> {
    fn block(&mut self, layer: usize) -> Result<Block> {
        let &Config { hidden_size: hidden, feed_forward_size: inner, head_size, biases, .. } = self.config;
        let (queries, keys) = (self.config.heads * head_size, self.config.key_value_heads * head_size);
        let has_head_norms = self.config.family == Family::Qwen3;
        let name = |part| format!("model.layers.{layer}.{part}");
        Ok(Block {
            input_layernorm: self.norm(&name("input_layernorm"), hidden)?,
            self_attn: Attention {
                q_proj: self.linear(&name("self_attn.q_proj"), [queries, hidden], biases.query_key_value)?,
                k_proj: self.linear(&name("self_attn.k_proj"), [keys, hidden], biases.query_key_value)?,
                v_proj: self.linear(&name("self_attn.v_proj"), [keys, hidden], biases.query_key_value)?,
                o_proj: self.linear(&name("self_attn.o_proj"), [hidden, queries], biases.attention_output)?,
                q_norm: has_head_norms.then(|| self.norm(&name("self_attn.q_norm"), head_size)).transpose()?,
                k_norm: has_head_norms.then(|| self.norm(&name("self_attn.k_norm"), head_size)).transpose()?,
                head_size,
                window: self.config.windows[layer],
            },
            post_attention_layernorm: self.norm(&name("post_attention_layernorm"), hidden)?,
            mlp: FeedForward {
                gate_proj: self.linear(&name("mlp.gate_proj"), [inner, hidden], biases.feed_forward)?,
                up_proj: self.linear(&name("mlp.up_proj"), [inner, hidden], biases.feed_forward)?,
                down_proj: self.linear(&name("mlp.down_proj"), [hidden, inner], biases.feed_forward)?,
            },
        })
    }

    fn linear(&mut self, name: &str, [outputs, inputs]: [usize; 2], has_bias: bool) -> Result<Linear> {
        Ok(Linear {
            weight: self.parameter(&format!("{name}.weight"), &[outputs, inputs])?,
            bias: has_bias.then(|| self.parameter(&format!("{name}.bias"), &[outputs])).transpose()?,
            adapter: None,
        })
    }

    fn norm(&mut self, name: &str, size: usize) -> Result<RmsNorm> {
        Ok(RmsNorm { weight: self.parameter(&format!("{name}.weight"), &[size])?, epsilon: self.config.norm_epsilon })
    }

    /// A frozen parameter.
    fn parameter(&mut self, name: &str, shape: &[usize]) -> Result<Var> {
        // Frozen first, it holds the file's own tensor. Otherwise the first evaluation would need a plan of its own.
        let parameter = Var::param(0.0);
        parameter.set_trainable(false);
        parameter.set((self.weight)(name, shape)?).map(|()| parameter)
    }
}
