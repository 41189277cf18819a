//! frit's side of the race: plain code on the public API. With `--limits` it measures the machine instead.

mod limits;
#[path = "../../../crates/frit/tests/workloads/models.rs"]
mod training;

use std::path::Path;

use frit::nn;
use frit::prelude::*;
use worker::{Result, Run};

fn row(name: &str) -> Option<fn(&[Tensor]) -> Tensor> {
    Some(match name {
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

fn prepare(name: &str, folder: &Path) -> Result<Option<Run<Tensor>>> {
    if let Some(mut workload) = training::Workload::new(name)? {
        return Ok(Some(Box::new(move || Ok(workload.step()?))));
    }
    let Some(row) = row(name) else { return Ok(None) };
    let file = frit::load(folder.join(format!("{name}.safetensors")))?;
    let inputs: Vec<Tensor> = file.names().map(|name| file.get(name)).collect();
    frit::eval(&inputs)?;
    Ok(Some(Box::new(move || {
        let output = row(&inputs);
        frit::eval([&output])?;
        Ok(output)
    })))
}

fn main() -> Result<()> {
    if std::env::args().any(|argument| argument == "--limits") {
        println!("{} {}", limits::operations_per_second()?, limits::bytes_per_second()?);
        return Ok(());
    }
    worker::serve(prepare, |output| Ok(output.to_dtype(DType::F32).to_vec()?))
}
