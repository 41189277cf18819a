//! A capture as the compiler's graph, and as the key under which that graph's plan is kept.

use std::hash::{Hash, Hasher};
use std::mem;

use frit_ir::Shape;
use frit_ir::graph::{Graph, Input, Node, NodeId, Op};
use frit_ir::host::{Callee, Host};
use smallvec::smallvec;

use super::capture::{Argument, Capture, Edge};
use crate::node::{Link, Type, Value};

/// All that a plan depends on, with the sizes apart so that they can be symbolic.
#[derive(Default)]
pub(super) struct Key {
    pub structure: Vec<u32>,
    /// In the order of the graph: for each node, those of its op and then its shape.
    pub sizes: Vec<i64>,
}

impl Capture {
    /// Fills in the key.
    pub(super) fn encode(&mut self) {
        let mut key = mem::take(&mut self.key);
        key.structure.clear();
        key.sizes.clear();
        let mut arguments = self.arguments.iter();
        for &position in &self.order {
            let entry = &self.entries[position as usize];
            let (op, edges) = (entry.op(), self.inputs(entry));
            let flags =
                (entry.node.outputs.len() as u32) << 2 | u32::from(op.is_some()) << 1 | u32::from(entry.is_output);
            key.structure.extend([position, edges.len() as u32, flags]);
            for edge in edges {
                key.structure.extend(match *edge {
                    Edge::Output { entry, port } => [u32::from(port) << 1, entry],
                    Edge::Scalar { slot, dtype } => [(dtype as u32) << 1 | 1, slot],
                });
            }
            match op {
                Some(Op::Constant(_)) => Op::Scalar(0).hash(&mut key),
                Some(&Op::Map(op)) => {
                    key.structure.extend([u32::MAX, op as u32, entry.tail().len() as u32]);
                    key.structure.extend(entry.tail().iter().map(|link| (link.op as u32) << 1 | u32::from(link.side)));
                }
                Some(op) => op.hash(&mut key),
                None => {}
            }
            // A plan holds the line that its errors name, so what can fail shares no plan with another line.
            if matches!(op, Some(Op::Gather(_) | Op::Scatter { .. } | Op::Host(_))) {
                (std::ptr::from_ref(entry.node.origin).addr() as u64).hash(&mut key);
            }
            for Type { dtype, shape } in &entry.node.outputs {
                let argument = if op.is_none() { arguments.next() } else { None };
                if let Some(Argument { layout, .. }) = argument {
                    key.sizes.extend(layout.shape.iter().chain(&layout.strides).chain([&layout.offset]));
                }
                let donated = argument.is_some_and(|argument| argument.donated);
                key.structure.push((shape.len() as u32) << 8 | (*dtype as u32) << 1 | u32::from(donated));
                // Each link of a tail is a node of the graph.
                for _ in 0..=entry.tail().len() {
                    shape.iter().for_each(|size| key.sizes.push(size.hint()));
                }
            }
        }
        self.key = key;
    }

    pub fn graph(&self) -> Graph {
        self.graph_and_ids().0
    }

    /// With the value behind each node, but for numbers and for the steps within a tail.
    pub fn graph_and_values(&self) -> (Graph, Vec<Option<Value>>) {
        let (graph, ids) = self.graph_and_ids();
        let mut values = vec![None; graph.nodes.len()];
        for (entry, first) in self.entries.iter().zip(ids) {
            for port in 0..entry.node.outputs.len() {
                values[first + port] = Some(Value { node: entry.node.clone(), port: port as u8 });
            }
        }
        (graph, values)
    }

    /// With the node for the first output of each entry.
    fn graph_and_ids(&self) -> (Graph, Vec<NodeId>) {
        let (mut graph, mut ids) = (Graph::default(), vec![0; self.entries.len()]);
        let mut arguments = self.arguments.iter().enumerate().map(|(index, Argument { layout, donated, .. })| {
            Op::Input(Box::new(Input { index, layout: layout.to_dims(), donated: *donated, is_constant: false }))
        });
        let mut constants = (self.edge_scalars..).map(Op::Scalar);
        let mut functions = (0..).map(Callee::Argument);
        for &position in &self.order {
            let entry = &self.entries[position as usize];
            let origin = entry.node.origin;
            let input = |edge: &Edge| match *edge {
                Edge::Output { entry, port } => ids[entry as usize] + usize::from(port),
                Edge::Scalar { slot, dtype } => {
                    let op = Op::Scalar(slot as usize);
                    graph.nodes.push(Node { op, inputs: smallvec![], dtype, shape: Shape::new(), origin });
                    graph.nodes.len() - 1
                }
            };
            let mut inputs = self.inputs(entry).iter().map(input).collect();
            let first = graph.nodes.len();
            for (port, Type { dtype, shape }) in entry.node.outputs.iter().cloned().enumerate() {
                let op = match entry.op() {
                    None => arguments.next().expect("each stored output is an argument"),
                    Some(Op::Constant(_)) => constants.next().expect("the slots have no end"),
                    Some(Op::Host(host)) if port == 0 => {
                        let callee = functions.next().expect("the slots have no end");
                        Op::Host(Box::new(Host { callee, ..(**host).clone() }))
                    }
                    Some(op) if port == 0 => op.clone(),
                    Some(_) => {
                        inputs = smallvec![first];
                        Op::Output(port)
                    }
                };
                graph.nodes.push(Node { op, inputs: mem::take(&mut inputs), dtype, shape, origin });
            }
            for &Link { op, side, origin, .. } in entry.tail() {
                let (last, number) = (graph.nodes.len() - 1, constants.next().expect("the slots have no end"));
                let Node { dtype, shape, .. } = graph.nodes[last].clone();
                graph.nodes.push(Node { op: number, inputs: smallvec![], dtype, shape: Shape::new(), origin });
                let inputs = if side == 0 { smallvec![last + 1, last] } else { smallvec![last, last + 1] };
                graph.nodes.push(Node { op: Op::Map(op), inputs, dtype, shape, origin });
            }
            let outputs = graph.nodes.len() - entry.node.outputs.len()..graph.nodes.len();
            ids[position as usize] = outputs.start;
            graph.outputs.extend(outputs.filter(|_| entry.is_output));
        }
        (graph, ids)
    }
}

/// Keeps what it is fed, so that an op's derived `Hash` serves as its encoding.
impl Hasher for Key {
    fn write(&mut self, bytes: &[u8]) {
        self.structure.extend(bytes.iter().map(|&byte| u32::from(byte)));
    }

    /// An op's only `usize`s are tags, axes and ranks.
    fn write_usize(&mut self, word: usize) {
        self.structure.push(word as u32);
    }

    fn write_i64(&mut self, size: i64) {
        self.sizes.push(size);
    }

    fn finish(&self) -> u64 {
        unreachable!("a key is compared in full")
    }
}
