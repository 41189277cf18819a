//! One run of the closure: what it recorded, what it changed, and what a call must have in common with it.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use frit_ir::symbols::{self, Bindings, Guards};
use frit_ir::{Dim, Result};
use rustc_hash::FxHashMap;

use super::function::{Function, Traces};
use super::plans::Plans;
use super::program::Program;
use super::recompute::Recompute;
use crate::arguments::resolve_axis;
use crate::autograd::{Mode, Role};
use crate::device::{DeviceId, Runtime};
use crate::node::{Type, Value};
use crate::ops::random::Generator;
use crate::record::require;
use crate::tracer::{self, Leaf, Notes};
use crate::var::{Slot, WeakVar};
use crate::{Tensor, Var};

/// What is known of a tensor without its values.
pub(super) struct Signature {
    pub kind: Type,
    pub device: Option<DeviceId>,
    requires_grad: bool,
}

pub(super) struct TracedVar {
    pub var: Var,
    /// `None` if it held a failed tensor, or did not exist yet.
    pub before: Option<Signature>,
    pub write: Option<Write>,
}

pub(super) struct Write {
    /// Its position among the plan's outputs.
    pub output: usize,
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
    /// Whether no plan can stand for it, since its backward pass runs on into the caller's own graph.
    pub needs_closure: bool,
}

impl Signature {
    fn of(value: &Value) -> Self {
        Self { kind: value.kind().clone(), device: value.node.device, requires_grad: value.source().is_some() }
    }

    /// Without bindings, a symbolic size admits any.
    pub fn admits(&self, value: &Value, bindings: Option<&Bindings>, device: DeviceId) -> bool {
        let (Type { dtype, shape }, found) = (&self.kind, value.shape());
        let agrees = |(&size, found): (&Dim, &Dim)| match bindings {
            Some(bindings) => bindings.value(size) == found.hint(),
            None => !size.is_number() || size.hint() == found.hint(),
        };
        (*dtype, shape.len(), self.requires_grad) == (value.dtype(), found.len(), value.source().is_some())
            && value.node.device.is_none_or(|found| found == self.device.unwrap_or(device))
            && shape.iter().zip(found).all(agrees)
    }
}

/// What the closure did.
#[derive(Default)]
struct Effects {
    returned: Vec<Value>,
    /// Each `Var` that it set, with the slot as it was left.
    written: Vec<(Var, Slot)>,
    /// What it evaluated, returned and wrote, in that order, after rewriting.
    roots: Vec<Value>,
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
            Result::Ok((signatures, Effects::of(function, inputs)))
        };
        let ((outcome, notes), guards) = symbols::trace(&[], |_| tracer::run(serial, changing, run));
        let (inputs, effects) = outcome?;
        let effects = if notes.has_gradient_outside { Effects::default() } else { effects? };
        Self::assemble(serial, inputs, effects, notes, guards)
    }

    fn assemble(serial: u32, inputs: Vec<Signature>, effects: Effects, notes: Notes, guards: Guards) -> Result<Self> {
        let Effects { returned, written, roots } = effects;
        let vars = traced_vars(&notes, &written, returned.len());
        let position = |var: &Var| vars.partition_point(|traced| traced.var.address() < var.address());
        let renumbered =
            |leaf| if let Leaf::Var(used) = leaf { Leaf::Var(position(&notes.vars[used].var)) } else { leaf };
        let leaf_of = |value: &Value| notes.leaves.get(&value.identity()).map(|&(leaf, _)| renumbered(leaf));

        let mut devices = roots.iter().filter_map(|root| root.node.device);
        let device = Runtime::of(devices.next())?.device;
        if let Some(other) = devices.find(|&other| other != device) {
            require!(false, Device, "a compiled function runs on one device, but this one uses {device} and {other}");
        }
        let left: Vec<Value> = written.iter().map(|(_, slot)| slot.tensor.0.clone()).collect::<Result<_>>()?;
        let writes: FxHashMap<_, _> =
            left.iter().zip(&written).map(|(it, (var, _))| (it.identity(), position(var))).collect();
        let discarded = roots.len() - returned.len() - left.len();
        Ok(Self {
            tracks: Mode::current().tracks,
            inputs,
            symbols: notes.symbols.iter().map(|&(leaf, axis)| (renumbered(leaf), axis)).collect(),
            guards,
            device,
            program: Program::new(&roots, discarded, serial, &leaf_of, |var| vars[var].write.is_some())?,
            plans: Plans::default(),
            outputs: returned.iter().chain(&left).map(Signature::of).collect(),
            returned: returned.len(),
            recompute: Recompute::new(&returned, serial, &leaf_of, &writes),
            generator: notes.generator,
            is_single_use: vars.len() > notes.vars.len(),
            needs_closure: notes.has_gradient_outside,
            vars,
        })
    }
}

impl Effects {
    fn of(function: &Function, inputs: Vec<Tensor>) -> Result<Self> {
        let returned: Vec<Value> = (function.closure)(inputs)?.into_iter().map(|it| it.0).collect::<Result<_>>()?;
        let (mut roots, written) =
            tracer::with_notes(|notes| (notes.evaluated.clone(), written_vars(notes))).expect("this is a trace");
        roots.extend(returned.iter().cloned());
        for (_, slot) in &written {
            roots.push(slot.tensor.0.clone()?);
        }
        let roots = function.rules.iter().try_fold(roots, |roots, rule| rule.apply(&roots))?;
        Ok(Self { returned, written, roots })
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
        notes.placeholder(Leaf::Input(number), kind, input.node.device, role)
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

fn written_vars(notes: &Notes) -> Vec<(Var, Slot)> {
    let identity = |slot: &Slot| slot.tensor.value().ok().map(Value::identity);
    let changed = notes.vars.iter().filter(|used| identity(&used.before) != identity(&used.stand_in.borrow()));
    let changed = changed.map(|used| (used.var.clone(), used.stand_in.borrow().clone()));
    let with_slot = |var: Var| (var.clone(), var.lock().clone());
    changed.chain(notes.born.iter().filter_map(WeakVar::upgrade).map(with_slot)).collect()
}

fn traced_vars(notes: &Notes, written: &[(Var, Slot)], returned: usize) -> Vec<TracedVar> {
    let used = notes.vars.iter().map(|used| (&used.var, used.before.tensor.value().ok().map(Signature::of)));
    let mut vars: std::collections::BTreeMap<usize, TracedVar> =
        used.map(|(var, before)| (var.address(), TracedVar { var: var.clone(), before, write: None })).collect();
    for (output, (var, Slot { is_trainable, is_parameter, .. })) in (returned..).zip(written) {
        let traced = vars.entry(var.address()).or_insert(TracedVar { var: var.clone(), before: None, write: None });
        traced.write = Some(Write { output, is_trainable: *is_trainable, is_parameter: *is_parameter });
    }
    vars.into_values().collect()
}
