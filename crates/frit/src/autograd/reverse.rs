//! The backward pass: from some results to the leaves that they came from.

use std::sync::Arc;

use frit_ir::{ErrorKind, Result};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::accumulate::{Share, Sum};
use super::rules::Step;
use crate::Tensor;
use crate::node::{History, PARAMETERS, Role};
use crate::node::{Input, Inputs, Node, Value};
use crate::record::{fault, in_name_of, require};

struct Entry {
    node: Arc<Node>,
    inputs: Inputs,
    /// For each output.
    sums: SmallVec<[Sum; 1]>,
}

fn history(node: &Node) -> &History {
    node.history.as_ref().expect("only nodes with a source are walked")
}

fn is_leaf(node: &Node, source: u64) -> bool {
    match history(node).role {
        Role::Parameter { .. } => source == PARAMETERS,
        Role::Variable(serial) => source == serial,
        _ => false,
    }
}

/// Each leaf of `source` that a gradient reaches, and that gradient. `seeds` are results with their own gradients.
pub(crate) fn pull_back(seeds: &[(Tensor, Tensor)], source: u64) -> Result<Vec<(Arc<Node>, Tensor)>> {
    let results = seeds.iter().map(|seed| seed.0.value()).collect::<Result<Vec<_>>>()?;
    let (mut entries, positions) = between(&results, source)?;
    let position = |value: &Value| value.source().and(positions.get(&Arc::as_ptr(&value.node)).copied());
    for (result, (_, gradient)) in results.iter().zip(seeds) {
        if let Some(at) = position(result) {
            entries[at].sums[usize::from(result.port)].add(Share::Whole(gradient.clone()));
        }
    }

    let mut leaves = Vec::new();
    while let Some(Entry { node, inputs, sums }) = entries.pop() {
        in_name_of(Some(("gradient", node.origin)), || {
            let totals = sums.into_iter().zip(&node.outputs).map(|(sum, output)| sum.total(output));
            let gradients = totals.collect::<Result<SmallVec<[_; 1]>>>()?;
            if is_leaf(&node, source) {
                leaves.extend(gradients[0].clone().map(|gradient| (node.clone(), gradient)));
            } else if gradients.iter().any(Option::is_some) {
                let target = |input: &Input| input.value().and_then(|value| Some((position(value)?, value.port)));
                let targets: SmallVec<[_; 3]> = inputs.iter().map(target).collect();
                let step = Step::new(&node, &inputs, &gradients);
                step.shares(&|input| targets.get(input).is_some_and(Option::is_some), &mut |input, share| {
                    targets[input]
                        .iter()
                        .for_each(|&(at, port)| entries[at].sums[usize::from(port)].add(share.clone()));
                })?;
            }
            Result::Ok(())
        })?;
    }
    Ok(leaves)
}

/// The nodes on a path from a leaf of `source` to one of `results`, each after its inputs, and their positions.
fn between(results: &[&Value], source: u64) -> Result<(Vec<Entry>, FxHashMap<*const Node, usize>)> {
    // What was recorded before a transform began cannot depend on its inputs.
    let may_depend =
        |value: &&Value| value.source().is_some_and(|it| it <= source) && history(&value.node).serial > source;
    let mut waiting: Vec<Arc<Node>> = results.iter().copied().filter(may_depend).map(|it| it.node.clone()).collect();
    let mut found: FxHashMap<*const Node, Entry> = FxHashMap::default();
    while let Some(node) = waiting.pop() {
        if found.contains_key(&Arc::as_ptr(&node)) {
            continue;
        }
        let inputs = if is_leaf(&node, source) { Inputs::new() } else { inputs_of(&node, source)? };
        waiting.extend(inputs.iter().filter_map(Input::value).filter(may_depend).map(|input| input.node.clone()));
        let sums = node.outputs.iter().map(|_| Sum::default()).collect();
        found.insert(Arc::as_ptr(&node), Entry { node, inputs, sums });
    }

    let mut entries: Vec<Entry> = found.into_values().collect();
    entries.sort_unstable_by_key(|entry| history(&entry.node).serial);
    let mut positions = FxHashMap::default();
    entries.retain(|Entry { node, inputs, .. }| {
        let is_known = |input: &Value| input.source().is_some() && positions.contains_key(&Arc::as_ptr(&input.node));
        let is_reached = is_leaf(node, source) || inputs.iter().filter_map(Input::value).any(is_known);
        is_reached && positions.insert(Arc::as_ptr(node), positions.len()).is_none()
    });
    Ok((entries, positions))
}

fn inputs_of(node: &Node, source: u64) -> Result<Inputs> {
    match history(node).role {
        Role::Parameter { .. } => return Ok(Inputs::new()),
        Role::Item(_) => {
            require!(source != PARAMETERS, Other, "inside `vmap`, no gradient can reach what its inputs came from");
            return Ok(Inputs::new());
        }
        _ => {}
    }
    let is_usable = history(node).wants_recipe() && (source != PARAMETERS || !history(node).is_stale());
    node.inputs().filter(|_| is_usable).ok_or_else(stale)
}

pub(super) fn stale() -> frit_ir::Error {
    let message = "it depends on a parameter that has since been set or stepped, or on a loss that was accumulated or \
                   averaged: run the forward pass again, or `detach` what is kept from an earlier step";
    fault(ErrorKind::Other, message)
}
