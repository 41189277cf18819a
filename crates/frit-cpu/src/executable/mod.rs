//! Runs the steps of a plan in order. A warm run allocates little but its outputs.

mod quantized;
mod step;
mod streamed;
mod workspace;

use std::sync::Arc;
use std::time::Instant;

use frit_ir::backend::{Arguments, Buffer, Buffers, Executable};
use frit_ir::diagnostics::Switch;
use frit_ir::plan::{Place, Plan, Region, Step, Work};
use frit_ir::{DType, Result};
use rustc_hash::FxHashSet;

use self::step::{Nest, Run};
use self::streamed::Streamed;
use self::workspace::{Shelf, Workspace};
use crate::loops::KernelCache;
use crate::memory::{ALIGNMENT, Arena, HostMemory};
use crate::pool::{Pool, Shift};

pub struct CpuPlan {
    plan: Arc<Plan>,
    pool: Arc<Pool>,
    /// For each step that has a loop nest.
    nests: Vec<Option<Nest>>,
    /// For each allocation, the first output that lies in it.
    owners: Vec<usize>,
    /// The arguments that some step writes.
    overwritten: Vec<usize>,
    /// For each step, the argument that its weight lies in, if that is a constant.
    constants: Vec<Option<usize>>,
    /// For each step, the weight that threads fetch while they wait.
    upcoming: Vec<Option<Streamed>>,
    reports_timings: bool,
    workspaces: Shelf,
}

impl CpuPlan {
    pub fn new(plan: Arc<Plan>, pool: Arc<Pool>, kernels: &KernelCache) -> Self {
        let mut owners = vec![0; plan.allocations.len()];
        for (number, output) in plan.outputs.iter().enumerate().rev() {
            if let Place::Allocation(allocation) = plan.places[output.buffer] {
                owners[allocation] = number;
            }
        }
        let input = |buffer: usize| if let Place::Input(input) = plan.places[buffer] { Some(input) } else { None };
        let overwritten = plan.overwritten_arguments();
        let constants: FxHashSet<&usize> =
            plan.constants.iter().filter(|input| overwritten.binary_search(input).is_err()).collect();
        let constant = |step: &Step| match (&step.work, &step.operands[..]) {
            // A half would take three times its memory with its packed form.
            (Work::Matmul { .. } | Work::Convolution { .. }, [_, weight]) if weight.dtype == DType::F32 => {
                input(weight.buffer).filter(|input| constants.contains(input))
            }
            _ => None,
        };
        Self {
            constants: plan.steps.iter().map(constant).collect(),
            overwritten,
            nests: plan.steps.iter().map(|step| Nest::of(step, &plan, kernels)).collect(),
            owners,
            upcoming: Streamed::upcoming(&plan.steps, &plan.places),
            reports_timings: Switch::Timings.is_on(),
            workspaces: Shelf::default(),
            plan,
            pool,
        }
    }

    fn allocate_outputs(&self, arguments: &Arguments<'_>) -> Result<Buffers> {
        let mut outputs = Buffers::with_capacity(self.plan.outputs.len());
        for output in &self.plan.outputs {
            outputs.push(match self.plan.places[output.buffer] {
                Place::Input(input) => arguments.inputs[input].clone(),
                Place::Allocation(allocation) => match outputs.get(self.owners[allocation]) {
                    Some(shared) => shared.clone(),
                    None => HostMemory::buffer(arguments.bindings.value(self.plan.allocations[allocation]) as usize)?,
                },
                Place::Slot(_) => unreachable!("an output outlives the arena"),
            });
        }
        Ok(outputs)
    }

    /// Finds the address of every buffer. Those of the slots are valid for as long as the arena lives.
    fn place(&self, workspace: &mut Workspace, arguments: &Arguments<'_>, outputs: &[Buffer]) -> Result<Option<Arena>> {
        let Workspace { slots, addresses, .. } = workspace;
        let mut arena_bytes = 0usize;
        slots.resize(self.plan.slots.len(), 0);
        for (start, &size) in slots.iter_mut().zip(&self.plan.slots) {
            *start = arena_bytes;
            arena_bytes = start.saturating_add((arguments.bindings.value(size) as usize).next_multiple_of(ALIGNMENT));
        }
        let mut arena = if slots.is_empty() { None } else { Some(Arena::new(arena_bytes)?) };
        let arena_start = arena.as_mut().map_or(std::ptr::null_mut(), Arena::address);
        addresses.resize(self.plan.places.len(), arena_start);
        for (address, &place) in addresses.iter_mut().zip(&self.plan.places) {
            *address = match place {
                Place::Input(input) => HostMemory::of(&arguments.inputs[input])?.address(),
                Place::Allocation(allocation) => HostMemory::of(&outputs[self.owners[allocation]])?.address(),
                Place::Slot(slot) => arena_start.wrapping_add(slots[slot]),
            };
        }
        Ok(arena)
    }

    fn run_steps(&self, workspace: &mut Workspace, arguments: &Arguments<'_>, shift: Option<&Shift>) -> Result<()> {
        let Workspace { addresses, operands, launches, .. } = workspace;
        let run = Run { pool: &self.pool, arguments, places: &self.plan.places, addresses };
        let is_timed = self.reports_timings || arguments.observer.is_some();
        launches.resize_with(self.nests.len(), Default::default);
        for (number, ((step, nest), kept)) in self.plan.steps.iter().zip(&self.nests).zip(launches).enumerate() {
            let _span = tracing::trace_span!("run_step", number, work = step.name(), origin = %step.origin).entered();
            if let Some(shift) = shift {
                let weight = self.upcoming[number].and_then(|weight| weight.bind(addresses, arguments.bindings));
                shift.forecast(weight.unwrap_or_default());
            }
            let started = is_timed.then(Instant::now);
            let launch = step.loops().zip(nest.as_ref()).map(|(loops, nest)| run.launch(loops, nest, kept));
            // SAFETY: the compiler keeps every region and access inside its buffer, and lets a step write only what
            // the plan allocated or the caller donated.
            unsafe { run.step(step, launch, self.constants[number], operands) }?;
            if let Some(elapsed) = started.map(|started| started.elapsed()) {
                let is_interpreted = kept.launch.as_ref().is_some_and(|launch| !launch.is_generated());
                let note = if is_interpreted { ", interpreted" } else { "" };
                Switch::Timings.report(format_args!("{elapsed:>10.1?}  {}{note}  // {}\n", step.name(), step.origin));
                if let Some(observer) = arguments.observer {
                    // SAFETY: the observer asks for regions of this plan, and no step is running.
                    observer.after_step(number, elapsed, &|region: &Region| Ok(unsafe { run.read(region) }))?;
                }
            }
        }
        Ok(())
    }
}

impl Executable for CpuPlan {
    fn run(&self, arguments: Arguments<'_>) -> Result<Buffers> {
        let outputs = self.allocate_outputs(&arguments)?;
        let workspace = &mut *self.workspaces.take();
        let _arena = self.place(workspace, &arguments, &outputs)?;
        for &input in &self.overwritten {
            HostMemory::of(&arguments.inputs[input])?.forget_packed_forms();
        }
        let shift = (self.plan.steps.len() > 1).then(|| self.pool.start_shift(workspace.helpers));
        self.run_steps(workspace, &arguments, shift.as_ref())?;
        workspace.helpers = shift.map_or(0, |shift| shift.helpers_used());
        Ok(outputs)
    }
}
