//! One call of a trace: check that it applies, gather the arguments, run the plan, and set the `Var`s.

use std::sync::atomic::{Ordering::Acquire, fence};
use std::sync::{Arc, MutexGuard};

use frit_ir::backend::{Arguments, Buffer, Capabilities};
use frit_ir::symbols::Bindings;
use frit_ir::{DType, Layout, Result};
use smallvec::SmallVec;

use super::plans::Sizes;
use super::program::Source;
use super::trace::{Signature, Trace, TracedVar};
use crate::device::Runtime;
use crate::evaluate::{evaluate, stored};
use crate::generator::Generator;
use crate::insight::{End, Report};
use crate::node::{Mode, Role};
use crate::node::{Stored, Value};
use crate::tracer::Leaf;
use crate::var::Slot;
use crate::{Tensor, Var};

/// On the stack for a small function.
pub(super) type List<T> = SmallVec<[T; 4]>;

/// A `Var` during a call.
enum Held<'a> {
    /// Its tensor and edition.
    Read(Tensor, u64),
    /// The call sets it, so others wait.
    Locked(MutexGuard<'a, Slot>),
}

pub(super) struct Call<'a> {
    pub trace: &'a Trace,
    pub inputs: &'a [&'a Value],
    vars: List<Held<'a>>,
    symbols: List<i64>,
    pub bindings: Bindings,
    /// As the call found it.
    pub generator: Generator,
}

#[derive(Default)]
struct Gathered {
    buffers: List<Buffer>,
    strided: Vec<(usize, Layout<i64>)>,
    scalars: SmallVec<[u64; 16]>,
}

impl<'a> Call<'a> {
    /// `None` unless the closure would record the same for these inputs, and for the `Var`s as they are now.
    pub fn admit(trace: &'a Trace, inputs: &'a [&'a Value]) -> Option<Self> {
        let admits_inputs = |bindings| {
            trace.inputs.iter().zip(inputs).all(|(traced, input)| traced.admits(input, bindings, trace.device))
        };
        if trace.tracks != Mode::current().tracks || trace.inputs.len() != inputs.len() || !admits_inputs(None) {
            return None;
        }
        // All at once, so that the call sees all of another's changes or none.
        let slots: List<_> = trace.vars.iter().map(|traced| traced.var.lock()).collect();
        let size = |&(leaf, axis): &(Leaf, usize)| match leaf {
            Leaf::Input(input) => inputs[input].shape().get(axis).map(|size| size.hint()),
            Leaf::Var(var) => slots[var].tensor.0.as_ref().ok()?.shape().get(axis).map(|size| size.hint()),
            Leaf::Fed(_) => None,
        };
        let symbols: List<i64> = trace.symbols.iter().map(size).collect::<Option<_>>()?;
        let bindings = trace.guards.bind(symbols.iter().copied())?;
        let admits = |(traced, slot): (&TracedVar, &MutexGuard<Slot>)| match (&traced.before, &slot.tensor.0) {
            (Some(before), Ok(value)) => before.admits(value, Some(&bindings), trace.device),
            (before, found) => before.is_none() && (found.is_err() || trace.is_single_use),
        };
        if !(symbols.is_empty() || admits_inputs(Some(&bindings))) || !trace.vars.iter().zip(&slots).all(admits) {
            return None;
        }
        let hold = |(traced, slot): (&TracedVar, MutexGuard<'a, Slot>)| match traced.write {
            Some(_) => Held::Locked(slot),
            None => Held::Read(slot.tensor.clone(), slot.edition),
        };
        let vars = trace.vars.iter().zip(slots).map(hold).collect();
        Some(Self { trace, inputs, vars, symbols, bindings, generator: Generator::current() })
    }

    /// The tensor and the edition of one of the trace's `Var`s.
    pub fn var(&self, position: usize) -> (&Tensor, u64) {
        match &self.vars[position] {
            Held::Read(tensor, edition) => (tensor, *edition),
            Held::Locked(slot) => (&slot.tensor, slot.edition),
        }
    }

    pub fn run(&mut self) -> Result<List<Tensor>> {
        let _span = tracing::debug_span!("call").entered();
        let (trace, runtime) = (self.trace, self.trace.device.runtime()?);
        // First, since what a gradient may need must not be overwritten.
        let kept = trace.recompute.as_ref().map(|recompute| (recompute, recompute.leaves_before(self)));
        let mut gathered = Gathered::default();
        self.gather(&mut gathered, &runtime)?;
        let Gathered { buffers, strided, scalars } = &mut gathered;
        let sizes = Sizes { symbols: &self.symbols, strided };
        let (replay, bindings) = trace.plans.find_or_build(trace, &sizes, &runtime)?;
        for &argument in &replay.overwritten {
            self.make_own(argument, &mut buffers[argument], &runtime)?;
        }
        let functions = &trace.program.functions;
        let arguments = Arguments { inputs: buffers, scalars, functions, bindings: &bindings, observer: None };
        let results = replay.prepared.executable.run(arguments)?;

        let result = |output: usize| {
            let layout = replay.prepared.plan.outputs[output].layout.bind(&bindings);
            Stored { buffer: results[output].clone(), layout, device: runtime.device }
        };
        for (traced, held) in trace.vars.iter().zip(&mut self.vars) {
            let (Some(write), Held::Locked(slot)) = (&traced.write, held) else { continue };
            slot.is_parameter |= write.is_parameter;
            match write.output {
                Some(output) => trace.set(&traced.var, slot, write.is_trainable, output, result(output))?,
                None => slot.set_trainable(&traced.var, write.is_trainable),
            }
        }
        self.generator.then(trace.generator).install();
        let outputs = (0..trace.returned).map(|output| trace.tensor(output, result(output))).collect::<Result<_>>()?;
        match kept {
            Some((recompute, leaves)) => recompute.attach(outputs, leaves, self),
            None => Ok(outputs),
        }
    }

    /// Describes the plan that `run` would use, and perhaps times it. No `Var` changes, and nothing is drawn.
    pub fn report(&self, is_timed: bool) -> Result<Report> {
        let (trace, runtime) = (self.trace, self.trace.device.runtime()?);
        let mut gathered = Gathered::default();
        self.gather(&mut gathered, &runtime)?;
        let Gathered { buffers, strided, scalars } = &gathered;
        let sizes = Sizes { symbols: &self.symbols, strided };
        let capabilities = Capabilities { wants_notes: true, ..runtime.backend.capabilities() };
        let (plan, guards) = sizes.plan(trace, capabilities);
        let bindings = &guards.bind(sizes.values()).expect("a plan holds for the sizes that it was built for");
        let mut report = Report::new(plan, bindings, capabilities)?;
        for (argument, (source, _)) in trace.program.sources.iter().enumerate() {
            match source {
                Source::Input(input) => report.identify(End::Input(argument), self.inputs[*input]),
                Source::Var(var) => report.identify(End::Input(argument), self.var(*var).0.value()?),
                Source::Captured(value) => report.identify(End::Input(argument), value),
                Source::Folded(_) => {}
            }
        }
        let functions = &trace.program.functions;
        let arguments = Arguments { inputs: buffers, scalars, functions, bindings, observer: None };
        if is_timed { report.timed(&runtime, arguments) } else { Ok(report) }
    }

    fn gather(&self, gathered: &mut Gathered, runtime: &Runtime) -> Result<()> {
        let program = &self.trace.program;
        let folded = program.constants.values(|position| self.var(position))?;
        gathered.scalars.extend_from_slice(&program.scalars);
        gathered.buffers.reserve(program.sources.len());
        for &(slot, fed, dtype) in &program.fed {
            gathered.scalars[slot] = fed.bits(dtype, &self.bindings, self.generator);
        }
        for (argument, (source, dtype)) in program.sources.iter().enumerate() {
            let (mut found, is_written) = match *source {
                Source::Input(input) => (stored_bytes(self.inputs[input])?, false),
                Source::Var(var) => (self.stored_var(var)?, self.trace.vars[var].is_set()),
                Source::Captured(ref value) => (stored(value)?, false),
                Source::Folded(number) => (folded.as_ref().expect("the trace folds")[number].clone(), false),
            };
            if found.device != runtime.device || is_written && !found.is_row_major() {
                found = runtime.copy_of(&found, *dtype)?;
            } else if !found.is_row_major() {
                gathered.strided.push((argument, found.layout));
            }
            gathered.buffers.push(found.buffer);
        }
        Ok(())
    }

    /// If one is pending, all that are get computed together.
    fn stored_var(&self, position: usize) -> Result<Stored> {
        let value = self.var(position).0.value()?;
        let at_hand = value.stored().or_else(|| value.storage().stored());
        at_hand.map(Ok).unwrap_or_else(|| {
            let read = |source: &(Source, _)| if let Source::Var(var) = source.0 { Some(var) } else { None };
            let read = self.trace.program.sources.iter().filter_map(read).map(|var| self.var(var).0.value());
            evaluate(&read.collect::<Result<Vec<_>>>()?)?;
            stored_bytes(value)
        })
    }

    /// Replaces a `Var`'s buffer, which the plan will overwrite, by a copy if anything else can see it.
    fn make_own(&self, argument: usize, buffer: &mut Buffer, runtime: &Runtime) -> Result<()> {
        let (Source::Var(var), dtype) = self.trace.program.sources[argument] else {
            unreachable!("only `Var`s are donated")
        };
        let value = self.var(var).0.value()?;
        let own = stored_bytes(value)?;
        // It is held by its node, by `own` and by `buffer`.
        let is_unseen = value.node.is_stored()
            && Arc::strong_count(&value.node) == 1
            && Arc::strong_count(buffer) == 3
            && own.fills_buffer(dtype);
        // The last thread to let go has then finished reading.
        fence(Acquire);
        if Arc::ptr_eq(&own.buffer, buffer) && !is_unseen {
            *buffer = runtime.copy_of(&own, dtype)?.buffer;
        }
        Ok(())
    }
}

/// What a plan is passed for `value`.
fn stored_bytes(value: &Value) -> Result<Stored> {
    if value.quantization().is_some() { stored(&value.storage()) } else { stored(value) }
}

impl Trace {
    fn tensor(&self, output: usize, stored: Stored) -> Result<Tensor> {
        let Signature { kind, quantization, device, is_stale, .. } = &self.outputs[output];
        if let Some(format) = *quantization {
            let panels = Tensor::from_stored(stored, DType::U8, *device, Role::Computed)?;
            return Tensor::from_panels(&panels, format, kind.shape.clone());
        }
        Tensor::from_stored(stored, kind.dtype, *device, if *is_stale { Role::Stale } else { Role::Computed })
    }

    fn set(&self, var: &Var, slot: &mut Slot, is_trainable: bool, output: usize, new: Stored) -> Result<()> {
        let dtype = self.outputs[output].kind.dtype;
        let is_alike = |old: &Value| {
            old.dtype() == dtype && old.shape().iter().map(|size| size.hint()).eq(new.layout.shape.iter().copied())
        };
        // A tensor that no one else holds may as well have had these values all along, which saves making a node.
        if let Ok(old) = &slot.tensor.0
            && slot.is_trainable == is_trainable
            && Arc::strong_count(&old.node) == 1
            && is_alike(old)
            && self.outputs[output].quantization.is_none()
            && old.node.device.is_none_or(|device| device == new.device)
            && old.node.is_stored()
        {
            old.refill(new);
            slot.edition += 1;
            return Ok(());
        }
        slot.is_trainable = is_trainable;
        slot.replace(var, &self.tensor(output, new)?).map(drop)
    }
}
