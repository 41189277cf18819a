//! Attention: what its many operators share, and the standard ones.

mod linear;
pub mod rotary;
mod standard;
pub mod written;

use frit::{DType, Dim, Result, Tensor, keep, nn};

use super::{Operator, op, wide};
use crate::error::require;
use crate::value::sizes;

pub const OPERATORS: &[Operator] = &[
    op("Attention", 3..=7, standard::attention).outputs(4),
    op("LinearAttention", 3..=6, linear::attention).outputs(3),
    op("RotaryEmbedding", 3..=4, rotary::standard),
];

/// `[batch, length, heads * size]` as `[batch, heads, length, size]`.
pub fn split_heads(merged: &Tensor, heads: impl Into<Dim>) -> Result<Tensor> {
    let ([batch, length, width], heads) = (merged.dims()?, heads.into());
    require!(heads != 0 && width % heads == 0, Shape, "a width of {width} does not divide into {heads} heads");
    Ok(merged.reshape([batch, length, heads, width / heads]).transpose(1, 2))
}

pub fn merge_heads(split: &Tensor) -> Tensor {
    split.transpose(1, 2).flatten_axes(2, 3)
}

/// `new` after the keys or values of earlier calls, if there are any.
pub fn appended(past: Option<Tensor>, new: Tensor) -> Tensor {
    past.into_iter().fold(new, |new, past| Tensor::cat([past, new], 2))
}

#[derive(Default)]
pub struct Attend {
    pub scale: Option<f64>,
    /// Scores are squashed to within this of zero, if it is positive.
    pub cap: f64,
    /// Each is true where a key is seen, or is added to the scores.
    pub masks: Vec<Tensor>,
    /// Aligned to the last key.
    pub is_causal: bool,
}

impl Attend {
    fn mask(&self, dtype: DType) -> Result<Option<Tensor>> {
        let additive = |mask: &Tensor| {
            Ok(if mask.dtype()? == DType::Bool { mask.select(0.0, f64::NEG_INFINITY) } else { mask.clone() }
                .to_dtype(wide(dtype)))
        };
        self.masks.iter().map(additive).reduce(|sum, mask| Ok(sum? + mask?)).transpose()
    }

    pub fn apply(&self, query: &Tensor, key: &Tensor, value: &Tensor) -> Result<Tensor> {
        let dtype = query.dtype()?;
        if self.cap > 0.0 {
            let [.., weights] = self.stages(query, key)?;
            return Ok(weights.matmul(for_each_head(value, query)).to_dtype(dtype));
        }
        let attention = self.scale.into_iter().fold(nn::Attention::new(), nn::Attention::scale);
        let attention = self.mask(dtype)?.into_iter().fold(attention, nn::Attention::mask);
        Ok(if self.is_causal { attention.causal() } else { attention }.apply(query, key, value).to_dtype(dtype))
    }

    /// The scores, the same capped, the same masked, and the weights, for operands of four axes.
    pub fn stages(&self, query: &Tensor, key: &Tensor) -> Result<[Tensor; 4]> {
        let ([_, _, queries, size], [_, _, keys, _], dtype) = (query.dims()?, key.dims()?, query.dtype()?);
        let scale = self.scale.map_or_else(|| size.get().map(|size| (size as f64).sqrt().recip()), Ok)?;
        let scores = query.to_dtype(wide(dtype)).matmul(for_each_head(key, query).transpose(2, 3)) * scale;
        let capped = if self.cap > 0.0 { (&scores / self.cap).tanh() * self.cap } else { scores.clone() };
        let mut masked = capped.clone();
        if let Some(mask) = self.mask(dtype)? {
            masked += mask.expand(sizes(&scores)?);
        }
        if self.is_causal {
            masked = Tensor::full([queries, keys], true).tril_offset(keys - queries).select(masked, f64::NEG_INFINITY);
        }
        let is_blind = masked.isneginf().all(keep(-1));
        let weights = is_blind.select(0, is_blind.select(0, &masked).softmax(-1));
        Ok([scores, capped, masked, weights])
    }
}

/// Keys or values with each head repeated for the group of queries that shares it.
fn for_each_head(shared: &Tensor, query: &Tensor) -> Tensor {
    let (heads, groups) = (query.size(1), shared.size(1));
    frit::attempt(|| {
        shared.check().and(query.check())?;
        require!(groups != 0 && heads % groups == 0, Shape, "{heads} heads do not divide into {groups} groups");
        Ok(shared.repeat_interleave(heads / groups, 1))
    })
}
