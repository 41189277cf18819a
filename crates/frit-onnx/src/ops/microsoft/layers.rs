//! Activations, norms and products.

use frit::{DType, Dim, Result, Tensor};

use crate::error::require;
use crate::ops::activation::{activation, swish, with_alpha};
use crate::ops::matmul::{scaled, transposed_if};
use crate::ops::node::Node;
use crate::ops::norm::Norm;
use crate::ops::quantize::{self, Operand, dynamic, for_columns, operand};
use crate::ops::{Call, Lowering, Operator, biased, many, one, op, wide, widely};
use crate::value::{rounded_up, sizes};

pub const OPERATORS: &[Operator] = &[
    op("Gelu", 1..=1, |_| activation(Tensor::gelu)),
    op("BiasGelu", 2..=2, |_| after_bias(Tensor::gelu)),
    op("FastGelu", 1..=2, |_| after_bias(Tensor::gelu_tanh)),
    op("QuickGelu", 1..=1, |node| with_alpha(node, 1.702, swish)),
    op("SkipLayerNormalization", 3..=5, |node| skip_norm(node, true)).outputs(4),
    op("SkipSimplifiedLayerNormalization", 3..=4, |node| skip_norm(node, false)).outputs(4),
    op("EmbedLayerNormalization", 1..=9, embedding).outputs(3),
    op("FusedMatMul", 2..=2, fused_matmul),
    op("MatMulNBits", 3..=6, packed_matmul),
    op("MatMulIntegerToFloat", 4..=7, |_| {
        one(|call| dequantized(call, operand(call, 0, 4)?, call.tensor(2)?, [3, 5, 6]))
    }),
    op("DynamicQuantizeMatMul", 3..=5, |_| {
        one(|call| {
            let [bytes, scale, zero] = dynamic(&call.tensor(0)?)?;
            dequantized(call, (bytes, Some(zero)), scale, [2, 3, 4])
        })
    }),
];

fn after_bias(function: fn(&Tensor) -> Tensor) -> Result<Lowering> {
    one(move |call| widely(&call.tensor(0)?, |input| Ok(function(&biased(input.clone(), call.optional(1)?)?))))
}

fn skip_norm(node: &mut Node<'_>, subtracts_mean: bool) -> Result<Lowering> {
    let norm = Norm { epsilon: node.float("epsilon", 1e-12)?, subtracts_mean };
    many(move |call| {
        let [input, skip, scale] = call.tensors()?;
        let (shift, bias) =
            if subtracts_mean { (call.optional(3)?, call.optional(4)?) } else { (None, call.optional(3)?) };
        let sum = biased(biased(input.to_dtype(wide(input.dtype()?)), Some(skip))?, bias)?;
        let mut outputs = norm.apply(&sum, -1, &scale, shift)?;
        if !subtracts_mean {
            outputs.insert(1, outputs[1].zeros_like());
        }
        Ok(outputs.into_iter().chain([sum.to_dtype(input.dtype()?)]))
    })
}

fn embedding(node: &mut Node<'_>) -> Result<Lowering> {
    let norm = Norm { epsilon: node.float("epsilon", 1e-12)?, subtracts_mean: true };
    // It says whether the lengths are wanted, which the outputs say too.
    node.flag("mask_index_type", true)?;
    many(move |call| {
        let tokens = call.tensor(0)?;
        let [batch, length] = tokens.dims()?;
        let positions = call.optional(8)?.unwrap_or_else(|| Tensor::arange(length));
        let mut sum =
            biased(call.tensor(2)?.index_select(0, tokens), Some(call.tensor(3)?.index_select(0, positions)))?;
        if let Some(segments) = call.optional(1)? {
            sum = biased(sum, Some(call.tensor(4)?.index_select(0, segments)))?;
        }
        let output = norm.apply(&sum, -1, &call.tensor(5)?, call.optional(6)?)?.swap_remove(0);
        let lengths = call.optional(7)?.map_or_else(|| Tensor::zeros([batch]), |mask| mask.eq(1).sum(1));
        Ok([output, lengths.to_dtype(DType::I32), sum])
    })
}

fn fused_matmul(node: &mut Node<'_>) -> Result<Lowering> {
    let alpha = node.float("alpha", 1.0)?;
    let transposes = [node.flag("transA", false)?, node.flag("transB", false)?];
    let has_rows_first = [node.flag("transBatchA", false)?, node.flag("transBatchB", false)?];
    one(move |call| {
        let operands: [Tensor; 2] = call.alike()?;
        let [left, right] = [0, 1].map(|side| {
            let operand = if has_rows_first[side] { operands[side].movedim(0, -2) } else { operands[side].clone() };
            transposed_if(operand, transposes[side])
        });
        scaled(left.matmul(right), alpha)
    })
}

/// The product with input 1, whose scale, zero point and bias are the inputs at `positions`.
fn dequantized(call: &Call, left: Operand, left_scale: Tensor, positions: [usize; 3]) -> Result<Tensor> {
    let sums = quantize::matmul(left, operand(call, 1, positions[1])?)?;
    let factor = left_scale.reshape(()) * for_columns(&call.tensor(positions[0])?, &sums)?;
    Ok(biased(sums.to_dtype(DType::F32) * factor, call.optional(positions[2])?)?.to_dtype(left_scale.dtype()?))
}

/// The first `count` fields of `bits` in each row of bytes, the low ones of a byte first.
fn unpacked(rows: &Tensor, bits: i64, count: Dim) -> Tensor {
    let shifts = (Tensor::arange(8 / bits) * bits).to_dtype(DType::U8);
    ((rows.unsqueeze(-1) >> shifts) & ((1 << bits) - 1)).flatten_axes(-2, -1).narrow(-1, 0, count)
}

fn packed_matmul(node: &mut Node<'_>) -> Result<Lowering> {
    let (depth, columns) = (Dim::from(node.count("K", 1, None)?), node.count("N", 1, None)?);
    let (bits, block) = (node.integer("bits", 4)?, node.count("block_size", 8, None)?);
    require!(
        [2, 4, 8].contains(&bits) && block % 8 == 0,
        Format,
        "blocks of {block} weights of {bits} bits are not supported"
    );
    node.only("weight_prepacked", 0)?;
    node.refuse_inputs([4])?;
    // It allows less accuracy, and asks for none.
    node.pass_over("accuracy_level");
    one(move |call| {
        let ([input, bytes, scales], blocks) = (call.tensors()?, rounded_up(depth, block));
        require!(
            bytes.dtype()? == DType::U8,
            DType,
            "the weights {:?} must be u8, not {}",
            sizes(&bytes)?,
            bytes.dtype()?
        );
        let zeros = match call.optional(3)? {
            Some(zeros) if zeros.dtype()?.is_float() => zeros.reshape((columns, blocks)),
            Some(zeros) => unpacked(&zeros.reshape((columns, rounded_up(blocks * bits, 8))), bits, blocks),
            None => Tensor::full((), 1 << (bits - 1)),
        };
        let levels = unpacked(&bytes.reshape((columns, blocks, block * bits / 8)), bits, block.into());
        let weights = (levels.to_dtype(scales.dtype()?) - zeros.unsqueeze(-1)) * scales.reshape((columns, blocks, 1));
        biased(input.matmul(weights.flatten_axes(1, 2).narrow(1, 0, depth).t()), call.optional(5)?)
    })
}
