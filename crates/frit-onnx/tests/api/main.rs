//! The public API, on models that the tests write themselves.

mod compiled;
mod control;
mod damage;
mod files;
mod fusion;
mod limits;
mod refusals;
mod running;
mod training;
mod writer;

use frit::prelude::*;
use frit_onnx::Model;

use crate::writer::Graph;

/// The first output for inputs named `x`, `y` and `z`.
fn run<const N: usize>(graph: &Graph, inputs: [Tensor; N]) -> Tensor {
    frit::attempt(|| {
        Ok(Model::from_bytes(&graph.model())?.run(["x", "y", "z"].into_iter().zip(inputs))?.into_vec().remove(0))
    })
}

#[track_caller]
fn assert_close(actual: &Tensor, expected: &Tensor) {
    assert_eq!(
        (actual.dtype().unwrap(), actual.shape().unwrap()),
        (expected.dtype().unwrap(), expected.shape().unwrap())
    );
    assert!(
        actual.isclose_within(expected, 1e-4, 1e-5).all(..).item::<bool>().unwrap(),
        "{actual}\nis not\n{expected}"
    );
}

#[track_caller]
fn assert_error<T>(result: frit::Result<T>, parts: &[&str]) {
    let message = result.err().expect("it should have failed").to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}
