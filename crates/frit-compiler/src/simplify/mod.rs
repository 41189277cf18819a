//! Rewrites a graph into the form that the fuser expects.
//!
//! Afterwards equal nodes are one node, views of views are one view, empty tensors are constants, no reduction is
//! too long, and nothing is dead. No rewrite changes a value, except for fused multiply-adds, the order of sums, and
//! products with quantized weights, whose other side a back end may round.

mod products;
mod quantized;
mod weighted;

use std::hash::BuildHasher;

use frit_ir::diagnostics::Switch;
use frit_ir::dim::element_count;
use frit_ir::dtype::is_half;
use frit_ir::graph::{Graph, Node, NodeId, Op};
use frit_ir::{DType, Dim, Layout, ReduceOp, ScalarOp, Shape, View};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::smallvec;
use tracing::debug_span;
use tracing::field::Empty;

use crate::LONGEST_REDUCTION;

/// The elements in each block of a long reduction: enough to hide the cost of finishing a block.
const REDUCTION_BLOCK: i64 = 4096;

/// Fewer neighbouring results than this are too few cache lines for threads to share.
const FEW_COLUMNS: i64 = 256;

/// How far a rewrite searches back from a node, which keeps the pass linear.
const NEARBY_NODES: usize = 64;

pub(crate) fn simplify(graph: &Graph) -> Graph {
    let span = debug_span!("simplify", nodes = graph.nodes.len(), remaining = Empty).entered();
    Switch::Graph.report(format_args!("graph\n{graph}"));
    // A little room for the nodes that rewrites add saves moving them all.
    let room = graph.nodes.len() * 9 / 8;
    let known = FxHashMap::with_capacity_and_hasher(room, FxBuildHasher);
    let mut rewriter = Rewriter { nodes: Vec::with_capacity(room), known };
    let mut renamed = Vec::with_capacity(graph.nodes.len());
    for node in &graph.nodes {
        let inputs = node.inputs.iter().map(|&input| renamed[input]).collect();
        renamed.push(rewriter.add(Node {
            op: node.op.clone(),
            inputs,
            shape: Shape::from_slice(&node.shape),
            ..*node
        }));
    }
    let outputs = graph.outputs.iter().map(|&output| renamed[output]).collect();
    let mut graph = without_dead_nodes(Graph { nodes: rewriter.nodes, outputs, discarded: graph.discarded });
    contract_multiply_adds(&mut graph);
    let graph = without_dead_nodes(graph);
    span.record("remaining", graph.nodes.len());
    Switch::Graph.report(format_args!("simplified graph\n{graph}"));
    graph
}

/// All of a node but its origin.
fn identity(node: &Node) -> (&Op, &[NodeId], DType, &[Dim]) {
    (&node.op, &node.inputs, node.dtype, &node.shape)
}

struct Rewriter {
    nodes: Vec<Node>,
    /// By the hash of its identity, or the next free number. Whole identities would make the table outgrow the cache.
    known: FxHashMap<u64, NodeId>,
}

impl Rewriter {
    /// Adds a node whose inputs are already simplified, and gives the node that stands for it.
    fn add(&mut self, mut node: Node) -> NodeId {
        let constant = |node: Node, bits| Node { op: Op::Constant(bits), inputs: smallvec![], ..node };
        // A further output may have elements where the first has none.
        if element_count(&node.shape) == 0
            && !matches!(node.op, Op::Attention(_) | Op::AttentionGradient(_) | Op::Host(_))
        {
            return self.intern(constant(node, 0));
        }
        let Some(&first) = node.inputs.first() else { return self.intern(node) };
        if let Some(id) = self.reading_quantized(&node).or_else(|| self.weighted_gather(&node)) {
            return id;
        }
        let source = &self.nodes[first];
        match (&node.op, &source.op) {
            (Op::Identity, _) => return first,
            (Op::Map(ScalarOp::Cast), _) if source.dtype == node.dtype => return first,
            (Op::Reshape, _) if source.shape == node.shape => return first,
            (Op::View(view), _) if view.is_identity(&source.shape, &node.shape) => return first,
            (Op::Reshape, Op::Reshape) => return self.add(Node { inputs: source.inputs.clone(), ..node }),
            (Op::View(outer), Op::View(inner)) => {
                let op = Op::View(Box::new(outer.after(inner)));
                return self.add(Node { op, inputs: source.inputs.clone(), ..node });
            }
            (&Op::Reduce(op, axis), _) => {
                let length = source.shape[axis];
                if length == 0 || (length == 1 && op.gives_position()) {
                    let bits = if op.gives_position() { 0 } else { op.identity(node.dtype).to_bits(node.dtype) };
                    return self.intern(constant(node, bits));
                } else if length == 1 {
                    return first;
                } else if (length > LONGEST_REDUCTION || is_tall(&node.shape, axis, length)) && !op.gives_position() {
                    return self.reduce_in_blocks(&node, op, axis);
                }
            }
            (Op::Scan(ReduceOp::Sum, _), Op::Map(ScalarOp::Cast)) if node.dtype == DType::I64 => {
                if matches!(self.nodes[source.inputs[0]].dtype, DType::Bool | DType::U8 | DType::I32) {
                    node.inputs[0] = source.inputs[0];
                }
            }
            (Op::Concat(_), _) => {
                node.inputs.retain(|part| !self.is_empty(*part));
                if let [only] = node.inputs[..] {
                    return only;
                }
            }
            (Op::Update(_) | Op::Scatter { .. }, _) if self.is_empty(node.inputs[1]) => return first,
            (Op::Update(_), _) if self.reads_small_part_of(node.inputs[1], first) => {
                node.inputs[1] = self.stored(node.inputs[1]);
            }
            (Op::Matmul, _) if self.is_empty(first) => return self.intern(constant(node, 0)),
            (Op::Matmul, _) if products::suits_loops(source, &node) => {
                let operands = [0, 1].map(|side| self.nodes[node.inputs[side]].clone());
                return products::as_loops(&node, operands, |node| self.add(node));
            }
            (Op::Convolution(_), _) if self.is_empty(node.inputs[1]) => return self.intern(constant(node, 0)),
            (Op::Host(_) | Op::Dequantize(_), _) => {
                node.inputs = node.inputs.iter().map(|&operand| self.row_major(operand)).collect();
            }
            (Op::Matmul | Op::Convolution(_) | Op::Attention(_) | Op::AttentionGradient(_), _) => {
                for operand in node.inputs.iter_mut().take(3) {
                    *operand = self.before_widening(*operand);
                }
            }
            _ => {}
        }
        self.intern(node)
    }

    fn intern(&mut self, node: Node) -> NodeId {
        let mut key = FxBuildHasher.hash_one(identity(&node));
        loop {
            let id = *self.known.entry(key).or_insert(self.nodes.len());
            if id == self.nodes.len() {
                self.nodes.push(node);
                return id;
            } else if identity(&self.nodes[id]) == identity(&node) {
                return id;
            }
            key = key.wrapping_add(1);
        }
    }

    fn is_empty(&self, id: NodeId) -> bool {
        element_count(&self.nodes[id].shape) == 0
    }

    /// Whether `source` would be fused with reads of `base`, which could then not be updated in place.
    fn reads_small_part_of(&self, source: NodeId, base: NodeId) -> bool {
        let mut found = vec![source];
        for next in 0..NEARBY_NODES {
            let Some(node) = found.get(next).map(|&id| &self.nodes[id]) else { break };
            if matches!(node.op, Op::Map(_) | Op::Reduce(..) | Op::View(_) | Op::Reshape) {
                found.extend(&node.inputs);
            }
        }
        found.contains(&base) && element_count(&self.nodes[source].shape) * 2 < element_count(&self.nodes[base].shape)
    }

    /// The same values in a buffer of their own, by way of a concatenation of one part, which is never fused.
    fn stored(&mut self, id: NodeId) -> NodeId {
        let node = self.nodes[id].clone();
        let shape: Shape = [Dim::ONE].into_iter().chain(node.shape.iter().copied()).collect();
        let part = self.add(Node { op: Op::Reshape, inputs: smallvec![id], shape: shape.clone(), ..node });
        let copy = self.intern(Node { op: Op::Concat(0), inputs: smallvec![part], shape, ..node });
        self.add(Node { op: Op::Reshape, inputs: smallvec![copy], ..node })
    }

    /// The same values, in a node that is row-major once it is stored.
    fn row_major(&mut self, id: NodeId) -> NodeId {
        match &self.nodes[id].op {
            Op::Input(input) if input.layout.strides == Layout::row_major(&input.layout.shape).strides => id,
            Op::Map(_) | Op::Constant(_) | Op::Matmul | Op::Host(_) => id,
            _ => self.stored(id),
        }
    }

    /// Reduces whole blocks, then their results, then the elements left over.
    fn reduce_in_blocks(&mut self, node: &Node, op: ReduceOp, axis: usize) -> NodeId {
        let (source, rank) = (node.inputs[0], node.shape.len());
        let length = self.nodes[source].shape[axis];
        let (blocks, left_over) = (length / REDUCTION_BLOCK, length % REDUCTION_BLOCK);
        let add = |this: &mut Self, op: Op, inputs: &[NodeId], sizes: &[Dim]| {
            let shape = [&node.shape[..axis], sizes, &node.shape[axis + 1..]].concat().into();
            this.add(Node { op, inputs: inputs.into(), shape, ..*node })
        };

        // Short rows are taken several at a time, as one row that fills the vectors.
        let is_enough = |&rows: &Dim| rows * element_count(&node.shape[axis..]) >= FEW_COLUMNS / 2;
        let rows = [1, 8].map(Dim::new).into_iter().find(is_enough).unwrap_or(Dim::new(32));
        let rows = if is_tall(&node.shape, axis, length) { rows } else { Dim::ONE };
        let mut split = View::identity(rank);
        split.steps.insert_many(axis, [Dim::new(REDUCTION_BLOCK), rows].map(|step| Some((axis, step))));
        let split = add(self, Op::View(Box::new(split)), &[source], &[blocks, Dim::new(REDUCTION_BLOCK) / rows, rows]);
        let mut partial = add(self, Op::Reduce(op, axis + 1), &[split], &[blocks, Dim::ONE, rows]);
        if is_tall(&node.shape, axis, length) {
            partial = self.stored(partial);
        }
        let partial = add(self, Op::Reshape, &[partial], &[blocks * rows]);
        let total = add(self, Op::Reduce(op, axis), &[partial], &[Dim::ONE]);
        if left_over == 0 {
            return total;
        }
        let rest = Op::View(Box::new(View::shifted(rank, axis, length - left_over)));
        let rest = add(self, rest, &[source], &[left_over]);
        let rest = add(self, Op::Reduce(op, axis), &[rest], &[Dim::ONE]);
        add(self, Op::Map(op.combiner()), &[total, rest], &[Dim::ONE])
    }

    /// Looks through views for a cast from a half, which products and attention can do themselves as they read.
    fn before_widening(&mut self, operand: NodeId) -> NodeId {
        let (mut views, mut base) = (Vec::new(), operand);
        while matches!(self.nodes[base].op, Op::View(_) | Op::Reshape) && views.len() < NEARBY_NODES {
            views.push(base);
            base = self.nodes[base].inputs[0];
        }
        let cast = &self.nodes[base];
        if cast.op != Op::Map(ScalarOp::Cast) || cast.dtype != DType::F32 {
            return operand;
        }
        let (narrow, dtype) = (cast.inputs[0], self.nodes[cast.inputs[0]].dtype);
        if !is_half(dtype) {
            return operand;
        }
        let rebuild =
            |input, view: NodeId| self.add(Node { inputs: smallvec![input], dtype, ..self.nodes[view].clone() });
        views.into_iter().rev().fold(narrow, rebuild)
    }
}

/// Whether a reduction to `shape` runs down a few long columns, so that threads can share it only by rows.
fn is_tall(shape: &[Dim], axis: usize, length: Dim) -> bool {
    length >= 2 * REDUCTION_BLOCK && element_count(&shape[axis..]) > 1 && element_count(shape) < FEW_COLUMNS
}

/// Decided here and not in each kernel, so that a value computed in two kernels has the same bits in both.
fn contract_multiply_adds(graph: &mut Graph) {
    let use_counts = graph.use_counts();
    for id in 0..graph.nodes.len() {
        let node = &graph.nodes[id];
        if node.op != Op::Map(ScalarOp::Add) || !matches!(node.dtype, DType::F32 | DType::F64) {
            continue;
        }
        let is_own_product = |&side: &usize| {
            let (input, product) = (node.inputs[side], &graph.nodes[node.inputs[side]]);
            product.op == Op::Map(ScalarOp::Mul) && use_counts[input] == 1 && product.shape == node.shape
        };
        if let Some(side) = (0..2).find(is_own_product) {
            let factors = &graph.nodes[node.inputs[side]].inputs;
            graph.nodes[id].inputs = smallvec![factors[0], factors[1], node.inputs[1 - side]];
            graph.nodes[id].op = Op::Map(ScalarOp::MulAdd);
        }
    }
}

fn without_dead_nodes(mut graph: Graph) -> Graph {
    let mut alive = vec![false; graph.nodes.len()];
    graph.outputs.iter().for_each(|&output| alive[output] = true);
    for (id, node) in graph.nodes.iter().enumerate().rev() {
        if alive[id] {
            node.inputs.iter().for_each(|&input| alive[input] = true);
        }
    }
    if !alive.contains(&false) {
        return graph;
    }
    let (mut renamed, mut kept) = (Vec::with_capacity(alive.len()), 0);
    graph.nodes.retain_mut(|node| {
        let is_alive = alive[renamed.len()];
        node.inputs.iter_mut().for_each(|input| *input = renamed[*input]);
        renamed.push(kept);
        kept += usize::from(is_alive);
        is_alive
    });
    graph.outputs.iter_mut().for_each(|output| *output = renamed[*output]);
    graph
}
