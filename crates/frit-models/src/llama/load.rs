//! Building the decoder from a checkpoint, whose every tensor must be what the configuration says.

use std::collections::HashSet;
use std::path::Path;

use frit::prelude::*;
use frit::{Result, Tensors};

use super::{Attention, Block, Config, Decoder, FeedForward, Linear, Llama, RmsNorm};
use crate::files::error_in;

impl Llama {
    /// Only the file's header is read here. Each weight is read when it is first used.
    pub fn load(config: Config, path: &Path) -> Result<Self> {
        let mut checkpoint = Checkpoint { path, config: &config, tensors: frit::load(path)?, used: HashSet::new() };
        let table = [config.vocabulary_size, config.hidden_size];
        let embed_tokens = checkpoint.parameter("model.embed_tokens.weight", &table)?;
        let layers = (0..config.layers).map(|layer| checkpoint.block(layer)).collect::<Result<_>>()?;
        let norm = checkpoint.norm("model.norm")?;
        // As in `transformers`, an output table in the file wins over the setting that ties it.
        let lm_head = if config.tied_output && !checkpoint.tensors.contains("lm_head.weight") {
            Linear { weight: embed_tokens.clone(), bias: None, adapter: None }
        } else {
            checkpoint.linear("lm_head", table, false)?
        };
        checkpoint.refuse_unused()?;
        let frequencies = Var::new(config.rotary.frequencies(config.head_size));
        Ok(Self { config, model: Decoder { embed_tokens, layers, norm, frequencies }, lm_head })
    }
}

struct Checkpoint<'a> {
    path: &'a Path,
    config: &'a Config,
    tensors: Tensors,
    used: HashSet<String>,
}

impl Checkpoint<'_> {
    fn block(&mut self, layer: usize) -> Result<Block> {
        let &Config { hidden_size: hidden, feed_forward_size: inner, head_size, .. } = self.config;
        let &Config { attention_bias, feed_forward_bias, .. } = self.config;
        let (queries, keys) = (self.config.heads * head_size, self.config.key_value_heads * head_size);
        let name = |part| format!("model.layers.{layer}.{part}");
        Ok(Block {
            input_layernorm: self.norm(&name("input_layernorm"))?,
            self_attn: Attention {
                q_proj: self.linear(&name("self_attn.q_proj"), [queries, hidden], attention_bias)?,
                k_proj: self.linear(&name("self_attn.k_proj"), [keys, hidden], attention_bias)?,
                v_proj: self.linear(&name("self_attn.v_proj"), [keys, hidden], attention_bias)?,
                o_proj: self.linear(&name("self_attn.o_proj"), [hidden, queries], attention_bias)?,
                head_size,
            },
            post_attention_layernorm: self.norm(&name("post_attention_layernorm"))?,
            mlp: FeedForward {
                gate_proj: self.linear(&name("mlp.gate_proj"), [inner, hidden], feed_forward_bias)?,
                up_proj: self.linear(&name("mlp.up_proj"), [inner, hidden], feed_forward_bias)?,
                down_proj: self.linear(&name("mlp.down_proj"), [hidden, inner], feed_forward_bias)?,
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

    fn norm(&mut self, name: &str) -> Result<RmsNorm> {
        let weight = self.parameter(&format!("{name}.weight"), &[self.config.hidden_size])?;
        Ok(RmsNorm { weight, epsilon: self.config.norm_epsilon })
    }

    /// A frozen parameter.
    fn parameter(&mut self, name: &str, expected: &[usize]) -> Result<Var> {
        let wrong = |problem: String| Err(error_in(self.path, format!("`{name}` {problem}")));
        if !self.tensors.contains(name) {
            return wrong("is missing, though config.json calls for it".into());
        }
        let tensor = self.tensors.get(name);
        let (shape, dtype) = (tensor.shape()?, tensor.dtype()?);
        if shape != expected {
            return wrong(format!("has the shape {shape:?}, but config.json calls for {expected:?}"));
        }
        if !matches!(dtype, DType::F32 | DType::BF16 | DType::F16) {
            return wrong(format!("is {dtype}, but weights must be f32, bf16 or f16"));
        }
        self.used.insert(name.into());
        let parameter = Var::param(tensor);
        parameter.set_trainable(false);
        Ok(parameter)
    }

    /// A tensor that is left over means that the file holds some other model. Old files also store the rotary
    /// frequencies, which follow from the configuration.
    fn refuse_unused(&self) -> Result<()> {
        match self.tensors.names().find(|name| !self.used.contains(*name) && !name.ends_with(".inv_freq")) {
            Some(name) => Err(error_in(self.path, format!("`{name}` is no part of the model in config.json"))),
            None => Ok(()),
        }
    }
}
