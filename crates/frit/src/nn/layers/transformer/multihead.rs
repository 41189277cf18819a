//! Attention with its projections.

use frit_ir::{Dim, Result};

use super::AttentionMask;
use crate::nn::layers::{Site, shape_of_floats, size};
use crate::nn::{Attention, Dropout, Linear, init, linear};
use crate::ops::attention::attention_weights;
use crate::ops::elementwise::widened;
use crate::record::{earliest_error, require, values};
use crate::{IntoDim, Layer, Module, Tensor, Var};

/// Projects queries, keys and values, applies [`Attention`] in several heads, and projects the result.
///
/// Inputs are `[length, batch, features]` unless it is [`batch_first`](Self::batch_first), or `[length, features]`.
/// As a [`Layer`] it is self-attention with no mask. A query that sees no key attends to zeros.
///
/// ```
/// use frit::{nn, prelude::*};
///
/// let attention = nn::MultiheadAttention::new(64, 4).batch_first();
/// let x = Tensor::randn([2, 3, 64]);
/// let mask = nn::AttentionMask::new().causal().key_padding_mask(tensor![[false, false, true], [false, false, false]]);
/// assert_eq!(attention.attend(&x, &x, &x, &mask).shape()?, [2, 3, 64]);
/// # frit::Result::Ok(())
/// ```
#[derive(Debug, Module)]
#[must_use]
pub struct MultiheadAttention {
    /// `[3 * embed_dim, embed_dim]`: the weights for queries, keys and values, one above the other.
    pub in_proj_weight: Var,
    /// `[3 * embed_dim]`.
    pub in_proj_bias: Option<Var>,
    /// Mixes the heads.
    pub out_proj: Linear,
    dropout: Dropout,
    /// How many there are, and the size of each.
    #[module(skip)]
    heads: Result<[Dim; 2]>,
    #[module(skip)]
    batch_first: bool,
    site: Site,
}

impl MultiheadAttention {
    /// A layer with biases and no dropout. The heads must divide `embed_dim`.
    #[track_caller]
    pub fn new(embed_dim: impl IntoDim, num_heads: impl IntoDim) -> Self {
        Site::make("MultiheadAttention", |site| {
            let features = size(embed_dim);
            let mut out_proj = Linear::new(features, features);
            out_proj.bias = Some(Var::param(Tensor::zeros([features])));
            Self {
                in_proj_weight: Var::param(init::xavier_uniform([features * 3, features])),
                in_proj_bias: Some(Var::param(Tensor::zeros([features * 3]))),
                out_proj,
                dropout: Dropout::new(0.0),
                heads: features.inner().and_then(|features| {
                    let heads = num_heads.dim()?;
                    let divides = heads > 0 && features % heads == 0;
                    require!(divides, Shape, "{features} features do not divide into {heads} heads");
                    Ok([heads, features / heads])
                }),
                batch_first: false,
                site,
            }
        })
    }

    /// Takes and gives `[batch, length, features]`.
    pub fn batch_first(self) -> Self {
        Self { batch_first: true, ..self }
    }

    /// Drops attention weights with this probability in training mode. That needs all of them in memory at once.
    pub fn dropout(self, probability: f64) -> Self {
        Self { dropout: Dropout::new(probability), ..self }
    }

    /// Leaves out both biases.
    pub fn no_bias(self) -> Self {
        Self { in_proj_bias: None, out_proj: self.out_proj.no_bias(), ..self }
    }

    /// What each query gathers from the values, in the shape of `query`.
    #[track_caller]
    pub fn attend(&self, query: &Tensor, key: &Tensor, value: &Tensor, mask: &AttentionMask) -> Tensor {
        self.site.record(|| {
            let [queries, keys, values] = self.heads([query, key, value])?;
            let gathered = if self.dropout.is_active() {
                self.dropout.forward(&weights(&queries, &keys, mask)?).matmul(values)
            } else {
                let attention = if mask.causal { Attention::new().causal() } else { Attention::new() };
                let additive = mask.additive(scores_shape(&queries, &keys)?)?;
                additive.into_iter().fold(attention, Attention::mask).apply(queries, keys, values)
            };
            let order = if self.batch_first { [0, 2, 1, 3] } else { [2, 0, 1, 3] };
            Ok(self.out_proj.forward(&gathered.permute(order).reshape(&query.value()?.shape()[..])))
        })
    }

    /// How much each query attends to each key before any dropout: `[batch, heads, queries, keys]`, with a batch axis
    /// if the inputs have one.
    #[track_caller]
    pub fn attention_weights(&self, query: &Tensor, key: &Tensor, mask: &AttentionMask) -> Tensor {
        self.site.record(|| {
            let [queries, keys, _] = self.heads([query, key, key])?;
            let weights = weights(&queries, &keys, mask)?;
            Ok(if query.rank()? == 2 { weights.squeeze(0) } else { weights })
        })
    }

    /// The projections of a query, a key and a value, each as `[batch, heads, length, size]`.
    fn heads(&self, inputs: [&Tensor; 3]) -> Result<[Tensor; 3]> {
        let heads = self.heads.clone()?;
        earliest_error(inputs)?;
        let [query, key, value] =
            [shape_of_floats(inputs[0])?, shape_of_floats(inputs[1])?, shape_of_floats(inputs[2])?];
        let (features, batch_axis) = (heads[0] * heads[1], usize::from(!self.batch_first));
        for shape in [query, key, value] {
            let axes = if self.batch_first { "batch, length" } else { "length, batch" };
            let fits = (2..=3).contains(&shape.len()) && shape.last() == Some(&features);
            require!(fits, Shape, "the input {shape:?} must be [{axes}, {features}] or [length, {features}]");
        }
        require!(key == value, Shape, "the key {key:?} and the value {value:?} differ in shape");
        let agree = query.len() == key.len() && (key.len() == 2 || query[batch_axis] == key[batch_axis]);
        require!(agree, Shape, "the query {query:?} and the key {key:?} differ in their batch axis, {batch_axis}");

        // Three products each add their bias as they go. One that was then cut in three would take a pass more.
        let (weight, bias) = (self.in_proj_weight.get(), self.in_proj_bias.as_ref().map(Var::get));
        let order = if self.batch_first { [0, 2, 1, 3] } else { [1, 2, 0, 3] };
        Ok(std::array::from_fn(|input| {
            let rows = |all: &Tensor| all.narrow(0, features * input as i64, features);
            let projection = linear(inputs[input], rows(&weight), bias.as_ref().map(rows).as_ref());
            let batched = if query.len() == 2 { projection.unsqueeze(batch_axis) } else { projection };
            batched.unflatten(-1, heads).permute(order)
        }))
    }
}

impl Layer for MultiheadAttention {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.attend(x, x, x, &AttentionMask::new())
    }
}

fn scores_shape(queries: &Tensor, keys: &Tensor) -> Result<[Dim; 4]> {
    let [queries, keys] = values([queries, keys])?.map(|value| value.shape());
    Ok([queries[0], queries[1], queries[2], keys[2]])
}

fn weights(queries: &Tensor, keys: &Tensor, mask: &AttentionMask) -> Result<Tensor> {
    let (shape, dtype) = (scores_shape(queries, keys)?, queries.dtype()?);
    let scale = (queries.size(-1).get()? as f64).sqrt().recip();
    let (queries, additive) = (queries.to_dtype(widened(dtype)), mask.additive(shape)?);
    Ok(attention_weights(&queries, keys, additive.as_ref(), mask.causal, scale)?.to_dtype(dtype))
}
