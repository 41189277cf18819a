//! candle's side of the race.

use std::path::Path;

use candle_core::{D, DType, Device, Tensor};
use worker::{Result, Run};

type Row = fn(&[Tensor]) -> candle_core::Result<Tensor>;

fn row(name: &str) -> Option<Row> {
    Some(match name {
        "chain" => |t| (((((&t[0] * &t[1])? + &t[2])?.relu()? * 0.5)? - &t[0])?.sqr()? + 1.0)? * &t[1],
        "gelu" => |t| t[0].broadcast_add(&t[1])?.gelu_erf(),
        "softmax" => |t| {
            let exponentials = t[0].broadcast_sub(&t[0].max_keepdim(1)?)?.exp()?;
            exponentials.broadcast_div(&exponentials.sum_keepdim(1)?)
        },
        "layernorm" => |t| {
            let centred = t[0].broadcast_sub(&t[0].mean_keepdim(1)?)?;
            let scale = (centred.sqr()?.mean_keepdim(1)? + 1e-5)?.sqrt()?.recip()?;
            centred.broadcast_mul(&scale)?.broadcast_mul(&t[1])?.broadcast_add(&t[2])
        },
        "colsum" => |t| t[0].sum(0),
        "transpose" => |t| t[0].t()? + &t[1],
        "kmeans" => |t| t[0].unsqueeze(1)?.broadcast_sub(&t[1].unsqueeze(0)?)?.sqr()?.sum(2)?.argmin(1),
        "nbody" => |t| {
            let offsets = t[0].unsqueeze(0)?.broadcast_sub(&t[0].unsqueeze(1)?)?;
            let weights = (offsets.sqr()?.sum_keepdim(D::Minus1)? + 0.01)?.powf(-1.5)?;
            offsets.broadcast_mul(&t[1])?.broadcast_mul(&weights)?.sum(1)
        },
        "tiny" => |t| (0..10).try_fold(t[0].clone(), |x, _| (x * 0.99)? + 0.01),
        "matmul" => |t| t[0].matmul(&t[1]),
        "linear" => |t| t[0].matmul(&t[1].t()?)?.broadcast_add(&t[2])?.gelu_erf(),
        "gemv" => |t| t[0].matmul(&t[1].t()?),
        "conv" => |t| t[0].conv2d(&t[1], 1, 1, 1, 1)?.broadcast_add(&t[2].reshape(((), 1, 1))?)?.relu(),
        _ => return None,
    })
}

fn prepare(name: &str, folder: &Path) -> Result<Option<Run<Tensor>>> {
    let Some(row) = row(name) else { return Ok(None) };
    let file = candle_core::safetensors::load(folder.join(format!("{name}.safetensors")), &Device::Cpu)?;
    let inputs: Vec<Tensor> = (0..file.len()).map(|number| file[&format!("t{number}")].clone()).collect();
    Ok(Some(Box::new(move || Ok(row(&inputs)?))))
}

fn main() -> Result<()> {
    worker::serve(prepare, |output| Ok(output.to_dtype(DType::F32)?.flatten_all()?.to_vec1()?))
}
