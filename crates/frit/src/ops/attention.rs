//! Attention from ordinary operations, for what the tuned kernels cannot give.

use frit_ir::{DType, Dim, Result};

use super::elementwise::widened;
use crate::arguments::Argument;
use crate::record::{require, values};
use crate::{Tensor, keep};

/// Attention on a query, a key, a value and perhaps an additive mask, of four axes each.
pub(crate) fn attention_in_full(inputs: &[Tensor], causal: bool, scale: f64) -> Result<Tensor> {
    let dtype = widened(Argument::common_dtype(&inputs.iter().cloned().map(Argument::Tensor).collect::<Vec<_>>())?);
    let [query, key] = values([&inputs[0], &inputs[1]])?.map(|value| value.shape());
    let group = query[1] / key[1].greater(Dim::ONE);
    let [keys, values] = [1, 2].map(|input| inputs[input].to_dtype(dtype).repeat_interleave(group, 1));
    Ok(attention_weights(&inputs[0].to_dtype(dtype), &keys, inputs.get(3), causal, scale)?.matmul(values))
}

/// How much each query takes from each key.
pub(crate) fn attention_weights(
    queries: &Tensor,
    keys: &Tensor,
    additive_mask: Option<&Tensor>,
    causal: bool,
    scale: f64,
) -> Result<Tensor> {
    let [rows, columns] = values([queries, keys])?.map(|value| value.shape()[2]);
    let mut scores = queries.matmul(keys.transpose(2, 3)) * scale;
    if let Some(mask) = additive_mask {
        scores += mask;
    }
    if causal {
        scores = Tensor::full([rows, columns], true).tril_offset(columns - rows).select(scores, f64::NEG_INFINITY);
    }
    // A row that sees nothing is given finite scores, so that its zeros have finite gradients.
    let is_blind = scores.isneginf().all(keep(-1));
    Ok(is_blind.select(0, is_blind.select(0, scores).softmax(-1)))
}

/// A mask as floats to add to the scores. In one of booleans, `hiding` is the value that hides a key.
pub(crate) fn additive(mask: &Tensor, hiding: bool) -> Result<Tensor> {
    let dtype = mask.dtype()?;
    require!(!dtype.is_integer(), DType, "a mask is of bool or floats, not {dtype}");
    let [if_true, if_false] = if hiding { [f64::NEG_INFINITY, 0.0] } else { [0.0, f64::NEG_INFINITY] };
    Ok(if dtype == DType::Bool { mask.select(if_true, if_false) } else { mask.clone() })
}
