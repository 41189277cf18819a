//! Any bytes as an ONNX model. What loads is run on small inputs, and computed if that is little work.
//!
//! A plan that is replayed at other sizes must agree with a fresh one.
#![no_main]

mod mutate;

use frit::prelude::*;
use frit::{Report, Result};
use frit_fuzz::is_modest;
use frit_onnx::{Model, Port, Size};

/// A damaged size may be valid and huge.
const MOST_INPUT_ELEMENTS: usize = 1 << 14;
const MOST_BYTES: usize = 1 << 22;

/// An input this large is a broadcast, and whatever tries to store it fails at once.
const UNSTORABLE_ELEMENTS: usize = 1 << 32;

/// A loop with no end would take too long to reach the real limit in this build.
const MOST_NODES: usize = 1 << 11;

/// The seeds name each dynamic axis by a size that suits it, to which `growth` is added.
fn input(port: &Port, growth: usize) -> Option<(&str, Tensor)> {
    let size = |size: &Size| match size {
        Size::Fixed(size) => *size,
        Size::Named(name) => name.parse::<usize>().unwrap_or(2).saturating_add(growth),
        _ => 3 + growth,
    };
    let shape: Vec<usize> = port.shape().map_or(vec![2, 3], |shape| shape.iter().map(size).collect());
    let filled = |count: usize, shape: &[usize]| {
        let elements = Vec::from_iter((0..count).map(|at| [1.0, 0.0, 2.5, -1.0, 0.25][at % 5]));
        let tensor = Tensor::from_vec::<f32>(elements, shape).to_dtype(port.dtype().unwrap_or(DType::F32));
        frit::eval([&tensor]).ok().map(|()| tensor)
    };
    let tensor = match shape.iter().fold(1, |count: usize, &size| count.saturating_mul(size)) {
        count @ ..=MOST_INPUT_ELEMENTS => filled(count, &shape)?,
        UNSTORABLE_ELEMENTS.. => filled(1, &[])?.expand(shape),
        _ => return None,
    };
    Some((port.name(), tensor))
}

/// A reduction of a broadcast takes no memory, and any amount of time.
fn is_little_work(report: &Report) -> bool {
    let has_few = |line: &str| line.ends_with(" FLOP") || line.ends_with(" kFLOP") || line.ends_with(" MFLOP");
    report.peak_bytes() <= MOST_BYTES && report.to_string().lines().next().is_some_and(has_few)
}

/// `None` if they are too much work.
fn outputs(model: &Model, growth: usize) -> Result<Option<Vec<Tensor>>> {
    let inputs = model.inputs().iter().filter(|port| !port.is_optional()).map(|port| input(port, growth));
    let Some(inputs) = inputs.collect::<Option<Vec<_>>>() else { return Ok(None) };
    if !is_little_work(&model.explain(inputs.clone())?) {
        return Ok(None);
    }
    frit::seed(0);
    let outputs = model.run(inputs)?.into_vec();
    frit::eval(&outputs).map(|()| Some(outputs))
}

fn assert_close(replayed: &Tensor, fresh: &Tensor) {
    assert_eq!(replayed.shape().unwrap(), fresh.shape().unwrap());
    if is_modest(fresh) {
        let [xs, ys] = [replayed, fresh].map(|tensor| tensor.to_dtype(DType::F64).to_vec::<f64>().unwrap());
        let is_close = |(&x, &y): (&f64, &f64)| {
            x.total_cmp(&y).is_eq() || (x.is_nan() && y.is_nan()) || (x - y).abs() <= 0.01 * (1.0 + y.abs())
        };
        assert!(xs.iter().zip(&ys).all(is_close), "{replayed}\nis not\n{fresh}");
    }
}

fn check(bytes: &[u8]) -> Result<()> {
    let model = Model::from_bytes(bytes)?;
    let mut sizes = model.inputs().iter().filter_map(Port::shape).flatten();
    if outputs(&model, 0)?.is_none() || sizes.all(|size| matches!(size, Size::Fixed(_))) {
        return Ok(());
    }
    // A trace that is missing a guard serves sizes that it is wrong for.
    match [&model, &Model::from_bytes(bytes)?].map(|model| outputs(model, 1)) {
        [Ok(Some(replayed)), Ok(Some(fresh))] => replayed.iter().zip(&fresh).for_each(|(x, y)| assert_close(x, y)),
        [Ok(Some(_)), Err(error)] | [Err(error), Ok(Some(_))] => panic!("only one of the two fails: {error}"),
        _ => {}
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    frit_onnx::__private::set_most_nodes(MOST_NODES);
    let _ = check(bytes);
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
