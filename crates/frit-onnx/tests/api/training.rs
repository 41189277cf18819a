//! A model as a module.

use frit::prelude::*;
use frit::{Result, nn, optim};
use frit_onnx::Model;

use crate::assert_close;
use crate::writer::*;

/// A convolution, a norm, pooling, attention over the channels and a linear layer.
pub fn network() -> Graph {
    frit::seed(1);
    let weights = [
        ("conv.weight", &[3, 1, 3, 3][..]),
        ("norm.weight", &[3]),
        ("norm.bias", &[3]),
        ("head.weight", &[1, 12]),
        ("head.bias", &[1]),
    ];
    let graph = weights
        .iter()
        .fold(Graph::new("", "out"), |graph, (name, shape)| graph.initializer(name, &(Tensor::randn(*shape) * 0.5)));
    graph
        .input("x", &["batch", "1", "2", "2"])
        .initializer("mean", &Tensor::zeros([3]))
        .initializer("variance", &Tensor::ones([3]))
        .initializer("scales", &tensor![1.0, 1.0, 2.0, 2.0])
        .initializer("shape", &tensor![0, 3, -1])
        .initializer("half", &tensor![0.5])
        .node(node("large = Resize x _ scales").with("mode", text("linear")))
        .node(node("c = Conv large conv.weight").with("pads", integers(&[1; 4])))
        .nodes("n = BatchNormalization c norm.weight norm.bias mean variance")
        .node(node("p = MaxPool n").with("kernel_shape", integers(&[2, 2])).with("strides", integers(&[2, 2])))
        .node(node("k = Transpose q").with("perm", integers(&[0, 2, 1])))
        .nodes("q = Reshape p shape; s = MatMul q k; h = Mul s half; w = Softmax h; a = MatMul w q; f = Flatten a")
        .node(node("out = Gemm f head.weight head.bias").with("transB", integer(1)))
}

#[test]
fn only_weights_become_trainable() -> Result<()> {
    let model = Model::from_bytes(&network().model())?;
    assert!(model.parameters().is_empty());
    model.set_trainable(true);
    let names: Vec<String> = model.named_parameters().into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["conv.weight", "norm.weight", "norm.bias", "head.weight", "head.bias"]);
    Ok(())
}

#[test]
fn fine_tuning_lowers_the_loss_and_can_be_saved() -> Result<()> {
    let bytes = network().model();
    let (model, x) = (Model::from_bytes(&bytes)?, Tensor::randn([16, 1, 2, 2]));
    let loss =
        |model: &Model| Result::Ok(nn::mse_loss(model.run([("x", &x)])?.get("out"), x.sum([1, 2, 3]).unsqueeze(1)));
    model.set_trainable(true);
    let (first, grads) = (loss(&model)?.item::<f32>()?, loss(&model)?.backward()?);
    for (name, weight) in model.named_parameters() {
        assert!(grads.get(&weight).unwrap().abs().max(..).item::<f32>()? > 0.0, "{name} has no gradient");
    }
    let optimizer = optim::AdamW::new(model.parameters(), 0.03);
    for _ in 0..60 {
        optimizer.step(&loss(&model)?.backward()?)?;
    }
    assert!(loss(&model)?.item::<f32>()? < first / 10.0);

    let (folder, fresh) = (tempfile::tempdir()?, Model::from_bytes(&bytes)?);
    let path = folder.path().join("tuned.safetensors");
    model.save(&path)?;
    assert!(frit::load(&path)?.contains("variance"));
    fresh.load(&path)?;
    assert_close(&loss(&fresh)?, &loss(&model)?);
    Ok(())
}
