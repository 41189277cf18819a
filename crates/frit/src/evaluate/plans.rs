//! The plans that have been built, by the structure of their graphs.
//!
//! A graph's first plan is for its exact sizes. When the same structure comes with other sizes, those that changed
//! become symbols, so that the next plan serves every size for which the compiler would have made the same choices.
//! A loop over growing lengths, such as decoding, stops building plans after its second round.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use frit_ir::backend::{Backend, Capabilities, Executable};
use frit_ir::cache::Cache;
use frit_ir::diagnostics::{PLANS_BUILT, Switch};
use frit_ir::plan::Plan;
use frit_ir::symbols::{self, Bindings, Guards};
use frit_ir::{Dim, Result};
use rustc_hash::FxHashMap;

use super::capture::Capture;
use super::encode::Key;
use crate::lock::lock;

/// In words of keys, of which a node has about ten. A plan takes some forty bytes a word. This holds all the plans of
/// a training step over a few thousand steps of a recurrent layer, which would otherwise push one another out.
const CAPACITY: usize = 1 << 22;

const MOST_PLANS_PER_STRUCTURE: usize = 32;

/// The plans for one structure, newest first.
type Plans = Arc<[Arc<Cached>]>;

pub(crate) struct PlanCache(Mutex<Cache<Vec<u32>, Plans>>);

/// A plan that is ready to run wherever its guards hold.
pub(crate) struct Prepared {
    pub plan: Arc<Plan>,
    pub executable: Box<dyn Executable>,
    pub guards: Guards,
}

pub(super) struct Cached {
    pub prepared: Prepared,
    /// Each size of the key that it was built for, and the symbol that stands for it, if one does.
    sizes: Vec<(i64, Option<u32>)>,
}

impl Default for PlanCache {
    fn default() -> Self {
        Self(Mutex::new(Cache::new(CAPACITY)))
    }
}

impl PlanCache {
    pub(super) fn find_or_build(&self, capture: &Capture, backend: &dyn Backend) -> Result<(Arc<Cached>, Bindings)> {
        let Key { structure, sizes } = &capture.key;
        let cache = || lock(&self.0);
        let known = cache().get(structure).cloned().unwrap_or_default();
        if let Some(found) = known.iter().find_map(|cached| cached.bind(sizes).map(|it| (cached.clone(), it))) {
            return Ok(found);
        }
        let cached = Arc::new(Cached::build(capture, backend, sizes, known.first().map(Arc::as_ref))?);
        let bindings = cached.bind(sizes).expect("a plan holds for the sizes that it was built for");
        let plans: Arc<[_]> = [&cached].into_iter().chain(&*known).take(MOST_PLANS_PER_STRUCTURE).cloned().collect();
        let weight = structure.len() * plans.len();
        cache().insert(structure.clone(), plans, weight);
        Ok((cached, bindings))
    }
}

impl Prepared {
    pub fn new(
        backend: &dyn Backend,
        nodes: usize,
        compile: impl FnOnce(Capabilities) -> (Plan, Guards),
    ) -> Result<Self> {
        let (_span, started) = (tracing::info_span!("plan", nodes).entered(), Instant::now());
        let (plan, guards) = compile(backend.capabilities());
        let plan = Arc::new(plan);
        let executable = backend.prepare(plan.clone())?;
        PLANS_BUILT.fetch_add(1, Relaxed);
        Switch::Timings.report(format_args!(
            "planned {nodes} nodes as {} kernels in {:.1?}\n",
            plan.steps.len(),
            started.elapsed()
        ));
        Ok(Self { plan, executable, guards })
    }
}

impl Cached {
    fn build(capture: &Capture, backend: &dyn Backend, sizes: &[i64], previous: Option<&Self>) -> Result<Self> {
        // Sizes that have moved together so far share a symbol. The compiler always asks about 0 and 1.
        let (mut symbols, mut values) = (FxHashMap::default(), Vec::new());
        let classify = |(position, &size): (usize, &i64)| {
            let before = previous.map(|previous| previous.sizes[position]);
            let symbol = before.filter(|&before| before != (size, None) && !matches!(size, 0 | 1)).map(|before| {
                *symbols.entry((before, size)).or_insert_with(|| {
                    values.push(size);
                    values.len() as u32 - 1
                })
            });
            (size, symbol)
        };
        let sizes: Vec<_> = sizes.iter().enumerate().map(classify).collect();

        let mut graph = capture.graph();
        let nodes = graph.nodes.len();
        let mut compile = |symbols: &[Dim], capabilities| {
            let mut remaining = sizes.iter();
            let mut substitute = |dim: &mut Dim| {
                let &(size, symbol) = remaining.next().expect("the key has every size of the graph");
                debug_assert_eq!(size, dim.hint());
                *dim = symbol.map_or(Dim::new(size), |symbol| symbols[symbol as usize]);
            };
            for node in &mut graph.nodes {
                node.op.for_each_dim(&mut substitute);
                node.shape.iter_mut().for_each(&mut substitute);
            }
            frit_compiler::compile(&graph, capabilities)
        };
        let prepared =
            Prepared::new(backend, nodes, |capabilities| symbols::trace(&values, |it| compile(it, capabilities)))?;
        Ok(Self { prepared, sizes })
    }

    fn bind(&self, sizes: &[i64]) -> Option<Bindings> {
        let mut values = Vec::new();
        for (&size, &(built_for, symbol)) in sizes.iter().zip(&self.sizes) {
            // Symbols are numbered in the order in which they first appear.
            if symbol == Some(values.len() as u32) {
                values.push(size);
            }
            if size != symbol.map_or(built_for, |symbol| values[symbol as usize]) {
                return None;
            }
        }
        self.prepared.guards.bind(values)
    }
}
