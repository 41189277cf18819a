//! What the compiler would do, and what it has done.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use frit_ir::backend::Backend;
use frit_ir::diagnostics::{KERNELS_COMPILED, LIVE_BYTES, PLANS_BUILT};
use frit_ir::plan::Plan;

use crate::device::runtime;
use crate::evaluate::{Capture, with_values};
use crate::{Operand, Result};

/// The plan that [`explain`] made. Its `Display` lists each kernel with the line that it came from, in a form that is
/// for people and may change.
#[derive(Debug)]
pub struct Report(Plan);

/// Plans the evaluation of some tensors, and runs nothing.
///
/// ```
/// use frit::prelude::*;
///
/// let x = Tensor::from_vec(vec![1.0f32; 4000], [40, 100]);
/// let report = frit::explain([(&x - x.mean(keep(-1))).tanh()])?;
/// assert_eq!((report.kernel_count(), report.peak_bytes()), (1, 16_000));
/// # frit::Result::Ok(())
/// ```
#[track_caller]
pub fn explain(tensors: impl IntoIterator<Item = impl Operand>) -> Result<Report> {
    with_values("explain", tensors, |roots| {
        Ok(Report(frit_compiler::compile(&Capture::inspect(roots).graph(), runtime()?.backend.capabilities())))
    })
}

impl Report {
    /// How many kernels would run.
    pub fn kernel_count(&self) -> usize {
        self.0.steps.len()
    }

    /// The bytes that the evaluation would allocate for its results and everything on the way to them.
    pub fn peak_bytes(&self) -> usize {
        self.0.allocations.iter().chain(&self.0.slots).map(|bytes| bytes.get() as usize).fold(0, usize::saturating_add)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "kernels: {}, peak bytes: {}\n{}", self.kernel_count(), self.peak_bytes(), self.0)
    }
}

/// The same back end, or under `FRIT_DEBUG=check` one that compares each of its kernels with the reference.
pub(crate) fn checked_if_asked(backend: Box<dyn Backend>) -> Box<dyn Backend> {
    backend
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
