//! Whether a node fits into the nests that need it, and if not, why.

use frit_ir::dim::element_count;
use frit_ir::graph::NodeId;
use frit_ir::notes::Cut;
use frit_ir::{Dim, Layout};

use super::nest::{OUTPUT_SCOPE, UseId, Write};
use super::{Demand, Fuser, LaunchId, RECENT_USES};
use crate::affine::{address, axes_of};

impl Fuser<'_> {
    pub(super) fn fit_in_every_use(&mut self, id: NodeId, demand: &Demand) -> Result<(), Cut> {
        let cost = self.costs[id];
        demand.uses.iter().try_for_each(|&(launch, _)| self.room(launch))?;
        if cost.is_cheap() {
            return Ok(());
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
        let count = element_count(&self.graph.nodes[id].shape);
        if evaluations > count {
            let times = (evaluations.hint() as f64 / count.hint() as f64).ceil() as u32;
            return Err(Cut::Repeated { times, is_shared: demand.uses.iter().any(|used| used.0 != demand.uses[0].0) });
        }
        demand.uses.iter().filter(|_| cost.holds_reduction).try_for_each(|&used| self.place(used))
    }

    /// The first nest to need a node can store it for the rest, if it visits every element once.
    pub(super) fn side_output(&mut self, id: NodeId, demand: &Demand) -> Result<(LaunchId, Write), Cut> {
        let (shape, holds_reduction) = (&self.graph.nodes[id].shape, self.costs[id].holds_reduction);
        let launch = demand.uses.iter().map(|used| used.0).max().filter(|&launch| demand.first_reader < Some(launch));
        let launch = launch.ok_or(Cut::Wanted)?;
        self.room(launch)?;
        let nest = self.nest(launch);
        let uses = || demand.uses.iter().filter(|used| used.0 == launch).map(|used| used.1);
        let value = uses().find(|&used| nest.uses[used].scope == OUTPUT_SCOPE).ok_or(Cut::WantedWhole)?;
        let index = &nest.uses[value].index;
        let address = address(index, &Layout::row_major(shape));
        let fits = address.covers(element_count(shape), &nest.sizes)
            && address.axes() == axes_of(index)
            && address.axes().is_within(nest.output_axes())
            && if holds_reduction {
                uses().count() == 1
            } else {
                address.axes() == nest.output_axes() && uses().all(|used| nest.uses[used].index == *index)
            };
        if !fits {
            return Err(Cut::WantedWhole);
        } else if holds_reduction {
            self.place((launch, value))?;
        }
        Ok((launch, Write { target: id, address, value }))
    }

    fn room(&mut self, launch: LaunchId) -> Result<(), Cut> {
        let most_inputs = self.capabilities.max_kernel_inputs;
        self.nest(launch).room(most_inputs)
    }

    fn place(&mut self, (launch, used): (LaunchId, UseId)) -> Result<(), Cut> {
        let nodes = &self.graph.nodes;
        let nest = self.nest(launch);
        let work = element_count(&nodes[nodes[nest.uses[used].node].inputs[0]].shape);
        nest.place_without_repeats(used, work)
    }
}
