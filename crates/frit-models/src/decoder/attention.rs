//! Causal self-attention, over everything so far or over a sliding window.

use frit::prelude::*;
use frit::{Result, nn};

use super::cache::LayerCache;
use super::rotary::Rotation;
use super::{Linear, RmsNorm, last};

#[derive(Clone, Module)]
pub(super) struct Attention {
    pub q_proj: Linear,
    pub k_proj: Linear,
    pub v_proj: Linear,
    pub o_proj: Linear,
    pub q_norm: Option<RmsNorm>,
    pub k_norm: Option<RmsNorm>,
    #[module(skip)]
    pub head_size: usize,
    /// How many positions a query sees, its own included.
    #[module(skip)]
    pub window: Option<usize>,
}

impl Attention {
    /// What the last `wanted` positions of `x` gather, for `o_proj`. `x` follows `start` positions in the cache.
    pub fn gather(
        &self,
        x: &Tensor,
        rotation: &Rotation,
        start: Dim,
        cache: Option<&LayerCache>,
        wanted: Dim,
    ) -> Result<Tensor> {
        let queries = rotation.apply(&self.heads(&self.q_proj.forward(&last(x, 1, wanted)), self.q_norm.as_ref()));
        let mut keys = rotation.apply(&self.heads(&self.k_proj.forward(x), self.k_norm.as_ref()));
        let mut values = self.heads(&self.v_proj.forward(x), None);
        if let Some(cache) = cache {
            (keys, values) = (cache.keys.extend(start, &keys)?, cache.values.extend(start, &values)?);
        }
        let mixed = match self.window {
            Some(window) => attend_within(window, &queries, &keys, &values),
            None => nn::Attention::new().causal().apply(&queries, &keys, &values),
        };
        Ok(mixed.transpose(1, 2).reshape((x.size(0), wanted, -1)))
    }

    /// Splits a projection into `[batch, heads, length, size]`.
    fn heads(&self, x: &Tensor, norm: Option<&RmsNorm>) -> Tensor {
        let heads = x.reshape((x.size(0), x.size(1), -1, self.head_size));
        norm.map_or_else(|| heads.clone(), |norm| norm.forward(&heads)).transpose(1, 2)
    }
}

/// Reads only the keys that some query sees. One query sees all of those, so decoding needs no mask, and asks nothing
/// about its position that would end a trace.
fn attend_within(window: usize, queries: &Tensor, keys: &Tensor, values: &Tensor) -> Tensor {
    let length = queries.size(2);
    let seen = keys.size(2).min(length + window - 1);
    let mut attention = nn::Attention::new().causal();
    if length > 1 && seen > window {
        let positions = Tensor::arange(length).unsqueeze(1) + (seen - length);
        attention = attention.mask((positions - Tensor::arange(seen)).lt(Dim::from(window)));
    }
    attention.apply(queries, last(keys, 2, seen), last(values, 2, seen))
}
