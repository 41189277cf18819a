//! The derivatives of the tuned kernels, which run on tuned kernels too.

use frit_ir::graph::{Attention, Op, Slide};
use frit_ir::{DType, ErrorKind, Result, Shape};

use super::gradients_of;
use super::rules::Step;
use crate::Tensor;
use crate::node::{Content, Input, Type};
use crate::ops::attention::attention_in_full;
use crate::ops::elementwise::widened;
use crate::record::{fault, node, node_of, values};

/// The product of matrices with equal batch axes.
fn product(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    let [left, right] = values([left, right])?;
    let mut shape = left.shape().clone();
    shape[left.rank() - 1] = right.shape()[right.rank() - 1];
    node(Op::Matmul, [left, right], widened(left.dtype()), shape)
}

pub(super) fn matmul(step: &Step, input: usize) -> Result<Tensor> {
    let flipped = |matrices: &Tensor| matrices.transpose(-1, -2);
    let (gradient, other) = (step.gradient(0), flipped(&step.inputs[1 - input]));
    let [left, right] = if input == 0 { [gradient, other] } else { [other, gradient] };
    // The gradient of a transposed weight is made transposed, so that it lies in memory as the weight does.
    let own = step.inputs[input].value()?;
    let is_transposed = matches!(&own.node.op, Some(Op::View(view))
        if view.steps[own.rank() - 2].zip(view.steps[own.rank() - 1]).is_some_and(|(row, column)| row.0 > column.0));
    if is_transposed { Ok(flipped(&product(&flipped(&right), &flipped(&left))?)) } else { product(&left, &right) }
}

pub(super) fn convolution(step: &Step, slides: &[Slide], input: usize) -> Result<Tensor> {
    let (gradient, weight) = (step.gradient(0), &step.inputs[1]);
    let shape = step.inputs[input].value()?.shape();
    let convolve = |operands: [Tensor; 2], slides: Box<[Slide]>, shape: Shape| {
        node(Op::Convolution(slides), values(operands.each_ref())?, DType::F32, shape)
    };
    if input == 1 {
        // Images become channels, and the gradient is a filter whose taps are a stride apart.
        let slides = slides.iter().map(|&it| Slide { stride: it.dilation, dilation: it.stride, ..it }).collect();
        let operands = [step.inputs[0].transpose(0, 2), gradient.movedim(0, 2)];
        return Ok(convolve(operands, slides, [&shape[2..3], &shape[..2], &shape[3..]].concat().into())?.movedim(0, 2));
    }
    let transposed = |(&slide, taps): (&Slide, &frit_ir::Dim)| {
        let padding = (taps.get() - 1).saturating_mul(slide.dilation.into()).saturating_sub(slide.padding.into());
        let padding = padding.try_into().map_err(|_| fault(ErrorKind::Shape, "the kernel spans too many pixels"))?;
        Ok(Slide { stride: slide.spread, spread: slide.stride, padding, ..slide })
    };
    let slides = slides.iter().zip(&weight.value()?.shape()[3..]).map(transposed).collect::<Result<_>>()?;
    convolve([gradient, weight.transpose(1, 2).flip((3..shape.len()).collect::<Vec<_>>())], slides, shape.clone())
}

/// The gradients of a query, a key, a value and perhaps a mask, by way of the matrix of all scores.
fn attention_gradients_in_full(inputs: &[Tensor], options: Attention, gradient: &Tensor) -> Result<Vec<Tensor>> {
    let scale = f32::from_bits(options.scale_bits).into();
    let forward = |inputs: Vec<Tensor>| Ok(vec![attention_in_full(&inputs, options.causal, scale)?]);
    gradients_of(forward, inputs, std::slice::from_ref(gradient))
}

/// The gradient of a mask is as large as all the scores, so only then are they made.
pub(super) fn attention(step: &Step, options: Attention, mask_is_wanted: bool) -> Result<Vec<Tensor>> {
    if mask_is_wanted {
        return attention_gradients_in_full(&step.inputs, options, &step.gradient(0));
    }
    let (operands, mask) = step.inputs.split_at(3);
    let inputs = [operands, &[step.output(0).detach(), step.output(1).detach(), step.gradient(0)], mask].concat();
    let inputs = inputs.into_iter().map(|input| input.0.map(Input::Value)).collect::<Result<_>>()?;
    let output = |operand: &Tensor| Ok(Type { dtype: DType::F32, shape: operand.value()?.shape().clone() });
    let outputs = operands.iter().map(output).collect::<Result<_>>()?;
    let first = node_of(Some(Op::AttentionGradient(options)), Content::Pending(inputs), outputs)?;
    (0..3).map(|port| first.sibling(port)).collect()
}

/// The forward results among its inputs only save work, and have no gradient of their own.
pub(super) fn attention_gradient(step: &Step, options: Attention) -> Result<Vec<Tensor>> {
    let backward =
        |inputs: Vec<Tensor>| attention_gradients_in_full(&[&inputs[..3], &inputs[6..]].concat(), options, &inputs[5]);
    gradients_of(backward, &step.inputs, &[0, 1, 2].map(|port| step.gradient(port)))
}
