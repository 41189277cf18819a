//! Loading a module: strictly, and all of it or nothing.

use std::fs;

use frit::prelude::*;
use frit::{ErrorKind, nn};

use super::{assert_fails, fixture, from_pytorch, snapshot};
use crate::{assert_is, assert_within};

#[derive(Module)]
struct Tied {
    words: nn::Embedding,
    norm: nn::BatchNorm,
    head: nn::Linear,
}

fn tied() -> Tied {
    let (words, mut head) = (nn::Embedding::new(3, 2), nn::Linear::new(2, 3));
    head.weight = words.weight.clone();
    Tied { words, norm: nn::BatchNorm::new(2), head }
}

fn zeros<const N: usize>() -> [Var; N] {
    std::array::from_fn(|_| Var::param(Tensor::zeros([2])))
}

#[test]
fn a_pytorch_state_dict_loads_as_it_is() -> frit::Result<()> {
    let model = tied();
    (&model as &dyn Module).load(fixture("state_dict.pt"))?;
    model.set_training(false);
    let output = model.head.forward(&model.norm.forward(&model.words.forward(&tensor![2, 0])));
    assert_within(&output, &from_pytorch("state dict"), 1e-5);
    assert_eq!(output.sum(..).backward()?.iter().len(), 4);
    Ok(())
}

#[test]
fn a_tied_weight_needs_either_name_and_both_must_agree() -> frit::Result<()> {
    let file = frit::load(fixture("state_dict.pt"))?;
    for absent in ["words.weight", "head.weight"] {
        let model = tied();
        model.load_state_dict(file.iter().filter(|(name, _)| *name != absent))?;
        assert!(model.head.weight.get().allclose(file.get(absent))?);
    }
    let model = tied();
    let before = snapshot(&model);
    let untied = file.iter().map(|(name, tensor)| (name, tensor + i64::from(name == "head.weight")));
    assert_fails(model.load_state_dict(untied), "`head.weight` and `words.weight` are tied, but were given different");
    assert_eq!(snapshot(&model), before);
    Ok(())
}

#[test]
fn every_mismatch_is_listed_in_one_error() {
    let (model, ones) = (zeros::<5>(), Tensor::ones);
    let given = [("0", ones([2])), ("1", ones([3])), ("2", ones([1])), ("x", ones([2])), ("y\u{1b}", ones([2]))];
    let (error, line) = (model.load_state_dict(given).unwrap_err(), line!());
    let listing = "\n  missing: 3, 4\n  unexpected: x, y\\u{1b}\n  wrong shape: 1 is [3], not [2], 2 is [1], not [2]\n";
    assert!(error.to_string().contains(listing), "{error}");
    assert_eq!((error.kind(), error.location().unwrap().line()), (ErrorKind::Format, line));
    assert_fails(model.load_partial([("0", ones([2])), ("0", ones([2]))]), "two tensors are named `0`");
    assert_eq!(snapshot(&model), snapshot(&zeros::<5>()));
}

#[test]
fn a_partial_load_reports_names_but_refuses_shapes() -> frit::Result<()> {
    let model = zeros::<2>();
    let unmatched = model.load_partial([("1", tensor![1.0, 2.0]), ("x", tensor![3.0])])?;
    assert_eq!([unmatched.missing(), unmatched.unexpected()], [["0"], ["x"]]);
    let error = model.load_partial([("0", tensor![5.0, 6.0]), ("1", tensor![7.0])]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Shape);
    assert_is(Tensor::cat(model.map(|var| var.get()), 0), [0, 0, 1, 2]);
    Ok(())
}

#[test]
fn each_var_keeps_its_dtype_and_whether_it_is_trainable() -> frit::Result<()> {
    let model = (Var::param(tensor![0.0].to_dtype(DType::BF16)), Var::new(tensor![0.0]));
    model.load_state_dict((Var::new(tensor![1.5]), Var::param(tensor![2.0].to_dtype(DType::F64))).state_dict())?;
    assert_eq!((model.0.get().item::<frit::bf16>()?.to_f32(), model.1.get().item::<f32>()?), (1.5, 2.0));
    assert_eq!([&model.0, &model.1].map(|var| var.get().requires_grad()), [true, false]);
    Ok(())
}

#[test]
fn damaged_data_changes_nothing() -> frit::Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("model.npz");
    frit::save(&path, [("0", tensor![1.0, 2.0]), ("1", tensor![3.0, 1234.5])])?;
    let mut bytes = fs::read(&path)?;
    let last = bytes.windows(4).position(|window| window == 1234.5f32.to_le_bytes()).unwrap();
    bytes[last] ^= 1;
    fs::write(&path, bytes)?;

    let model = zeros::<2>();
    assert_eq!(frit::load(&path)?.len(), 2);
    assert_fails(model.load(&path), "checksum");
    assert_eq!(snapshot(&model), snapshot(&zeros::<2>()));
    Ok(())
}

#[test]
fn a_state_dict_is_a_copy_that_training_leaves_alone() -> frit::Result<()> {
    let (model, twin) = (zeros::<1>(), zeros::<1>());
    let optimizer = frit::optim::Sgd::new(&model, 1.0);
    let step = || optimizer.step(&model[0].get().sum(..).backward()?);
    step()?;
    let best = model.state_dict();
    twin.load_state_dict(&best)?;
    step()?;
    assert_is(Tensor::cat([best.get("0"), twin[0].get(), model[0].get()], 0), [-1, -1, -1, -1, -2, -2]);
    Ok(())
}
