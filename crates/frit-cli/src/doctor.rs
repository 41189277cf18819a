//! `frit doctor`.

use std::time::{Duration, Instant};

use frit::__private::{Comparison, GROUPS, survey};
use frit::nn::{Attention, Convolution};
use frit::prelude::*;

use crate::arguments::Doctor;
use crate::{Failure, output};

/// More would bury the rest of the report.
const MOST_FAILURES_SHOWN: usize = 20;

/// A workload is made twice as large until a run takes this long, so that it fills a large device and spares a small
/// one.
const LONG_ENOUGH: Duration = Duration::from_millis(20);
const LARGEST_SIDE: usize = 8192;

const MEASURING: Duration = Duration::from_millis(200);

struct Workload {
    name: &'static str,
    dtype: DType,
    /// The shape of each input, for a size.
    shapes: fn(usize) -> Vec<Vec<usize>>,
    function: fn(&[Tensor]) -> Tensor,
    /// Its float operations, for a size. `None` where memory is the limit.
    operations: Option<fn(f64) -> f64>,
}

fn workloads() -> [Workload; 10] {
    let fused = |name, shapes, function| Workload { name, dtype: DType::F32, shapes, function, operations: None };
    let dense =
        |name, dtype, shapes, function, count| Workload { name, dtype, shapes, function, operations: Some(count) };
    let one: fn(usize) -> _ = |side| vec![vec![side; 2]];
    let two: fn(usize) -> _ = |side| vec![vec![side; 2]; 2];
    let product = |name, dtype| dense(name, dtype, two, |x| x[0].matmul(&x[1]), |side| 2.0 * side.powi(3));
    [
        fused("copy", one, |x| -&x[0]),
        fused("gelu of a sum", two, |x| (&x[0] + &x[1]).gelu()),
        fused("softmax", one, |x| x[0].softmax(1)),
        fused("sum of columns", one, |x| x[0].sum(0)),
        fused("transpose and add", two, |x| x[0].t() + &x[1]),
        fused("matrix by vector", |side| vec![vec![1, side], vec![side; 2]], |x| x[0].matmul(x[1].t())),
        product("matmul", DType::F32),
        product("matmul", DType::BF16),
        dense(
            "causal attention",
            DType::F32,
            |side| vec![vec![1, 12, side, 64]; 3],
            |x| Attention::new().causal().apply(&x[0], &x[1], &x[2]),
            |side| 2.0 * 12.0 * 64.0 * side * side,
        ),
        dense(
            "3x3 convolution",
            DType::F32,
            |side| vec![vec![side / 32, 64, 56, 56], vec![64, 64, 3, 3]],
            |x| Convolution::new().padding(1).apply(&x[0], &x[1]),
            |side| side / 32.0 * 2.0 * 64.0 * 56.0 * 56.0 * 64.0 * 9.0,
        ),
    ]
}

pub fn run(Doctor { check }: Doctor) -> Result<(), Failure> {
    for (kind, lines) in survey() {
        match lines {
            Ok(lines) => lines.iter().enumerate().try_for_each(|(number, line)| {
                let device = if kind == "cpu" { kind.to_owned() } else { format!("{kind}:{number}") };
                output::print(format_args!("{device:8}{line}\n"))
            })?,
            Err(lack) => output::print(format_args!("{kind:8}none: {}\n", output::message(&lack)))?,
        }
    }
    if !check {
        return Ok(());
    }
    let device = Tensor::zeros([1]).device()?;
    output::print(format_args!("\n{device} against the CPU\n"))?;
    let mut failures = 0;
    for (name, group) in GROUPS {
        let mut comparison = Comparison::new(&device);
        group(&mut comparison)?;
        let (count, wrong) = (comparison.count, comparison.failures.len());
        output::print(format_args!("  {name:18}{:5} of {count} agree\n", count - wrong))?;
        let mut shown = comparison.failures.iter().take(MOST_FAILURES_SHOWN);
        shown.try_for_each(|failure| output::print(format_args!("    {}\n", output::printable(failure))))?;
        failures += wrong;
    }
    output::print(format_args!("\nSpeed of {device}\n"))?;
    workloads().iter().try_for_each(|workload| output::print(workload.report(&device)?))?;
    if failures > 0 {
        return Err(frit::Error::msg(format!("{device} differs from the CPU in {failures} results")).into());
    }
    Ok(())
}

impl Workload {
    fn report(&self, device: &Device) -> frit::Result<String> {
        let mut side = 128;
        loop {
            let inputs: Vec<Tensor> =
                (self.shapes)(side).iter().map(|it| Tensor::randn(it).to_dtype(self.dtype)).collect();
            frit::eval(&inputs)?;
            let time = |runs: u32| {
                let started = Instant::now();
                (0..runs).try_for_each(|_| frit::eval([(self.function)(&inputs)]))?;
                device.synchronize().map(|()| started.elapsed() / runs)
            };
            let once = time(1).and_then(|_| time(1))?;
            if once < LONG_ENOUGH && side < LARGEST_SIDE {
                side *= 2;
                continue;
            }
            let seconds = time(MEASURING.div_duration_f32(once).clamp(1.0, 1000.0) as u32)?.as_secs_f64();
            let (output, mut bytes) = ((self.function)(&inputs), 0);
            for tensor in inputs.iter().chain([&output]) {
                bytes += tensor.shape()?.iter().product::<usize>() * self.dtype.size_in_bytes();
            }
            let (amount, unit) =
                self.operations.map_or((bytes as f64, "GB/s"), |count| (count(side as f64), "GFLOP/s"));
            let (name, rate, shape) = (self.name, amount / seconds / 1e9, inputs[0].shape()?);
            return Ok(format!("  {name:18}{:5}{rate:10.1} {unit:8} {shape:?}\n", self.dtype));
        }
    }
}
