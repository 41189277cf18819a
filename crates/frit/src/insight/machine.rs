//! How fast a back end can move bytes and do arithmetic, found by timing ordinary graphs.

use std::cell::Cell;
use std::panic::Location;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use frit_ir::backend::{Arguments, Backend, Buffer};
use frit_ir::graph::{Graph, Input, Node, Op};
use frit_ir::symbols::Bindings;
use frit_ir::{DType, Dim, Layout, ReduceOp, Result, ScalarOp, Shape};

use super::timing::Stopwatch;
use crate::device::Runtime;
use crate::lock::lock;

/// The bytes that the passes which measure bandwidth go through: from a first-level cache to more than a last-level one.
const WORKING_SETS: [i64; 5] = [32 << 10, 256 << 10, 2 << 20, 16 << 20, 128 << 20];

/// The elements in a row of those passes.
const ROW: i64 = 1024;

/// The side of the product that measures the rate of arithmetic.
const SIDE: i64 = 768;

const LEAST_RUNS: usize = 4;

/// How long to go on looking for a graph's best time, once it has had its runs.
const PATIENCE: Duration = Duration::from_millis(12);

#[derive(Clone, Copy)]
pub(super) struct Machine {
    /// In bytes a second, for each of the working sets.
    pub bandwidths: [f64; WORKING_SETS.len()],
    /// In FLOPs a second.
    pub rate: f64,
    /// The seconds that a kernel of one element takes.
    pub launch: f64,
}

impl Machine {
    /// Measures each runtime once.
    pub fn of(runtime: &Arc<Runtime>) -> Result<Self> {
        static MEASURED: Mutex<Vec<(Weak<Runtime>, Machine)>> = Mutex::new(Vec::new());
        let mut measured = lock(&MEASURED);
        measured.retain(|(known, _)| known.strong_count() > 0);
        if let Some((_, machine)) = measured.iter().find(|(known, _)| known.as_ptr() == Arc::as_ptr(runtime)) {
            return Ok(*machine);
        }
        Self::measure(&*runtime.backend).inspect(|&machine| measured.push((Arc::downgrade(runtime), machine)))
    }

    fn measure(backend: &dyn Backend) -> Result<Self> {
        let mut data = backend.allocate(WORKING_SETS[WORKING_SETS.len() - 1] as usize)?;
        // Pages that were never written are all one page, which would always be in cache.
        backend.write(&mut data, &mut |bytes| {
            bytes.fill(0x3f);
            Ok(())
        })?;
        let mut bandwidths = [0.0; WORKING_SETS.len()];
        for (bandwidth, bytes) in bandwidths.iter_mut().zip(WORKING_SETS) {
            let rows = bytes / 4 / ROW;
            let reading = best_time(backend, &data, Op::Reduce(ReduceOp::Sum, 1), [rows, ROW], [rows, 1])?;
            let writing = best_time(backend, &data, Op::Map(ScalarOp::Neg), [rows / 2, ROW], [rows / 2, ROW])?;
            *bandwidth = bytes as f64 / reading.min(writing);
        }
        Ok(Self {
            bandwidths,
            rate: 2.0 * (SIDE as f64).powi(3) / best_time(backend, &data, Op::Matmul, [SIDE; 2], [SIDE; 2])?,
            launch: best_time(backend, &data, Op::Map(ScalarOp::Neg), [1; 2], [1; 2])?,
        })
    }

    /// The bandwidth for data that was last touched this many bytes ago, which says what cache may still hold it.
    pub fn bandwidth(&self, distance: f64) -> f64 {
        let above = WORKING_SETS.partition_point(|&bytes| (bytes as f64) < distance).clamp(1, WORKING_SETS.len() - 1);
        let [near, far] = [above - 1, above].map(|set| WORKING_SETS[set] as f64);
        let fraction = (distance.clamp(near, far) / near).log(far / near);
        self.bandwidths[above - 1] + fraction * (self.bandwidths[above] - self.bandwidths[above - 1])
    }
}

/// The seconds that `op` takes at best, with every operand at the start of `data`.
fn best_time(backend: &dyn Backend, data: &Buffer, op: Op, operand: [i64; 2], result: [i64; 2]) -> Result<f64> {
    let [operand, result]: [Shape; 2] = [operand, result].map(|shape| shape.into_iter().map(Dim::new).collect());
    let node = |op, inputs: &[usize], shape| Node {
        op,
        inputs: inputs.into(),
        dtype: DType::F32,
        shape,
        origin: Location::caller(),
    };
    let input = Input { index: 0, layout: Layout::row_major(&operand), donated: false, is_constant: false };
    let operands = if op == Op::Matmul { &[0, 0][..] } else { &[0] };
    let nodes = vec![node(Op::Input(Box::new(input)), &[], operand), node(op, operands, result)];
    let plan = frit_compiler::compile(&Graph { nodes, outputs: vec![1], discarded: 0 }, backend.capabilities());
    let executable = backend.prepare(Arc::new(plan))?;

    let (started, mut best, mut runs) = (Instant::now(), Duration::MAX, 0);
    while runs < LEAST_RUNS || started.elapsed() < PATIENCE {
        let total = Cell::new(Duration::ZERO);
        let observer = Stopwatch(|_, elapsed| total.set(total.get() + elapsed));
        let (inputs, bindings) = (std::slice::from_ref(data), &Bindings::default());
        executable.run(Arguments { inputs, scalars: &[], functions: &[], bindings, observer: Some(&observer) })?;
        (best, runs) = (best.min(total.get()), runs + 1);
    }
    Ok(best.max(Duration::from_nanos(1)).as_secs_f64())
}
