//! The gradient of a compiled call. The call keeps only what it was given, and a backward pass records the forward one
//! again, so a call whose results are never differentiated pays almost nothing.

use std::sync::Arc;

use frit_ir::graph::{NodeId, Op};
use frit_ir::symbols::Bindings;
use frit_ir::{Dim, Result};
use rustc_hash::FxHashSet;

use super::call::{Call, List};
use super::recording::Recording;
use crate::Tensor;
use crate::autograd::gradients_of;
use crate::node::Rule;
use crate::node::Value;
use crate::tracer::Leaf;

pub(super) struct Recompute {
    /// Its roots are the results that have a gradient.
    recording: Arc<Recording>,
    /// For each of those: its position among all the results, and whether its gradient reaches each leaf.
    outputs: Vec<(usize, Vec<bool>)>,
    /// One for each leaf.
    sources: Vec<Source>,
}

enum Source {
    Placeholder(Leaf),
    Captured,
    /// What the call leaves in this one of the trace's `Var`s.
    Written(usize),
}

impl Recompute {
    /// `None` if no result has a gradient. `final_var` says which `Var` a value is left in.
    pub fn new(
        returned: &[Value],
        trace: u32,
        leaf_of: &dyn Fn(&Value) -> Option<Leaf>,
        final_var: &dyn Fn(&Value) -> Option<usize>,
    ) -> Option<Self> {
        let has_gradient = |(_, value): &(usize, &Value)| value.source().is_some() && !value.is_stale();
        let (positions, roots): (Vec<usize>, Vec<Value>) =
            returned.iter().enumerate().filter(has_gradient).map(|(at, value)| (at, value.clone())).unzip();
        let recording = Recording::with_gradients(&roots, trace, |value| final_var(value).is_some());
        let source = |leaf: &Value| match (leaf_of(leaf), final_var(leaf)) {
            (Some(placeholder), _) => Source::Placeholder(placeholder),
            (None, Some(var)) => Source::Written(var),
            (None, None) => Source::Captured,
        };
        let reach = recording.graph.outputs.iter().map(|&root| reached_by_gradient(&recording, root));
        let outputs: Vec<_> = positions.into_iter().zip(reach).collect();
        let sources = recording.leaves.iter().map(source).collect();
        (!outputs.is_empty()).then(|| Self { recording: Arc::new(recording), outputs, sources })
    }

    /// Whether a gradient would pass through one of these.
    pub fn passes_any(&self, values: &[Value]) -> bool {
        let identities: FxHashSet<_> =
            values.iter().filter(|value| value.source().is_some()).map(Value::identity).collect();
        self.recording.values.iter().flatten().any(|value| identities.contains(&value.identity()))
    }

    /// The tensor for each leaf, but for those that the call has yet to write.
    pub fn leaves_before(&self, call: &Call) -> Vec<Option<Tensor>> {
        let leaf = |(source, leaf): (&Source, &Value)| match *source {
            Source::Placeholder(Leaf::Input(input)) => Some(Tensor(Ok(call.inputs[input].storage()))),
            Source::Placeholder(Leaf::Var(var)) => Some(call.var(var).0.storage()),
            Source::Placeholder(Leaf::Fed(fed)) => Some(fed.tensor(leaf.dtype(), &call.bindings, call.generator)),
            Source::Captured => Some(Tensor(Ok(leaf.clone()))),
            Source::Written(_) => None,
        };
        self.sources.iter().zip(&self.recording.leaves).map(leaf).collect()
    }

    /// Gives the results of a call that has run their gradients.
    pub fn attach(&self, mut results: List<Tensor>, before: Vec<Option<Tensor>>, call: &Call) -> Result<List<Tensor>> {
        let leaves = before.iter().zip(&self.sources).filter_map(|(before, source)| match *source {
            Source::Written(var) => Some(call.var(var).0),
            _ => before.as_ref(),
        });
        let leaves: Vec<&Tensor> = leaves.collect();
        for (root, &(output, ref is_reached)) in self.outputs.iter().enumerate() {
            // The others must get no gradient, not even zeros, and must not make the result stale.
            let cut =
                |(leaf, &is_reached): (&&Tensor, &bool)| if is_reached { Tensor::clone(leaf) } else { leaf.detach() };
            let leaves: Vec<Tensor> = leaves.iter().zip(is_reached).map(cut).collect();
            let (recording, bindings) = (self.recording.clone(), call.bindings.clone());
            let rule = move |leaves: &[Tensor], _: &Tensor, gradient: &Tensor| {
                pull_back(&recording, root, &bindings, leaves, gradient)
            };
            results[output] =
                results[output].clone().stored_with_rule(Rule(Arc::new(rule)), &leaves.iter().collect::<Vec<_>>())?;
        }
        Ok(results)
    }
}

/// For each leaf, whether a gradient from `root` gets there.
fn reached_by_gradient(recording: &Recording, root: NodeId) -> Vec<bool> {
    let (mut leaves, mut seen, mut waiting) = (vec![false; recording.leaves.len()], FxHashSet::default(), vec![root]);
    while let Some(id) = waiting.pop() {
        let passes = recording.values[id].as_ref().is_some_and(|value| value.source().is_some());
        match &recording.graph.nodes[id].op {
            _ if !passes || !seen.insert(id) => {}
            Op::Input(input) => leaves[input.index] = true,
            _ => waiting.extend(&recording.graph.nodes[id].inputs),
        }
    }
    leaves
}

/// The gradient of each leaf, from that of one root.
fn pull_back(
    recording: &Recording,
    root: usize,
    bindings: &Bindings,
    leaves: &[Tensor],
    gradient: &Tensor,
) -> Result<Vec<Tensor>> {
    let wanted: Vec<usize> = (0..leaves.len()).filter(|&leaf| leaves[leaf].requires_grad()).collect();
    let merged = |found: &[Tensor], leaf: usize| wanted.binary_search(&leaf).ok().map(|at| found[at].clone());
    let forward = |marked: Vec<Tensor>| {
        let leaf = |leaf| merged(&marked, leaf).unwrap_or_else(|| leaves[leaf].clone());
        recording.repeat(&recording.graph.outputs[root..=root], leaf, |size| Dim::new(bindings.value(size)))
    };
    let inputs: Vec<Tensor> = wanted.iter().map(|&leaf| leaves[leaf].clone()).collect();
    let found = gradients_of(forward, &inputs, std::slice::from_ref(gradient))?;
    Ok((0..leaves.len()).map(|leaf| merged(&found, leaf).unwrap_or_else(|| leaves[leaf].zeros_like())).collect())
}
