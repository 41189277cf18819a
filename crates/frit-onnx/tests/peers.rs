//! Agreement with ONNX's own tests and with ONNX Runtime. The scripts `make_onnx_*_tests.py` write the cases.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use frit::prelude::*;
use frit::{Result, Tensors};
use frit_onnx::Model;

/// How many of ONNX's tests pass. Raise it when more do.
const PASSING_NODES: usize = 1898;

/// Tests whose expected values are not what their graphs compute. They do not count as passed, but must come this close.
const EXCUSED: [([&str; 2], f64); 2] = [
    // Written out as log(sum(exp)), the result rounds to 0. ONNX's reference evaluator fails these too.
    (["logsoftmax_small_log_probability", "expanded"], 1e-4),
    // Where the answer is 0, they expect the rounding error of one FFT in `f32`.
    (["dft_inverse", ""], 1e-6),
];

#[test]
#[ignore = "needs scripts/make_onnx_node_tests.py"]
fn nodes() {
    let Tally { passed, refused, wrong } = run_all(&generated("nodes"));
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    let unexplained: Vec<_> = refused.iter().filter(|error| !error.contains("supported")).cloned().collect();
    assert!(unexplained.is_empty(), "{}", unexplained.join("\n"));
    assert!(passed >= PASSING_NODES, "only {passed} pass");
}

#[test]
#[ignore = "needs scripts/make_onnx_runtime_tests.py"]
fn runtime() {
    all_agree(&generated("runtime"));
}

/// `FRIT_ONNX_MODELS` names another folder, whose data may also be in `.npz` files.
#[test]
#[ignore = "needs scripts/make_onnx_model_tests.py"]
fn models() {
    all_agree(&std::env::var_os("FRIT_ONNX_MODELS").map_or(generated("models"), PathBuf::from));
}

fn generated(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/onnx").join(name)
}

fn all_agree(folder: &Path) {
    let Tally { passed, refused, wrong } = run_all(folder);
    assert!(refused.is_empty() && wrong.is_empty(), "{}", [refused, wrong].concat().join("\n"));
    assert!(passed > 0, "there are no cases in {}", folder.display());
}

#[derive(Default)]
struct Tally {
    passed: usize,
    refused: Vec<String>,
    wrong: Vec<String>,
}

fn run_all(folder: &Path) -> Tally {
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut cases: Vec<String> = files.filter(|name| name.contains(".inputs.")).collect();
    cases.sort();
    let mut tally = Tally::default();
    // The cases of one model share it, so that a plan is replayed at other sizes.
    let loaded = cases.chunk_by(|left, right| model_name(left) == model_name(right)).flat_map(|cases| {
        let model = Model::load(folder.join(format!("{}.onnx", model_name(&cases[0])))).map(Rc::new);
        cases.iter().map(move |case| (case, model.clone()))
    });
    for (case, model) in loaded {
        let excuse = EXCUSED.iter().find(|excuse| excuse.0.iter().all(|part| case.contains(part)));
        let run = |slack: f64| run(&*model.clone()?, folder, case, slack);
        let is_near = |slack: f64| matches!(run(slack), Ok(None));
        match catch_unwind(AssertUnwindSafe(|| run(0.0))) {
            Ok(Ok(None)) => tally.passed += 1,
            Ok(Ok(Some(_))) if excuse.is_some_and(|excuse| is_near(excuse.1)) => println!("excused {case}"),
            Ok(Ok(Some(difference))) => tally.wrong.push(format!("{case}: {difference}")),
            Ok(Err(error)) => tally.refused.push(format!("{case}: {error}")),
            Err(_) => tally.wrong.push(format!("{case}: panicked")),
        }
    }
    tally.refused.iter().for_each(|refusal| println!("refused {refusal}"));
    println!("{} of {} pass, and {} are refused", tally.passed, cases.len(), tally.refused.len());
    tally
}

fn model_name(case: &str) -> &str {
    case.split('.').next().unwrap()
}

/// The first difference from the expected outputs, if there is one.
fn run(model: &Model, folder: &Path, case: &str, slack: f64) -> Result<Option<String>> {
    let [inputs, expected]: [Tensors; 2] =
        [case, &case.replace(".inputs.", ".outputs.")].map(|file| frit::load(folder.join(file)).unwrap());
    let outputs = model.run(inputs.iter())?;
    frit::eval(outputs.iter().map(|output| output.1))?;

    let stated = fs::read(folder.join(format!("{}.json", model_name(case)))).unwrap_or(b"{}".into());
    let stated: serde_json::Value = serde_json::from_slice(&stated).unwrap();
    for (name, actual) in outputs.iter() {
        if let Some(difference) = difference(actual, &expected.get(name), &stated, slack).unwrap() {
            return Ok(Some(format!("`{name}` {difference}")));
        }
    }
    Ok(None)
}

fn difference(actual: &Tensor, expected: &Tensor, stated: &serde_json::Value, slack: f64) -> Result<Option<String>> {
    let types = [(actual.dtype()?, actual.shape()?), (expected.dtype()?, expected.shape()?)];
    if types[0] != types[1] {
        return Ok(Some(format!("is {:?}, not {:?}", types[0], types[1])));
    }
    let dtype = types[0].0;
    if !dtype.is_float() {
        let [actual, expected] = [actual, expected].map(|tensor| tensor.to_dtype(DType::I64).to_vec::<i64>());
        let mut pairs = actual?.into_iter().zip(expected?).enumerate();
        return Ok(pairs.find(|(_, pair)| pair.0 != pair.1).map(|(at, (x, y))| format!("has {x} at {at}, not {y}")));
    }

    let (actual, expected) =
        (actual.to_dtype(DType::F64).to_vec::<f64>()?, expected.to_dtype(DType::F64).to_vec::<f64>()?);
    let largest = expected.iter().filter(|y| y.is_finite()).fold(0.0, |largest, y| y.abs().max(largest));
    let absolute = stated["absolute"].as_f64().unwrap_or(largest * stated["of_largest"].as_f64().unwrap_or(1e-4));
    // ONNX's runner allows two steps of `bf16`.
    let relative = stated["relative"].as_f64().unwrap_or(0.0).max(if dtype == DType::BF16 { 1.0 / 64.0 } else { 0.0 });
    let is_close = |x: f64, y: f64| {
        x == y
            || (x.is_nan() && y.is_nan())
            || (y.is_finite() && (x - y).abs() <= slack + absolute + relative * y.abs())
    };
    let mut pairs = actual.into_iter().zip(expected).enumerate();
    Ok(pairs.find(|&(_, (x, y))| !is_close(x, y)).map(|(at, (x, y))| format!("has {x} at {at}, not {y}")))
}
