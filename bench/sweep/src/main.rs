//! frit's side of the sweep. A row's name is one of the expressions in `cases.txt`, perhaps after `gradient of`.

use std::array::from_fn;
use std::ops::{Add, Mul};
use std::path::Path;

use frit::nn::{self, Attention, Convolution, Interpolation, Pooling};
use frit::prelude::*;
use worker::{Result, Run};

#[allow(unused_variables, reason = "most expressions take fewer than three inputs")]
fn function(code: &str) -> Option<fn([&Tensor; 3]) -> Tensor> {
    include!(concat!(env!("OUT_DIR"), "/cases.rs"))
}

fn nbody(positions: &Tensor, masses: &Tensor) -> Tensor {
    let offsets = positions.unsqueeze(0) - positions.unsqueeze(1);
    (&offsets * masses * (offsets.pow(2).sum(keep(-1)) + 0.01).pow(-1.5)).sum(1)
}

fn prepare(name: &str, folder: &Path) -> Result<Option<Run<Vec<Tensor>>>> {
    let code = name.trim_start_matches("gradient of ");
    let function = function(code).ok_or("there is no such expression")?;
    let file = frit::load(folder.join("inputs.safetensors"))?;
    let inputs: Vec<Tensor> = file.names().map(|name| file.get(name)).collect();
    frit::eval(&inputs)?;

    let is_trained = |input: &Tensor| code != name && input.dtype().is_ok_and(DType::is_float);
    let vars: Vec<Option<Var>> = inputs.iter().map(|input| is_trained(input).then(|| Var::param(input))).collect();
    Ok(Some(Box::new(move || {
        let read: Vec<_> =
            inputs.iter().zip(&vars).map(|(it, var)| var.as_ref().map_or(it.clone(), Var::get)).collect();
        let result = function(from_fn(|number| &read[number % read.len()]));
        let mut outputs = vec![result.clone()];
        if result.requires_grad() {
            let grads = (&result * result.detach()).sum(..).backward()?;
            outputs =
                [result.detach()].into_iter().chain(vars.iter().flatten().flat_map(|var| grads.get(var))).collect();
        }
        drop(result);
        frit::eval(&outputs)?;
        Ok(outputs)
    })))
}

fn main() -> Result<()> {
    worker::serve(prepare, |outputs| {
        Ok(Tensor::cat(outputs.iter().map(|output| output.to_dtype(DType::F32).flatten()), 0).to_vec()?)
    })
}
