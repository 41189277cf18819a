//! A model runs as a compiled function, wherever it can.

use std::thread;

use frit::prelude::*;
use frit::{ErrorKind, Result, optim};
use frit_onnx::Model;

use crate::training::network;
use crate::writer::*;
use crate::{assert_close, run};

fn is_computed(tensor: &Tensor) -> bool {
    frit::explain([tensor]).unwrap().kernel_count() == 0
}

/// The output as it is recorded for a gradient, with no compiled function.
fn recorded(model: &Model, x: &Tensor) -> Result<Tensor> {
    let output = model.run([("x", Var::param(x).get())])?.get("out");
    assert!(output.requires_grad() && !is_computed(&output));
    Ok(output)
}

#[test]
fn threads_share_a_model() -> Result<()> {
    let model = Model::from_bytes(&network().model())?;
    let check = |batch: usize| {
        let x = Tensor::randn([batch, 1, 2, 2]);
        let output = model.run([("x", &x)]).unwrap().get("out");
        assert!(is_computed(&output));
        assert_close(&output, &recorded(&model, &x).unwrap());
    };
    thread::scope(|scope| (1..5).for_each(|first| drop(scope.spawn(move || (first..first + 3).for_each(check)))));
    Ok(())
}

#[test]
fn a_run_after_a_step_of_training_sees_the_new_weights() -> Result<()> {
    let (model, x) = (Model::from_bytes(&network().model())?, Tensor::randn([4, 1, 2, 2]));
    let output = || Result::Ok(model.run([("x", &x)])?.get("out"));
    let mut before = output()?;
    model.set_trainable(true);
    let optimizer = optim::Sgd::new(model.parameters(), 0.01);
    for _ in 0..2 {
        assert!(!is_computed(&output()?));
        optimizer.step(&output()?.sum(..).backward()?)?;
        let after = frit::no_grad(output)?;
        assert!(is_computed(&after) && (&before - &after).sum(..).item::<f32>()? > 0.01);
        assert_close(&after, &recorded(&model, &x)?);
        before = after;
    }
    Ok(())
}

#[test]
fn optional_inputs_may_come_and_go() -> Result<()> {
    let graph = Graph::new("y x", "out").initializer("y", &tensor![1.0, 2.0]).nodes("out = Sub x y");
    let (model, x) = (Model::from_bytes(&graph.model())?, tensor![10.0, 20.0]);
    for _ in 0..2 {
        assert_close(&model.run([("x", &x)])?.get("out"), &tensor![9.0, 18.0]);
        assert_close(&model.run([("x", &x), ("y", &tensor![[5.0]])])?.get("out"), &tensor![[5.0, 15.0]]);
    }
    Ok(())
}

#[test]
fn a_shape_that_depends_on_data_is_recorded_each_time() -> Result<()> {
    let model = Model::from_bytes(&Graph::new("x", "out").nodes("n = NonZero x; out = Neg n").model())?;
    for (x, expected) in [(tensor![0, 7, 7], [-1, -2].as_slice()), (tensor![0, 0, 7], &[-2])] {
        assert_eq!(model.run([("x", &x)])?.get("out").to_vec::<i64>()?, expected);
        assert!(model.explain([("x", &x)])?.kernel_count() > 0);
    }
    Ok(())
}

#[test]
fn errors_have_kinds_and_leave_the_model_compiled() -> Result<()> {
    let graph = Graph::new("y z", "out").input("x", &["n"]).nodes("g = Gather x y; out = Add g z");
    let (model, x) = (Model::from_bytes(&graph.model())?, tensor![1.0, 2.0]);
    let run = |x: &Tensor, y: Tensor| model.run([("x", x), ("y", &y), ("z", &tensor![1.0, 1.0])]);
    for (error, kind) in [
        (run(&x, tensor![0, 2]).err(), ErrorKind::Index),
        (run(&x, tensor![0, 1, 1]).err(), ErrorKind::Shape),
        (run(&x, tensor![0.0, 1.0]).err(), ErrorKind::DType),
        (run(&tensor![1, 2], tensor![0, 1]).err(), ErrorKind::DType),
        (run(&x.unsqueeze(0), tensor![0, 1]).err(), ErrorKind::Shape),
        (Model::from_bytes(b"not a model").err(), ErrorKind::Format),
        (Model::load("absent.onnx").err(), ErrorKind::Io),
    ] {
        let error = error.unwrap();
        assert!(error.kind() == kind && !error.to_string().contains(".rs"), "{:?}: {error}", error.kind());
    }
    let faulty = x.gather(0, tensor![0, 1] + 1);
    assert_eq!(run(&faulty, tensor![0, 1]).unwrap_err().location().unwrap().file(), file!());
    let output = run(&x, tensor![1, 0])?.get("out");
    assert!(is_computed(&output));
    assert_close(&output, &tensor![3.0, 2.0]);
    Ok(())
}

#[test]
fn reports_have_the_names_of_inputs_and_weights() -> Result<()> {
    let graph = Graph::new("pixels", "out").initializer("head.weight", &Tensor::randn([8, 4]));
    let model = Model::from_bytes(&graph.nodes("out = MatMul pixels head.weight").model())?;
    let inputs = [("pixels", Tensor::from_vec(vec![0.5f32; 16], [2, 8]))];
    for (report, is_timed) in [(model.explain(inputs.clone())?, false), (model.profile(inputs)?, true)] {
        let text = report.to_string();
        assert!(text.contains("pixels f32[2, 8]") && text.contains("head.weight f32[8, 4]"), "{text}");
        assert_eq!(report.elapsed().is_some(), is_timed);
    }
    Ok(())
}

/// At a size where a convolution of floats would use Winograd's method.
#[test]
fn a_convolution_of_bytes_is_exact() -> Result<()> {
    frit::seed(0);
    let bytes = |shape: [usize; 4]| (Tensor::rand(shape) * 255).to_dtype(DType::U8);
    let (x, weight) = (bytes([1, 64, 28, 28]), bytes([64, 64, 3, 3]));
    let graph = Graph::new("x", "out").stored(header("w", 2, &[64, 64, 3, 3]).bytes(9, weight.to_vec::<u8>()?));
    let graph = graph.node(node("out = ConvInteger x w").with("pads", integers(&[1; 4])));
    let expected = frit::nn::Convolution::new().padding(1).apply(x.to_dtype(DType::F64), weight.to_dtype(DType::F64));
    assert!(run(&graph, [x]).eq(expected.to_dtype(DType::I32)).all(..).item::<bool>()?);
    Ok(())
}
