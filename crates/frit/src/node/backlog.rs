//! How much is pending behind a node. Past a bound it evaluates itself, so that a loop whose result is never read does
//! not eat memory.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use frit_ir::diagnostics::LIVE_BYTES;

use super::{Content, Input};

const MOST_NODES: u32 = 1 << 15;

/// A stored tensor counts as one node for this many bytes, since the graph that waits on it keeps it alive.
const BYTES_PER_NODE: usize = 32 << 10;

/// No one tensor, and no one rise in memory, counts for more. So none, however large, makes a graph evaluate.
const MOST_NODES_AT_ONCE: u32 = 1024;

/// All in nodes, or in bytes that count as nodes.
#[derive(Clone, Copy)]
pub(super) struct Backlog {
    /// The longest chain of pending nodes that ends here.
    depth: u32,
    /// All the pending nodes. A node's first user takes the count over, so that none is counted twice.
    nodes: u32,
    /// The memory that was live when it was recorded.
    memory: u32,
    /// The most that memory has risen along a chain. This catches the tensors that are counted elsewhere or are stored
    /// only later, such as each step's predictions behind a running count of the right ones.
    growth: u32,
}

pub(super) struct SharedBacklog([AtomicU32; 4]);

impl Backlog {
    const NONE: Self = Self { depth: 0, nodes: 0, memory: u32::MAX, growth: 0 };

    #[inline]
    pub fn of(content: &Content) -> Self {
        match content {
            Content::Pending(inputs) => Self::behind(inputs),
            Content::Unread(_) => Self::NONE,
            Content::Stored(outputs) => {
                let nodes = (outputs[0].buffer.byte_count() / BYTES_PER_NODE).min(MOST_NODES_AT_ONCE as usize);
                Self { nodes: nodes as u32, ..Self::NONE }
            }
        }
    }

    /// That of a new node with these inputs.
    #[inline]
    pub fn behind(inputs: &[Input]) -> Self {
        let memory = (LIVE_BYTES.load(Relaxed) / BYTES_PER_NODE as u64) as u32;
        inputs.iter().filter_map(Input::value).fold(Self { depth: 1, nodes: 1, memory, growth: 0 }, |own, input| {
            let input = input.node.backlog.take();
            let growth = (input.growth + memory).saturating_sub(input.memory).min(input.growth + MOST_NODES_AT_ONCE);
            let (depth, nodes) = (own.depth.max(input.depth + 1), own.nodes.saturating_add(input.nodes));
            Self { depth, nodes, memory, growth: own.growth.max(growth) }
        })
    }

    #[inline]
    pub fn is_too_great(self) -> bool {
        self.depth.max(self.nodes).max(self.growth) > MOST_NODES
    }

    #[inline]
    fn words(self) -> [u32; 4] {
        [self.depth, self.nodes, self.memory, self.growth]
    }
}

impl SharedBacklog {
    #[inline]
    pub fn new(backlog: Backlog) -> Self {
        Self(backlog.words().map(AtomicU32::new))
    }

    #[inline]
    pub fn get(&self) -> Backlog {
        let [depth, nodes, memory, growth] = self.0.each_ref().map(|word| word.load(Relaxed));
        Backlog { depth, nodes, memory, growth }
    }

    #[inline]
    pub fn set(&self, backlog: Backlog) {
        self.0.iter().zip(backlog.words()).for_each(|(word, value)| word.store(value, Relaxed));
    }

    /// Counts one more operation in the node itself.
    #[inline]
    pub fn lengthen(&mut self) {
        let [depth, nodes, ..] = &mut self.0;
        *depth.get_mut() += 1;
        *nodes.get_mut() += 1;
    }

    /// Two threads may both take it, which is harmless and saves an atomic exchange.
    #[inline]
    fn take(&self) -> Backlog {
        let (taken, [_, nodes, ..]) = (self.get(), &self.0);
        nodes.store(0, Relaxed);
        taken
    }
}
