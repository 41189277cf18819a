//! The BERT encoder and its relatives, as plain tensor code. Activations are `[batch, length, hidden]`.

mod config;
mod family;

use std::path::Path;

use frit::prelude::*;
use frit::{Error, ErrorKind, Result, Visitor, nn};

pub use config::{Activation, Config};

use crate::checkpoint;

/// The distances at which each of MPNet's buckets after the first begins: exact up to 8, and then √2 apart.
const BUCKET_STARTS: [i64; 15] = [1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91];
/// Half are for the keys after the query.
const BUCKETS: usize = 2 * (BUCKET_STARTS.len() + 1);

pub struct Bert {
    pub config: Config,
    embeddings: Embeddings,
    distance_bias: Option<nn::Embedding>,
    blocks: Vec<Block>,
}

impl Bert {
    pub fn load(config: Config, path: &Path) -> Result<Self> {
        let build = || Self {
            config,
            embeddings: Embeddings::new(&config),
            distance_bias: config.family.has_distance_bias.then(|| nn::Embedding::new(BUCKETS, config.heads)),
            blocks: (0..config.layers).map(|_| Block::new(&config)).collect(),
        };
        checkpoint::load(path, build, |name| config.family.encoder_name(name))
    }

    /// The state of each token. `ids` and `is_token` are `[batch, length]`, and the second is false for padding.
    pub fn forward(&self, ids: &Tensor, is_token: &Tensor) -> Result<Tensor> {
        let [batch, length] = ids.dims()?;
        let mut mask = is_token.reshape((batch, 1, 1, length));
        if let Some(table) = &self.distance_bias {
            mask = mask.select(table.forward(&distance_buckets(length)).permute([2, 0, 1]), f32::NEG_INFINITY);
        }
        let attention = nn::Attention::new().mask(mask);
        let x = self.embeddings.forward(ids, &self.config)?;
        Ok(self.blocks.iter().fold(x, |x, block| block.forward(&x, &attention, &self.config)))
    }
}

/// The bucket of each query and key, `[length, length]`.
fn distance_buckets(length: Dim) -> Tensor {
    let offsets = Tensor::arange(length) - Tensor::arange(length).unsqueeze(1);
    let starts = Tensor::from_vec(BUCKET_STARTS.into(), [BUCKET_STARTS.len()]);
    let buckets = offsets.abs().unsqueeze(-1).ge(starts).sum(-1);
    offsets.gt(0).select(&buckets + BUCKETS / 2, &buckets)
}

/// Written out because each family has its own names for the same parts.
impl Module for Bert {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        let family = self.config.family;
        visitor.field("embeddings", &self.embeddings);
        visitor.field("encoder.relative_attention_bias", &self.distance_bias);
        for (number, block) in self.blocks.iter().enumerate() {
            let Block { query, key, value, output, attention_norm, up, down, norm } = block;
            let parts: [&dyn Module; 8] = [query, key, value, output, attention_norm, up, down, norm];
            for (name, part) in family.block_parts.iter().zip(parts) {
                visitor.field(format_args!("{}.{number}.{name}", family.blocks), part);
            }
        }
    }
}

#[derive(Module)]
struct Embeddings {
    word_embeddings: nn::Embedding,
    position_embeddings: nn::Embedding,
    token_type_embeddings: Option<nn::Embedding>,
    #[module(rename = "LayerNorm")]
    norm: nn::LayerNorm,
}

impl Embeddings {
    fn new(config: &Config) -> Self {
        let table = |rows| nn::Embedding::new(rows, config.hidden_size);
        Self {
            word_embeddings: table(config.vocabulary_size),
            position_embeddings: table(config.first_position + config.longest_sequence),
            token_type_embeddings: config.token_types.map(table),
            norm: nn::LayerNorm::new(config.hidden_size).eps(config.norm_epsilon),
        }
    }

    fn forward(&self, ids: &Tensor, config: &Config) -> Result<Tensor> {
        let (length, longest) = (ids.size(1), config.longest_sequence);
        if length > longest {
            let problem = format!("the sequences have {length} tokens, but the model has positions for {longest}");
            return Err(Error::new(ErrorKind::Shape, problem));
        }
        let mut positions = Tensor::arange(length);
        if config.family.counts_from_padding {
            let is_counted = ids.ne(config.padding_token);
            positions = is_counted.select(is_counted.cumsum(1), 0) + config.padding_token;
        }
        let mut x = self.word_embeddings.forward(ids) + self.position_embeddings.forward(&positions);
        if let Some(types) = &self.token_type_embeddings {
            // A text on its own is all of the first type.
            x += types.weight.get().narrow(0, 0, 1);
        }
        Ok(self.norm.forward(&x))
    }
}

struct Block {
    query: nn::Linear,
    key: nn::Linear,
    value: nn::Linear,
    output: nn::Linear,
    attention_norm: nn::LayerNorm,
    up: nn::Linear,
    down: nn::Linear,
    norm: nn::LayerNorm,
}

impl Block {
    fn new(&Config { hidden_size: hidden, feed_forward_size: inner, norm_epsilon, .. }: &Config) -> Self {
        let [query, key, value, output] = [(); 4].map(|()| nn::Linear::new(hidden, hidden));
        let [attention_norm, norm] = [(); 2].map(|()| nn::LayerNorm::new(hidden).eps(norm_epsilon));
        let (up, down) = (nn::Linear::new(hidden, inner), nn::Linear::new(inner, hidden));
        Self { query, key, value, output, attention_norm, up, down, norm }
    }

    fn forward(&self, x: &Tensor, attention: &nn::Attention, config: &Config) -> Tensor {
        let split = [config.heads, config.hidden_size / config.heads];
        let heads = |linear: &nn::Linear| linear.forward(x).unflatten(2, split).transpose(1, 2);
        let mixed = attention.apply(heads(&self.query), heads(&self.key), heads(&self.value));
        let x = self.attention_norm.forward(&(x + self.output.forward(&mixed.transpose(1, 2).flatten_axes(2, 3))));
        self.norm.forward(&(&x + self.down.forward(&(config.activation)(&self.up.forward(&x)))))
    }
}
