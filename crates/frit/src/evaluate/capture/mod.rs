//! A flat copy of the pending graph behind some roots, with what to store and what may be overwritten.
//!
//! Both follow from reference counts. A node *survives* if something outside the graph holds it, or a node that
//! survives and stays pending or keeps its recipe reads it. A stored node that does not survive is donated to the plan.

mod claim;

use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use frit_ir::backend::Buffer;
use frit_ir::graph::Op;
use frit_ir::host::Closure;
use frit_ir::{DType, Layout, Result};

pub(super) use self::claim::Claim;
use super::encode::Key;
use super::unsettled;
use crate::device::{DeviceId, Runtime};
use crate::node::{Content, Input, Link, Node, Stored, Type, Value};

/// Which nodes an evaluation stores.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Outputs {
    RootsOnly,
    /// Also those that will outlive it and are likely to be needed again.
    AlsoWanted,
}

pub(super) struct Entry {
    pub node: Arc<Node>,
    /// Its inputs among the capture's edges.
    edges: Range<u32>,
    /// How many references to it come from inside the graph.
    readers: u32,
    is_pending: bool,
    is_sorted: bool,
    is_held: bool,
    survives: bool,
    pub is_output: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Edge {
    Output { entry: u32, port: u8 },
    Scalar { slot: u32, dtype: DType },
}

/// Where a stored tensor lies in its buffer, and whether the plan may overwrite it.
pub(super) struct Argument {
    pub layout: Layout<i64>,
    pub donated: bool,
    dtype: DType,
    device: Option<DeviceId>,
}

#[derive(Default)]
pub(crate) struct Capture {
    pub(super) entries: Vec<Entry>,
    edges: Vec<Edge>,
    /// The entries, each after its inputs.
    pub(super) order: Vec<u32>,
    /// One for each output of each stored entry, in that order.
    pub(super) arguments: Vec<Argument>,
    pub buffers: Vec<Buffer>,
    /// Those of the edges, and then one for each constant and each link of a tail, in that order.
    pub scalars: Vec<u64>,
    /// How many of those belong to edges.
    pub(super) edge_scalars: usize,
    pub(super) key: Key,
    /// For sorting: the entries on the way down, and which edge of each comes next.
    stack: Vec<(u32, u32)>,
    /// One for each host node, in that order.
    pub functions: Vec<Closure>,
    pub(super) unread: Vec<Arc<Node>>,
    /// Whether it computes values in `Var`s that its roots do not need.
    pub(super) has_bystanders: bool,
}

impl Entry {
    /// `None` unless it was pending when it was captured.
    pub fn op(&self) -> Option<&Op> {
        self.node.op.as_ref().filter(|_| self.is_pending)
    }

    pub fn tail(&self) -> &[Link] {
        if self.is_pending { &self.node.tail } else { &[] }
    }

    fn edges(&self) -> Range<usize> {
        self.edges.start as usize..self.edges.end as usize
    }
}

impl Edge {
    fn entry(&self) -> Option<usize> {
        if let Self::Output { entry, .. } = self { Some(*entry as usize) } else { None }
    }
}

impl Capture {
    /// Finds every node. False if another thread has claimed one.
    fn discover(&mut self, roots: &[&Value], outputs: Outputs, serial: u32) -> bool {
        for root in roots {
            let position = self.position_of(&root.node, serial);
            self.entries[position].is_output = true;
        }
        if !self.explore(0, serial) {
            return false;
        }
        let needed = self.entries.len();
        if outputs == Outputs::AlsoWanted {
            for node in unsettled::beside(|node| self.known_position(node, serial).is_some()) {
                let position = self.position_of(&node, serial);
                (self.entries[position].is_output, self.has_bystanders) = (true, true);
            }
        }
        self.explore(needed, serial)
    }

    /// Adds all that is behind the entries from `next` on.
    fn explore(&mut self, mut next: usize, serial: u32) -> bool {
        while let Some(node) = self.entries.get(next).map(|entry| entry.node.clone()) {
            if node.running.load(Relaxed) {
                return false;
            }
            if let Content::Pending(inputs) = &*node.content() {
                let first = self.edges.len() as u32;
                inputs.iter().for_each(|input| self.add_edge(input, serial));
                (self.entries[next].edges, self.entries[next].is_pending) = (first..self.edges.len() as u32, true);
            }
            next += 1;
        }
        true
    }

    fn add_edge(&mut self, input: &Input, serial: u32) {
        let edge = match *input {
            Input::Value(Value { ref node, port }) => {
                let entry = self.position_of(node, serial);
                self.entries[entry].readers += 1;
                Edge::Output { entry: entry as u32, port }
            }
            Input::Scalar(bits, dtype) => {
                self.scalars.push(bits);
                Edge::Scalar { slot: self.scalars.len() as u32 - 1, dtype }
            }
        };
        self.edges.push(edge);
    }

    fn known_position(&self, node: &Arc<Node>, serial: u32) -> Option<usize> {
        let mark = node.mark.load(Relaxed);
        let position = mark as u32 as usize;
        // The second test covers a serial number that has come round again.
        let is_here = |entry: &Entry| Arc::ptr_eq(&entry.node, node);
        (mark >> 32 == u64::from(serial) && self.entries.get(position).is_some_and(is_here)).then_some(position)
    }

    fn position_of(&mut self, node: &Arc<Node>, serial: u32) -> usize {
        if let Some(position) = self.known_position(node, serial) {
            return position;
        }
        node.mark.store(u64::from(serial) << 32 | self.entries.len() as u64, Relaxed);
        let [is_pending, is_sorted, is_held, survives, is_output] = [false; 5];
        self.entries.push(Entry {
            node: node.clone(),
            edges: 0..0,
            readers: 0,
            is_pending,
            is_sorted,
            is_held,
            survives,
            is_output,
        });
        self.entries.len() - 1
    }

    /// Depth first from the roots, which keeps each value close to its uses.
    fn sort(&mut self) {
        for root in 0..self.entries.len() {
            if self.entries[root].is_output {
                self.descend(root);
            }
            while let Some((position, next)) = self.stack.last_mut() {
                let edge = (*next < self.entries[*position as usize].edges.end).then(|| self.edges[*next as usize]);
                *next += 1;
                match edge {
                    Some(edge) => edge.entry().into_iter().for_each(|input| self.descend(input)),
                    None => self.order.extend(self.stack.pop().map(|done| done.0)),
                }
            }
        }
    }

    fn descend(&mut self, position: usize) {
        let entry = &mut self.entries[position];
        if !mem::replace(&mut entry.is_sorted, true) {
            self.stack.push((position as u32, entry.edges.start));
        }
    }

    fn choose_outputs(&mut self, outputs: Outputs) {
        for &position in self.order.iter().rev() {
            let is_quantized = self.is_quantized(position as usize);
            let entry = &mut self.entries[position as usize];
            entry.is_held = Arc::strong_count(&entry.node) > entry.readers as usize + 1;
            entry.survives |= entry.is_held;
            // A plan stores these anyway, and they are dear to compute again.
            let is_dear = matches!(
                entry.op(),
                Some(
                    Op::Matmul
                        | Op::Convolution(_)
                        | Op::Attention(_)
                        | Op::AttentionGradient(_)
                        | Op::Sort { .. }
                        | Op::Host(_)
                )
            );
            let is_wanted = is_dear || entry.node.wanted.load(Relaxed) && !is_quantized;
            entry.is_output |= entry.survives && is_wanted && outputs == Outputs::AlsoWanted;
            entry.is_output &= entry.is_pending;
            let keeps_recipe = || entry.node.history.as_ref().is_some_and(|history| history.wants_recipe());
            if entry.survives && (!entry.is_output || keeps_recipe()) {
                let inputs = self.edges[entry.edges()].iter().filter_map(Edge::entry);
                inputs.for_each(|input| self.entries[input].survives = true);
            }
        }
    }

    /// Whether an entry is a quantized tensor or its transpose, which storing would turn into all its floats.
    fn is_quantized(&self, position: usize) -> bool {
        let entry = &self.entries[position];
        let source = match entry.op() {
            Some(Op::View(_)) => self.inputs(entry)[0].entry().map_or(entry, |source| &self.entries[source]),
            _ => entry,
        };
        matches!(source.op(), Some(Op::Dequantize(_)))
    }

    fn gather_arguments(&mut self) {
        self.edge_scalars = self.scalars.len();
        for entry in self.order.iter().map(|&position| &self.entries[position as usize]) {
            if let Some(op) = entry.op() {
                match op {
                    Op::Constant(bits) => self.scalars.push(*bits),
                    Op::Host(host) => self.functions.push(host.function(&[]).clone()),
                    _ => self.scalars.extend(entry.tail().iter().map(|link| link.bits)),
                }
                continue;
            }
            let Content::Stored(outputs) = &*entry.node.content() else {
                let layout = Layout::stored(&entry.node.outputs[0].shape);
                self.arguments.push(Argument {
                    layout,
                    donated: false,
                    dtype: entry.node.outputs[0].dtype,
                    device: None,
                });
                self.unread.push(entry.node.clone());
                continue;
            };
            for (stored @ Stored { buffer, layout, device }, &Type { dtype, .. }) in
                outputs.iter().zip(&entry.node.outputs)
            {
                let donated = !entry.survives && Arc::strong_count(buffer) == 1 && stored.fills_buffer(dtype);
                self.arguments.push(Argument { layout: layout.clone(), donated, dtype, device: Some(*device) });
                self.buffers.push(buffer.clone());
            }
        }
    }

    /// Copies over the arguments that are on no device of their own, and happen to be stored on another.
    pub(super) fn move_to(&mut self, runtime: &Runtime) -> Result<()> {
        for (argument, buffer) in self.arguments.iter_mut().zip(&mut self.buffers) {
            if let Some(device) = argument.device.filter(|&device| device != runtime.device) {
                let source = Stored { buffer: buffer.clone(), layout: argument.layout.clone(), device };
                Stored { buffer: *buffer, layout: argument.layout, .. } = runtime.copy_of(&source, argument.dtype)?;
            }
        }
        Ok(())
    }

    pub(super) fn inputs(&self, entry: &Entry) -> &[Edge] {
        &self.edges[entry.edges()]
    }

    /// The nodes that the plan stores, in the order of its outputs.
    pub(super) fn outputs(&self) -> impl Iterator<Item = &Node> {
        let entries = self.order.iter().map(|&position| &self.entries[position as usize]);
        entries.filter(|entry| entry.is_output).map(|entry| &*entry.node)
    }
}
