//! What the compiler would do, how long that takes, and what it has done.

mod cost;
mod dot;
mod html;
mod kernels;
mod machine;
mod memory;
mod reasons;
mod report;
#[cfg(test)]
mod tests;
mod text;
mod timing;
mod words;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use frit_ir::backend::{Arguments, Capabilities};
use frit_ir::diagnostics::{KERNELS_COMPILED, LIVE_BYTES, PLANS_BUILT};
use frit_ir::graph::{Graph, NodeId, Op};
use frit_ir::symbols::Bindings;
use rustc_hash::FxHashMap;

pub(crate) use self::report::End;
pub use self::report::Report;
use crate::device::Runtime;
use crate::evaluate::{Capture, capture_for_trial, with_values};
use crate::node::Value;
use crate::{Operand, Result};

/// Plans the evaluation of some tensors. It runs nothing, and reads no weights from their files.
///
/// ```
/// use frit::prelude::*;
///
/// let x = Tensor::from_vec(vec![1.0f32; 4000], [40, 100]);
/// let report = frit::explain([(&x - x.mean(keep(-1))).tanh()])?;
/// assert_eq!((report.kernel_count(), report.peak_bytes()), (1, 16_000));
/// println!("{report}");
/// # frit::Result::Ok(())
/// ```
#[track_caller]
pub fn explain(tensors: impl IntoIterator<Item = impl Operand>) -> Result<Report> {
    with_values("explain", tensors, |roots| report_on(&Capture::inspect(roots)?, &*runtime_of(roots)?))
}

/// As [`explain`], and then times each kernel and compares it with the least time that this machine could take.
///
/// The plan runs once to warm up, and then up to 15 times, for about a second. Each time is the median. The tensors stay
/// pending, and no input is overwritten. The first call also measures the machine.
///
/// ```
/// use frit::prelude::*;
///
/// let x = Tensor::from_vec(vec![1.0f32; 4096], [64, 64]);
/// let report = frit::profile([x.matmul(&x).softmax(-1)])?;
/// assert!(report.elapsed().is_some());
/// println!("{report}");
/// # frit::Result::Ok(())
/// ```
#[track_caller]
pub fn profile(tensors: impl IntoIterator<Item = impl Operand>) -> Result<Report> {
    with_values("profile", tensors, |roots| {
        let runtime = runtime_of(roots)?;
        let capture = capture_for_trial(&runtime, roots)?;
        let Capture { buffers: inputs, scalars, functions, .. } = &capture;
        let arguments = Arguments { inputs, scalars, functions, bindings: &Bindings::default(), observer: None };
        report_on(&capture, &runtime)?.timed(&runtime, arguments)
    })
}

fn runtime_of(roots: &[&Value]) -> Result<Arc<Runtime>> {
    Runtime::of(roots.iter().find_map(|root| root.node.device))
}

fn report_on(capture: &Capture, runtime: &Runtime) -> Result<Report> {
    let (graph, values) = capture.graph_and_values();
    let capabilities = Capabilities { wants_notes: true, ..runtime.backend.capabilities() };
    let mut report = Report::new(frit_compiler::compile(&graph, capabilities), &Bindings::default(), capabilities)?;
    for (end, value) in ends(&graph).zip(&values).filter_map(|(end, value)| end.zip(value.as_ref())) {
        report.identify(end, value);
    }
    Ok(report)
}

/// For each node, the input or the output of the plan that it stands for, as it is or through views.
fn ends(graph: &Graph) -> impl Iterator<Item = Option<End>> {
    let mut bases: Vec<NodeId> = Vec::with_capacity(graph.nodes.len());
    for (id, node) in graph.nodes.iter().enumerate() {
        bases.push(if matches!(node.op, Op::Identity | Op::View(_) | Op::Reshape) {
            bases[node.inputs[0]]
        } else {
            id
        });
    }
    let outputs = || graph.outputs.iter().copied().zip(0..);
    let through_views = outputs().map(|(id, position)| (bases[id], position));
    let outputs: FxHashMap<NodeId, usize> = through_views.chain(outputs()).collect();
    bases.into_iter().enumerate().map(move |(id, base)| match (&graph.nodes[base].op, outputs.get(&id)) {
        (_, Some(&position)) if id != base && graph.nodes[id].op != Op::Identity => Some(End::Output(position)),
        (Op::Input(input), _) => Some(End::Input(input.index)),
        (_, own) => own.or(outputs.get(&base)).map(|&position| End::Output(position)),
    })
}

/// Counters for this process, from [`stats`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The kernels that code has been made for.
    pub kernels_compiled: u64,
    /// The graphs that have been compiled to plans.
    pub plans_built: u64,
    /// The bytes that tensors and running plans hold now.
    pub live_bytes: u64,
}

/// The counters for this process.
pub fn stats() -> Stats {
    Stats {
        kernels_compiled: KERNELS_COMPILED.load(Relaxed),
        plans_built: PLANS_BUILT.load(Relaxed),
        live_bytes: LIVE_BYTES.load(Relaxed),
    }
}
