//! A model at many sizes. This is a program of its own, since the counts are those of the whole process.

#[expect(dead_code, reason = "the other tests use the rest")]
#[path = "api/writer.rs"]
mod writer;

use frit::prelude::*;
use frit_onnx::Model;

use crate::writer::{Graph, integers, node};

#[test]
fn a_model_at_many_sizes_builds_few_plans() -> frit::Result<()> {
    let graph = Graph::new("", "out").input("x", &["batch", "length", "16"]);
    let graph = graph.initializer("weight", &Tensor::ones([16, 16])).initializer("positions", &Tensor::ones([64, 16]));
    let graph = graph.initializer("zero", &tensor![0]).initializer("one", &tensor![1]);
    let graph = graph
        .nodes("shape = Shape x; length = Gather shape one; p = Slice positions zero length zero; e = Add x p")
        .node(node("k = Transpose e").with("perm", integers(&[0, 2, 1])))
        .nodes("q = MatMul e weight; s = MatMul q k; w = Softmax s; a = MatMul w e; out = Reshape a shape");
    let model = Model::from_bytes(&graph.model())?;

    let before = frit::stats().plans_built;
    for (batch, length) in (2..7).flat_map(|batch| (20..40).map(move |length| (batch, length))) {
        let x = Tensor::from_vec(vec![1.0f32; batch * length * 16], [batch, length, 16]);
        let output = model.run([("x", x)])?.get("out");
        assert_eq!(output.shape()?, [batch, length, 16]);
        assert!(output.to_vec::<f32>()?.iter().all(|value| (value - 2.0).abs() < 1e-4));
    }
    let plans = frit::stats().plans_built - before;
    assert!(plans <= 4, "100 sizes built {plans} plans");
    Ok(())
}
