//! A back end that compares each kernel of another with the graph that the kernel stands for.
//!
//! Before a step runs, some of the elements that it will write are worked out from the nodes of the graph and from the
//! step's own inputs, as they lie in memory. So a fault in the compiler shows as well as one in the back end, and
//! rounding does not pile up from step to step. Each element is a range, which holds whatever a right kernel may give.

mod attention;
mod bounds;
mod evaluate;
mod memory;
mod quantized;
mod reductions;
mod whole;

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use self::bounds::Bounds;
use self::evaluate::{Evaluator, Position, position_of};
use self::memory::{Read, Reader};
use crate::backend::{
    Arguments, Backend, Buffer, Buffers, Capabilities, Executable, HostVector, Observer, spare_inputs,
};
use crate::graph::Graph;
use crate::notes::{StepNotes, summary};
use crate::plan::{Place, Plan, Region};
use crate::{DType, Error, ErrorKind, Layout, Number, Result, error};

/// How many values of nodes to work out for a step, in a plan's first run and in each later one.
const EFFORT: [u64; 2] = [1 << 17, 1 << 13];

/// Neighbouring elements are sampled together, since they share work and fall in different lanes.
const RUN: i64 = 16;

/// A prime that is greater than any count of runs that memory holds, so that its multiples visit each run once.
const SCATTER: i128 = 0x9E37_79B9_7F4A_7C55;

/// A back end whose runs fail at the first kernel that gives a wrong value.
pub struct Checked(Arc<dyn Backend>);

impl Checked {
    /// Checks the kernels of `backend`.
    pub fn new(backend: Box<dyn Backend>) -> Self {
        Self(backend.into())
    }
}

impl Backend for Checked {
    fn capabilities(&self) -> Capabilities {
        Capabilities { wants_notes: true, ..self.0.capabilities() }
    }

    fn allocate(&self, byte_count: usize) -> Result<Buffer> {
        self.0.allocate(byte_count)
    }

    fn upload(&self, vector: HostVector) -> Result<Buffer> {
        self.0.upload(vector)
    }

    fn write(&self, buffer: &mut Buffer, fill: &mut dyn FnMut(&mut [u8]) -> Result<()>) -> Result<()> {
        self.0.write(buffer, fill)
    }

    fn read(&self, buffer: &Buffer, dtype: DType, layout: &Layout<i64>, target: &mut [u8]) -> Result<()> {
        self.0.read(buffer, dtype, layout, target)
    }

    fn copy(&self, buffer: &Buffer, dtype: DType, layout: &Layout<i64>) -> Result<Buffer> {
        self.0.copy(buffer, dtype, layout)
    }

    fn wait(&self) -> Result<()> {
        self.0.wait()
    }

    fn prepare(&self, plan: Arc<Plan>) -> Result<Box<dyn Executable>> {
        let executable = self.0.prepare(plan.clone())?;
        Ok(Box::new(CheckedPlan { backend: self.0.clone(), plan, executable, runs: AtomicU64::new(0) }))
    }
}

struct CheckedPlan {
    backend: Arc<dyn Backend>,
    plan: Arc<Plan>,
    executable: Box<dyn Executable>,
    runs: AtomicU64,
}

impl Executable for CheckedPlan {
    fn run(&self, arguments: Arguments<'_>) -> Result<Buffers> {
        // Any step can now fail, and a failed run must leave its inputs as they were.
        let inputs = spare_inputs(&*self.backend, &self.plan, arguments.inputs)?;
        let run = Run { plan: &self.plan, arguments, number: self.runs.fetch_add(1, Relaxed), due: RefCell::default() };
        run.look_ahead(0, &|Region { buffer, dtype, layout }| {
            let Place::Input(input) = self.plan.places[*buffer] else {
                return Err(Error::msg("FRIT_DEBUG=check: the first kernel reads memory that nothing has written"));
            };
            let layout = layout.bind(arguments.bindings);
            let mut words = vec![0u64; layout.element_count()];
            let bytes = &mut bytemuck::cast_slice_mut(&mut words)[..layout.element_count() * dtype.size_in_bytes()];
            self.backend.read(&inputs[input], *dtype, &layout, bytes)?;
            Ok(bytes.to_vec())
        })?;
        self.executable.run(Arguments { inputs: &inputs, observer: Some(&run), ..arguments })
    }
}

struct Run<'a> {
    plan: &'a Plan,
    arguments: Arguments<'a>,
    /// How many runs of this plan came before. Each takes another sample.
    number: u64,
    /// For each store of the step that runs next, what some of its elements should be.
    due: RefCell<Vec<Vec<(Position, Bounds)>>>,
}

impl Run<'_> {
    fn notes(&self, step: usize) -> Result<(&Graph, &StepNotes)> {
        let notes = self.plan.notes.as_ref().map(|notes| &notes.graph).zip(self.plan.steps[step].notes.as_deref());
        notes.ok_or_else(|| Error::msg("FRIT_DEBUG=check: the plan was compiled without notes"))
    }

    /// Works out what a step should write, while its inputs are still there.
    fn look_ahead(&self, step: usize, read: Read<'_>) -> Result<()> {
        if step == self.plan.steps.len() {
            return Ok(());
        }
        let (graph, notes) = self.notes(step)?;
        let mut evaluator = Evaluator::new(graph, notes, self.arguments, read);
        let (mut due, effort) = (Vec::new(), EFFORT[usize::from(self.number > 0)] / notes.stores.len() as u64);
        for stored in &notes.stores {
            let shape = stored.region.layout.bind(self.arguments.bindings).shape;
            let (mut elements, limit) = (Vec::new(), evaluator.spent + effort);
            for element in sample(shape.iter().product(), self.number) {
                let position = position_of(element, &shape);
                let bounds = evaluator.stored(stored, &position)?;
                elements.push((position, bounds));
                if evaluator.spent > limit {
                    break;
                }
            }
            due.push(elements);
        }
        self.due.replace(due);
        Ok(())
    }

    fn compare(&self, step: usize, read: Read<'_>) -> Result<()> {
        let (graph, notes) = self.notes(step)?;
        for (stored, elements) in notes.stores.iter().zip(self.due.take()) {
            let mut reader = Reader::new(&stored.region, self.arguments.bindings);
            for (position, bounds) in elements {
                let (found, dtype) = (reader.at(&position, read)?, stored.region.dtype);
                if bounds.admits(found) {
                    continue;
                }
                let show = |number| match number {
                    Number::Integer(value) => value.to_string(),
                    Number::Float(value) if dtype == DType::F64 => format!("{value:?}"),
                    Number::Float(value) => format!("{:?}", value as f32),
                };
                let slack = format!(" (rounding allows {} to {})", show(bounds.low), show(bounds.high));
                let message = format!(
                    "FRIT_DEBUG=check: kernel {step} ({}) differs from the reference: \
                     element {position:?} of its {dtype}{:?} result is {}, not {}{}",
                    summary(graph, &notes.computed(graph)),
                    reader.shape(),
                    show(found),
                    show(bounds.value),
                    if bounds.low < bounds.high { &slack } else { "" },
                );
                return Err(error::at(graph.nodes[stored.node].origin, ErrorKind::Other, message));
            }
        }
        Ok(())
    }
}

impl Observer for Run<'_> {
    fn after_step(&self, step: usize, elapsed: Duration, read: Read<'_>) -> Result<()> {
        self.compare(step, read)?;
        self.arguments.observer.map_or(Ok(()), |observer| observer.after_step(step, elapsed, read))?;
        self.look_ahead(step + 1, read)
    }
}

/// Each of `0..count` once. Both ends come first, since faults gather there, and then the rest in a scattered order.
fn sample(count: i64, seed: u64) -> impl Iterator<Item = i64> {
    let inner = (count - 2).max(0);
    let runs = (inner + RUN - 1) / RUN;
    let start =
        move |turn: i64| RUN * ((i128::from(turn) + i128::from(seed as u16) * 64) * SCATTER % i128::from(runs)) as i64;
    let scattered = (0..runs).map(start).flat_map(move |start| (start..inner.min(start + RUN)).map(|at| at + 1));
    [count - 1, 0].into_iter().take(count.min(2) as usize).chain(scattered)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_sample_that_is_not_cut_short_has_every_element_once() {
        for count in (0..200).chain([4098, 10_000]) {
            let mut elements: Vec<i64> = super::sample(count, count as u64).collect();
            elements.sort_unstable();
            assert!(elements.into_iter().eq(0..count), "{count}");
        }
    }
}
