//! The graph that an evaluation would compile, with the tensor and the argument behind each of its nodes.

use std::panic::Location;

use frit_ir::backend::Buffer;
use frit_ir::graph::{Graph, NodeId, Op};
use frit_ir::host::{Callee, Closure};
use rustc_hash::FxHashMap;

use super::report::End;
use crate::Result;
use crate::autograd::Role;
use crate::evaluate::{Capture, evaluate};
use crate::node::{Content, Input, Inputs, Node, Value};

#[derive(Default)]
pub(super) struct Snapshot {
    pub graph: Graph,
    /// The arguments, if it was taken in order to run.
    pub buffers: Vec<Buffer>,
    pub scalars: Vec<u64>,
    pub functions: Vec<Closure>,
    /// For each node that the roots need, but for numbers.
    values: Vec<Option<Value>>,
    closures: FxHashMap<usize, Closure>,
    /// Keeps other evaluations from overwriting the inputs.
    _capture: Capture,
}

impl Snapshot {
    pub fn of(roots: &[&Value]) -> Self {
        let Some(first) = roots.first() else { return Self::default() };
        loop {
            // One node over all the roots shows where each of them is in the graph. It gets its inputs late, so that
            // it takes over nothing from them.
            let (types, origin) = (first.node.outputs[..1].into(), Location::caller());
            let node =
                Node::new(None, Some(Op::Identity), Content::Pending(Inputs::new()), types, origin, Role::Computed);
            *node.content() = Content::Pending(roots.iter().map(|&root| Input::Value(root.clone())).collect());
            let over = Value { node, port: 0 };
            let capture = Capture::inspect(&[&[&over], roots].concat());
            let mut graph = capture.graph();
            let is_over = |&id: &NodeId| std::ptr::eq(graph.nodes[id].origin, origin);
            let id = graph.outputs.remove(graph.outputs.iter().position(is_over).expect("a root is an output"));
            let mut snapshot =
                Self { values: vec![None; graph.nodes.len()], graph, _capture: capture, ..Self::default() };
            if snapshot.pair(id, over) {
                return snapshot;
            }
        }
    }

    /// Reads the weights that are still in their files, and leaves out what only a `Var` is waiting for.
    pub fn to_run(roots: &[&Value]) -> Result<Self> {
        let is_unread = |value: &Value| matches!(*value.node.content(), Content::Unread(_));
        let unread: Vec<Value> = Self::of(roots).values.into_iter().flatten().filter(is_unread).collect();
        evaluate(&unread.iter().collect::<Vec<_>>())?;
        drop(unread);

        let mut this = Self::of(roots);
        let Self { graph, values, closures, buffers, functions, .. } = &mut this;
        graph.outputs.retain(|&output| values[output].is_some());
        for (node, value) in graph.nodes.iter_mut().zip(&*values) {
            match (&mut node.op, value.as_ref().and_then(Value::stored)) {
                (Op::Input(input), Some(stored)) => {
                    input.index = buffers.len();
                    buffers.push(stored.buffer);
                }
                (Op::Host(host), _) => {
                    if let Callee::Argument(slot) = &mut host.callee
                        && let Some(closure) = closures.remove(slot)
                    {
                        *slot = functions.len();
                        functions.push(closure);
                    }
                }
                _ => {}
            }
        }
        Ok(this)
    }

    /// Walks the graph beside the nodes that it was copied from. False if another thread has since computed one.
    fn pair(&mut self, id: NodeId, value: Value) -> bool {
        let mut pending = vec![(id, value)];
        while let Some((id, value)) = pending.pop() {
            if self.values[id].replace(value.clone()).is_some() {
                continue;
            }
            // The outputs of a node follow one another in the graph.
            let first = id - usize::from(value.port);
            pending.extend(
                (0..value.node.outputs.len()).map(|port| (first + port, Value { port: port as u8, ..value.clone() })),
            );
            let node = &self.graph.nodes[id];
            let mut numbers = Vec::new();
            match (&node.op, &value.node.op, &*value.node.content()) {
                (Op::Input(_) | Op::Output(_), ..) => {}
                (Op::Scalar(_), Some(Op::Constant(bits)), _) => numbers.push((id, *bits)),
                (op, own, Content::Pending(inputs)) => {
                    if let (Op::Host(copy), Some(Op::Host(host))) = (op, own)
                        && let Callee::Argument(slot) = copy.callee
                    {
                        self.closures.insert(slot, host.function(&[]).clone());
                    }
                    for (&id, input) in node.inputs.iter().zip(inputs) {
                        match input {
                            Input::Value(value) => pending.push((id, value.clone())),
                            Input::Scalar(bits, _) => numbers.push((id, *bits)),
                        }
                    }
                }
                _ => return false,
            }
            for (id, bits) in numbers {
                if let Op::Scalar(slot) = self.graph.nodes[id].op {
                    self.scalars.resize(self.scalars.len().max(slot + 1), 0);
                    self.scalars[slot] = bits;
                }
            }
        }
        self.values[id] = None;
        true
    }

    /// The tensors that stand for an input or an output of the plan, as they are or through views.
    pub fn ends(&self) -> impl Iterator<Item = (End, &Value)> {
        let mut bases: Vec<NodeId> = Vec::with_capacity(self.graph.nodes.len());
        for (id, node) in self.graph.nodes.iter().enumerate() {
            bases.push(if matches!(node.op, Op::Identity | Op::View(_) | Op::Reshape) {
                bases[node.inputs[0]]
            } else {
                id
            });
        }
        let outputs = || self.graph.outputs.iter().copied().zip(0..);
        let through_views = outputs().map(|(id, position)| (bases[id], position));
        let outputs: FxHashMap<NodeId, usize> = through_views.chain(outputs()).collect();
        self.values.iter().zip(bases).enumerate().filter_map(move |(id, (value, base))| {
            let end = match (&self.graph.nodes[base].op, outputs.get(&id)) {
                (_, Some(&position)) if id != base && self.graph.nodes[id].op != Op::Identity => End::Output(position),
                (Op::Input(input), _) => End::Input(input.index),
                (_, own) => End::Output(*own.or(outputs.get(&base))?),
            };
            Some((end, value.as_ref()?))
        })
    }
}
