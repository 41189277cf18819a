//! A plan, put in the terms of the person who wrote the operations.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use frit_ir::backend::Capabilities;
use frit_ir::plan::{BufferId, Plan};
use frit_ir::symbols::Bindings;
use rustc_hash::FxHashMap;

use super::kernels::{Dataflow, Held, Kernel};
use super::timing::Timings;
use super::words::{printable, shortened};
use crate::node::{Node, Value};
use crate::{Error, Operand, Result};

/// Longer names lose their middle.
const LONGEST_NAME: usize = 200;

/// What [`explain`](crate::explain) or [`profile`](crate::profile) found: each kernel with its operations, source lines,
/// shapes and cost, the memory in use, and why neighbouring kernels are not one.
///
/// `Display` gives a table, and `{:#}` adds the loops of each kernel. Every form is for people, and may change. A report
/// keeps no tensor alive.
///
/// ```
/// use frit::{nn, prelude::*};
///
/// let (model, x) = (nn::Linear::new(8, 4), Tensor::from_vec(vec![0.5f32; 16], [2, 8]));
/// let y = model.forward(&x).relu();
/// let report = frit::explain([&y])?.title("One layer").names(model.named_parameters()).names([("x", &x), ("y", &y)]);
/// assert!(report.to_string().contains("weight f32[4, 8]"));
/// assert!(report.to_html().contains("<title>One layer</title>"));
/// # frit::Result::Ok(())
/// ```
#[derive(Clone)]
pub struct Report {
    pub(super) title: Option<String>,
    pub(super) plan: Arc<Plan>,
    pub(super) kernels: Vec<Kernel>,
    /// One for each buffer of the plan.
    pub(super) tensors: Vec<Held>,
    pub(super) timings: Option<Timings>,
    peak_bytes: usize,
    ends: FxHashMap<End, BufferId>,
    /// By the address of its node and its port, each tensor that can be named. The `Weak` keeps the address taken.
    known: FxHashMap<(usize, u8), (Weak<Node>, BufferId)>,
}

/// An argument or a result of a plan, by its position.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum End {
    Input(usize),
    Output(usize),
}

impl Report {
    /// Describes a plan that was compiled with `wants_notes`, at the sizes that `bindings` gives.
    pub(crate) fn new(plan: Plan, bindings: &Bindings, capabilities: Capabilities) -> Result<Self> {
        let mut dataflow =
            Dataflow::of(&plan, bindings).ok_or_else(|| Error::msg("the plan was compiled without notes"))?;
        let on_host = dataflow.kernels.iter_mut().zip(&plan.steps).filter(|it| capabilities.leaves_to_host(it.1));
        on_host.for_each(|(kernel, _)| kernel.summary += " (on the host)");
        let sizes = plan.allocations.iter().chain(&plan.slots).map(|&bytes| bindings.value(bytes) as usize);
        let (Dataflow { kernels, tensors, ends }, peak_bytes) = (dataflow, sizes.fold(0, usize::saturating_add));
        let plan = Arc::new(plan);
        Ok(Self { title: None, plan, kernels, tensors, timings: None, peak_bytes, ends, known: FxHashMap::default() })
    }

    /// Lets [`Self::names`] name an input or an output by this value.
    pub(crate) fn identify(&mut self, end: End, value: &Value) {
        if let Some(&buffer) = self.ends.get(&end) {
            self.known.insert(value.identity(), (Arc::downgrade(&value.node), buffer));
        }
    }

    /// Gives it a heading.
    #[must_use]
    pub fn title(mut self, title: impl AsRef<str>) -> Self {
        self.title = Some(shortened(&printable(title.as_ref()), LONGEST_NAME));
        self
    }

    /// Names inputs, weights and results. A tensor that is none of these in this plan is passed over.
    #[must_use]
    pub fn names(mut self, names: impl IntoIterator<Item = (impl AsRef<str>, impl Operand)>) -> Self {
        for (name, tensor) in names {
            if let Some(&(_, buffer)) = tensor.tensor().value().ok().and_then(|value| self.known.get(&value.identity()))
            {
                self.tensors[buffer].name = Some(shortened(&printable(name.as_ref()), LONGEST_NAME));
            }
        }
        self
    }

    /// How many kernels would run.
    pub fn kernel_count(&self) -> usize {
        self.kernels.len()
    }

    /// The bytes that the evaluation would allocate for its results and everything on the way to them.
    pub fn peak_bytes(&self) -> usize {
        self.peak_bytes
    }

    /// The time that all the kernels took, if the report is from [`profile`](crate::profile).
    pub fn elapsed(&self) -> Option<Duration> {
        self.timings.as_ref().map(|timings| Duration::from_secs_f64(timings.total()))
    }

    /// The kernels and what passes between them, in the DOT language of Graphviz.
    pub fn to_dot(&self) -> String {
        fmt::from_fn(|formatter| super::dot::write(self, formatter)).to_string()
    }

    /// One web page that needs no other file and no network.
    pub fn to_html(&self) -> String {
        fmt::from_fn(|formatter| super::html::write(self, formatter)).to_string()
    }

    /// The bytes that all the kernels move, and their FLOPs.
    pub(super) fn totals(&self) -> (f64, f64) {
        self.kernels.iter().fold((0.0, 0.0), |(bytes, flops), it| (bytes + it.cost.bytes(), flops + it.cost.flops))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        super::text::write(self, formatter)?;
        if formatter.alternate() { write!(formatter, "\nLoops:\n{}", self.plan) } else { Ok(()) }
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
