//! How much is pending behind a node. Past a bound it evaluates itself, so that a loop whose result is never read does
//! not eat memory.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use frit_ir::diagnostics::LIVE_BYTES;

use super::{Content, Input, Type};

const MOST_NODES: u32 = 1 << 15;

/// A stored tensor counts as one node for this many bytes, since the graph that waits on it keeps it alive.
const BYTES_PER_NODE: usize = 32 << 10;

/// No one tensor, however large, makes its users evaluate.
const MOST_NODES_PER_TENSOR: usize = 1024;

/// How far memory may grow while a graph waits. This catches the tensors that are counted elsewhere or are stored only
/// later, such as each step's predictions behind a running count of the right ones.
const MOST_GROWTH_MEBIBYTES: u32 = 1024;

/// Storing a larger result on the mere suspicion would cost more than it could free.
const LARGEST_SUSPECT_BYTES: i64 = 16 << 20;

#[derive(Clone, Copy)]
pub(super) struct Backlog {
    /// The longest chain of pending nodes that ends here.
    depth: u32,
    /// The pending nodes. A node's first user takes this and `memory` over, so that none is counted twice.
    nodes: u32,
    /// The fewest mebibytes that were live when one of those was recorded.
    memory: u32,
}

pub(super) struct SharedBacklog([AtomicU32; 3]);

#[inline]
fn live_mebibytes() -> u32 {
    (LIVE_BYTES.load(Relaxed) >> 20) as u32
}

impl Backlog {
    const NONE: Self = Self { depth: 0, nodes: 0, memory: u32::MAX };

    #[inline]
    pub fn of(content: &Content) -> Self {
        match content {
            Content::Pending(inputs) => Self::behind(inputs),
            Content::Unread(_) => Self::NONE,
            Content::Stored(outputs) => {
                let nodes = (outputs[0].buffer.byte_count() / BYTES_PER_NODE).min(MOST_NODES_PER_TENSOR);
                Self { nodes: nodes as u32, ..Self::NONE }
            }
        }
    }

    /// That of a new node with these inputs.
    #[inline]
    pub fn behind(inputs: &[Input]) -> Self {
        let own = Self { depth: 1, nodes: 1, memory: live_mebibytes() };
        inputs.iter().filter_map(Input::value).fold(own, |total, input| {
            let Self { depth, nodes, memory } = input.node.backlog.take();
            Self {
                depth: total.depth.max(depth + 1),
                nodes: total.nodes.saturating_add(nodes),
                memory: total.memory.min(memory),
            }
        })
    }

    #[inline]
    pub fn is_too_great(self, result: &Type) -> bool {
        // Hints, since a size that is symbolic must not be asked about.
        let bytes =
            || result.shape.iter().map(|size| size.hint()).product::<i64>() * result.dtype.size_in_bytes() as i64;
        self.depth.max(self.nodes) > MOST_NODES
            || live_mebibytes().saturating_sub(self.memory) > MOST_GROWTH_MEBIBYTES && bytes() <= LARGEST_SUSPECT_BYTES
    }
}

impl SharedBacklog {
    #[inline]
    pub fn new(Backlog { depth, nodes, memory }: Backlog) -> Self {
        Self([depth, nodes, memory].map(AtomicU32::new))
    }

    #[inline]
    pub fn get(&self) -> Backlog {
        let [depth, nodes, memory] = &self.0;
        Backlog { depth: depth.load(Relaxed), nodes: nodes.load(Relaxed), memory: memory.load(Relaxed) }
    }

    #[inline]
    pub fn set(&self, new: Backlog) {
        let [depth, nodes, memory] = &self.0;
        depth.store(new.depth, Relaxed);
        nodes.store(new.nodes, Relaxed);
        memory.store(new.memory, Relaxed);
    }

    /// Counts one more operation in the node itself.
    #[inline]
    pub fn lengthen(&mut self) {
        let [depth, nodes, _] = &mut self.0;
        *depth.get_mut() += 1;
        *nodes.get_mut() += 1;
    }

    /// Two threads may both take it, which is harmless and saves an atomic exchange.
    #[inline]
    fn take(&self) -> Backlog {
        let [_, nodes, memory] = &self.0;
        let taken = self.get();
        nodes.store(Backlog::NONE.nodes, Relaxed);
        memory.store(Backlog::NONE.memory, Relaxed);
        taken
    }
}
