//! What depends only on constants is computed once, and again only when a `Var` behind it has changed.
//!
//! A constant is a captured tensor, or a `Var` that the trace does not set.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use frit_ir::dim::element_count;
use frit_ir::dtype::is_half;
use frit_ir::graph::{Graph, Node, Op};
use frit_ir::{DType, Layout, Result, ScalarOp};

use super::recording::Recording;
use crate::evaluate::stored;
use crate::lock::lock;
use crate::node::{Stored, Value};
use crate::tracer::Leaf;
use crate::{Tensor, no_grad};

/// A result this small stays in cache, so it is folded even if it is larger than what it is made of.
const SMALL_BYTES: i64 = 4 << 10;

/// A result whose elements each take this many instructions is quicker to read than to compute, up to this size.
const COSTLY: u32 = 16;
const MOST_COSTLY_BYTES: i64 = 16 << 20;

/// Folded weights may be as large as the model, so only this many traces keep theirs. Two modes, each with and without
/// a batch of one, are four.
const MOST_HOLDERS: usize = 4;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Fate {
    Dead,
    /// It is computed in each call, inside the kernels that use it.
    Fused,
    /// It is computed in each call, for a kernel that reads only from memory.
    Stored,
    Folded,
}

/// What is known of a constant node.
#[derive(Clone, Default)]
struct Constant {
    /// The instructions behind each element.
    cost: u32,
    /// What computing it would read.
    bytes_read: i64,
    /// If it is only a view of a leaf.
    layout: Option<Layout>,
    /// Whether it is a view of a half as `f32`, which products read as it is.
    is_widened: bool,
}

/// The fate of each node.
pub(super) fn choose(graph: &Graph, is_constant: impl Fn(usize) -> bool) -> Vec<Fate> {
    let mut constants: Vec<Option<Constant>> = Vec::with_capacity(graph.nodes.len());
    for node in &graph.nodes {
        let is_variable = node.op.is_effect() || matches!(&node.op, Op::Input(input) if !is_constant(input.index));
        let inputs: Option<Vec<&Constant>> = node.inputs.iter().map(|&input| constants[input].as_ref()).collect();
        constants
            .push(inputs.filter(|_| !is_variable && has_fixed_sizes(node)).map(|it| Constant::new(graph, node, &it)));
    }
    let mut fates = vec![Fate::Dead; graph.nodes.len()];
    graph.outputs.iter().for_each(|&output| fates[output] = Fate::Fused);
    for (id, node) in graph.nodes.iter().enumerate().rev() {
        let of_inputs = match (fates[id], &node.op) {
            (Fate::Dead, _) => continue,
            (fate, _) if constants[id].as_ref().is_some_and(|constant| constant.is_worth_folding(node, fate)) => {
                fates[id] = Fate::Folded;
                continue;
            }
            (fate, Op::View(_) | Op::Reshape | Op::Identity) => fate,
            (_, Op::Map(_) | Op::Reduce(..) | Op::Concat(_) | Op::Update(_)) => Fate::Fused,
            _ => Fate::Stored,
        };
        for &input in &node.inputs {
            if fates[input] < of_inputs {
                fates[input] = of_inputs;
            }
        }
    }
    fates
}

fn has_fixed_sizes(node: &Node) -> bool {
    let mut is_fixed = node.shape.iter().all(|size| size.is_number());
    if is_fixed {
        node.op.clone().for_each_dim(&mut |size| is_fixed &= size.is_number());
    }
    is_fixed
}

fn byte_count(node: &Node) -> i64 {
    element_count(&node.shape).hint() * node.dtype.size_in_bytes() as i64
}

impl Constant {
    fn new(graph: &Graph, node: &Node, inputs: &[&Self]) -> Self {
        let bytes = byte_count(node);
        let computed = |own: u32| Self {
            cost: inputs.iter().fold(own, |cost, input| cost.saturating_add(input.cost)),
            bytes_read: inputs.iter().fold(0, |bytes, input| input.bytes_read.saturating_add(bytes)),
            ..Self::default()
        };
        match &node.op {
            Op::Input(input) => Self { bytes_read: bytes, layout: Some(input.layout.clone()), ..Self::default() },
            Op::Constant(_) | Op::Iota => Self::default(),
            // Products read it as it is, and folding would undo the saving.
            Op::Dequantize(_) => Self { bytes_read: inputs[0].bytes_read, ..Self::default() },
            Op::Identity => inputs[0].clone(),
            Op::View(view) => {
                let layout = inputs[0].layout.as_ref().map(|layout| layout.viewed(view, &node.shape));
                Self { bytes_read: bytes.min(inputs[0].bytes_read), layout, ..*inputs[0] }
            }
            Op::Reshape => {
                let layout = inputs[0].layout.as_ref().filter(|_| bytes > 0).and_then(|it| it.reshaped(&node.shape));
                let is_copy = layout.is_none() && inputs[0].layout.is_some();
                Self { cost: inputs[0].cost + u32::from(is_copy), layout, ..*inputs[0] }
            }
            Op::Map(ScalarOp::Cast) if node.dtype == DType::F32 && is_half(graph.nodes[node.inputs[0]].dtype) => {
                Self { is_widened: true, ..computed(1) }
            }
            Op::Map(op) => computed(op.cost()),
            // Each call would store it anyway.
            _ => Self { bytes_read: bytes, ..computed(COSTLY) },
        }
    }

    fn is_worth_folding(&self, node: &Node, fate: Fate) -> bool {
        let most_bytes = match fate {
            Fate::Stored if !self.is_widened => i64::MAX,
            _ if self.cost >= COSTLY => MOST_COSTLY_BYTES,
            _ => SMALL_BYTES,
        };
        let is_free = self.cost == 0 || matches!(node.op, Op::View(_) | Op::Identity);
        !is_free && byte_count(node) <= most_bytes.max(self.bytes_read)
    }
}

/// The folded nodes of a trace, and their values.
#[derive(Default)]
pub(super) struct Constants {
    recording: Recording,
    /// For each leaf that is a `Var`, its position among the trace's.
    vars: Vec<Option<usize>>,
    latest: Arc<Mutex<Option<Folded>>>,
    holders: Arc<Holders>,
}

/// The traces of one function that hold folded values, latest first.
#[derive(Default)]
pub(super) struct Holders(Mutex<VecDeque<Weak<Mutex<Option<Folded>>>>>);

struct Folded {
    /// Of each leaf.
    editions: Vec<u64>,
    values: Arc<[Stored]>,
}

impl Constants {
    pub fn new(folded: &[Value], trace: u32, leaf_of: &dyn Fn(&Value) -> Option<Leaf>, holders: &Arc<Holders>) -> Self {
        let recording = Recording::new(folded, trace, |_| false);
        let var = |leaf| if let Some(Leaf::Var(var)) = leaf_of(leaf) { Some(var) } else { None };
        Self {
            vars: recording.leaves.iter().map(var).collect(),
            recording,
            latest: Arc::default(),
            holders: holders.clone(),
        }
    }

    /// `var` gives the tensor and the edition of each of the trace's `Var`s. `None` if nothing is folded.
    pub fn values<'a>(&self, var: impl Fn(usize) -> (&'a Tensor, u64)) -> Result<Option<Arc<[Stored]>>> {
        let Graph { nodes, outputs, .. } = &self.recording.graph;
        if outputs.is_empty() {
            return Ok(None);
        }
        let (mut latest, edition) = (lock(&self.latest), |leaf: usize| self.vars[leaf].map_or(0, |at| var(at).1));
        let has_changed = |leaf: usize| latest.as_ref().is_none_or(|latest| latest.editions[leaf] != edition(leaf));
        if let Some(latest) = latest.as_ref().filter(|_| !(0..self.vars.len()).any(has_changed)) {
            return Ok(Some(latest.values.clone()));
        }

        let mut is_outdated: Vec<bool> = Vec::with_capacity(nodes.len());
        for node in nodes {
            is_outdated.push(match &node.op {
                Op::Input(input) => has_changed(input.index),
                _ => latest.is_none() || node.inputs.iter().any(|&input| is_outdated[input]),
            });
        }
        let outdated: Vec<_> = outputs.iter().copied().filter(|&output| is_outdated[output]).collect();
        let captured = |leaf: usize| Tensor(Ok(self.recording.leaves[leaf].clone()));
        let leaf = |leaf: usize| self.vars[leaf].map_or_else(|| captured(leaf), |at| var(at).0.storage());
        let fresh = no_grad(|| self.recording.repeat(&outdated, leaf, |size| size))?;
        crate::eval(&fresh)?;
        let mut fresh = fresh.iter();
        let value = |(number, &output): (usize, &usize)| match &*latest {
            Some(latest) if !is_outdated[output] => Ok(latest.values[number].clone()),
            _ => stored(fresh.next().expect("each outdated one was recorded").value()?),
        };
        let values: Arc<[Stored]> = outputs.iter().enumerate().map(value).collect::<Result<_>>()?;
        let earlier =
            latest.replace(Folded { editions: (0..self.vars.len()).map(edition).collect(), values: values.clone() });
        drop(latest);
        if earlier.is_none() {
            self.begin_holding();
        }
        Ok(Some(values))
    }

    /// Joins the holders, in place of the one that has held its values longest.
    fn begin_holding(&self) {
        let mut holders = lock(&self.holders.0);
        holders.push_front(Arc::downgrade(&self.latest));
        let oldest = if holders.len() > MOST_HOLDERS { holders.pop_back() } else { None };
        drop(holders);
        oldest.and_then(|oldest| oldest.upgrade()).iter().for_each(|oldest| *lock(oldest) = None);
    }
}
