//! frit's side of the race: plain code on the public API, or with `--compile` the same code compiled.
//!
//! With `--gpu` a run is a burst of runs and then a wait, as `race/gpu.py` describes. With `--limits` it measures
//! the machine instead, and with `--scaling` or `--compile-time` the compiler. With `--rank` it is a rank of a job.

mod compiling;
mod limits;
mod ranks;
#[path = "../../../crates/frit/tests/workloads/models.rs"]
mod training;

use std::path::Path;

use frit::nn;
use frit::prelude::*;
use worker::{Result, Run};

/// As in `race/worker.py`.
const BURST: usize = 20;

type Row = fn(&[Tensor]) -> Tensor;

fn row(name: &str) -> Option<Row> {
    Some(match name.trim_end_matches("-bf16") {
        "copy" => |t| -&t[0],
        "chain" => |t| (((&t[0] * &t[1] + &t[2]).relu() * 0.5 - &t[0]).pow(2) + 1.0) * &t[1],
        "gelu" => |t| (&t[0] + &t[1]).gelu(),
        "softmax" => |t| {
            let exponentials = (&t[0] - t[0].max(keep(-1))).exp();
            &exponentials / exponentials.sum(keep(-1))
        },
        "layernorm" => |t| {
            let centred = &t[0] - t[0].mean(keep(-1));
            &centred * (centred.square().mean(keep(-1)) + 1e-5).rsqrt() * &t[1] + &t[2]
        },
        "colsum" => |t| t[0].sum(0),
        "transpose" => |t| t[0].t() + &t[1],
        "kmeans" => |t| (t[0].unsqueeze(1) - t[1].unsqueeze(0)).pow(2).sum(-1).argmin(1),
        "nbody" => |t| {
            let offsets = t[0].unsqueeze(0) - t[0].unsqueeze(1);
            (&offsets * &t[1] * (offsets.pow(2).sum(keep(-1)) + 0.01).pow(-1.5)).sum(1)
        },
        "tiny" => |t| (0..10).fold(t[0].clone(), |x, _| x * 0.99 + 0.01),
        "matmul" => |t| t[0].matmul(&t[1]),
        "linear" => |t| (t[0].matmul(t[1].t()) + &t[2]).gelu(),
        "gemv" => |t| t[0].matmul(t[1].t()),
        "attention" => |t| nn::Attention::new().causal().apply(&t[0], &t[1], &t[2]),
        "conv" => |t| nn::Convolution::new().padding(1).bias(&t[2]).apply(&t[0], &t[1]).relu(),
        _ => return None,
    })
}

/// How many of a row's last inputs are weights.
fn constants(name: &str) -> usize {
    match name.trim_end_matches("-bf16") {
        "linear" | "conv" => 2,
        "gemv" => 1,
        _ => 0,
    }
}

fn prepare(name: &str, folder: &Path, is_compiled: bool) -> Result<Option<Run<Tensor>>> {
    if let Some(mut workload) = training::Workload::new(name, is_compiled)? {
        return Ok(Some(Box::new(move || Ok(workload.step()?))));
    }
    let file = frit::load(folder.join(format!("{name}.safetensors")))?;
    let narrowed = |input: Tensor| if name.ends_with("-bf16") { input.to_dtype(DType::BF16) } else { input };
    let mut inputs: Vec<Tensor> = file.names().map(|name| narrowed(file.get(name))).collect();
    frit::eval(&inputs)?;
    Ok(match (row(name), is_compiled) {
        (Some(row), false) => Some(Box::new(move || {
            let output = row(&inputs);
            frit::eval([&output])?;
            Ok(output)
        })),
        (Some(row), true) => {
            let weights = inputs.split_off(inputs.len() - constants(name));
            let compiled = frit::compile_vec(move |inputs| Ok(row(&[inputs, weights.clone()].concat())));
            Some(Box::new(move || Ok(compiled.call(&inputs)?)))
        }
        (None, false) => {
            let model = frit_onnx::Model::load(folder.join(format!("{name}.onnx")))?;
            Some(Box::new(move || {
                let named = model.inputs().iter().map(frit_onnx::Port::name).zip(&inputs);
                let output = model.run(named)?.into_vec().remove(0);
                frit::eval([&output])?;
                Ok(output)
            }))
        }
        // A model compiles itself.
        (None, true) => None,
    })
}

fn in_bursts(mut run: Run<Tensor>) -> Run<Tensor> {
    Box::new(move || {
        (1..BURST).try_for_each(|_| run().map(drop))?;
        let output = run()?;
        output.device()?.synchronize()?;
        Ok(output)
    })
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--limits"] => println!("{} {}", limits::operations_per_second()?, limits::bytes_per_second()?),
        ["--scaling"] => compiling::print_scaling()?,
        ["--compile-time", name, folder] => {
            let mut run = prepare(name, Path::new(folder), true)?.ok_or("there is no such row")?;
            println!("{}", compiling::seconds_within(|| run().map(drop))?);
        }
        ["--rank", name, ref flags @ ..] => ranks::serve(name, flags == ["--compile"])?,
        ref others => {
            let prepare = |name: &str, folder: &Path| {
                let run = prepare(name, folder, others.contains(&"--compile"))?;
                Ok(if others.contains(&"--gpu") { run.map(in_bursts) } else { run })
            };
            worker::serve(prepare, |output| Ok(output.to_dtype(DType::F32).to_vec()?))?;
        }
    }
    Ok(())
}
