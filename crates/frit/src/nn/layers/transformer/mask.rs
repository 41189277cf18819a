//! Which keys each query may see.

use frit_ir::{Dim, Result};

use crate::ops::attention::additive;
use crate::record::{named, require};
use crate::{Operand, Tensor};

/// The keys that a [`MultiheadAttention`](super::MultiheadAttention) hides from its queries. The parts add up.
///
/// As in PyTorch's layers, a mask of `bool` is **true where a key is hidden**, which is the opposite of
/// [`Attention::mask`](crate::nn::Attention::mask). A mask of floats is added to the scores.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionMask {
    pub(super) causal: bool,
    pairs: Option<Tensor>,
    padding: Option<Tensor>,
}

impl AttentionMask {
    /// Hides nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Hides later keys from each query, with no tensor to say so. The last query is aligned with the last key.
    pub fn causal(self) -> Self {
        Self { causal: true, ..self }
    }

    /// A mask `[queries, keys]`, or `[batch * heads, queries, keys]`.
    #[track_caller]
    pub fn attn_mask(self, mask: impl Operand) -> Self {
        Self { pairs: Some(named("attn_mask", || mask.tensor())), ..self }
    }

    /// A mask `[batch, keys]`, or `[keys]` for an input with no batch axis.
    #[track_caller]
    pub fn key_padding_mask(self, mask: impl Operand) -> Self {
        Self { padding: Some(named("key_padding_mask", || mask.tensor())), ..self }
    }

    /// What to add to scores of this shape, leaving aside whether it is causal.
    pub(super) fn additive(&self, [batch, heads, queries, keys]: [Dim; 4]) -> Result<Option<Tensor>> {
        let pairs = self.pairs.as_ref().map(|mask| {
            let (found, shared, own) = (mask.value()?.shape(), [queries, keys], [batch * heads, queries, keys]);
            let fits = found[..] == shared || found[..] == own;
            require!(fits, Shape, "the attention mask must be {shared:?} or {own:?}, not {found:?}");
            additive(&if found.len() == 2 { mask.clone() } else { mask.unflatten(0, [batch, heads]) }, true)
        });
        let padding = self.padding.as_ref().map(|mask| {
            let found = mask.value()?.shape();
            let fits = found[..] == [batch, keys] || (found[..] == [keys] && batch == 1);
            require!(fits, Shape, "the key padding mask must be [{batch}, {keys}], not {found:?}");
            additive(&mask.reshape((batch, 1, 1, keys)), true)
        });
        Ok(pairs.transpose()?.into_iter().chain(padding.transpose()?).reduce(|first, second| first + second))
    }
}
