//! Modules: what they name, and what can be done to all their `Var`s at once.

mod checkpoints;
mod loading;

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use frit::prelude::*;
use frit::{Visitor, nn, optim};

use crate::{assert_is, data};

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/training").join(name)
}

/// What `scripts/make_training_fixtures.py` recorded.
pub fn from_pytorch(case: &str) -> Vec<f64> {
    let cases: serde_json::Value = serde_json::from_str(include_str!("../fixtures/training/pytorch.json")).unwrap();
    serde_json::from_value(cases[case].clone()).unwrap()
}

/// The bits of all that a module would save.
pub fn snapshot(module: &dyn Module) -> Vec<(String, Vec<u64>)> {
    let bits = |tensor: Tensor| crate::floats(&tensor).into_iter().map(f64::to_bits).collect();
    module.state_dict().into_iter().map(|(name, tensor)| (name, bits(tensor))).collect()
}

#[track_caller]
pub fn assert_fails(outcome: frit::Result<impl Debug>, expected: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(expected), "{message:?} does not say {expected:?}");
}

fn saved_names(module: &dyn Module) -> Vec<String> {
    module.state_dict().names().map(String::from).collect()
}

fn parameter_names(module: &dyn Module) -> Vec<String> {
    module.named_parameters().into_iter().map(|(name, _)| name).collect()
}

fn param() -> Var {
    Var::param(tensor![1.0])
}

#[test]
fn a_model_is_trained_saved_and_loaded() -> frit::Result<()> {
    #[derive(Module)]
    struct Mlp {
        up: nn::Linear,
        down: nn::Linear,
        scale: Var,
        #[module(skip)]
        name: String,
    }
    impl Layer for Mlp {
        fn forward(&self, x: &Tensor) -> Tensor {
            self.down.forward(&self.up.forward(x).relu()) * &self.scale
        }
    }
    let new = || Mlp {
        up: nn::Linear::new(784, 128),
        down: nn::Linear::new(128, 10),
        scale: Var::param(Tensor::ones([10])),
        name: "digits".into(),
    };
    frit::seed(1);
    let (model, x, labels) = (new(), data(&[4, 784]), tensor![3, 1, 4, 1]);
    let opt = optim::AdamW::new(model.parameters(), 1e-3).weight_decay(0.01);

    let loss = nn::cross_entropy(model.forward(&x), &labels);
    let grads = loss.backward()?;
    let d_scale: Option<Tensor> = grads.get(&model.scale);
    opt.step(&grads)?;
    assert_eq!((d_scale.unwrap().shape()?, frit::explain([&loss])?.kernel_count()), (vec![10], 0));
    assert!(nn::cross_entropy(model.forward(&x), &labels).item::<f32>()? < loss.item()?);
    model.scale.set(model.scale.get() * 0.5)?;
    model.set_training(false);
    model.to(&Device::cpu())?;

    let (folder, other) = (tempfile::tempdir()?, new());
    let path = folder.path().join(&model.name).with_extension("safetensors");
    model.save(&path)?;
    other.load(&path)?;
    assert_eq!(snapshot(&other), snapshot(&model));
    Ok(())
}

#[test]
fn options_change_the_names() {
    #[derive(Module)]
    struct Inner {
        r#type: Var,
    }
    #[derive(Module)]
    struct Outer {
        #[module(rename = "ln.1")]
        norm: Inner,
        #[module(flatten)]
        flat: Inner,
        #[module(transient)]
        cache: (Var, Var),
        #[module(skip)]
        _other: Var,
        count: Var,
    }
    let (norm, flat) = (Inner { r#type: param() }, Inner { r#type: param() });
    let outer = Outer { norm, flat, cache: (Var::new(0), Var::new(0)), _other: param(), count: Var::new(0) };
    assert_eq!(parameter_names(&outer), ["ln.1.type", "type"]);
    assert_eq!(saved_names(&outer), ["count", "ln.1.type", "type"]);
}

#[test]
fn generic_recursive_and_empty_structs_derive() {
    #[derive(Module)]
    struct Wrapper<'a, M: ?Sized, Label, const N: usize>(&'a M, #[module(skip)] Label, [Var; N])
    where
        Label: Copy;
    #[derive(Module)]
    struct Tree<M> {
        leaf: M,
        children: Vec<Tree<M>>,
    }
    #[derive(Module)]
    struct Nothing;

    let tree = Tree { leaf: param(), children: vec![Tree { leaf: param(), children: vec![] }] };
    let wrapper = Wrapper(&tree as &dyn Module, "label", [param()]);
    assert_eq!(parameter_names(&wrapper), ["0.leaf", "0.children.0.leaf", "2.0"]);
    assert_eq!((wrapper.1, Nothing.state_dict().len()), ("label", 0));
}

#[test]
fn containers_are_modules_and_pointers_to_layers_are_layers() -> frit::Result<()> {
    let (borrowed, slice): (_, Box<[Var]>) = (param(), [param()].into());
    let all = (vec![None, Some(param())], [Box::new(param())], Arc::new(param()), &borrowed, slice);
    assert_eq!(parameter_names(&all), ["0.1", "1.0", "2", "3", "4.0"]);

    let layer: Arc<Box<dyn Layer>> = Arc::new(Box::new(nn::Relu));
    assert_is(Layer::forward(&&layer, &tensor![-1.0, 2.0]), [0, 2]);
    Ok(())
}

#[test]
fn a_tied_parameter_is_listed_once_and_saved_under_each_name() {
    let shared = param();
    let model = (&shared, param(), &shared);
    assert_eq!(parameter_names(&model), ["0", "1"]);
    assert_eq!(saved_names(&model), ["0", "1", "2"]);
}

#[test]
fn unfreezing_restores_the_parameters_and_no_buffer() -> frit::Result<()> {
    let model = (nn::Linear::new(2, 2), nn::BatchNorm::new(2));
    let before = parameter_names(&model);
    model.0.set_trainable(false);
    assert_eq!(parameter_names(&model), ["1.weight", "1.bias"]);
    assert_eq!(model.1.forward(&model.0.forward(&data(&[3, 2]))).sum(..).backward()?.iter().len(), 2);
    model.set_trainable(false);
    assert!(model.parameters().is_empty());
    model.set_trainable(true);
    assert_eq!(parameter_names(&model), before);
    Ok(())
}

#[test]
fn the_mode_reaches_every_layer() {
    struct ByHand([nn::Mode; 2]);
    impl Module for ByHand {
        fn visit(&self, visitor: &mut Visitor<'_>) {
            visitor.field("kept", &self.0[0]);
            visitor.transient(|visitor| self.0[1].visit(visitor));
        }
    }
    let model = vec![ByHand(Default::default())];
    let modes = || model[0].0.each_ref().map(nn::Mode::is_training);
    assert_eq!(modes(), [true, true]);
    model.set_training(false);
    assert_eq!(modes(), [false, false]);
    model.set_training(true);
    assert_eq!(modes(), [true, true]);
}

#[test]
fn two_vars_with_one_name_are_an_error() -> frit::Result<()> {
    #[derive(Module)]
    struct Clash(#[module(flatten)] [Var; 1], #[module(flatten)] [Var; 1]);

    let (clash, folder) = (Clash([param()], [param()]), tempfile::tempdir()?);
    let message = "two of the module's `Var`s are named `0`";
    assert_fails(clash.save(folder.path().join("clash.safetensors")), message);
    assert_fails(clash.state_dict().get("0").check(), message);
    assert_fails(clash.load_partial([("0", tensor![2.0])]), message);
    assert_eq!(clash.parameters().len(), 2);
    Ok(())
}
