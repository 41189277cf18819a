//! The time that each kernel takes, and its floor: the least time that it could take on this machine.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use frit_ir::backend::{Arguments, Observer, spare_inputs};
use frit_ir::host::{Callee, Closure, Host};
use frit_ir::plan::{Place, Plan, Region, Work};
use rustc_hash::FxHashMap;

use super::Report;
use super::kernels::Kernel;
use super::machine::Machine;
use super::words::{counted, quantity};
use crate::Result;
use crate::device::Runtime;

const MOST_RUNS: usize = 15;

/// No further run starts after this long.
const BUDGET: Duration = Duration::from_secs(1);

/// Passes on the number and the time of each step.
pub(super) struct Stopwatch<F>(pub F);

impl<F: Fn(usize, Duration)> Observer for Stopwatch<F> {
    fn after_step(&self, step: usize, elapsed: Duration, _: &dyn Fn(&Region) -> Result<Vec<u8>>) -> Result<()> {
        self.0(step, elapsed);
        Ok(())
    }
}

#[derive(Clone)]
pub(super) struct Timings {
    pub kernels: Vec<Timing>,
    machine: Machine,
    runs: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Timing {
    pub seconds: f64,
    /// Of the whole plan's time, in percent.
    pub share: f64,
    pub floor: f64,
    /// What sets the floor.
    pub limit: &'static str,
}

impl Timing {
    pub fn caption(&self) -> String {
        format!("{} ({:.1}%), {} its floor", super::words::duration(self.seconds), self.share, self.over_floor())
    }

    /// Such as `1.4×`.
    pub fn over_floor(&self) -> String {
        format!("{:.1}×", self.seconds / self.floor)
    }
}

impl Timings {
    pub fn total(&self) -> f64 {
        self.kernels.iter().fold(0.0, |total, timing| total + timing.seconds)
    }

    pub fn floor(&self) -> f64 {
        self.kernels.iter().fold(0.0, |total, timing| total + timing.floor)
    }

    /// How the numbers were come by.
    pub fn method(&self) -> String {
        let Machine { bandwidths: bandwidths @ [.., memory], rate, .. } = self.machine;
        let cache = bandwidths.into_iter().fold(memory, f64::max);
        format!(
            "Each time is the median of {}. A floor is an estimate: the longest of the FLOPs at {}, the bytes at {} \
             from cache to {} from memory, and an empty launch, all as measured on this machine.",
            counted(self.runs, "warm run"),
            quantity(rate, "FLOP/s"),
            quantity(cache, "B/s"),
            quantity(memory, "B/s"),
        )
    }
}

impl Report {
    /// Adds the time of each kernel. The plan runs on copies of the arguments that it overwrites.
    pub(crate) fn timed(mut self, runtime: &Arc<Runtime>, arguments: Arguments) -> Result<Self> {
        let (machine, executable) = (Machine::of(runtime)?, runtime.backend.prepare(self.plan.clone())?);
        let functions = &without_effects(&self.plan, arguments.functions);
        let run = |observer: &dyn Observer| {
            let inputs = &spare_inputs(&*runtime.backend, &self.plan, arguments.inputs)?;
            executable.run(Arguments { inputs, functions, observer: Some(observer), ..arguments }).map(drop)
        };
        run(&Stopwatch(|_, _| {}))?;
        let samples = RefCell::new(vec![Vec::with_capacity(MOST_RUNS); self.kernels.len()]);
        let (started, mut runs) = (Instant::now(), 0);
        while runs == 0 || (runs < MOST_RUNS && started.elapsed() < BUDGET) {
            run(&Stopwatch(|step: usize, elapsed| samples.borrow_mut()[step].push(elapsed)))?;
            runs += 1;
        }
        let median = |mut samples: Vec<Duration>| {
            samples.sort_unstable();
            samples.get(samples.len() / 2).map_or(0.0, Duration::as_secs_f64)
        };
        let times: Vec<f64> = samples.into_inner().into_iter().map(median).collect();
        let total = times.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        let timing = |((&seconds, moving), kernel): ((&f64, f64), &Kernel)| {
            let limits = [(moving, "bytes"), (kernel.cost.flops / machine.rate, "FLOPs")];
            let longer = |longest: (f64, _), limit: (f64, _)| if limit.0 > longest.0 { limit } else { longest };
            let (floor, limit) = limits.into_iter().fold((machine.launch, "launch"), longer);
            Timing { seconds, share: 100.0 * seconds / total, floor, limit }
        };
        let kernels = times.iter().zip(self.times_to_move(&machine)).zip(&self.kernels).map(timing).collect();
        self.timings = Some(Timings { kernels, machine, runs });
        Ok(self)
    }

    /// The seconds that each kernel needs for its bytes. The less that has passed since a place was last touched, the
    /// nearer the cache that it comes from. The plan is gone through twice, since the runs that are timed are warm.
    fn times_to_move(&self, machine: &Machine) -> Vec<f64> {
        let everything = self.input_bytes() + self.peak_bytes() as f64;
        let (mut passed, mut touched, mut times) = (0.0, FxHashMap::<Place, f64>::default(), Vec::new());
        for kernel in self.kernels.iter().chain(&self.kernels) {
            let (bytes, mut seconds) = (kernel.cost.bytes(), 0.0);
            for &(buffer, moved) in &kernel.cost.traffic {
                let since = passed - touched.get(&self.plan.places[buffer]).unwrap_or(&0.0);
                seconds += moved / machine.bandwidth(since.max(bytes).min(everything));
            }
            touched.extend(kernel.cost.traffic.iter().map(|traffic| (self.plan.places[traffic.0], passed)));
            passed += bytes;
            times.push(seconds);
        }
        times.split_off(self.kernels.len())
    }

    pub(super) fn timing(&self, kernel: usize) -> Option<Timing> {
        self.timings.as_ref().map(|timings| timings.kernels[kernel])
    }
}

/// The same functions, but that each effect does nothing and gives zeros. No other rank expects these runs.
fn without_effects(plan: &Plan, functions: &[Closure]) -> Vec<Closure> {
    let mut functions = functions.to_vec();
    for step in &plan.steps {
        if let Work::Host(host) = &step.work
            && let Host { is_effect: true, callee: Callee::Argument(slot), .. } = **host
        {
            functions[slot] = Arc::new(|_, _| Ok(()));
        }
    }
    functions
}
