//! Rotary position embedding.

use frit::{Result, Tensor};

use super::{merge_heads, split_heads};
use crate::error::require;
use crate::ops::node::Node;
use crate::ops::{Lowering, one, widely};

/// Turns the first pairs of each head of `[batch, heads, length, size]`.
///
/// The cosines and sines are `[batch, length, pairs]`, where the batch may be 1.
pub fn rotate(heads: &Tensor, tables: [Tensor; 2], is_interleaved: bool) -> Result<Tensor> {
    let ([_, _, _, size], [_, _, pairs]) = (heads.dims()?, tables[0].dims()?);
    let [cosines, sines] = tables.map(|table| table.unsqueeze(1));
    widely(heads, |heads| {
        let (side, turned) = (if is_interleaved { 4 } else { 3 }, heads.narrow(3, 0, pairs * 2));
        let turned = turned.unflatten(3, if is_interleaved { [pairs, 2.into()] } else { [2.into(), pairs] });
        let [first, second] = [0, 1].map(|place| turned.narrow(side, place, 1).squeeze(side));
        let turned = Tensor::stack([&first * &cosines - &second * &sines, first * sines + second * cosines], side);
        Ok(Tensor::cat([turned.flatten_axes(3, 4), heads.narrow(3, pairs * 2, size - pairs * 2)], 3))
    })
}

/// As `rotate`, for an input that may have its heads merged. `width` of each is turned, or all if that is 0.
pub fn embed(
    input: &Tensor,
    heads: frit::Dim,
    width: i64,
    tables: [Tensor; 2],
    is_interleaved: bool,
) -> Result<Tensor> {
    let is_merged = input.rank()? == 3;
    let split = if is_merged { split_heads(input, heads)? } else { input.clone() };
    let width = if width == 0 { split.dims::<4>()?[3] } else { width.into() };
    require!(width % 2 == 0, Shape, "cannot turn an odd width of {width}");
    let turned = rotate(&split, tables.map(|table| table.narrow(-1, 0, width / 2)), is_interleaved)?;
    Ok(if is_merged { merge_heads(&turned) } else { turned })
}

pub fn standard(node: &mut Node<'_>) -> Result<Lowering> {
    let (heads, width) = (node.count("num_heads", 0, Some(0))?, node.count("rotary_embedding_dim", 0, Some(0))?);
    let is_interleaved = node.flag("interleaved", false)?;
    one(move |call| {
        let ([input, cosines, sines], positions) = (call.tensors()?, call.optional(3)?);
        let tables = [cosines, sines].map(|table| positions.iter().fold(table, |table, at| table.index_select(0, at)));
        embed(&input, heads.into(), width, tables, is_interleaved)
    })
}
