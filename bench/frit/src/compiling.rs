//! How long frit takes to trace, plan and generate code, from its own spans.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use frit::nn;
use frit::prelude::*;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};
use worker::Result;

#[derive(Default)]
struct Times {
    entered: Vec<Instant>,
    total: Duration,
}

/// Adds up the outermost of the spans that compile.
struct Stopwatch(Arc<Mutex<Times>>);

impl Subscriber for Stopwatch {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        matches!(metadata.name(), "trace" | "plan" | "compile_kernel")
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn enter(&self, _: &Id) {
        self.0.lock().unwrap().entered.push(Instant::now());
    }

    fn exit(&self, _: &Id) {
        let Times { entered, total } = &mut *self.0.lock().unwrap();
        if let Some(start) = entered.pop().filter(|_| entered.is_empty()) {
            *total += start.elapsed();
        }
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &Event<'_>) {}
}

/// The seconds that `body` spends compiling.
pub fn seconds_within(body: impl FnOnce() -> Result<()>) -> Result<f64> {
    let times = Arc::new(Mutex::new(Times::default()));
    tracing::subscriber::with_default(Stopwatch(times.clone()), body)?;
    Ok(times.lock().unwrap().total.as_secs_f64())
}

/// Builds a graph of about so many nodes on a matrix.
type Family = fn(Tensor, usize) -> frit::Result<Vec<Tensor>>;

const FAMILIES: [(&str, Family); 6] = [
    ("elementwise chain", |x, nodes| Ok(vec![(0..nodes / 2).fold(x, |x, _| x.tanh() + x)])),
    ("perceptron and its gradient", |x, nodes| {
        let layers =
            |[weight]: [Tensor; 1]| Ok((0..nodes / 12).fold(x.clone(), |x, _| x.matmul(&weight).tanh()).sum(..));
        frit::grad(layers, [&x]).map(Vec::from)
    }),
    ("unrolled LSTM", |x, nodes| {
        let (weight, mut cell) = (x.tile([4, 1]), x.clone());
        let step = |hidden: Tensor, _| {
            let gates = nn::linear(&hidden, &weight, None).chunk(4, 1);
            cell = gates[1].sigmoid() * &cell + gates[0].sigmoid() * gates[2].tanh();
            gates[3].sigmoid() * cell.tanh()
        };
        Ok(vec![(0..nodes / 15).fold(x.clone(), step)])
    }),
    ("wide stack", |x, nodes| Ok(vec![Tensor::stack((0..nodes / 3).map(|number| &x + number), 0)])),
    ("many outputs", |x, nodes| Ok((0..nodes / 2).map(|number| &x * number).collect())),
    ("chain of views", |x, nodes| Ok(vec![(0..nodes / 3).fold(x, |x, _| x.reshape([-1, 2]).t().reshape([32, 32]))])),
];

/// A line for each family: its name, and the least microseconds a node in three tries at each of three sizes.
pub fn print_scaling() -> Result<()> {
    let x = Tensor::from_vec(vec![0.01f32; 32 * 32], [32, 32]);
    for (name, family) in FAMILIES {
        print!("{name}");
        for nodes in [1_000, 10_000, 100_000] {
            let seconds = |_| seconds_within(|| Ok(frit::compile(|[x]| family(x, nodes)).call([&x]).map(drop)?));
            let least = (0..3).map(seconds).try_fold(f64::INFINITY, |least, next| next.map(|next| least.min(next)))?;
            print!(" | {:.1}", least * 1e6 / nodes as f64);
        }
        println!();
    }
    Ok(())
}
