//! The standard `Attention` operator.

use frit::{DType, Result, Tensor};

use super::{Attend, appended, merge_heads, split_heads};
use crate::error::require;
use crate::ops::node::Node;
use crate::ops::{Lowering, many};

pub fn attention(node: &mut Node<'_>) -> Result<Lowering> {
    let heads = [node.count("q_num_heads", 0, Some(0))?, node.count("kv_num_heads", 0, Some(0))?];
    let (scale, cap, is_causal) =
        (node.optional_float("scale")?, node.float("softcap", 0.0)?, node.flag("is_causal", false)?);
    let [left, right] = [node.count("left_window_size", -1, Some(-1))?, node.count("right_window_size", -1, Some(-1))?];
    let (stage, wants_stage) = (node.count("qk_matmul_output_mode", 0, Some(0))? as usize, node.wants(3));
    require!(stage < 4, Format, "there is no `qk_matmul_output_mode` {stage}");
    // The softmax is never taken in less than `f32`.
    let is_double = node.dtype("softmax_precision")? == Some(DType::F64);
    require!(node.has(4) == node.has(5), Format, "it has only one of the past keys and the past values");
    require!(!(node.has(4) && node.has(6)), Format, "it has both past keys and `nonpad_kv_seqlen`");

    many(move |call| {
        let [mut query, mut key, mut value] = call.tensors()?;
        let (dtype, is_merged) = (query.dtype()?, query.rank()? == 3);
        if is_merged {
            (query, key, value) =
                (split_heads(&query, heads[0])?, split_heads(&key, heads[1])?, split_heads(&value, heads[1])?);
        }
        let ([_, _, queries, _], [_, _, new_keys, _]) = (query.dims()?, key.dims()?);
        let (key, value) = (appended(call.optional(4)?, key), appended(call.optional(5)?, value));
        let [_, _, keys, _] = key.dims()?;

        let mut attend = Attend { scale, cap, ..Attend::default() };
        if let Some(mask) = call.optional(3)? {
            let hidden = if mask.dtype()? == DType::Bool { 0.0 } else { f64::NEG_INFINITY };
            let is_short = mask.rank()? > 0 && mask.size(-1) < keys;
            attend.masks.push(if is_short { mask.pad_value((0, keys - mask.size(-1)), hidden) } else { mask });
        }
        // How far each key is ahead of each query.
        let mut ahead = Tensor::arange(keys) - Tensor::arange(queries).unsqueeze(1);
        let lengths = call.optional(6)?.map(|lengths| lengths.reshape([-1, 1, 1, 1]));
        if let Some(lengths) = &lengths {
            ahead -= lengths - queries;
            attend.masks.push(Tensor::arange(keys).lt(lengths));
        } else {
            ahead -= keys - new_keys;
        }
        attend.is_causal = is_causal && lengths.is_none() && queries == new_keys;
        attend.masks.extend((is_causal && !attend.is_causal).then(|| ahead.le(0)));
        attend.masks.extend((left >= 0).then(|| ahead.ge(-left)));
        attend.masks.extend((right >= 0).then(|| ahead.le(right)));

        let query = if is_double { query.to_dtype(DType::F64) } else { query };
        let output = attend.apply(&query, &key, &value)?.to_dtype(dtype);
        let stage =
            wants_stage.then(|| attend.stages(&query, &key)).transpose()?.map(|stages| stages[stage].to_dtype(dtype));
        Ok([if is_merged { merge_heads(&output) } else { output }, key, value].into_iter().chain(stage))
    })
}
