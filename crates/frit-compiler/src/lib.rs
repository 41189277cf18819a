//! frit's compiler: a graph goes in and a plan comes out. Each module is one pass, but for `affine` and `notes`.
//!
//! Sizes may be symbolic. Every choice that changes a plan's meaning or rounding comes from comparing
//! [`Dim`](frit_ir::Dim)s, and so is guarded.
//!
//! This crate is internal to frit and may change in any release. Use the `frit` crate.

#![forbid(unsafe_code)]

mod affine;
mod coalesce;
mod epilogue;
mod fuse;
mod lower;
mod memory;
mod notes;
mod simplify;
mod storage;

use frit_ir::backend::Capabilities;
use frit_ir::diagnostics::Switch;
use frit_ir::graph::Graph;
use frit_ir::notes::PlanNotes;
use frit_ir::plan::{Plan, Step};
use tracing::debug_span;
use tracing::field::Empty;
use tracing::span::EnteredSpan;

/// The most elements that one loop reduces. Longer sums would drift, and would keep the other threads idle.
const LONGEST_REDUCTION: i64 = 1 << 16;

/// Compiles `graph` for a back end with these capabilities.
pub fn compile(graph: &Graph, capabilities: Capabilities) -> Plan {
    let span = debug_span!("compile", nodes = graph.nodes.len(), kernels = Empty).entered();
    let plan = plan(&simplify::simplify(graph), capabilities);
    finish(span, plan.steps.len());
    plan
}

/// The passes that follow `simplify`.
fn plan(graph: &Graph, capabilities: Capabilities) -> Plan {
    let span = debug_span!("fuse", nodes = graph.nodes.len(), kernels = Empty).entered();
    let mut storage = storage::Storage::of_unfusable_nodes(graph);
    let launches = fuse::fuse(graph, &mut storage, capabilities);
    finish(span, launches.len());

    let lower = |launch: fuse::Launch| {
        let step = lower::lower(graph, &storage, &launch);
        Step { notes: capabilities.wants_notes.then(|| notes::on_step(graph, &storage, launch, &step)), ..step }
    };
    let steps: Vec<_> =
        debug_span!("lower", kernels = launches.len()).in_scope(|| launches.into_iter().map(lower).collect());
    let outputs: Vec<_> = graph.outputs.iter().map(|&output| storage.region(output).clone()).collect();

    let span = debug_span!("epilogue", kernels = Empty).entered();
    let steps = epilogue::attach_epilogues(steps, &outputs, storage.buffers.len());
    finish(span, steps.len());

    let span = debug_span!("memory", buffers = storage.buffers.len(), kernels = Empty).entered();
    let notes = capabilities.wants_notes.then(|| Box::new(PlanNotes { graph: graph.clone(), ..PlanNotes::default() }));
    let plan = memory::plan_memory(steps, outputs[graph.discarded..].to_vec(), &storage.buffers, notes);
    finish(span, plan.steps.len());
    Switch::Kernels.report(format_args!("plan\n{plan}"));
    plan
}

/// Ends the span of a pass with the number of kernels that it leaves.
fn finish(span: EnteredSpan, kernels: usize) {
    span.record("kernels", kernels);
}
