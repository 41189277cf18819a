//! One run of the closure: what it recorded, what it changed, and what a call must have in common with it.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use frit_ir::symbols::{self, Bindings, Guards};
use frit_ir::{Dim, Quantization, Result};
use rustc_hash::FxHashMap;

use super::function::{Function, Traces};
use super::outcome::{Outcome, release_born_vars};
use super::plans::Plans;
use super::program::Program;
use super::recompute::Recompute;
use crate::arguments::resolve_axis;
use crate::device::{DeviceId, Runtime};
use crate::generator::Generator;
use crate::node::{Mode, Role};
use crate::node::{Type, Value};
use crate::record::require;
use crate::tracer::{self, Leaf, Notes, UsedVar};
use crate::var::{Slot, WeakVar};
use crate::{Tensor, Var};

/// What is known of a tensor without its values.
pub(super) struct Signature {
    pub kind: Type,
    pub quantization: Option<Quantization>,
    pub device: Option<DeviceId>,
    requires_grad: bool,
    pub is_stale: bool,
}

pub(super) struct TracedVar {
    pub var: Var,
    /// `None` if it held a failed tensor, or did not exist yet.
    pub before: Option<Signature>,
    pub write: Option<Write>,
}

pub(super) struct Write {
    /// The position of its new value among the plan's outputs. `None` if it is only frozen or thawed.
    pub output: Option<usize>,
    pub is_trainable: bool,
    pub is_parameter: bool,
}

pub(super) struct Trace {
    /// Whether gradients were being tracked.
    pub tracks: bool,
    pub inputs: Vec<Signature>,
    /// By address, which is the order in which they are locked.
    pub vars: Vec<TracedVar>,
    /// The axis that gives each symbol its value.
    pub symbols: Vec<(Leaf, usize)>,
    pub guards: Guards,
    pub device: DeviceId,
    pub program: Program,
    pub plans: Plans,
    /// What the closure returned, and then what it left in `Var`s.
    pub outputs: Vec<Signature>,
    pub returned: usize,
    pub recompute: Option<Recompute>,
    pub generator: Generator,
    /// Whether it made a `Var` that outlives it, as a layer does that sets itself up when it is first used.
    pub is_single_use: bool,
    /// Whether no plan can stand for it, since a gradient needs what only the closure itself would record.
    pub needs_closure: bool,
}

impl TracedVar {
    pub fn is_set(&self) -> bool {
        self.write.as_ref().is_some_and(|write| write.output.is_some())
    }
}

impl Signature {
    fn of(value: &Value) -> Self {
        let (requires_grad, is_stale) = (value.source().is_some(), value.is_stale());
        Self {
            kind: value.kind().clone(),
            quantization: value.quantization(),
            device: value.node.device,
            requires_grad,
            is_stale,
        }
    }

    /// Without bindings, a symbolic size admits any.
    pub fn admits(&self, value: &Value, bindings: Option<&Bindings>, device: DeviceId) -> bool {
        let (Type { dtype, shape }, found) = (&self.kind, value.shape());
        let agrees = |(&size, found): (&Dim, &Dim)| match bindings {
            Some(bindings) => bindings.value(size) == found.hint(),
            None => !size.is_number() || size.hint() == found.hint(),
        };
        (*dtype, shape.len(), self.requires_grad) == (value.dtype(), found.len(), value.source().is_some())
            && self.quantization == value.quantization()
            && value.node.device.is_none_or(|found| found == self.device.unwrap_or(device))
            && shape.iter().zip(found).all(agrees)
    }
}

impl Trace {
    pub fn new(function: &Function, inputs: &[&Value], earlier: &Traces) -> Result<Self> {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        let _span = tracing::info_span!("trace", number = earlier.len() + 1).entered();
        let (serial, earlier) = (SERIAL.fetch_add(1, Relaxed).saturating_add(1), earlier.clone());
        let changing = Box::new(move |var: &Var, shape: &[Dim], axis| size_before_change(&earlier, var, shape, axis));
        let run = || {
            let inputs = tracer::with_notes(|notes| placeholders(function, inputs, notes)).expect("this is a trace")?;
            let signatures = inputs.iter().map(|input| input.value().map(Signature::of)).collect::<Result<_>>()?;
            Result::Ok((signatures, Outcome::of(function, inputs)))
        };
        let guarded = || catch_unwind(AssertUnwindSafe(run));
        let ((ran, notes), guards) = symbols::trace(&[], |_| tracer::run(serial, changing, guarded));
        let ran = ran.unwrap_or_else(|panic| {
            let _ = release_born_vars(&notes, serial, inputs);
            resume_unwind(panic)
        });
        let trace = ran.and_then(|(signatures, outcome)| {
            let outcome = if notes.has_gradient_outside { Outcome::default() } else { outcome? };
            Self::assemble(function, serial, signatures, outcome, &notes, guards)
        });
        release_born_vars(&notes, serial, inputs).and(trace)
    }

    fn assemble(
        function: &Function,
        serial: u32,
        inputs: Vec<Signature>,
        outcome: Outcome,
        notes: &Notes,
        guards: Guards,
    ) -> Result<Self> {
        let Outcome { returned, written, roots } = outcome;
        let vars = traced_vars(notes, &written, returned.len());
        let position = |var: &Var| vars.partition_point(|traced| traced.var.address() < var.address());
        let renumbered =
            |leaf| if let Leaf::Var(used) = leaf { Leaf::Var(position(&notes.vars[used].var)) } else { leaf };
        let leaf_of = |value: &Value| notes.leaves.get(&value.identity()).map(|&(leaf, _)| renumbered(leaf));

        let mut devices = roots.iter().filter_map(|root| root.node.device);
        let device = Runtime::of(devices.next())?.device;
        for other in devices {
            require!(
                other == device,
                Device,
                "a compiled function runs on one device, but this uses {device} and {other}"
            );
        }
        let left: Vec<Value> = written.iter().map(|(_, slot)| slot.tensor.0.clone()).collect::<Result<_>>()?;
        let writes: FxHashMap<_, _> = left.iter().zip(&written).map(|(it, (var, _))| (it.identity(), var)).collect();
        let versions = notes.vars.iter().map(|used| (used.var.address(), used.stand_in.borrow().version));
        let versions: FxHashMap<_, _> = versions.collect();
        let final_var = |value: &Value| match value.node.role() {
            _ if writes.contains_key(&value.identity()) => Some(position(writes[&value.identity()])),
            // Freezing and thawing give one version of a parameter several nodes.
            Some(Role::Parameter { var, version }) if value.node.trace == serial => {
                var.upgrade().filter(|var| versions.get(&var.address()) == Some(version)).map(|var| position(&var))
            }
            _ => None,
        };
        let recompute = Recompute::new(&returned, serial, &leaf_of, &final_var);
        let has_capturing_rule =
            recompute.as_ref().is_some_and(|recompute| recompute.passes_any(&notes.capturing_rules));
        let discarded = roots.len() - returned.len() - left.len();
        Ok(Self {
            tracks: Mode::current().tracks,
            inputs,
            symbols: notes.symbols.iter().map(|&(leaf, axis)| (renumbered(leaf), axis)).collect(),
            guards,
            device,
            program: Program::new(&roots, discarded, serial, &leaf_of, &function.holders, |var| vars[var].is_set())?,
            plans: Plans::default(),
            outputs: returned.iter().chain(&left).map(Signature::of).collect(),
            returned: returned.len(),
            recompute,
            generator: notes.generator,
            is_single_use: vars.len() > notes.vars.len(),
            needs_closure: notes.has_gradient_outside || has_capturing_rule,
            vars,
        })
    }
}

fn placeholders(function: &Function, inputs: &[&Value], notes: &mut Notes) -> Result<Vec<Tensor>> {
    let mut kinds: Vec<Type> = inputs.iter().map(|input| input.kind().clone()).collect();
    kinds.iter_mut().flat_map(|kind| &mut kind.shape).for_each(|size| *size = size.hint().into());
    let mut named: FxHashMap<&str, Dim> = FxHashMap::default();
    for dynamic in &function.dynamic {
        let (input, name, count) = (dynamic.input, dynamic.name.as_str(), inputs.len());
        require!(input < count, Shape, "`{name}` is an axis of input {input}, but the number of inputs is {count}");
        let shape = inputs[input].shape();
        let axis = resolve_axis(dynamic.axis, shape.len(), shape)?;
        let size = shape[axis].hint();
        let symbol = *named.entry(name).or_insert_with(|| notes.symbol(Leaf::Input(input), axis, shape[axis]));
        let elsewhere = symbol.hint();
        require!(size == elsewhere, Shape, "`{name}` is {elsewhere}, but axis {axis} of input {input} has size {size}");
        kinds[input].shape[axis] = symbol;
    }
    let placeholder = |(number, (kind, input)): (usize, (Type, &&Value))| {
        // A parameter with no `Var`, which a backward pass notices.
        let outside = Role::Parameter { var: WeakVar::default(), version: 0 };
        let role = if input.source().is_some() { outside } else { Role::Computed };
        notes.placeholder_for(input, Leaf::Input(number), kind, role)
    };
    Ok(kinds.into_iter().zip(inputs).enumerate().map(placeholder).collect())
}

/// An axis of a `Var` becomes symbolic once it has been seen to change, so that a cache which grows stops tracing.
fn size_before_change(earlier: &Traces, var: &Var, shape: &[Dim], axis: usize) -> Option<i64> {
    let before = earlier.iter().find_map(|trace| {
        let position = trace.vars.binary_search_by_key(&var.address(), |traced| traced.var.address()).ok()?;
        Some(&trace.vars[position].before.as_ref()?.kind.shape)
    });
    let before = before.filter(|before| before.len() == shape.len())?[axis];
    (!before.is_number() || before.hint() != shape[axis].hint()).then_some(before.hint())
}

fn traced_vars(notes: &Notes, written: &[(Var, Slot)], returned: usize) -> Vec<TracedVar> {
    let write =
        |slot: &Slot, output| Write { output, is_trainable: slot.is_trainable, is_parameter: slot.is_parameter };
    let mut vars = BTreeMap::new();
    for UsedVar { var, before, stand_in } in &notes.vars {
        let after = &*stand_in.borrow();
        let has_changed = (before.is_trainable, before.is_parameter) != (after.is_trainable, after.is_parameter);
        let before = before.tensor.value().ok().map(Signature::of);
        vars.insert(
            var.address(),
            TracedVar { var: var.clone(), before, write: has_changed.then(|| write(after, None)) },
        );
    }
    for (output, (var, slot)) in (returned..).zip(written) {
        let traced = vars.entry(var.address()).or_insert(TracedVar { var: var.clone(), before: None, write: None });
        traced.write = Some(write(slot, Some(output)));
    }
    vars.into_values().collect()
}
