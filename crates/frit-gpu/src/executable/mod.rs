//! Runs a plan: works out its launches, allocates, and submits them in one go.
//!
//! A kernel that finds an index out of range says so in a few words of memory, and each later kernel that would
//! overwrite an input looks there first. So only a plan that checks indices has to be waited for, and only at its end.

mod host;
mod shadow;
mod stand_in;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use frit_ir::backend::{Arguments, Backend, Buffer, Buffers, Executable, Memory};
use frit_ir::diagnostics::Switch;
use frit_ir::host::Host;
use frit_ir::plan::{Place, Plan, Region, Step, Work};
use frit_ir::symbols::Bindings;
use frit_ir::{Dim, Result, error};

use self::stand_in::StandIn;
use crate::driver::{Driver, Submission};
use crate::gpu::{Gpu, host_words};
use crate::kernels;
use crate::operand::Location;
use crate::pool::Lease;
use crate::recipe::{Command, Recipe};

pub struct GpuPlan<D: Driver> {
    gpu: Gpu<D>,
    plan: Arc<Plan>,
    /// For each step, its sizes that are no plain numbers.
    symbolic: Vec<Vec<Dim>>,
    /// For each step.
    runners: Vec<Runner>,
    /// The first step that checks indices, or the number of steps.
    first_check: usize,
    /// One for each thread that has run it at the same time.
    states: Mutex<Vec<State<D>>>,
}

enum Runner {
    Kernels,
    Function(Box<Host>),
    StandIn(StandIn),
}

/// What one run leaves for the next.
struct State<D: Driver> {
    /// For each step, with the values of its symbolic sizes.
    recipes: Vec<Option<(Vec<i64>, Recipe)>>,
    /// For each submission.
    replays: Vec<D::Replay>,
}

fn symbolic_sizes(step: &Step) -> Vec<Dim> {
    let layouts = step.operands.iter().chain(&step.results).map(|region| &region.layout);
    let accesses = step.loops().into_iter().flat_map(|nest| &nest.accesses);
    let sizes = layouts.flat_map(|layout| layout.shape.iter().chain(&layout.strides).chain([&layout.offset]));
    let sizes = sizes.chain(accesses.flat_map(|access| access.strides.iter().chain([&access.offset])));
    sizes
        .chain(step.loops().into_iter().flat_map(|nest| &nest.sizes))
        .filter(|size| !size.is_number())
        .copied()
        .collect()
}

/// The memory of one run.
struct Placed<'a, D: Driver> {
    inputs: Vec<&'a D::Memory>,
    allocations: Vec<Arc<Lease<D>>>,
    /// The slots, then the scratch memory, and then perhaps the words for a fault.
    temporary: Vec<Lease<D>>,
    slots: usize,
}

impl<D: Driver> Placed<'_, D> {
    fn byte_count(&self, place: Place, arguments: &Arguments<'_>) -> usize {
        match place {
            Place::Input(input) => arguments.inputs[input].byte_count(),
            Place::Allocation(allocation) => self.allocations[allocation].byte_count(),
            Place::Slot(slot) => self.temporary[slot].byte_count(),
        }
    }

    fn memory(&self, location: Location) -> &D::Memory {
        match location {
            Location::Planned(Place::Input(input)) => self.inputs[input],
            Location::Planned(Place::Allocation(allocation)) => self.allocations[allocation].memory(),
            Location::Planned(Place::Slot(slot)) => self.temporary[slot].memory(),
            Location::Scratch(number) => self.temporary[self.slots + number].memory(),
            Location::Fault => self.temporary[self.temporary.len() - 1].memory(),
        }
    }
}

/// Last out, first back: the next run then gets the same addresses.
impl<D: Driver> Drop for Placed<'_, D> {
    fn drop(&mut self) {
        while self.temporary.pop().is_some() {}
    }
}

impl<D: Driver> GpuPlan<D> {
    pub fn new(gpu: Gpu<D>, plan: Arc<Plan>) -> Result<Self> {
        let first_check = plan.steps.iter().position(|step| step.indexed_axis().is_some()).unwrap_or(plan.steps.len());
        let symbolic = plan.steps.iter().map(symbolic_sizes).collect();
        let runner = |step: &Step| match (&step.work, &gpu.stand_in) {
            (Work::Host(host), _) => Ok(Runner::Function(host.clone())),
            (_, Some(host)) if gpu.capabilities().leaves_to_host(step) => {
                StandIn::new(host, &plan, step).map(Runner::StandIn)
            }
            _ => Ok(Runner::Kernels),
        };
        let runners = plan.steps.iter().map(runner).collect::<Result<_>>()?;
        Ok(Self { gpu, plan, symbolic, runners, first_check, states: Mutex::default() })
    }

    /// Brings each step's recipe up to date, and compiles its kernels.
    fn refresh(&self, recipes: &mut [Option<(Vec<i64>, Recipe)>], bindings: &Bindings) -> Result<()> {
        let mut fresh = Vec::new();
        for (number, (kept, symbolic)) in recipes.iter().zip(&self.symbolic).enumerate() {
            let sizes = symbolic.iter().map(|&size| bindings.value(size));
            if kept.as_ref().is_none_or(|kept| !sizes.clone().eq(kept.0.iter().copied())) {
                let recipe =
                    |programs: &_| kernels::recipe(&self.plan, number, bindings, programs, number >= self.first_check);
                let own = match self.runners[number] {
                    Runner::Kernels => recipe(&self.gpu.programs)?,
                    _ => Recipe::default(),
                };
                fresh.push((number, sizes.collect(), own));
                shadow::write_sources(recipe)?;
            }
        }
        self.gpu.compile(&fresh.iter().flat_map(|fresh| &fresh.2.commands).collect::<Vec<_>>())?;
        fresh.into_iter().for_each(|(number, sizes, recipe)| recipes[number] = Some((sizes, recipe)));
        Ok(())
    }

    /// The plan's own memory. It comes before the recipes, so that no kernel is written for sizes that nothing holds.
    fn place<'a>(&self, arguments: &Arguments<'a>) -> Result<Placed<'a, D>> {
        let pool = &self.gpu.pool;
        let lease = |&size: &Dim| pool.lease(arguments.bindings.value(size) as usize);
        Ok(Placed {
            inputs: arguments.inputs.iter().map(|input| pool.of(input)).collect::<Result<_>>()?,
            temporary: self.plan.slots.iter().map(lease).collect::<Result<_>>()?,
            allocations: self.plan.allocations.iter().map(|it| lease(it).map(Arc::new)).collect::<Result<_>>()?,
            slots: self.plan.slots.len(),
        })
    }

    fn add_scratch(&self, recipes: &[&Recipe], placed: &mut Placed<'_, D>) -> Result<()> {
        let pool = &self.gpu.pool;
        for number in 0.. {
            let Some(&bytes) = recipes.iter().filter_map(|recipe| recipe.scratch.get(number)).max() else { break };
            placed.temporary.push(pool.lease(bytes)?);
        }
        if self.first_check < self.plan.steps.len() {
            placed.temporary.push(pool.lease(size_of::<Fault>())?);
            pool.driver.write(placed.memory(Location::Fault), bytemuck::bytes_of(&Fault::default()))?;
        }
        Ok(())
    }

    /// Waits for the steps so far, if one of them checked indices.
    fn check(&self, steps: usize, placed: &Placed<'_, D>, bindings: &Bindings) -> Result<()> {
        let mut fault = Fault::default();
        if self.first_check < steps {
            self.gpu.pool.driver.read(placed.memory(Location::Fault), 0, bytemuck::bytes_of_mut(&mut fault))?;
        }
        let [1, step, low, high] = fault else { return Ok(()) };
        let step = &self.plan.steps[step as usize];
        let (axis, size) = step.indexed_axis().expect("only a step with indices reports a fault");
        Err(error::out_of_range(bytemuck::cast([low, high]), axis, bindings.value(size), step.origin))
    }

    fn read(&self, region: &Region, placed: &Placed<'_, D>, bindings: &Bindings) -> Result<(Vec<u64>, usize)> {
        let operand = kernels::operand(region, &self.plan, bindings);
        let length = operand.count() as usize * operand.dtype.size_in_bytes();
        let mut words = host_words(length)?;
        self.gpu.download(
            placed.memory(operand.location),
            &operand,
            &mut bytemuck::cast_slice_mut(&mut words)[..length],
        )?;
        Ok((words, length))
    }

    fn run_with(&self, state: &mut State<D>, arguments: &Arguments<'_>) -> Result<Buffers> {
        let (steps, bindings, driver) = (&self.plan.steps, arguments.bindings, &self.gpu.pool.driver);
        let mut placed = self.place(arguments)?;
        state.recipes.resize_with(steps.len(), || None);
        self.refresh(&mut state.recipes, bindings)?;
        let recipes: Vec<&Recipe> = state.recipes.iter().flatten().map(|kept| &kept.1).collect();
        self.add_scratch(&recipes, &mut placed)?;

        let (is_timed, mut first) = (Switch::Timings.is_on() || arguments.observer.is_some(), 0);
        let runs =
            self.runners.chunk_by(|one, next| !is_timed && matches!((one, next), (Runner::Kernels, Runner::Kernels)));
        for (number, run) in runs.enumerate() {
            let step = &steps[first];
            let started = is_timed.then(|| driver.wait().map(|()| Instant::now())).transpose()?;
            match &run[0] {
                Runner::Kernels => {
                    let commands: Vec<&Command> =
                        recipes[first..][..run.len()].iter().flat_map(|it| &it.commands).collect();
                    state.replays.resize_with(state.replays.len().max(number + 1), D::Replay::default);
                    let submission =
                        Submission { commands: &commands, memory: &|at| placed.memory(at), scalars: arguments.scalars };
                    driver.submit(submission, &mut state.replays[number])?;
                }
                Runner::Function(host) => {
                    self.check(first, &placed, bindings)?;
                    self.call(host, step, &placed, arguments)?;
                }
                Runner::StandIn(stand_in) => {
                    self.check(first, &placed, bindings)?;
                    stand_in.run(driver, &placed, arguments)?;
                }
            }
            first += run.len();
            if let Some(started) = started {
                let elapsed = driver.wait().map(|()| started.elapsed())?;
                Switch::Timings.report(format_args!("{elapsed:>10.1?}  {}  // {}\n", step.name(), step.origin));
                self.check(first, &placed, bindings)?;
                let bytes = |(words, length): (Vec<u64>, usize)| bytemuck::cast_slice(&words)[..length].to_vec();
                let read = |region: &Region| self.read(region, &placed, bindings).map(bytes);
                arguments.observer.map_or(Ok(()), |observer| observer.after_step(number, elapsed, &read))?;
            }
        }
        self.check(steps.len(), &placed, bindings)?;
        let output = |output: &Region| -> Buffer {
            match self.plan.places[output.buffer] {
                Place::Input(input) => arguments.inputs[input].clone(),
                Place::Allocation(allocation) => placed.allocations[allocation].clone(),
                Place::Slot(_) => unreachable!("an output outlives the arena"),
            }
        };
        Ok(self.plan.outputs.iter().map(output).collect())
    }
}

/// As [`crate::operand::fault`] says.
type Fault = [u32; 4];

impl<D: Driver> Executable for GpuPlan<D> {
    fn run(&self, arguments: Arguments<'_>) -> Result<Buffers> {
        let states = || self.states.lock().unwrap_or_else(PoisonError::into_inner);
        let mut state = states().pop().unwrap_or(State { recipes: Vec::new(), replays: Vec::new() });
        let outputs = self.run_with(&mut state, &arguments);
        states().push(state);
        outputs
    }
}
