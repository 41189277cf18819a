//! The plans of one trace. Each serves the sizes and strides for which the compiler would have made the same choices.

use std::sync::{Arc, Mutex, Weak};

use frit_ir::backend::Capabilities;
use frit_ir::graph::Op;
use frit_ir::plan::Plan;
use frit_ir::symbols::{self, Bindings, Guards};
use frit_ir::{Dim, Layout, Result};

use super::trace::Trace;
use crate::device::Runtime;
use crate::evaluate::Prepared;
use crate::lock::lock;

const MOST_PLANS: usize = 32;

#[derive(Default)]
pub(super) struct Plans {
    /// Newest last.
    replays: Mutex<Vec<Arc<Replay>>>,
    /// Held while building, so that threads build a plan once, and the calls that have theirs do not wait.
    building: Mutex<()>,
}

pub(super) struct Replay {
    pub prepared: Prepared,
    /// The arguments that it writes in place.
    pub overwritten: Vec<usize>,
    strided: Vec<usize>,
    runtime: Weak<Runtime>,
}

/// All that a call's plan depends on.
pub(super) struct Sizes<'a> {
    /// The values of the trace's symbols.
    pub symbols: &'a [i64],
    /// The arguments that are not row-major.
    pub strided: &'a [(usize, Layout<i64>)],
}

impl Plans {
    pub fn find_or_build(
        &self,
        trace: &Trace,
        sizes: &Sizes,
        runtime: &Arc<Runtime>,
    ) -> Result<(Arc<Replay>, Bindings)> {
        let strided = || sizes.strided.iter().map(|strided| strided.0);
        let bind = |replay: &Arc<Replay>| {
            let suits = replay.runtime.as_ptr() == Arc::as_ptr(runtime) && strided().eq(replay.strided.iter().copied());
            suits.then(|| Some((replay.clone(), replay.prepared.guards.bind(sizes.values())?)))?
        };
        let find = || lock(&self.replays).iter().rev().find_map(bind);
        if let Some(found) = find() {
            return Ok(found);
        }
        let _turn = lock(&self.building);
        if let Some(found) = find() {
            return Ok(found);
        }
        let prepared = Prepared::new(&*runtime.backend, trace.program.graph.nodes.len(), |capabilities| {
            sizes.plan(trace, capabilities)
        })?;
        let overwritten = prepared.plan.overwritten_arguments();
        let replay = Replay { prepared, overwritten, strided: strided().collect(), runtime: Arc::downgrade(runtime) };
        let mut replays = lock(&self.replays);
        if replays.len() == MOST_PLANS {
            replays.remove(0);
        }
        replays.push(Arc::new(replay));
        Ok(replays.last().and_then(bind).expect("a plan holds for the sizes that it was built for"))
    }
}

impl Sizes<'_> {
    /// The values of a plan's symbols: the trace's own, and then each stride and offset.
    pub fn values(&self) -> impl Iterator<Item = i64> {
        let layouts = self.strided.iter().flat_map(|(_, layout)| layout.strides.iter().chain([&layout.offset]));
        self.symbols.iter().chain(layouts).copied()
    }

    pub fn plan(&self, trace: &Trace, capabilities: Capabilities) -> (Plan, Guards) {
        symbols::trace(&self.values().collect::<Vec<_>>(), |symbols| {
            // The compiler always asks about 0 and 1, and has less to work out in each run if they are numbers.
            let simplest = |symbol: &Dim| if matches!(symbol.hint(), 0 | 1) { symbol.get().into() } else { *symbol };
            let symbols: Vec<Dim> = symbols.iter().map(simplest).collect();
            let (own, mut of_layouts) = symbols.split_at(self.symbols.len());
            let (sizes, mut strided) = (trace.guards.substitute(own), self.strided.iter().peekable());
            let mut graph = trace.program.graph.clone();
            for node in &mut graph.nodes {
                node.op.for_each_dim(&mut |size| *size = sizes.value(*size));
                node.shape.iter_mut().for_each(|size| *size = sizes.value(*size));
                let Op::Input(input) = &mut node.op else { continue };
                input.layout = Layout::row_major(&node.shape);
                if strided.next_if(|strided| strided.0 == input.index).is_some() {
                    let (strides, rest) = of_layouts.split_at(node.shape.len());
                    (input.layout.strides, input.layout.offset, of_layouts) = (strides.into(), rest[0], &rest[1..]);
                }
            }
            frit_compiler::compile(&graph, capabilities)
        })
    }
}
