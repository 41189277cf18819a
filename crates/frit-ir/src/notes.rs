//! What the compiler can say of a step beyond what running it takes: which nodes it stands for, and why it ends there.
//!
//! A plan has notes only if [`Capabilities::wants_notes`](crate::backend::Capabilities::wants_notes) asks for them.

use rustc_hash::FxHashSet;

use crate::graph::{Graph, NodeId, Op};
use crate::plan::{BufferId, Region};
use crate::{ReduceOp, View};

/// The notes on a whole plan.
#[derive(Clone, Debug, Default)]
pub struct PlanNotes {
    /// The simplified graph, whose nodes the notes on each step name.
    pub graph: Graph,
    /// The source and target of each copy that was dropped, because the target took over the source's place.
    pub dropped_copies: Vec<(BufferId, BufferId)>,
}

/// A step as a piece of the graph: it computes all that lies between its loads and its stores.
#[derive(Clone, Debug, Default)]
pub struct StepNotes {
    /// The nodes that it finds in memory, and where.
    pub loads: Vec<(NodeId, Region)>,
    /// What it leaves in memory.
    pub stores: Vec<Stored>,
}

/// Values that a step writes.
#[derive(Clone, Debug)]
pub struct Stored {
    /// The node that they come from.
    pub node: NodeId,
    /// Which of its outputs.
    pub port: usize,
    /// From a position in the region to one in that output.
    pub view: View,
    /// Where they go.
    pub region: Region,
    /// Why the kernels that read them do not compute them.
    pub cut: Cut,
}

/// Why a value passes through memory, as recorded by the pass that decided it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// It is an output of the graph.
    Wanted,
    /// This node reads it, and has a kernel of its own.
    OperandOf(NodeId),
    /// It comes from a node that has a kernel of its own.
    OwnKernel,
    /// It is written into a part of this concatenation, update or scatter.
    PartOf(NodeId),
    /// It is dear, and its readers would have computed each element about this many times.
    Repeated {
        /// How many times, rounded up.
        times: u32,
        /// Whether the readers are in more than one kernel.
        is_shared: bool,
    },
    /// Its reader has as many operations as a kernel may have.
    TooLong,
    /// Its reader has as many inputs as a kernel should have.
    TooManyInputs,
    /// Its reader has as many loops as a kernel may have.
    TooManyLoops,
    /// It holds a reduction, which no order of its reader's loops would run only once.
    LoopOrder,
    /// It holds a long reduction, which inside its reader would leave too few pieces for the threads.
    FewPieces,
    /// It is an output, and its reader does not visit each element exactly once, so cannot store it on the side.
    WantedWhole,
    /// It is reshaped, and its reader's position in it would need a division.
    ReshapeDivides,
    /// It is reshaped, and that would cut its reader's rows into slivers.
    ShortRows,
    /// It is a product that is read more than once.
    ProductShared,
    /// It is a product whose reader reduces.
    ProductReduced,
    /// It is a product whose reader does not visit each element once, in blocks.
    ProductRearranged,
    /// It is a product whose reader joined a later product.
    OtherProduct,
}

/// A word for what a node computes, or `None` if it only holds or rearranges values.
pub fn operation_name(op: &Op) -> Option<&'static str> {
    Some(match op {
        Op::Input(_) | Op::Scalar(_) | Op::Constant(_) | Op::Output(_) => return None,
        Op::Identity | Op::View(_) | Op::Reshape => return None,
        Op::Iota => "arange",
        Op::Map(op) => op.name(),
        Op::Reduce(op, _) => op.name(),
        Op::Scan(ReduceOp::Sum, _) => "cumsum",
        Op::Scan(ReduceOp::Prod, _) => "cumprod",
        Op::Scan(ReduceOp::Max | ReduceOp::ArgMax, _) => "cummax",
        Op::Scan(ReduceOp::Min | ReduceOp::ArgMin, _) => "cummin",
        Op::Sort { .. } => "sort",
        Op::Concat(_) => "cat",
        Op::Update(_) => "slice_set",
        Op::Gather(_) => "gather",
        Op::WeightedGather(_) => "weighted gather",
        Op::Scatter { .. } => "scatter",
        Op::Matmul => "matmul",
        Op::Dequantize(_) => "dequantize",
        Op::QuantizedMatmul(_) => "quantized matmul",
        Op::QuantizedGather(_) => "quantized gather",
        Op::Attention(_) => "attention",
        Op::AttentionGradient(_) => "attention gradient",
        Op::Convolution(_) => "convolution",
        Op::Host(host) => host.name,
    })
}

/// The operations among `nodes`, each once and with its count: `max, sub, exp ×2`.
pub fn summary(graph: &Graph, nodes: &[NodeId]) -> String {
    let mut counts: Vec<(&str, usize)> = Vec::new();
    for name in nodes.iter().filter_map(|&id| operation_name(&graph.nodes[id].op)) {
        match counts.iter_mut().find(|known| known.0 == name) {
            Some(known) => known.1 += 1,
            None => counts.push((name, 1)),
        }
    }
    let word = |&(name, count): &(&str, usize)| if count == 1 { name.to_string() } else { format!("{name} ×{count}") };
    if counts.is_empty() { "copy".into() } else { counts.iter().map(word).collect::<Vec<_>>().join(", ") }
}

impl StepNotes {
    /// The nodes that the step computes, each after its inputs.
    pub fn computed(&self, graph: &Graph) -> Vec<NodeId> {
        let mut seen: FxHashSet<NodeId> = self.loads.iter().map(|load| load.0).collect();
        let mut pending: Vec<NodeId> = self.stores.iter().map(|stored| stored.node).collect();
        let mut computed = Vec::new();
        while let Some(id) = pending.pop() {
            if seen.insert(id) {
                computed.push(id);
                pending.extend(&graph.nodes[id].inputs);
            }
        }
        computed.sort_unstable();
        computed
    }
}
