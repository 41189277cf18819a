//! A flat copy of what a trace recorded, from which any part can be recorded again on other tensors.

use frit_ir::graph::{self, Graph, NodeId, Op};
use frit_ir::{Dim, Layout, Result, Shape};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::Tensor;
use crate::node::Role;
use crate::node::{Content, Input, Inputs, Type, Value};
use crate::record::{in_name_of, node_in_role};

#[derive(Default)]
pub(super) struct Recording {
    /// Its inputs are the leaves, its numbers are constants, and its outputs are the roots.
    pub graph: Graph,
    /// Placeholders, and tensors that the trace did not compute.
    pub leaves: Vec<Value>,
    /// What each node was recorded as, unless it is a number.
    pub values: Vec<Option<Value>>,
}

impl Recording {
    /// All that is behind `roots`, depth first, as far as the trace recorded it and no further than `is_leaf` allows.
    pub fn new(roots: &[Value], trace: u32, is_leaf: impl Fn(&Value) -> bool) -> Self {
        Self::walk(roots, trace, is_leaf, false)
    }

    /// As `new`, and with the inputs that only a derivative looks at.
    pub fn with_gradients(roots: &[Value], trace: u32, is_leaf: impl Fn(&Value) -> bool) -> Self {
        Self::walk(roots, trace, is_leaf, true)
    }

    fn walk(roots: &[Value], trace: u32, is_leaf: impl Fn(&Value) -> bool, with_gradients: bool) -> Self {
        let inputs_of = |value: &Value| match &*value.node.content() {
            // One that was captured is no leaf, so that its panels are.
            Content::Pending(inputs) if value.quantization().is_some() && !is_leaf(value) => Some(inputs.clone()),
            _ if value.node.trace != trace || is_leaf(value) => None,
            Content::Pending(inputs) if matches!(value.node.op, Some(Op::Identity)) && !with_gradients => {
                Some(inputs[..1].into())
            }
            Content::Pending(inputs) if value.port == 0 => Some(inputs.clone()),
            Content::Pending(_) => Some(smallvec![Input::Value(Value { port: 0, ..value.clone() })]),
            _ => None,
        };
        let (mut recording, mut ids) = (Self::default(), FxHashMap::default());
        let mut stack: Vec<(Value, Option<Inputs>)> = roots.iter().rev().map(|root| (root.clone(), None)).collect();
        while let Some((value, visited)) = stack.pop() {
            if ids.contains_key(&value.identity()) {
                continue;
            }
            if let Some(inputs) = visited.is_none().then(|| inputs_of(&value)).flatten() {
                stack.push((value, Some(inputs.clone())));
                stack.extend(inputs.iter().rev().filter_map(Input::value).map(|input| (input.clone(), None)));
            } else {
                let id = recording.add(&value, visited, &ids);
                ids.insert(value.identity(), id);
            }
        }
        recording.graph.outputs = roots.iter().map(|root| ids[&root.identity()]).collect();
        recording
    }

    /// A leaf has no inputs.
    fn add(&mut self, value: &Value, inputs: Option<Inputs>, ids: &FxHashMap<(usize, u8), NodeId>) -> NodeId {
        let (Type { dtype, shape }, origin) = (value.kind().clone(), value.node.origin);
        let op = match &value.node.op {
            Some(op) if inputs.is_some() && value.port == 0 => op.clone(),
            _ if inputs.is_some() => Op::Output(value.port.into()),
            _ => {
                self.leaves.push(value.clone());
                let (index, layout) = (self.leaves.len() - 1, Layout::row_major(&shape));
                Op::Input(Box::new(graph::Input { index, layout, donated: false, is_constant: false }))
            }
        };
        let input = |input: &Input| match *input {
            Input::Value(ref value) => ids[&value.identity()],
            Input::Scalar(bits, dtype) => {
                let (op, inputs) = (Op::Constant(bits), SmallVec::new());
                self.push(graph::Node { op, inputs, dtype, shape: Shape::new(), origin }, None)
            }
        };
        let inputs = inputs.iter().flatten().map(input).collect();
        self.push(graph::Node { op, inputs, dtype, shape, origin }, Some(value.clone()))
    }

    fn push(&mut self, node: graph::Node, value: Option<Value>) -> NodeId {
        self.graph.nodes.push(node);
        self.values.push(value);
        self.values.len() - 1
    }

    /// Records the `wanted` nodes again, with other tensors for the leaves and other sizes for the symbols.
    pub fn repeat(
        &self,
        wanted: &[NodeId],
        leaf: impl Fn(usize) -> Tensor,
        bind: impl Fn(Dim) -> Dim,
    ) -> Result<Vec<Tensor>> {
        let mut is_needed = vec![false; self.values.len()];
        wanted.iter().for_each(|&id| is_needed[id] = true);
        for (id, node) in self.graph.nodes.iter().enumerate().rev() {
            if is_needed[id] {
                node.inputs.iter().for_each(|&input| is_needed[input] = true);
            }
        }
        let mut tensors: FxHashMap<NodeId, Tensor> = FxHashMap::default();
        for (id, node) in self.graph.nodes.iter().enumerate().filter(|&(id, _)| is_needed[id]) {
            let tensor = match &node.op {
                Op::Input(input) => leaf(input.index),
                _ => self.repeat_node(id, |input| tensors[&input].clone(), &bind)?,
            };
            tensors.insert(id, tensor);
        }
        Ok(wanted.iter().map(|id| tensors[id].clone()).collect())
    }

    /// Records one node again, in the same role, on other inputs.
    pub fn repeat_node(
        &self,
        id: NodeId,
        input: impl Fn(NodeId) -> Tensor,
        bind: impl Fn(Dim) -> Dim,
    ) -> Result<Tensor> {
        let graph::Node { mut op, inputs, dtype, shape, origin } = self.graph.nodes[id].clone();
        if let Op::Output(port) = op {
            return input(inputs[0]).sibling(port);
        }
        let node = self.values[id].as_ref().map(|value| &value.node);
        let mut outputs = node.map_or_else(|| smallvec![Type { dtype, shape }], |node| node.outputs.clone());
        outputs.iter_mut().flat_map(|output| &mut output.shape).for_each(|size| *size = bind(*size));
        op.for_each_dim(&mut |size| *size = bind(*size));
        let role = match node.and_then(|node| node.history.as_ref()).map(|history| &history.role) {
            Some(Role::Computed | Role::Variable(_)) => Role::Computed,
            Some(custom @ Role::Custom(_)) => custom.clone(),
            _ => Role::Cut,
        };
        let inputs = inputs.into_iter().map(|id| input(id).0.map(Input::Value)).collect::<Result<_>>()?;
        in_name_of(Some(("compile", origin)), || node_in_role(Some(op), Content::Pending(inputs), outputs, role))
    }
}
