//! Decides which nodes are stored, and gathers the rest into loop nests.
//!
//! Nodes are visited from the outputs back, so each knows all its uses: which nests need it, and at which positions.
//! It is then computed inside those nests, or stored by one of them on the side, or given a nest of its own.

mod cost;
mod nest;

use std::mem;

use frit_ir::backend::Capabilities;
use frit_ir::dim::element_count;
use frit_ir::graph::{Graph, NodeId, Op};
use frit_ir::{Dim, Layout, View};
use smallvec::{SmallVec, smallvec};

pub(crate) use self::nest::{Nest, Use, UseId};
use self::nest::{OUTPUT_SCOPE, Write};
use crate::affine::{Affine, Index, address, axes_of, through_broadcast, through_view};
use crate::storage::Storage;

/// Longer expressions are cut, which bounds the time and the stack that one kernel takes to compile.
const MOST_USES_IN_A_NEST: usize = 256;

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
    graph.outputs.iter().for_each(|&output| fuser.demands[output].stored = true);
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
    /// Whether something needs it in a buffer.
    stored: bool,
    /// The first launch to read that buffer.
    first_reader: Option<LaunchId>,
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
        let part = |view: &View, source: NodeId| whole().viewed(view, &self.graph.nodes[source].shape);
        match &node.op {
            Op::Input(_) | Op::Output(_) => {}
            Op::Identity => unreachable!("`simplify` removes it"),
            Op::View(_) | Op::Reshape if self.storage.is_stored(id) => {}
            Op::View(_) | Op::Reshape => self.visit_view(id, demand),
            Op::Map(_) | Op::Reduce(..) => self.visit_computation(id, demand),
            Op::Scalar(_) | Op::Constant(_) | Op::Iota => {
                demand.uses.iter().for_each(|&used| self.compute(used));
                if demand.stored {
                    self.store_alone(id);
                }
            }
            Op::Concat(axis) => {
                let mut start = node.shape[*axis];
                for &source in node.inputs.iter().rev() {
                    start = start - self.graph.nodes[source].shape[*axis];
                    self.write_all(id, &part(&View::shifted(node.shape.len(), *axis, start), source), source);
                }
            }
            Op::Update(view) => {
                self.write_all(id, &part(view, node.inputs[1]), node.inputs[1]);
                self.write_all(id, &whole(), node.inputs[0]);
            }
            Op::Scatter { .. } => {
                self.launch_whole(id, &node.inputs[1..]);
                self.write_all(id, &whole(), node.inputs[0]);
            }
            Op::Scan(..) | Op::Sort { .. } | Op::Gather(_) | Op::Host(_) => self.launch_whole(id, &node.inputs),
            Op::Matmul | Op::Convolution(_) => self.launch_whole(id, &node.inputs),
            Op::Attention(_) | Op::AttentionGradient(_) => self.launch_whole(id, &node.inputs),
        }
    }

    fn visit_view(&mut self, id: NodeId, mut demand: Demand) {
        let node = &self.graph.nodes[id];
        let (source_id, source) = (node.inputs[0], &self.graph.nodes[node.inputs[0]]);
        for (launch, used) in demand.uses {
            let nest = self.nest(launch);
            let index = match &node.op {
                // Views are free, so they go on well past the point at which arithmetic is cut.
                _ if nest.uses.len() > 2 * MOST_USES_IN_A_NEST => None,
                Op::View(view) => Some(through_view(&nest.uses[used].index, view)),
                _ => nest.through_reshape(used, &node.shape, &source.shape),
            };
            if let Some(index) = index {
                let scope = nest.uses[used].scope;
                self.nest(launch).uses[used].operands = Some(smallvec![self.request(launch, source_id, index, scope)]);
            } else {
                (demand.stored, demand.first_reader) = (true, demand.first_reader.max(Some(launch)));
            }
        }
        if !demand.stored {
            return;
        }
        match &node.op {
            // A part of something computed is cheaper to store than the whole.
            Op::View(view) if element_count(&node.shape) < element_count(&source.shape) => {
                self.storage.store(self.graph, id);
                self.write(id, &Layout::row_major(&node.shape), source_id, view);
            }
            // Looping over the source's shape needs no division, and the result is row-major in both shapes.
            Op::Reshape if self.storage.is_stored(source_id) || matches!(source.op, Op::View(_)) => {
                self.storage.store(self.graph, id);
                self.write_all(id, &Layout::row_major(&source.shape), source_id);
            }
            _ => {
                self.aliases.push(id);
                self.read(source_id, demand.first_reader);
            }
        }
    }

    fn visit_computation(&mut self, id: NodeId, demand: Demand) {
        if !demand.stored && self.can_compute_in_every_use(id, &demand) {
            demand.uses.iter().for_each(|&used| self.compute(used));
        } else if let Some((launch, write)) = self.side_output(id, &demand) {
            self.storage.store(self.graph, id);
            self.nest(launch).writes.push(write);
            demand.uses.iter().filter(|used| used.0 == launch).for_each(|&used| self.compute(used));
        } else {
            self.store_alone(id);
        }
    }

    fn can_compute_in_every_use(&mut self, id: NodeId, demand: &Demand) -> bool {
        let cost = self.costs[id];
        if !demand.uses.iter().all(|&(launch, _)| self.has_room(launch)) {
            return false;
        } else if cost.is_cheap() {
            return true;
        }
        let mut evaluations = Dim::ZERO;
        for (position, &(launch, used)) in demand.uses.iter().enumerate() {
            let nest = self.nest(launch);
            let index = &nest.uses[used].index;
            let mut earlier = demand.uses[..position].iter().rev().take(RECENT_USES);
            if cost.holds_reduction {
                evaluations = evaluations + nest.count(axes_of(index));
            // Loops that follow one another share what they index alike.
            } else if !earlier.any(|&other| other.0 == launch && nest.uses[other.1].index == *index) {
                evaluations = evaluations + nest.evaluations(used);
            }
        }
        evaluations <= element_count(&self.graph.nodes[id].shape)
            && (!cost.holds_reduction || demand.uses.iter().all(|&used| self.place(used)))
    }

    /// The first nest to need a node can store it for the rest, if it visits every element once.
    fn side_output(&mut self, id: NodeId, demand: &Demand) -> Option<(LaunchId, Write)> {
        let (shape, holds_reduction) = (&self.graph.nodes[id].shape, self.costs[id].holds_reduction);
        let launch = demand.uses.iter().map(|used| used.0).max()?;
        if demand.first_reader >= Some(launch) || !self.has_room(launch) {
            return None;
        }
        let nest = self.nest(launch);
        let uses = || demand.uses.iter().filter(|used| used.0 == launch).map(|used| used.1);
        let value = uses().find(|&used| nest.uses[used].scope == OUTPUT_SCOPE)?;
        let index = &nest.uses[value].index;
        let address = address(index, &Layout::row_major(shape));
        let fits = address.covers(element_count(shape), &nest.sizes)
            && address.axes() == axes_of(index)
            && address.axes().is_within(nest.output_axes())
            && if holds_reduction {
                uses().count() == 1 && self.place((launch, value))
            } else {
                address.axes() == nest.output_axes() && uses().all(|used| nest.uses[used].index == *index)
            };
        fits.then_some((launch, Write { target: id, address, value }))
    }

    fn has_room(&mut self, launch: LaunchId) -> bool {
        let most_inputs = self.capabilities.max_kernel_inputs;
        let nest = self.nest(launch);
        let inputs = || nest.uses.iter().filter(|used| used.operands.is_none()).count();
        let few_inputs = nest.uses.len() < most_inputs || inputs() + nest.writes.len() < most_inputs;
        nest.uses.len() < MOST_USES_IN_A_NEST && few_inputs && nest.has_room_for_axes()
    }

    fn place(&mut self, (launch, used): (LaunchId, UseId)) -> bool {
        let nodes = &self.graph.nodes;
        let nest = self.nest(launch);
        let work = element_count(&nodes[nodes[nest.uses[used].node].inputs[0]].shape);
        nest.place_without_repeats(used, work)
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
        self.nest(launch).uses[used].operands = Some(nodes[node].inputs.iter().map(request).collect());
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

    fn store_alone(&mut self, id: NodeId) {
        let shape = &self.graph.nodes[id].shape;
        self.storage.store(self.graph, id);
        if element_count(shape) != 0 {
            let result = self.write_all(id, &Layout::row_major(shape), id);
            self.compute(result);
        }
    }

    /// Starts a nest that writes a view of `source` to `layout` in the buffer of `target`.
    fn write(&mut self, target: NodeId, layout: &Layout, source: NodeId, view: &View) -> (LaunchId, UseId) {
        let (nest, index) = Nest::over(&layout.shape, self.graph.nodes[target].origin);
        let launch = self.launches.len();
        self.launches.push(Launch::Nest(nest));
        let value = self.request(launch, source, through_view(&index, view), OUTPUT_SCOPE);
        self.nest(launch).writes.push(Write { target, address: address(&index, layout), value });
        (launch, value)
    }

    fn write_all(&mut self, target: NodeId, layout: &Layout, source: NodeId) -> (LaunchId, UseId) {
        self.write(target, layout, source, &View::identity(layout.shape.len()))
    }

    fn launch_whole(&mut self, id: NodeId, operands: &[NodeId]) {
        self.launches.push(Launch::Whole(id));
        operands.iter().for_each(|&operand| self.read(operand, Some(self.launches.len() - 1)));
    }

    fn read(&mut self, id: NodeId, reader: Option<LaunchId>) {
        let demand = &mut self.demands[id];
        (demand.stored, demand.first_reader) = (true, demand.first_reader.max(reader));
    }

    fn nest(&mut self, launch: LaunchId) -> &mut Nest {
        let Launch::Nest(nest) = &mut self.launches[launch] else { unreachable!("only nests have uses") };
        nest
    }
}
