//! The derivative of each kind of node.

use std::sync::Arc;

use frit_ir::graph::Op;
use frit_ir::{DType, Dim, ErrorKind, ReduceOp, Result, ScalarOp, View};
use smallvec::SmallVec;

use super::accumulate::Share;
use super::{elements, products};
use crate::node::{Input, Node, Value};
use crate::node::{Role, Rule};
use crate::ops::elementwise::widened;
use crate::record::{fault, in_name_of, require};
use crate::{Tensor, keep};

/// A node, with the gradient of each output that has one.
pub(super) struct Step<'a> {
    pub node: &'a Arc<Node>,
    pub inputs: SmallVec<[Tensor; 3]>,
    pub gradients: &'a [Option<Tensor>],
}

impl<'a> Step<'a> {
    pub fn new(node: &'a Arc<Node>, inputs: &[Input], gradients: &'a [Option<Tensor>]) -> Self {
        Self { node, inputs: inputs.iter().map(Input::tensor).collect(), gradients }
    }

    pub fn output(&self, port: usize) -> Tensor {
        Tensor(Ok(Value { node: self.node.clone(), port: port as u8 }))
    }

    /// Zeros for an output that has none.
    pub fn gradient(&self, port: usize) -> Tensor {
        self.gradients[port].clone().unwrap_or_else(|| self.output(port).zeros_like())
    }

    /// Calls `send` with the share of each input that is wanted.
    pub fn shares(&self, is_wanted: &dyn Fn(usize) -> bool, send: &mut dyn FnMut(usize, Share)) -> Result<()> {
        let mut wanted = (0..self.inputs.len()).filter(|&input| is_wanted(input));
        let all = match (&self.node.op, self.node.role()) {
            (_, Some(Role::Custom(rule))) => self.custom(rule)?,
            (Some(Op::Attention(options)), _) => products::attention(self, *options, is_wanted(3))?,
            (Some(Op::AttentionGradient(options)), _) => products::attention_gradient(self, *options)?,
            (Some(Op::Concat(axis)), _) => {
                let sizes = self.inputs.iter().map(|part| part.size(*axis));
                self.gradient(0).split_with_sizes(sizes.collect::<Vec<_>>(), *axis)
            }
            _ => return wanted.try_for_each(|input| self.share(input).map(|share| send(input, share))),
        };
        wanted.try_for_each(|input| self.fitted(input, &all[input]).map(|share| send(input, share)))
    }

    fn custom(&self, Rule(rule): &Rule) -> Result<Vec<Tensor>> {
        let gradient = self.gradient(0);
        let others = in_name_of(None, || rule(&self.inputs[1..], &self.output(0), &gradient))?;
        for (number, (input, found)) in self.inputs[1..].iter().zip(&others).enumerate() {
            let (wanted, found) = (input.value()?.shape(), found.value()?.shape());
            require!(wanted == found, Shape, "input {number} is {wanted:?}, but its custom gradient is {found:?}");
        }
        Ok([gradient].into_iter().chain(others).collect())
    }

    /// Sums over the axes along which an input was broadcast, and casts to its dtype.
    fn fitted(&self, input: usize, gradient: &Tensor) -> Result<Share> {
        let (input, shape) = (self.inputs[input].value()?, gradient.value()?.shape());
        let added = shape.len() - input.rank();
        let repeated = (0..shape.len()).filter(|&axis| axis < added || input.shape()[axis - added] != shape[axis]);
        let repeated: Vec<usize> = repeated.collect();
        let summed = if repeated.is_empty() { gradient.clone() } else { gradient.sum(keep(repeated)) };
        Ok(Share::Whole(summed.reshaped(input.shape().clone())?.to_dtype(input.dtype())))
    }

    fn share(&self, input: usize) -> Result<Share> {
        let (x, g) = (&self.inputs[0], self.gradient(0));
        let shape = self.inputs[input].value()?.shape();
        let gradient = match self.node.op.as_ref().expect("a node with inputs has an op") {
            Op::Identity | Op::Map(ScalarOp::Cast) => g,
            Op::Map(op) => {
                let widen = |tensor: &Tensor| tensor.to_dtype(tensor.dtype().map_or(DType::F32, widened));
                let operands: SmallVec<[Tensor; 3]> = self.inputs.iter().map(widen).collect();
                elements::partial(*op, input, &operands, &widen(&self.output(0)), &widen(&g))
            }
            Op::Reduce(ReduceOp::Sum, _) => g.broadcast_to(shape)?,
            Op::Reduce(ReduceOp::Prod, axis) => {
                g * products_before(x, *axis) * products_before(&x.flip(*axis), *axis).flip(*axis)
            }
            Op::Reduce(_, axis) => x.shared_between_ties(&self.output(0), &g, &[*axis]),
            Op::Scan(ReduceOp::Sum, axis) => g.flip(*axis).cumsum(*axis).flip(*axis),
            Op::Scan(ReduceOp::Prod, axis) => products_before(x, *axis) * carried_back(g, x, *axis)?,
            Op::Scan(ReduceOp::Max, axis) => x.zeros_like().scatter_add(*axis, x.cummax(*axis).1, g),
            Op::Scan(_, axis) => x.zeros_like().scatter_add(*axis, x.cummin(*axis).1, g),
            Op::Sort { axis, .. } => x.zeros_like().scatter(*axis, self.output(1), g),
            Op::View(view) => return Share::through(view, &g, shape),
            Op::Reshape => g.reshaped(shape.clone())?,
            Op::Update(view) if input == 0 => g.updated(View::clone(view), &self.inputs[1].zeros_like())?,
            Op::Update(view) => g.viewed(View::clone(view), shape.clone())?,
            Op::Gather(axis) => x.zeros_like().scatter_add(*axis, &self.inputs[1], g),
            Op::Scatter { axis, accumulate } => scatter(&g, *axis, &self.inputs[1], *accumulate, input == 0)?,
            Op::Matmul => products::matmul(self, input)?,
            Op::Convolution(slides) => products::convolution(self, slides, input)?,
            Op::Host(host) => return Err(fault(ErrorKind::Other, format_args!("`{}` has no derivative", host.name))),
            op => unreachable!("{op:?} has no inputs, or gives all their shares at once"),
        };
        self.fitted(input, &gradient)
    }
}

impl Tensor {
    /// The gradient of this tensor, from that of its greatest or least over `axes`, which both keep.
    pub(crate) fn shared_between_ties(&self, extreme: &Self, gradient: &Self, axes: &[usize]) -> Self {
        let wins = self.eq(extreme) | self.isnan();
        wins.select(gradient / wins.to_dtype(DType::F32).sum(keep(axes)), 0)
    }
}

/// Moves each slice along `axis` by `places`, toward the end if positive, and fills the gap with `filler`.
fn shifted(x: &Tensor, axis: usize, places: Dim, filler: i64) -> Tensor {
    x.movedim(axis, -1).pad_value([places, places * -1], filler).movedim(-1, axis)
}

/// The product of all the elements before each. Dividing a product by one factor would fail at zeros.
fn products_before(x: &Tensor, axis: usize) -> Tensor {
    if x.size(axis) == 0 { x.clone() } else { shifted(x, axis, Dim::ONE, 1).cumprod(axis) }
}

/// Solves `sums[i] = gradient[i] + x[i + 1] * sums[i + 1]`, by doubling how far each element has looked ahead.
fn carried_back(gradient: Tensor, x: &Tensor, axis: usize) -> Result<Tensor> {
    let length = x.value()?.shape()[axis].get();
    let (mut sums, mut factors) = (gradient, shifted(x, axis, Dim::new(-length.min(1)), 0));
    for reach in (0..).map(|power| 1i64 << power).take_while(|&reach| reach < length) {
        // Past the end there is nothing to add, not even infinity times zero.
        let terms = factors.narrow(axis, 0, length - reach) * sums.narrow(axis, reach, length - reach);
        sums += terms.movedim(axis, -1).pad([0, reach]).movedim(-1, axis);
        factors = &factors * shifted(&factors, axis, Dim::new(-reach), 1);
    }
    Ok(sums)
}

fn scatter(gradient: &Tensor, axis: usize, index: &Tensor, accumulate: bool, of_base: bool) -> Result<Tensor> {
    Ok(match (of_base, accumulate) {
        (true, true) => gradient.clone(),
        (true, false) => gradient.scatter(axis, index, 0),
        (false, true) => gradient.gather(axis, index),
        // Of equal indices, only the last was written.
        (false, false) => {
            let turns = Tensor::positions_along(axis, index.value()?.shape())?;
            let last = gradient.zeros_like().to_dtype(DType::I64).scatter(axis, index, &turns).gather(axis, index);
            last.eq(turns).select(gradient.gather(axis, index), 0)
        }
    })
}
