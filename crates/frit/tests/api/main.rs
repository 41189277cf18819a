//! The public API, as users call it. Tests that read the process's counters are in `counters.rs`.

mod accuracy;
#[cfg(feature = "ndarray")]
mod arrays;
mod compiled;
mod convolution;
mod errors;
mod explain;
mod files;
mod fusion;
mod gradients;
mod host_op;
mod layers;
#[cfg(feature = "linalg")]
mod linalg;
mod modules;
mod optimizers;
mod printing;
mod quantized;
mod random;
mod scale;
mod shapes;
mod state;
mod tour;
mod transforms;
mod typed;
mod values;

use frit::prelude::*;

/// Stored values between -1 and 1 that follow no pattern along any axis.
fn data(shape: &[usize]) -> Tensor {
    Tensor::from_vec(
        (0..shape.iter().product()).map(|at: usize| (at * 7919 % 1009) as f32 / 504.0 - 1.0).collect(),
        shape,
    )
}

#[track_caller]
fn floats(tensor: &Tensor) -> Vec<f64> {
    tensor.to_dtype(DType::F64).to_vec().unwrap()
}

#[track_caller]
fn assert_within(tensor: &Tensor, expected: &[f64], tolerance: f64) {
    let found = floats(tensor);
    let agrees = |(found, expected): (&f64, &f64)| {
        found == expected || (found.is_nan() && expected.is_nan()) || (found - expected).abs() <= tolerance
    };
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(agrees), "{found:?} is not {expected:?}");
}

#[track_caller]
fn assert_is<const N: usize>(tensor: Tensor, expected: [impl Into<f64>; N]) {
    assert_within(&tensor, &expected.map(Into::into), 0.0);
}
