//! What the compiler would do, how long that takes, and what it has done.

mod cost;
mod dot;
#[cfg(test)]
mod faults;
mod html;
mod kernels;
mod machine;
mod memory;
mod reasons;
mod report;
mod snapshot;
mod text;
mod timing;
mod words;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use frit_ir::backend::{Arguments, Backend, Capabilities, spare_inputs};
use frit_ir::check::Checked;
use frit_ir::diagnostics::{KERNELS_COMPILED, LIVE_BYTES, PLANS_BUILT, Switch};
use frit_ir::plan::Plan;
use frit_ir::symbols::Bindings;

pub use self::report::Report;
use self::snapshot::Snapshot;
use crate::device::runtime;
use crate::evaluate::with_values;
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
    with_values("explain", tensors, |roots| Ok(plan(&Snapshot::of(roots), &*runtime()?.backend)?.1))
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
        let (runtime, snapshot) = (runtime()?, Snapshot::to_run(roots)?);
        let (plan, report) = plan(&snapshot, &*runtime.backend)?;
        let executable = runtime.backend.prepare(plan.clone())?;
        let Snapshot { buffers, scalars, functions, .. } = &snapshot;
        report.timed(|observer| {
            let (inputs, bindings) = (&spare_inputs(&*runtime.backend, &plan, buffers)?, &Bindings::default());
            executable.run(Arguments { inputs, scalars, functions, bindings, observer: Some(observer) }).map(drop)
        })
    })
}

fn plan(snapshot: &Snapshot, backend: &dyn Backend) -> Result<(Arc<Plan>, Report)> {
    let capabilities = Capabilities { wants_notes: true, ..backend.capabilities() };
    let plan = Arc::new(frit_compiler::compile(&snapshot.graph, capabilities));
    let mut report = Report::new(plan.clone(), &Bindings::default())?;
    snapshot.ends().for_each(|(end, value)| report.identify(end, value));
    Ok((plan, report))
}

/// The same back end, or under `FRIT_DEBUG=check` one that compares each of its kernels with the reference.
pub(crate) fn checked_if_asked(backend: Box<dyn Backend>) -> Box<dyn Backend> {
    if Switch::Check.is_on() { Box::new(Checked::new(backend)) } else { backend }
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
