//! Says which piece of the graph a step stands for. The passes that decide where pieces end say why.

use frit_ir::View;
use frit_ir::graph::{Graph, NodeId, Op};
use frit_ir::notes::{Cut, StepNotes, Stored};
use frit_ir::plan::{Region, Step};

use crate::fuse::Launch;
use crate::storage::Storage;

pub(crate) fn on_step(graph: &Graph, storage: &Storage, launch: Launch, step: &Step) -> Box<StepNotes> {
    let load = |id: NodeId| (id, storage.region(id).clone());
    Box::new(match launch {
        Launch::Nest(nest) => {
            let mut loaded: Vec<_> =
                nest.uses.iter().filter(|used| used.operands.is_none()).map(|it| it.node).collect();
            loaded.sort_unstable();
            loaded.dedup();
            StepNotes { loads: loaded.into_iter().map(load).collect(), stores: nest.stores }
        }
        Launch::Whole(node) => {
            let inputs = &graph.nodes[node].inputs;
            // A scatter finds its base in its own result.
            let base = matches!(graph.nodes[node].op, Op::Scatter { .. }).then(|| (inputs[0], step.results[0].clone()));
            let operands = inputs[usize::from(base.is_some())..].iter().copied().map(load);
            let stored = |(port, region): (usize, &Region)| {
                let view = View::identity(region.layout.shape.len());
                Stored { node, port, view, region: region.clone(), cut: Cut::OwnKernel }
            };
            let stores = step.results.iter().enumerate().map(stored).collect();
            StepNotes { loads: base.into_iter().chain(operands).collect(), stores }
        }
    })
}
