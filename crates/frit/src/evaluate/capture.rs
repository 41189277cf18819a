//! A flat copy of the pending graph behind some roots, with what to store and what may be overwritten.
//!
//! Both follow from reference counts. A node *survives* if something outside the graph holds it, or a pending node that
//! survives reads it. A stored node that does not survive is donated to the plan. Every path to it from outside then
//! goes through an output, so the outputs are claimed, and another thread that meets a claimed node waits for it.

use std::hash::{Hash, Hasher};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use frit_ir::backend::Buffer;
use frit_ir::graph::{self, Graph, Input, NodeId, Op};
use frit_ir::{Layout, dim};
use smallvec::{SmallVec, smallvec};

use crate::node::{Content, Node, Stored, Type, Value};

struct Lock {
    captures: u32,
    waiting: usize,
}

static LOCK: Mutex<Lock> = Mutex::new(Lock { captures: 0, waiting: 0 });
static RELEASED: Condvar = Condvar::new();

fn lock() -> MutexGuard<'static, Lock> {
    LOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Which nodes an evaluation stores.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Outputs {
    RootsOnly,
    /// Also those that will outlive it and are likely to be needed again.
    AlsoWanted,
}

struct Entry {
    node: Arc<Node>,
    /// `None` unless it is pending.
    op: Option<Op>,
    /// An entry and one of its outputs, each.
    inputs: SmallVec<[(u32, u32); 3]>,
    /// How many references to it come from inside the graph.
    readers: usize,
    survives: bool,
    is_output: bool,
    /// Its first output's position in the graph.
    id: NodeId,
}

#[derive(Default)]
pub(crate) struct Capture {
    entries: Vec<Entry>,
    /// The entries, each after its inputs.
    order: Vec<usize>,
    inputs: Vec<Input>,
    pub buffers: Vec<Buffer>,
    pub scalars: Vec<u64>,
    unread: Vec<Arc<Node>>,
    claimed: bool,
}

/// All that a plan depends on, with the sizes apart so that they can be symbolic.
#[derive(Default)]
pub(super) struct Key {
    pub structure: Vec<u64>,
    pub sizes: Vec<i64>,
}

impl Capture {
    /// Captures the graph in order to run it. Fails with the nodes that must first be read from their files.
    pub fn claim(roots: &[&Value], outputs: Outputs) -> Result<Self, Vec<Arc<Node>>> {
        let (mut capture, lock) = Self::locked(roots, outputs);
        if !capture.unread.is_empty() {
            return Err(std::mem::take(&mut capture.unread));
        }
        for entry in capture.entries.iter().filter(|entry| entry.op.is_some()) {
            entry.node.running.store(entry.is_output, Relaxed);
        }
        // What the user holds is not stored the first time, since it is usually just a name for a step on the way.
        let is_worth_storing = |entry: &&Entry| !matches!(entry.op, Some(Op::Constant(_) | Op::Iota));
        for entry in capture.entries.iter().filter(|entry| entry.is_held()).filter(is_worth_storing) {
            entry.node.wanted.store(true, Relaxed);
        }
        drop(lock);
        capture.claimed = true;
        Ok(capture)
    }

    /// Captures the graph in order to look at it.
    pub fn inspect(roots: &[&Value]) -> Self {
        Self::locked(roots, Outputs::AlsoWanted).0
    }

    fn locked(roots: &[&Value], outputs: Outputs) -> (Self, MutexGuard<'static, Lock>) {
        let mut lock = lock();
        loop {
            lock.captures = lock.captures.wrapping_add(1);
            let mut capture = Self::default();
            if capture.discover(roots, lock.captures) {
                capture.sort();
                capture.choose_outputs(outputs);
                capture.gather_arguments();
                return (capture, lock);
            }
            drop(capture);
            lock.waiting += 1;
            lock = RELEASED.wait(lock).unwrap_or_else(PoisonError::into_inner);
            lock.waiting -= 1;
        }
    }

    /// Finds every node. False if another thread has claimed one.
    fn discover(&mut self, roots: &[&Value], serial: u32) -> bool {
        let mut found: Vec<Entry> = Vec::with_capacity(64);
        let position_of = |node: &Arc<Node>, found: &mut Vec<Entry>| {
            let mark = node.mark.load(Relaxed);
            let position = mark as u32 as usize;
            // The second test covers a serial number that has come round again.
            if mark >> 32 == u64::from(serial)
                && found.get(position).is_some_and(|entry| Arc::ptr_eq(&entry.node, node))
            {
                return position;
            }
            node.mark.store(u64::from(serial) << 32 | found.len() as u64, Relaxed);
            let (node, inputs) = (node.clone(), SmallVec::new());
            found.push(Entry { node, op: None, inputs, readers: 0, survives: false, is_output: false, id: 0 });
            found.len() - 1
        };
        for root in roots {
            let position = position_of(&root.node, &mut found);
            found[position].is_output = true;
        }
        let mut next = 0;
        while let Some(node) = found.get(next).map(|entry| entry.node.clone()) {
            if node.running.load(Relaxed) {
                return false;
            }
            if let Content::Pending(op, inputs) = &*node.content() {
                found[next].op = Some(op.clone());
                for input in inputs {
                    let position = position_of(&input.node, &mut found);
                    found[position].readers += 1;
                    found[next].inputs.push((position as u32, input.port as u32));
                }
            }
            next += 1;
        }
        self.entries = found;
        true
    }

    /// Depth first from the roots, which keeps each value close to its uses.
    fn sort(&mut self) {
        let mut seen = vec![false; self.entries.len()];
        let roots = self.entries.iter().take_while(|entry| entry.is_output).count();
        let mut stack: Vec<(usize, bool)> = (0..roots).rev().map(|root| (root, false)).collect();
        let mut next_id = 0;
        self.order.reserve(seen.len());
        while let Some((position, inputs_done)) = stack.pop() {
            let entry = &mut self.entries[position];
            if inputs_done {
                self.order.push(position);
                entry.id = next_id;
                next_id += entry.node.outputs.len();
            } else if !std::mem::replace(&mut seen[position], true) {
                stack.push((position, true));
                stack.extend(entry.inputs.iter().rev().map(|&(input, _)| (input as usize, false)));
            }
        }
    }

    fn choose_outputs(&mut self, outputs: Outputs) {
        for &position in self.order.iter().rev() {
            let entry = &mut self.entries[position];
            entry.survives |= entry.is_held();
            // A plan stores these anyway, and they are dear to compute again.
            let is_dear = matches!(entry.op, Some(Op::Matmul | Op::Attention(_) | Op::Sort { .. }));
            let is_wanted = is_dear || entry.node.wanted.load(Relaxed);
            entry.is_output |= entry.survives && is_wanted && outputs == Outputs::AlsoWanted;
            entry.is_output &= entry.op.is_some();
            if entry.survives && !entry.is_output {
                entry.inputs.clone().iter().for_each(|&(input, _)| self.entries[input as usize].survives = true);
            }
        }
    }

    fn gather_arguments(&mut self) {
        for &position in &self.order {
            let entry = &mut self.entries[position];
            if let Some(op) = &mut entry.op {
                if let Op::Constant(bits) = *op {
                    *op = Op::Scalar(self.scalars.len());
                    self.scalars.push(bits);
                }
                continue;
            }
            let Content::Stored(outputs) = &*entry.node.content() else {
                let layout = Layout::row_major(&entry.node.outputs[0].shape);
                self.inputs.push(Input { index: self.inputs.len(), layout, donated: false });
                self.unread.push(entry.node.clone());
                continue;
            };
            for (Stored { buffer, layout }, Type { dtype, shape }) in outputs.iter().zip(&entry.node.outputs) {
                let layout = layout.to_dims();
                let donated = !entry.survives
                    && Arc::strong_count(buffer) == 1
                    && dim::element_count(shape) * dtype.size_in_bytes() as i64 == buffer.byte_count() as i64;
                self.inputs.push(Input { index: self.inputs.len(), layout, donated });
                self.buffers.push(buffer.clone());
            }
        }
    }

    fn ordered(&self) -> impl Iterator<Item = &Entry> {
        self.order.iter().map(|&position| &self.entries[position])
    }

    /// The nodes that the plan stores, in the order of its outputs.
    pub fn outputs(&self) -> impl Iterator<Item = &Node> {
        self.ordered().filter(|entry| entry.is_output).map(|entry| &*entry.node)
    }

    fn input_ids(&self, entry: &Entry) -> impl Iterator<Item = NodeId> {
        entry.inputs.iter().map(|&(input, port)| self.entries[input as usize].id + port as usize)
    }

    /// The sizes come in the order of [`Self::graph`]: for each node, those of its op and then its shape.
    pub(super) fn key(&self) -> Key {
        let count = self.entries.len();
        let mut key = Key { structure: Vec::with_capacity(8 * count), sizes: Vec::with_capacity(6 * count) };
        let mut inputs = self.inputs.iter();
        for entry in self.ordered() {
            key.write_usize(entry.inputs.len() << 8 | entry.node.outputs.len() << 2 | usize::from(entry.is_output));
            self.input_ids(entry).for_each(|id| key.write_usize(id));
            entry.op.hash(&mut key);
            for Type { dtype, shape } in &entry.node.outputs {
                if entry.op.is_none() {
                    inputs.next().hash(&mut key);
                }
                (dtype, shape).hash(&mut key);
            }
        }
        key
    }

    pub fn graph(&self) -> Graph {
        let mut graph = Graph::default();
        let mut stored = self.inputs.iter().map(|input| Op::Input(Box::new(input.clone())));
        for entry in self.ordered() {
            for (port, Type { dtype, shape }) in entry.node.outputs.iter().cloned().enumerate() {
                let (op, inputs) = match &entry.op {
                    None => (stored.next().expect("each stored output is an input"), smallvec![]),
                    Some(op) if port == 0 => (op.clone(), self.input_ids(entry).collect()),
                    Some(_) => (Op::Output(port), smallvec![entry.id]),
                };
                graph.outputs.extend(entry.is_output.then_some(graph.nodes.len()));
                graph.nodes.push(graph::Node { op, inputs, dtype, shape, origin: entry.node.origin });
            }
        }
        graph
    }
}

impl Entry {
    /// Whether anything holds the node besides its readers in the graph and this entry.
    fn is_held(&self) -> bool {
        Arc::strong_count(&self.node) > self.readers + 1
    }
}

/// Gives up the claims, whether the run succeeded, failed or panicked.
impl Drop for Capture {
    fn drop(&mut self) {
        if self.claimed {
            let lock = lock();
            self.outputs().for_each(|node| node.running.store(false, Relaxed));
            if lock.waiting > 0 {
                RELEASED.notify_all();
            }
        }
    }
}

/// Keeps what it is fed, so that a derived `Hash` serves as an encoding.
impl Hasher for Key {
    fn write(&mut self, bytes: &[u8]) {
        self.structure.extend(bytes.iter().map(|&byte| u64::from(byte)));
    }

    fn write_usize(&mut self, word: usize) {
        self.structure.push(word as u64);
    }

    fn write_i64(&mut self, size: i64) {
        self.sizes.push(size);
    }

    fn finish(&self) -> u64 {
        unreachable!("a key is compared in full")
    }
}
