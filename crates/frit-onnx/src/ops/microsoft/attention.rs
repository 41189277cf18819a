//! Three operators for attention, and the rotary embedding that goes with them.

use frit::{DType, Dim, Result, Tensor, s};

use crate::error::{refuse, require};
use crate::ops::attention::rotary::{embed, rotate};
use crate::ops::attention::{Attend, appended, merge_heads, split_heads};
use crate::ops::node::Node;
use crate::ops::{Call, Lowering, Operator, biased, many, one, op};
use crate::value::{product, sizes};

pub const OPERATORS: &[Operator] = &[
    op("Attention", 2..=6, projected).outputs(2),
    op("MultiHeadAttention", 3..=8, multi_head).outputs(3),
    op("GroupQueryAttention", 1..=11, grouped).outputs(3),
    op("RotaryEmbedding", 4..=4, rotary),
];

/// A scale of zero asks for the default.
fn scale(node: &mut Node<'_>) -> Result<Option<f64>> {
    Ok(node.optional_float("scale")?.filter(|&scale| scale != 0.0))
}

/// What `Attention` and `MultiHeadAttention` share.
struct Padded {
    heads: i64,
    scale: Option<f64>,
    is_causal: bool,
    /// What is added to the score of a key that is padding.
    penalty: f64,
}

impl Padded {
    fn of(node: &mut Node<'_>) -> Result<Self> {
        let (heads, scale) = (node.count("num_heads", 1, None)?, scale(node)?);
        Ok(Self {
            heads,
            scale,
            is_causal: node.flag("unidirectional", false)?,
            penalty: node.float("mask_filter_value", -1e4)?,
        })
    }

    /// The bias of the scores is input 5, and the padding is input `mask`.
    fn attend(&self, call: &Call, mask: usize, [query, key, value]: [&Tensor; 3]) -> Result<Tensor> {
        let ([batch, _, _, _], [_, _, keys, _]) = (query.dims()?, key.dims()?);
        let mut masks = Vec::from_iter(call.optional(5)?);
        if let Some(mask) = call.optional(mask)? {
            let before = |ends: Tensor| Tensor::arange(keys).lt(ends.reshape((batch, 1, 1, 1)));
            let is_seen = match sizes(&mask)?[..] {
                [count] if count == batch => before(mask),
                [count] if count == batch * 2 => {
                    before(mask.narrow(0, 0, batch)) & !before(mask.narrow(0, batch, batch))
                }
                [_, _] => mask.gt(0).unsqueeze(1).unsqueeze(1),
                [_, _, _] => mask.gt(0).unsqueeze(1),
                ref other => refuse!(Shape, "a mask of the shape {other:?} is not supported for a batch of {batch}"),
            };
            masks.push(is_seen.select(0.0, self.penalty));
        }
        let attend = Attend { scale: self.scale, masks, is_causal: self.is_causal, ..Attend::default() };
        Ok(merge_heads(&attend.apply(query, key, value)?))
    }
}

fn projected(node: &mut Node<'_>) -> Result<Lowering> {
    let (padded, widths) = (Padded::of(node)?, node.counts("qkv_hidden_sizes", 1)?);
    require!([0, 3].contains(&widths.len()), Format, "`qkv_hidden_sizes` is {widths:?}, and not three sizes");
    ["do_rotary", "rotary_embedding_dim", "past_present_share_buffer"]
        .iter()
        .try_for_each(|name| node.only(name, 0))?;
    let wants_present = node.wants(1);
    many(move |call| {
        let [input, weight] = call.alike()?;
        let all = biased(input.matmul(weight), call.optional(2)?)?;
        let widths = [0, 1, 2].map(|part| widths.get(part).map_or(all.size(-1) / 3, |&width| width.into()));
        let (parts, past) = (all.split_with_sizes(widths, -1), call.optional(4)?);
        let cached = |part: usize| {
            Result::Ok(appended(
                past.as_ref().map(|past| past.slice(s![part - 1])),
                split_heads(&parts[part], padded.heads)?,
            ))
        };
        let (key, value) = (cached(1)?, cached(2)?);
        let output = padded.attend(call, 3, [&split_heads(&parts[0], padded.heads)?, &key, &value])?;
        Ok([output].into_iter().chain(wants_present.then(|| Tensor::stack([key, value], 0))))
    })
}

fn multi_head(node: &mut Node<'_>) -> Result<Lowering> {
    let padded = Padded::of(node)?;
    many(move |call| {
        let (operands, bias) = (call.alike::<3>()?, call.optional(3)?);
        let width = operands[0].dims::<3>()?[2];
        // Keys and values that already have heads come from a cache, and have had their bias.
        let split = |part: usize| match sizes(&operands[part])?[..] {
            [_, _, own] => {
                let bias = bias.as_ref().map(|bias| bias.narrow(0, width * part, own));
                split_heads(&biased(operands[part].clone(), bias)?, padded.heads)
            }
            _ => Ok(operands[part].clone()),
        };
        let (key, value) = (appended(call.optional(6)?, split(1)?), appended(call.optional(7)?, split(2)?));
        Ok([padded.attend(call, 4, [&split(0)?, &key, &value])?, key, value])
    })
}

fn grouped(node: &mut Node<'_>) -> Result<Lowering> {
    let (heads, shared_heads) = (node.count("num_heads", 1, None)?, node.count("kv_num_heads", 1, None)?);
    let (scale, cap, window) =
        (scale(node)?, node.float("softcap", 0.0)?, node.count("local_window_size", -1, Some(-1))?);
    let (rotates, is_interleaved) = (node.flag("do_rotary", false)?, node.flag("rotary_interleaved", false)?);
    require!(node.integer("smooth_softmax", 0)? != 1, Format, "the attribute `smooth_softmax` is not supported");
    node.only("qk_output", 0)?;
    node.only("causal", 1)?;
    many(move |call| {
        let all = call.tensor(0)?;
        let [mut query, mut key, value] = match call.optional(1)? {
            Some(key) => [
                split_heads(&all, heads)?,
                split_heads(&key, shared_heads)?,
                split_heads(&call.tensor(2)?, shared_heads)?,
            ],
            None => {
                let all = split_heads(&all, heads + 2 * shared_heads)?;
                [(0, heads), (heads, shared_heads), (heads + shared_heads, shared_heads)]
                    .map(|(first, count)| all.narrow(1, first, count))
            }
        };
        let ([batch, _, queries, _], total) = (query.dims()?, call.needed_size(6)?);
        let lengths = call.tensor(5)?.to_dtype(DType::I64).reshape((batch, 1)) + 1;
        // A first prompt is padded on the right. After it, the new tokens are the last of each row.
        let places = Tensor::arange(queries) + if queries == total { lengths.zeros_like() } else { &lengths - queries };
        if rotates {
            let positions = call.optional(9)?.unwrap_or_else(|| places.clone());
            let tables = [call.tensor(7)?, call.tensor(8)?].map(|table| table.index_select(0, &positions));
            (query, key) = (rotate(&query, tables.clone(), is_interleaved)?, rotate(&key, tables, is_interleaved)?);
        }

        let places = places.reshape((batch, 1, queries, 1));
        let written = |past: Option<Tensor>, new: Tensor| {
            let past = past.unwrap_or_else(|| new.narrow(2, 0, 0));
            let room = past.pad((0, 0, 0, (total - past.size(2)).max(0)));
            Result::Ok(room.scatter(2, places.expand(sizes(&new)?), new))
        };
        let (key, value) = (written(call.optional(3)?, key)?, written(call.optional(4)?, value)?);
        let keys = Tensor::arange(total);
        let mut masks = vec![keys.le(&places) & keys.lt(lengths.reshape((batch, 1, 1, 1)))];
        masks.extend((window >= 0).then(|| keys.gt(&places - window)));
        masks.extend(call.optional(10)?.map(|bias| bias.narrow(-1, 0, total)));
        // No row is further along than the longest, so this hides nothing more, and spares the work.
        let attend = Attend { scale, cap, masks, is_causal: true };
        Ok([merge_heads(&attend.apply(&query, &key.narrow(2, 0, total), &value.narrow(2, 0, total))?), key, value])
    })
}

fn rotary(node: &mut Node<'_>) -> Result<Lowering> {
    let (heads, width) = (node.count("num_heads", 0, Some(0))?, node.count("rotary_embedding_dim", 0, Some(0))?);
    let (is_interleaved, scale) = (node.flag("interleaved", false)?, node.float("scale", 1.0)?);
    require!(scale == 1.0, Format, "the attribute `scale` is {scale}, but only 1 is supported");
    node.only("is_packed_batching", 0)?;
    one(move |call| {
        let [input, mut positions, cosines, sines] = call.tensors()?;
        if positions.rank()? < 2 && product(&sizes(&positions)?) == 1 {
            positions = Tensor::arange(input.size(-2)) + positions.reshape([1, 1]);
        }
        let heads = if heads == 0 { input.size(-1) / (cosines.size(1) * 2) } else { Dim::from(heads) };
        embed(&input, heads, width, [cosines, sines].map(|table| table.index_select(0, &positions)), is_interleaved)
    })
}
