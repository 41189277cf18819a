//! frit's compiler: a graph goes in and a plan comes out. Each module is one pass.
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
mod simplify;
mod storage;

use frit_ir::backend::Capabilities;
use frit_ir::diagnostics::Switch;
use frit_ir::graph::Graph;
use frit_ir::plan::Plan;

/// The most elements that one loop reduces. Longer sums would drift, and would keep the other threads idle.
const LONGEST_REDUCTION: i64 = 1 << 16;

/// Compiles `graph` for a back end with these capabilities.
pub fn compile(graph: &Graph, capabilities: Capabilities) -> Plan {
    plan(&simplify::simplify(graph), capabilities)
}

/// The passes that follow `simplify`.
fn plan(graph: &Graph, capabilities: Capabilities) -> Plan {
    let mut storage = storage::Storage::of_unfusable_nodes(graph);
    let launches = fuse::fuse(graph, &mut storage, capabilities);
    let steps = launches.iter().map(|launch| lower::lower(graph, &storage, launch)).collect();
    let outputs: Vec<_> = graph.outputs.iter().map(|&output| storage.region(output).clone()).collect();
    let steps = epilogue::attach_epilogues(steps, &outputs, storage.buffers.len());
    let plan = memory::plan_memory(steps, outputs[graph.discarded..].to_vec(), &storage.buffers);
    Switch::Kernels.report(format_args!("plan\n{plan}"));
    plan
}
