//! The gradient of a compiled call. The call keeps only what it was given, and a backward pass records the forward one
//! again, so a call whose results are never differentiated pays almost nothing.

use std::sync::Arc;

use frit_ir::graph::Op;
use frit_ir::symbols::Bindings;
use frit_ir::{Dim, Result, Shape};
use rustc_hash::FxHashMap;

use super::call::{Call, List};
use super::recording::Recording;
use crate::Tensor;
use crate::autograd::Rule;
use crate::node::Value;
use crate::record::node;
use crate::tracer::Leaf;
use crate::transforms::gradients_of;

pub(super) struct Recompute {
    /// Its roots are the results that have a gradient.
    recording: Arc<Recording>,
    /// The position of each of those among all the results.
    outputs: Vec<usize>,
    /// One for each leaf.
    origins: Vec<Origin>,
}

enum Origin {
    Placeholder(Leaf),
    Captured,
    /// What the call leaves in this one of the trace's `Var`s.
    Written(usize),
}

impl Recompute {
    /// `None` if no result has a gradient. `written` has the identity of each value that is left in a `Var`.
    pub fn new(
        returned: &[Value],
        trace: u32,
        leaf_of: &dyn Fn(&Value) -> Option<Leaf>,
        written: &FxHashMap<(usize, u8), usize>,
    ) -> Option<Self> {
        let is_fresh = |value: &Value| value.node.history.as_ref().is_some_and(|history| !history.is_stale());
        let has_gradient = |(_, value): &(usize, &Value)| value.source().is_some() && is_fresh(value);
        let (outputs, roots): (Vec<usize>, Vec<Value>) =
            returned.iter().enumerate().filter(has_gradient).map(|(at, value)| (at, value.clone())).unzip();
        let recording = Recording::with_gradients(&roots, trace, |value| written.contains_key(&value.identity()));
        let origin = |leaf: &Value| match (leaf_of(leaf), written.get(&leaf.identity())) {
            (Some(placeholder), _) => Origin::Placeholder(placeholder),
            (None, Some(&var)) => Origin::Written(var),
            (None, None) => Origin::Captured,
        };
        let origins = recording.leaves.iter().map(origin).collect();
        (!outputs.is_empty()).then(|| Self { recording: Arc::new(recording), outputs, origins })
    }

    /// The tensor for each leaf, but for those that the call has yet to write.
    pub fn leaves_before(&self, call: &Call) -> Vec<Option<Tensor>> {
        let leaf = |(origin, leaf): (&Origin, &Value)| match *origin {
            Origin::Placeholder(Leaf::Input(input)) => Some(Tensor(Ok(call.inputs[input].clone()))),
            // A parameter that is about to be replaced can have no gradient, and must not make the results stale.
            Origin::Placeholder(Leaf::Var(var)) if call.trace.vars[var].write.is_some() => {
                Some(call.var(var).0.detach())
            }
            Origin::Placeholder(Leaf::Var(var)) => Some(call.var(var).0.clone()),
            Origin::Placeholder(Leaf::Fed(fed)) => {
                let bits = fed.bits(leaf.dtype(), &call.bindings, call.generator);
                Some(node(Op::Constant(bits), [], leaf.dtype(), Shape::new()).into())
            }
            Origin::Captured => Some(Tensor(Ok(leaf.clone()))),
            Origin::Written(_) => None,
        };
        self.origins.iter().zip(&self.recording.leaves).map(leaf).collect()
    }

    /// Gives the results of a call that has run their gradients.
    pub fn attach(&self, mut results: List<Tensor>, before: Vec<Option<Tensor>>, call: &Call) -> Result<List<Tensor>> {
        let leaves = before.iter().zip(&self.origins).filter_map(|(before, origin)| match *origin {
            Origin::Written(var) => Some(call.var(var).0),
            _ => before.as_ref(),
        });
        let leaves: Vec<&Tensor> = leaves.collect();
        for (root, &output) in self.outputs.iter().enumerate() {
            let (recording, bindings) = (self.recording.clone(), call.bindings.clone());
            let rule = move |leaves: &[Tensor], _: &Tensor, gradient: &Tensor| {
                pull_back(&recording, root, &bindings, leaves, gradient)
            };
            results[output] = results[output].clone().stored_with_rule(Rule(Arc::new(rule)), &leaves)?;
        }
        Ok(results)
    }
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
