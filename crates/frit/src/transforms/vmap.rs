//! Mapping a closure over a batch: it records a graph for one item, which is then rewritten for them all.

use crate::generator::numbered;
use std::sync::Arc;

use frit_ir::graph::Op;
use frit_ir::{DType, Dim, Result};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::batching::{Argument, batched};
use super::{Outputs, on_lists, tensors};
use crate::evaluate::{issue, with_batched_effects};
use crate::node::{Content, Input, Node, Type, Unreadable, Value};
use crate::node::{Role, Rule, next_serial};
use crate::record::{in_name_of, named, node_on, require};
use crate::{Operand, Tensor};

/// What `function` gives for each item along the first axis of `inputs`, stacked along a new first axis.
///
/// The closure runs once, and each of its operations becomes one on the whole batch. Tensors that it captures are the
/// same for every item, and random draws differ. It cannot read the value of an item, or put one in a `Var`.
///
/// ```
/// use frit::prelude::*;
///
/// let (weight, samples) = (tensor![1.0, 1.0], tensor![[1.0, 2.0], [3.0, 0.0]]);
/// let [per_sample] = frit::vmap(|[x]| frit::grad(|[w]| Ok(w.dot(&x).square()), [&weight]), [&samples])?;
/// assert_eq!(per_sample.to_vec::<f32>()?, [6.0, 12.0, 18.0, 0.0]);
/// # frit::Result::Ok(())
/// ```
#[track_caller]
pub fn vmap<const N: usize, O: Outputs>(
    function: impl FnOnce([Tensor; N]) -> Result<O>,
    inputs: [impl Operand; N],
) -> Result<O> {
    named("vmap", || map_list(on_lists(function), &tensors(inputs)?).map(O::from_list))
}

/// The rewritten outputs of each node that depends on the batch.
type Rewritten = FxHashMap<*const Node, SmallVec<[Tensor; 1]>>;

fn map_list(function: impl FnOnce(Vec<Tensor>) -> Result<Vec<Tensor>>, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let shapes = inputs.iter().map(|input| Ok(input.value()?.shape())).collect::<Result<Vec<_>>>()?;
    let size = shapes.first().and_then(|shape| shape.first()).copied();
    let agree = size.is_some() && shapes.iter().all(|shape| shape.first().copied() == size);
    require!(agree, Shape, "there must be inputs with first axes of one size, but the shapes are {shapes:?}");
    let (size, serial) = (size.unwrap_or(Dim::ZERO), next_serial());

    let batches: Vec<Tensor> = inputs.iter().cloned().chain([Tensor::arange(size).to_dtype(DType::U32)]).collect();
    let items: Vec<Tensor> = batches.iter().map(item_of).collect::<Result<_>>()?;
    let on_item = || numbered(&items[inputs.len()], size, || function(items[..inputs.len()].to_vec()));
    let (outputs, effects) = with_batched_effects(on_item);
    let outputs = outputs?;

    let mut rewritten = Rewritten::default();
    for (item, batch) in items.iter().zip(batches) {
        rewritten.insert(Arc::as_ptr(&item.value()?.node), smallvec![batch]);
    }
    let nodes = batched_since(serial, outputs.iter().chain(&effects))?;
    for node in &nodes {
        let arguments: Vec<Argument> = node.inputs().iter().flatten().map(|it| argument(it, &rewritten)).collect();
        if arguments.iter().any(|argument| matches!(argument, Argument::Batch(_))) {
            let outputs = in_name_of(Some(("vmap", node.origin)), || batched(node, &arguments, size, role_for(node)))?;
            rewritten.insert(Arc::as_ptr(node), outputs);
        } else if node.op.as_ref().is_some_and(Op::is_effect) {
            // It belongs to an outer batch alone.
            issue(Value { node: node.clone(), port: 0 })?.check()?;
        }
    }
    let stacked = |output: &Tensor| argument(&Input::Value(output.value()?.clone()), &rewritten).batch(size);
    outputs.iter().map(stacked).collect()
}

fn item_of(batch: &Tensor) -> Result<Tensor> {
    let source = Unreadable("cannot read a value inside `vmap`, where a tensor stands for a whole batch");
    let batch = batch.value()?;
    let outputs = smallvec![Type { dtype: batch.dtype(), shape: batch.shape()[1..].into() }];
    node_on(batch.node.device, None, Content::Unread(Arc::new(source)), outputs, Role::Item(batch.source()))
}

/// The batched nodes behind `outputs` that were made after `serial`, each after its inputs.
fn batched_since<'a>(serial: u64, outputs: impl Iterator<Item = &'a Tensor>) -> Result<Vec<Arc<Node>>> {
    let mut waiting: Vec<Value> = outputs.map(|output| output.0.clone()).collect::<Result<_>>()?;
    let mut found = std::collections::BTreeMap::new();
    while let Some(Value { node, .. }) = waiting.pop() {
        if let Some(history) = node.history.as_ref().filter(|history| history.is_batched && history.serial > serial)
            && found.insert(history.serial, node.clone()).is_none()
        {
            waiting.extend(node.inputs().iter().flatten().filter_map(Input::value).cloned());
        }
    }
    Ok(found.into_values().collect())
}

fn argument(input: &Input, rewritten: &Rewritten) -> Argument {
    let batch = input.value().and_then(|it| Some(rewritten.get(&Arc::as_ptr(&it.node))?[usize::from(it.port)].clone()));
    batch.map_or_else(|| Argument::Shared(input.clone()), Argument::Batch)
}

/// The role of the node that stands for `node` over the whole batch.
fn role_for(node: &Node) -> Role {
    match node.role().cloned() {
        Some(Role::Custom(Rule(rule))) => Role::Custom(Rule(Arc::new(move |inputs, result, gradient| {
            let count = inputs.len();
            let for_one = |all: Vec<Tensor>| rule(&all[..count], &all[count], &all[count + 1]);
            map_list(for_one, &[inputs, &[result.clone(), gradient.clone()]].concat())
        }))),
        Some(Role::Cut) => Role::Cut,
        _ => Role::Computed,
    }
}
