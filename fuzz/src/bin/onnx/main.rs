//! Any bytes as an ONNX model. What loads is run on small inputs, and computed if that is little work.
#![no_main]

mod mutate;

use frit::prelude::*;
use frit::{Report, Result};
use frit_onnx::{Model, Port, Size};

/// A damaged size may be valid and huge.
const MOST_INPUT_ELEMENTS: usize = 1 << 14;
const MOST_BYTES: usize = 1 << 22;

/// A loop with no end would take too long to reach the real limit in this build.
const MOST_NODES: usize = 1 << 11;

/// The seeds name each dynamic axis by a size that suits it.
fn size(size: &Size) -> usize {
    match size {
        Size::Fixed(size) => *size,
        Size::Named(name) => name.parse().unwrap_or(2),
        _ => 3,
    }
}

fn input(port: &Port) -> Option<(&str, Tensor)> {
    let shape: Vec<usize> = port.shape().map_or(vec![2, 3], |shape| shape.iter().map(size).collect());
    let count = shape.iter().try_fold(1, |count: usize, &size| count.checked_mul(size));
    let count = count.filter(|&count| count <= MOST_INPUT_ELEMENTS)?;
    let elements = Vec::from_iter((0..count).map(|at| [1.0, 0.0, 2.5, -1.0, 0.25][at % 5]));
    Some((port.name(), Tensor::from_vec::<f32>(elements, shape).to_dtype(port.dtype().unwrap_or(DType::F32))))
}

/// A reduction of a broadcast takes no memory, and any amount of time.
fn is_little_work(report: &Report) -> bool {
    let has_few = |line: &str| line.ends_with(" FLOP") || line.ends_with(" kFLOP") || line.ends_with(" MFLOP");
    report.peak_bytes() <= MOST_BYTES && report.to_string().lines().next().is_some_and(has_few)
}

fn load_and_run(bytes: &[u8]) -> Result<()> {
    let model = Model::from_bytes(bytes)?;
    let inputs = model.inputs().iter().filter(|port| !port.is_optional()).map(input);
    let Some(inputs) = inputs.collect::<Option<Vec<_>>>() else { return Ok(()) };
    if is_little_work(&model.explain(inputs.clone())?) {
        frit::eval(model.run(inputs)?.into_vec())?;
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    frit_onnx::__private::set_most_nodes(MOST_NODES);
    frit::seed(0);
    if let Err(error) = load_and_run(bytes) {
        assert!(!error.to_string().contains("frit-onnx/src"), "{error}");
    }
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    match mutate::mutated(&data[..size], seed).filter(|bytes| bytes.len() <= most) {
        Some(bytes) => {
            data[..bytes.len()].copy_from_slice(&bytes);
            bytes.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(data, size, most),
    }
});
