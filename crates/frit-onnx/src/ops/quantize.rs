//! Quantized tensors, and their products.

use frit::{DType, Dim, Result, Tensor};

use super::convolution::Convolution;
use super::node::Node;
use super::slice::amounts;
use super::window::{each, pixels, unfolded};
use super::{Call, Lowering, Operator, along, biased_by_channel, many, one, op};
use crate::budget::steps;
use crate::error::require;
use crate::value::{Number, axis, integer_range, product, rounded_up, sizes};

pub const OPERATORS: &[Operator] = &[
    op("QuantizeLinear", 2..=3, quantize),
    op("DequantizeLinear", 2..=3, dequantize),
    op("DynamicQuantizeLinear", 1..=1, |_| many(|call| dynamic(&call.tensor(0)?))).outputs(3),
    op("MatMulInteger", 2..=4, |_| one(|call| matmul(operand(call, 0, 2)?, operand(call, 1, 3)?))),
    op("QLinearMatMul", 8..=8, |_| one(linear_matmul)),
    op("ConvInteger", 2..=4, |node| {
        let convolution = Convolution::of(node)?;
        one(move |call| convolve(&convolution, operand(call, 0, 2)?, operand(call, 1, 3)?))
    }),
    op("QLinearConv", 8..=9, linear_convolution),
];

/// How many products of two differences of bytes `f32` adds up exactly.
const EXACT_DEPTH: i64 = (1 << 24) / (255 * 255);

/// A scale or a zero point, which is one number or has one for each position along `axis`.
fn spread(parameter: &Tensor, axis: usize, beside: &Tensor) -> Result<Tensor> {
    if product(&sizes(parameter)?) == 1 { Ok(parameter.reshape(())) } else { along(parameter, axis, beside) }
}

/// How the scales and the zero points of a node line up with its input.
fn granularity(node: &mut Node<'_>) -> Result<impl Fn(&Tensor, &Tensor) -> Result<Tensor> + use<>> {
    let (along, block) = (node.integer("axis", 1)?, node.count("block_size", 0, Some(0))?);
    Ok(move |parameter: &Tensor, input: &Tensor| {
        let (given, mut blocks) = (sizes(parameter)?, sizes(input)?);
        if block == 0 {
            return spread(parameter, if product(&given) == 1 { 0 } else { axis(along, blocks.len())? }, input);
        }
        let along = axis(along, blocks.len())?;
        blocks[along] = rounded_up(blocks[along], block);
        require!(given == blocks, Shape, "blocks of {block} need parameters of the shape {blocks:?}, not {given:?}");
        Ok(parameter.repeat_interleave(block, along).narrow(along, 0, input.size(along)))
    })
}

/// The nearest integers, moved by the zero point and saturated to its dtype.
fn rounded(scaled: Tensor, zero: &Tensor) -> Result<Tensor> {
    let dtype = zero.dtype()?;
    require!(dtype.is_integer(), DType, "cannot quantize to {dtype}");
    let [lowest, highest] = integer_range(dtype);
    Ok((scaled.to_dtype(DType::F32).round() + zero).clamp(lowest, highest).to_dtype(dtype))
}

fn quantize(node: &mut Node<'_>) -> Result<Lowering> {
    let (align, dtype, precision) = (granularity(node)?, node.dtype("output_dtype")?, node.dtype("precision")?);
    // This concerns only the floats of 8 bits, which are refused.
    node.pass_over("saturate");
    one(move |call| {
        let [input, scale] = call.tensors()?;
        let zero = match call.optional(2)? {
            Some(zero) => align(&zero, &input)?,
            None => Number::from(0).fill(&[], dtype.unwrap_or(DType::U8)),
        };
        require!(dtype.is_none() || dtype == zero.dtype().ok(), DType, "`output_dtype` is not that of the zero point");
        let within = precision.unwrap_or(scale.dtype()?);
        rounded(input.to_dtype(within) / align(&scale, &input)?.to_dtype(within), &zero)
    })
}

fn dequantize(node: &mut Node<'_>) -> Result<Lowering> {
    let (align, dtype) = (granularity(node)?, node.dtype("output_dtype")?);
    one(move |call| {
        let [input, scale] = call.tensors()?;
        let given = input.dtype()?;
        let fits = given == DType::I32 || (given.is_integer() && given.size_in_bytes() <= 2);
        require!(fits, DType, "cannot dequantize {given}");
        let mut centered = input.to_dtype(DType::I32);
        if let Some(zero) = call.optional(2)? {
            centered -= align(&zero, &input)?.to_dtype(DType::I32);
        }
        Ok((centered.to_dtype(DType::F32) * align(&scale, &input)?).to_dtype(dtype.unwrap_or(scale.dtype()?)))
    })
}

/// The bytes, the scale and the zero point that span `input` and zero.
pub fn dynamic(input: &Tensor) -> Result<[Tensor; 3]> {
    let input = input.detach();
    let spanned = if product(&sizes(&input)?) == 0 { Tensor::zeros(()) } else { input.clone() };
    let (lowest, highest) = (spanned.min(..).minimum(0), spanned.max(..).maximum(0));
    let scale = highest.eq(&lowest).select(1, (highest - &lowest) / 255);
    let zero = (-lowest / &scale).round().clamp(0, 255).to_dtype(DType::U8);
    Ok([rounded(input / &scale, &zero)?, scale, zero])
}

/// Bytes, and perhaps their zero point.
pub type Operand = (Tensor, Option<Tensor>);

pub fn operand(call: &Call, bytes: usize, zero: usize) -> Result<Operand> {
    Ok((call.tensor(bytes)?, call.optional(zero)?))
}

/// The differences from the zero point as floats. `align` shapes the zero point.
fn centered((bytes, zero): Operand, align: impl Fn(&Tensor, &Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let dtype = bytes.dtype()?;
    require!([DType::U8, DType::I8].contains(&dtype), DType, "it takes u8 or i8, not {dtype}");
    let Some(zero) = zero else { return Ok(bytes.to_dtype(DType::F32)) };
    require!(zero.dtype()? == dtype, DType, "the zero point is {}, but its tensor is {dtype}", zero.dtype()?);
    Ok(bytes.to_dtype(DType::F32) - align(&zero, &bytes)?.expand(sizes(&bytes)?))
}

/// A parameter of a product's left side: a vector has an element for each row.
fn for_rows(parameter: &Tensor, matrices: &Tensor) -> Result<Tensor> {
    if parameter.rank()? > 1 {
        Ok(parameter.clone())
    } else {
        spread(parameter, matrices.rank()?.saturating_sub(2), matrices)
    }
}

pub fn for_columns(parameter: &Tensor, matrices: &Tensor) -> Result<Tensor> {
    if parameter.rank()? > 1 {
        Ok(parameter.clone())
    } else {
        spread(parameter, matrices.rank()?.saturating_sub(1), matrices)
    }
}

/// The exact product of differences of bytes, in `i32`. It adds products of floats that are too short to be rounded.
fn exact_product(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    let (depth, inner) = (left.size(-1), right.rank()?.saturating_sub(2));
    // The whole product is recorded only to check the shapes.
    left.matmul(right).check()?;
    // These differences are exact in `bf16`, which halves what is written and read of the weights.
    let right = right.to_dtype(DType::BF16);
    let count = steps(rounded_up(depth, EXACT_DEPTH).max(1), 5)?;
    let longest = rounded_up(depth, count);
    let stretch = |number: usize| {
        let (start, length) = (longest * number, longest.min(depth - longest * number));
        left.narrow(-1, start, length).matmul(right.narrow(inner, start, length)).to_dtype(DType::I32)
    };
    Ok((1..count).fold(stretch(0), |sum, number| sum + stretch(number)))
}

pub fn matmul(left: Operand, right: Operand) -> Result<Tensor> {
    exact_product(&centered(left, for_rows)?, &centered(right, for_columns)?)
}

fn linear_matmul(call: &Call) -> Result<Tensor> {
    let sums = matmul(operand(call, 0, 2)?, operand(call, 3, 5)?)?;
    let scale = |position: usize| call.tensor(position).map(|scale| scale.to_dtype(DType::F32));
    let factor = for_rows(&scale(1)?, &sums)? * for_columns(&scale(4)?, &sums)? / for_rows(&scale(6)?, &sums)?;
    rounded(&sums * factor, &for_rows(&call.tensor(7)?, &sums)?)
}

/// As a product with the windows, since a convolution of floats may take a quicker way that is not exact.
fn convolve(convolution: &Convolution, input: Operand, weight: Operand) -> Result<Tensor> {
    let input = centered(input, |zero, _| Ok(zero.reshape(())))?;
    let weight = centered(weight, |zero, weight| spread(zero, 0, weight))?;
    // This too is recorded only for its shape.
    let shape = sizes(&convolution.apply(&input, &weight, None)?)?;
    let (slides, groups) = (convolution.slides(&input, &weight)?, Dim::from(convolution.groups));
    let windows = unfolded(&input.pad(amounts(&each(&slides, |slide| slide.margins))), &slides)?;

    let (places, taps, channels) = (product(&shape[2..]), product(&pixels(&weight)?), weight.size(1));
    let rows = windows.reshape([shape[0], groups, channels, places, taps]).transpose(2, 3).flatten_axes(3, 4);
    let filters = weight.reshape([groups, shape[1] / groups, channels * taps]).transpose(1, 2);
    Ok(exact_product(&rows, &filters)?.transpose(2, 3).reshape(shape))
}

fn linear_convolution(node: &mut Node<'_>) -> Result<Lowering> {
    let convolution = Convolution::of(node)?;
    one(move |call| {
        let sums = convolve(&convolution, operand(call, 0, 2)?, operand(call, 3, 5)?)?;
        let sums = biased_by_channel(sums, call.optional(8)?)?;
        let scalar = |position: usize| call.tensor(position).map(|parameter| parameter.reshape(()));
        rounded(&sums * (scalar(1)? * spread(&call.tensor(4)?, 1, &sums)? / scalar(6)?), &scalar(7)?)
    })
}
