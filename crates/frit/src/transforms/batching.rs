//! Each kind of node, with a batch axis put in front of its own.

use frit_ir::graph::Op;
use frit_ir::host::Host;
use frit_ir::{Dim, Result, View};
use smallvec::SmallVec;

use crate::Tensor;
use crate::node::Role;
use crate::node::{Content, Input, Node, Type};
use crate::ops::view::joined;
use crate::record::node_in_role;

/// An input of a node that is being rewritten.
pub(super) enum Argument {
    /// It differs from item to item, which lie along its first axis.
    Batch(Tensor),
    Shared(Input),
}

impl Argument {
    /// With a batch axis, along which a shared one repeats.
    pub fn batch(&self, size: Dim) -> Result<Tensor> {
        match self {
            Self::Batch(batch) => Ok(batch.clone()),
            Self::Shared(shared) => shared.tensor().broadcast_to(&joined(&[&[size], shared.tensor().value()?.shape()])),
        }
    }
}

/// The outputs of `node` for a batch of `size`.
pub(super) fn batched(node: &Node, arguments: &[Argument], size: Dim, role: Role) -> Result<SmallVec<[Tensor; 1]>> {
    let op = node.op.as_ref().expect("a node with inputs has an op");
    let input = |tensor: Tensor| tensor.0.map(Input::Value);
    // The axis of the node's own that takes the batch in, where a kernel has no room for another.
    let (merged_into, inputs): (Option<usize>, Vec<Result<Input>>) = match (op, arguments) {
        (Op::Map(_), _) => {
            let aligned = |argument: &Argument| match argument {
                Argument::Shared(shared) => Ok(shared.clone()),
                Argument::Batch(batch) => {
                    let own = &batch.value()?.shape()[1..];
                    let added = vec![Dim::ONE; node.outputs[0].shape.len() - own.len()];
                    input(batch.reshaped(joined(&[&[size], &added, own]))?)
                }
            };
            (None, arguments.iter().map(aligned).collect())
        }
        // One tall product reads the shared side once.
        (Op::Matmul | Op::Convolution(_), [Argument::Batch(left), Argument::Shared(right)])
            if *op != Op::Matmul || node.outputs[0].shape.len() == 2 =>
        {
            (Some(0), vec![input(left.flatten_axes(0, 1)), Ok(right.clone())])
        }
        // Each item has filters of its own, as a group does.
        (Op::Convolution(_), [left, right]) => {
            let (left, right) = (left.batch(size)?.transpose(0, 1), right.batch(size)?);
            (Some(1), vec![input(left.flatten_axes(1, 2)), input(right.flatten_axes(0, 1))])
        }
        (Op::Attention(_) | Op::AttentionGradient(_), _) => {
            (Some(0), arguments.iter().map(|argument| input(argument.batch(size)?.flatten_axes(0, 1))).collect())
        }
        _ => (None, arguments.iter().map(|argument| input(argument.batch(size)?)).collect()),
    };

    let grown = |Type { dtype, shape }: &Type| {
        let mut shape = shape.clone();
        match merged_into {
            Some(axis) => shape[axis] = shape[axis] * size,
            None => shape.insert(0, size),
        }
        Type { dtype: *dtype, shape }
    };
    let content = Content::Pending(inputs.into_iter().collect::<Result<_>>()?);
    let whole = node_in_role(Some(shifted(op, size)), content, node.outputs.iter().map(grown).collect(), role)?;
    let output = |(port, own): (usize, &Type)| {
        let tensor = Tensor::from(whole.sibling(port));
        merged_into.map_or(tensor.clone(), |axis| tensor.unflatten(axis, [size, own.shape[axis]]).movedim(axis, 0))
    };
    Ok(node.outputs.iter().enumerate().map(output).collect())
}

/// `op`, with each axis that it names moved one place on.
fn shifted(op: &Op, size: Dim) -> Op {
    let view = |view: &View| {
        let own = view.steps.iter().map(|step| step.map(|(axis, step)| (axis + 1, step)));
        let steps = [Some((0, Dim::ONE))].into_iter().chain(own).collect();
        Box::new(View { steps, starts: joined(&[&[Dim::ZERO], &view.starts]) })
    };
    let mut op = op.clone();
    match &mut op {
        Op::Reduce(_, axis) | Op::Scan(_, axis) | Op::Concat(axis) | Op::Gather(axis) => *axis += 1,
        Op::Sort { axis, .. } | Op::Scatter { axis, .. } => *axis += 1,
        Op::View(own) | Op::Update(own) => *own = view(own),
        // An effect is called once for the whole batch.
        Op::Host(host) if !host.is_effect => {
            let Host { batch_rank, further_outputs, .. } = &mut **host;
            *batch_rank += 1;
            further_outputs.iter_mut().for_each(|(_, shape)| shape.insert(0, size));
        }
        _ => {}
    }
    op
}
