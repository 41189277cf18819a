//! Fourier transforms, their windows, and the mel scale.

use std::f64::consts::TAU;

use frit::{DType, Dim, Result, Tensor, s};

use super::node::{INTEGER, Node};
use super::{Lowering, Operator, one, op};
use crate::error::{refuse, require};
use crate::value::{axis, pinned, sizes};

pub const OPERATORS: &[Operator] = &[
    op("DFT", 1..=3, transform),
    op("STFT", 2..=4, short_time),
    op("HannWindow", 1..=1, |node| window(node, [0.5, 0.5, 0.0])),
    op("BlackmanWindow", 1..=1, |node| window(node, [0.42, 0.5, 0.08])),
    op("HammingWindow", 1..=1, |node| {
        let older = [25.0 / 46.0, 21.0 / 46.0, 0.0];
        let terms =
            if node.opset() < 29 { older } else { [node.float("alpha", 0.54)?, node.float("beta", 0.46)?, 0.0] };
        window(node, terms)
    }),
    op("MelWeightMatrix", 5..=5, mel_weights),
];

fn reals(count: Dim) -> Tensor {
    Tensor::arange(count).to_dtype(DType::F64)
}

/// The first `bins` of the transform of `length` points, as a product with its matrix in `f64`.
///
/// The last two axes of `signal` are time, and the real and perhaps the imaginary part. `turn` is one turn's angle.
fn fourier(signal: &Tensor, length: Dim, bins: Dim, turn: f64) -> Result<Tensor> {
    let (parts, times) = (signal.size(-1), signal.size(-2).min(length));
    require!(
        parts == 1 || parts == 2,
        Shape,
        "the last axis of {:?} is not a real or a complex number",
        sizes(signal)?
    );
    require!(length > 0, Shape, "cannot transform {length} points");
    let angles = (reals(times).unsqueeze(1) * reals(bins) % length) * turn / length;
    // Zeros are made exact, since the sign of a phase would otherwise be that of a rounding error.
    let [cosines, sines] = [angles.cos(), angles.sin()].map(|part| part.abs().lt(1e-14).select(0, &part));
    let matrix = Tensor::stack([Tensor::stack([&cosines, &sines], -1), Tensor::stack([-sines, cosines], -1)], 1);
    let matrix = matrix.narrow(1, 0, parts).reshape([times * parts, bins * 2]);
    let signal = signal.to_dtype(DType::F64).narrow(-2, 0, times).flatten_axes(-2, -1);
    Ok(signal.matmul(matrix).unflatten(-1, (bins, 2)))
}

fn transform(node: &mut Node<'_>) -> Result<Lowering> {
    let default_axis = if node.opset() < 20 { 1 } else { -2 };
    node.became_input(20, 2, "axis", INTEGER)?;
    let (is_inverse, is_one_sided) = (node.flag("inverse", false)?, node.flag("onesided", false)?);
    one(move |call| {
        let input = call.tensor(0)?;
        let along = axis(call.size(2)?.map_or(Ok(default_axis), pinned)?, input.rank()?)?;
        require!(
            along + 1 < input.rank()?,
            Shape,
            "the last axis holds the parts of a number, and cannot be transformed"
        );
        let (signal, given) = (input.movedim(along, -2), input.size(along));
        let length = call.size(1)?.unwrap_or(if is_inverse && is_one_sided { (given - 1) * 2 } else { given });
        let output = match (is_inverse, is_one_sided) {
            (false, _) => fourier(&signal, length, if is_one_sided { length / 2 + 1 } else { length }, -TAU)?,
            (true, false) => fourier(&signal, length, length, TAU)? / length,
            (true, true) => {
                // Each bin stands for its mirror image too, unless it is its own.
                let bins = given.min(length / 2 + 1);
                let counts = (Tensor::arange(bins) * 2 % length).eq(0).select(1, 2).unsqueeze(1);
                fourier(&(signal.narrow(-2, 0, bins) * counts), length, length, TAU)?.narrow(-1, 0, 1) / length
            }
        };
        Ok(output.movedim(-2, along).to_dtype(input.dtype()?))
    })
}

fn short_time(node: &mut Node<'_>) -> Result<Lowering> {
    let is_one_sided = node.flag("onesided", true)?;
    one(move |call| {
        let (signal, step, window) = (call.tensor(0)?, call.needed_size(1)?, call.optional(2)?);
        let signal = if signal.rank()? == 2 { signal.unsqueeze(-1) } else { signal };
        let Some(length) = call.size(3)?.or(window.as_ref().map(|window| window.size(0))) else {
            refuse!(Format, "it has neither a window nor the length of a frame");
        };
        let frames = window.into_iter().fold(signal.unfold(1, length, step), |frames, window| frames * window);
        let bins = if is_one_sided { length / 2 + 1 } else { length };
        Ok(fourier(&frames.transpose(-1, -2), length, bins, -TAU)?.to_dtype(signal.dtype()?))
    })
}

/// A sum of cosines, with alternating signs.
fn window(node: &mut Node<'_>, terms: [f64; 3]) -> Result<Lowering> {
    let (dtype, is_periodic) = (node.dtype("output_datatype")?.unwrap_or(DType::F32), node.flag("periodic", true)?);
    one(move |call| {
        let size = call.needed_size(0)?;
        let angles = reals(size) * TAU / (size - i64::from(!is_periodic));
        Ok((terms[0] - angles.cos() * terms[1] + (angles * 2).cos() * terms[2]).to_dtype(dtype))
    })
}

fn mel_weights(node: &mut Node<'_>) -> Result<Lowering> {
    let dtype = node.dtype("output_datatype")?.unwrap_or(DType::F32);
    one(move |call| {
        let (bands, length) = (call.needed_size(0)?, call.needed_size(1)?);
        let [rate, low, high] =
            [2, 3, 4].map(|position| Tensor::from(call.tensor(position)).to_dtype(DType::F64).reshape(()));
        // The corners of the triangles are evenly spaced in mels, and fall on whole bins.
        let [low, high] = [low, high].map(|hertz| (hertz / 700).log1p());
        let hertz = (reals(bands + 2) * (high - &low) / (bands + 2) + low).expm1() * 700;
        let corners = (hertz * (length + 1) / rate).floor();
        let [left, peak, right] = [corners.slice(s![..-2]), corners.slice(s![1..-1]), corners.slice(s![2..])];
        let bins = reals(length / 2 + 1).unsqueeze(1);
        let slopes = bins.lt(&peak).select((&bins - &left) / (&peak - &left), (&right - &bins) / (&right - &peak));
        Ok(bins.eq(&peak).select(1, slopes.relu()).to_dtype(dtype))
    })
}
