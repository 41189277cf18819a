//! Decides which nodes are stored, and gathers the rest into loop nests.
//!
//! Nodes are visited from the outputs back, so each knows all its uses: which nests need it, and at which positions.
//! It is then computed inside those nests, or stored by one of them on the side, or given a nest of its own.

mod cost;
mod fit;
mod nest;

use std::mem;

use frit_ir::backend::Capabilities;
use frit_ir::dim::element_count;
use frit_ir::graph::{Graph, NodeId, Op};
use frit_ir::notes::{Cut, Stored};
use frit_ir::plan::Region;
use frit_ir::{Layout, View};
use smallvec::{SmallVec, smallvec};

use self::nest::{MOST_USES, OUTPUT_SCOPE, Write};
pub(crate) use self::nest::{Nest, Use, UseId};
use crate::affine::{Affine, Index, address, through_broadcast, through_view};
use crate::storage::Storage;

/// How far back to look for an equal use, so that a node with thousands of users costs linear time.
const RECENT_USES: usize = 32;

pub(crate) enum Launch {
    Nest(Nest),
    /// A node that the back end has a kernel of its own for.
    Whole(NodeId),
}

/// Gives the launches in the order in which they run, and places every node that they read or write.
pub(crate) fn fuse(graph: &Graph, storage: &mut Storage, capabilities: Capabilities) -> Vec<Launch> {
    let costs = cost::estimate(graph, storage);
    let demands = graph.nodes.iter().map(|_| Demand::default()).collect();
    let mut fuser = Fuser { graph, storage, capabilities, costs, demands, launches: Vec::new(), aliases: Vec::new() };
    graph.outputs.iter().for_each(|&output| fuser.demands[output].stored = Some(Cut::Wanted));
    (0..graph.nodes.len()).rev().for_each(|id| fuser.visit(id));
    fuser.aliases.iter().rev().for_each(|&alias| fuser.storage.alias(graph, alias));
    fuser.launches.reverse();
    fuser.launches
}

/// The position of a launch while they are in reverse: a greater one runs earlier.
type LaunchId = usize;

/// What a node's users need from it.
#[derive(Default)]
struct Demand {
    uses: SmallVec<[(LaunchId, UseId); 2]>,
    /// Why something needs it in a buffer, if anything does.
    stored: Option<Cut>,
    /// The first launch to read that buffer.
    first_reader: Option<LaunchId>,
}

impl Demand {
    fn store(&mut self, cut: Cut, reader: Option<LaunchId>) {
        // A reader's reason says more than that the node is an output.
        if cut != Cut::Wanted || self.stored.is_none() {
            self.stored = Some(cut);
        }
        self.first_reader = self.first_reader.max(reader);
    }
}

struct Fuser<'a> {
    graph: &'a Graph,
    storage: &'a mut Storage,
    capabilities: Capabilities,
    costs: Vec<cost::Cost>,
    demands: Vec<Demand>,
    launches: Vec<Launch>,
    /// Views that will lie in the buffer of a source that has yet to be visited.
    aliases: Vec<NodeId>,
}

impl Fuser<'_> {
    fn visit(&mut self, id: NodeId) {
        let node = &self.graph.nodes[id];
        let demand = mem::take(&mut self.demands[id]);
        let whole = || Layout::row_major(&node.shape);
        match &node.op {
            Op::Input(_) | Op::Output(_) => {}
            Op::Identity => unreachable!("`simplify` removes it"),
            Op::View(_) | Op::Reshape if self.storage.is_stored(id) => {}
            Op::View(_) | Op::Reshape => self.visit_view(id, demand),
            Op::Map(_) | Op::Reduce(..) => self.visit_computation(id, demand),
            Op::Scalar(_) | Op::Constant(_) | Op::Iota => {
                demand.uses.iter().for_each(|&used| self.compute(used));
                if let Some(cut) = demand.stored {
                    self.store_alone(id, cut);
                }
            }
            Op::Concat(axis) => {
                let (whole, mut start) = (self.storage.region(id).layout.clone(), node.shape[*axis]);
                for (position, &source) in node.inputs.iter().enumerate().rev() {
                    let shape = &self.graph.nodes[source].shape;
                    start = start - shape[*axis];
                    if !self.storage.is_in_place(id, position) {
                        let part = whole.viewed(&View::shifted(shape.len(), *axis, start), shape);
                        self.write_all(id, &part, source, Cut::PartOf(id));
                    }
                }
            }
            Op::Update(view) => {
                let part = whole().viewed(view, &self.graph.nodes[node.inputs[1]].shape);
                self.write_all(id, &part, node.inputs[1], Cut::PartOf(id));
                self.write_all(id, &whole(), node.inputs[0], Cut::PartOf(id));
            }
            Op::Scatter { .. } => {
                self.launch_whole(id, &node.inputs[1..]);
                self.write_all(id, &whole(), node.inputs[0], Cut::PartOf(id));
            }
            Op::Scan(..) | Op::Sort { .. } | Op::Gather(_) | Op::Host(_) => self.launch_whole(id, &node.inputs),
            Op::Matmul | Op::Convolution(_) | Op::WeightedGather(_) => self.launch_whole(id, &node.inputs),
            Op::Dequantize(_) | Op::QuantizedMatmul(_) | Op::QuantizedGather(_) => self.launch_whole(id, &node.inputs),
            Op::Attention(_) | Op::AttentionGradient(_) => self.launch_whole(id, &node.inputs),
        }
    }

    fn visit_view(&mut self, id: NodeId, mut demand: Demand) {
        let node = &self.graph.nodes[id];
        let (source_id, source) = (node.inputs[0], &self.graph.nodes[node.inputs[0]]);
        let ends_long_chain = self.costs[id].ends_long_chain;
        for (launch, used) in mem::take(&mut demand.uses) {
            let nest = self.nest(launch);
            let index = match &node.op {
                // Views are free, so they go on well past the point at which arithmetic is cut.
                _ if nest.uses.len() > 2 * MOST_USES || ends_long_chain => Err(Cut::TooLong),
                Op::View(view) => Ok(through_view(&nest.uses[used].index, view)),
                _ => nest.through_reshape(used, &node.shape, &source.shape),
            };
            match index {
                Ok(index) => {
                    let scope = nest.uses[used].scope;
                    let operand = self.request(launch, source_id, index, scope);
                    self.nest(launch).compute_from(used, smallvec![operand]);
                }
                Err(cut) => demand.store(cut, Some(launch)),
            }
        }
        let Some(cut) = demand.stored else { return };
        match &node.op {
            // A part of something computed is cheaper to store than the whole.
            Op::View(view) if element_count(&node.shape) < element_count(&source.shape) => {
                self.storage.store(self.graph, id);
                self.write(id, &Layout::row_major(&node.shape), source_id, view, cut);
            }
            // Looping over the source's shape needs no division, and the result is row-major in both shapes.
            Op::Reshape if self.storage.is_stored(source_id) || matches!(source.op, Op::View(_)) => {
                self.storage.store(self.graph, id);
                self.write_all(id, &Layout::row_major(&source.shape), source_id, cut);
            }
            _ => {
                self.aliases.push(id);
                self.demands[source_id].store(cut, demand.first_reader);
            }
        }
    }

    fn visit_computation(&mut self, id: NodeId, demand: Demand) {
        let Some(cut) = demand.stored.or_else(|| self.fit_in_every_use(id, &demand).err()) else {
            return demand.uses.iter().for_each(|&used| self.compute(used));
        };
        match self.side_output(id, &demand) {
            Ok((launch, write)) => {
                let shape = &self.graph.nodes[id].shape;
                self.storage.store(self.graph, id);
                self.nest(launch).writes.push(write);
                self.note(launch, &Layout::row_major(shape), id, &View::identity(shape.len()), cut);
                demand.uses.iter().filter(|used| used.0 == launch).for_each(|&used| self.compute(used));
            }
            // Being an output does not keep a node out of its reader, so the reason is why that could not store it.
            Err(refusal) => self.store_alone(id, if cut == Cut::Wanted { refusal } else { cut }),
        }
    }

    /// Computes a use inside its nest, which makes uses of its inputs.
    fn compute(&mut self, (launch, used): (LaunchId, UseId)) {
        let nodes = &self.graph.nodes;
        let nest = self.nest(launch);
        let Use { node, mut scope, .. } = nest.uses[used];
        let mut index = nest.uses[used].index.clone();
        if let Op::Reduce(_, reduced) = nodes[node].op {
            let (axis, body) = nest.open_reduction(used, nodes[nodes[node].inputs[0]].shape[reduced]);
            (index[reduced], scope) = (Affine::axis(axis), body);
        }
        let request =
            |&input: &NodeId| self.request(launch, input, through_broadcast(&index, &nodes[input].shape), scope);
        let operands = nodes[node].inputs.iter().map(request).collect();
        self.nest(launch).compute_from(used, operands);
    }

    fn request(&mut self, launch: LaunchId, node: NodeId, index: Index, scope: usize) -> UseId {
        let Launch::Nest(nest) = &mut self.launches[launch] else { unreachable!("only nests have uses") };
        let (uses, scope) = (&mut self.demands[node].uses, nest.home(scope, &index));
        let mut known = uses.iter().rev().take(RECENT_USES).filter(|used| used.0 == launch).map(|used| used.1);
        known.find(|&used| nest.uses[used].scope == scope && nest.uses[used].index == index).unwrap_or_else(|| {
            nest.uses.push(Use { node, index, scope, operands: None, reduced: None });
            uses.push((launch, nest.uses.len() - 1));
            nest.uses.len() - 1
        })
    }

    fn store_alone(&mut self, id: NodeId, cut: Cut) {
        let shape = &self.graph.nodes[id].shape;
        self.storage.store(self.graph, id);
        if element_count(shape) != 0 {
            let result = self.write_all(id, &Layout::row_major(shape), id, cut);
            self.compute(result);
        }
    }

    /// Starts a nest that writes a view of `source` to `layout` in the buffer of `target`.
    fn write(&mut self, target: NodeId, layout: &Layout, source: NodeId, view: &View, cut: Cut) -> (LaunchId, UseId) {
        let (nest, index) = Nest::over(&layout.shape, self.graph.nodes[target].origin);
        let launch = self.launches.len();
        self.launches.push(Launch::Nest(nest));
        let value = self.request(launch, source, through_view(&index, view), OUTPUT_SCOPE);
        self.nest(launch).writes.push(Write { target, address: address(&index, layout), value });
        self.note(launch, layout, source, view, cut);
        (launch, value)
    }

    /// Says what the latest write of a nest stands for.
    fn note(&mut self, launch: LaunchId, layout: &Layout, node: NodeId, view: &View, cut: Cut) {
        if self.capabilities.wants_notes {
            let target = self.nest(launch).writes.last().expect("a write comes before its note").target;
            let region = Region { layout: layout.clone(), ..*self.storage.region(target) };
            self.nest(launch).stores.push(Stored { node, port: 0, view: view.clone(), region, cut });
        }
    }

    fn write_all(&mut self, target: NodeId, layout: &Layout, source: NodeId, cut: Cut) -> (LaunchId, UseId) {
        self.write(target, layout, source, &View::identity(layout.shape.len()), cut)
    }

    fn launch_whole(&mut self, id: NodeId, operands: &[NodeId]) {
        self.launches.push(Launch::Whole(id));
        let reader = Some(self.launches.len() - 1);
        operands.iter().for_each(|&operand| self.demands[operand].store(Cut::OperandOf(id), reader));
    }

    fn nest(&mut self, launch: LaunchId) -> &mut Nest {
        let Launch::Nest(nest) = &mut self.launches[launch] else { unreachable!("only nests have uses") };
        nest
    }
}
