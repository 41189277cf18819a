//! What it would cost to compute each node again instead of storing it.

use frit_ir::dim::element_count;
use frit_ir::graph::{Graph, Op};

use crate::storage::Storage;

/// Reading a buffer as large as the result, in units of one simple instruction.
const LOAD: u32 = 2;

/// A value is worth computing twice up to the cost of writing it once and reading it back.
const CHEAP: u32 = 2 * LOAD;

/// Views in a row cost nothing to run, but every nest that reads one would have to go back through them all.
const LONGEST_CHAIN: u8 = 16;

#[derive(Clone, Copy, Default)]
pub(super) struct Cost {
    /// For each element, counting back to stored nodes.
    instructions: u32,
    /// Whether it is a reduction, or follows one element for element. Such a node is never computed twice.
    pub holds_reduction: bool,
    /// How many views and reshapes in a row end here, counting back to a stored node.
    chain: u8,
    /// Whether it is a reshape that is stored to keep that number down.
    pub ends_long_chain: bool,
}

impl Cost {
    pub fn is_cheap(self) -> bool {
        !self.holds_reduction && self.instructions <= CHEAP
    }
}

pub(super) fn estimate(graph: &Graph, storage: &Storage) -> Vec<Cost> {
    let mut costs: Vec<Cost> = Vec::with_capacity(graph.nodes.len());
    for (id, node) in graph.nodes.iter().enumerate() {
        let mut cost = Cost::default();
        match node.op {
            _ if storage.is_stored(id) => cost.instructions = LOAD,
            Op::Reduce(..) => cost.holds_reduction = true,
            _ => {
                cost.instructions = if let Op::Map(op) = node.op { op.cost() } else { 0 };
                // An input that is broadcast is small, and is judged by itself.
                let count = element_count(&node.shape);
                for &input in node.inputs.iter().filter(|&&input| element_count(&graph.nodes[input].shape) >= count) {
                    cost.instructions = cost.instructions.saturating_add(costs[input].instructions);
                    cost.holds_reduction |= costs[input].holds_reduction;
                }
            }
        }
        if matches!(node.op, Op::View(_) | Op::Reshape) && !storage.is_stored(id) {
            let chain = costs[node.inputs[0]].chain.saturating_add(1);
            cost.ends_long_chain = chain >= LONGEST_CHAIN && matches!(node.op, Op::Reshape);
            cost.chain = if cost.ends_long_chain { 0 } else { chain };
        }
        costs.push(cost);
    }
    costs
}
