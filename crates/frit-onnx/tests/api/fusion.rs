//! What exporters write out step by step runs in as few kernels as frit's own operations do.

use frit::prelude::*;
use frit::{Result, nn};
use frit_onnx::Model;

use crate::writer::*;
use crate::{assert_close, run};

fn stored<const N: usize>(shapes: [&[usize]; N]) -> [Tensor; N] {
    frit::seed(0);
    let tensors = shapes.map(Tensor::randn);
    frit::eval(&tensors).unwrap();
    tensors
}

#[track_caller]
fn assert_kernels(graph: &Graph, inputs: [Tensor; 3], expected: Tensor, kernels: usize) {
    let report = Model::from_bytes(&graph.model()).unwrap().explain(["x", "y", "z"].into_iter().zip(&inputs)).unwrap();
    assert_eq!(report.kernel_count(), kernels, "{report}");
    assert_close(&run(graph, inputs), &expected);
}

/// The queries, keys and values are `x`, `y` and `z`, and `lines` go from the transposed keys `k` to the weights `w`.
fn attention(lines: &str, mask: &Tensor) -> Graph {
    let graph = Graph::new("x y z", "out").initializer("mask", mask).scalar("zero", 0.0).scalar("lowest", f32::MIN);
    let graph = graph.scalar("four", 4.0).scalar("quarter", 0.25).initializer("half", &tensor![0.5]);
    graph.node(node("k = Transpose y").with("perm", integers(&[0, 1, 3, 2]))).nodes(lines).nodes("out = MatMul w z")
}

#[test]
fn attention_is_one_kernel_however_it_is_written() {
    let [query, key, value, mask] = stored([&[2, 3, 20, 16], &[2, 3, 24, 16], &[2, 3, 24, 8], &[2, 1, 20, 24]]);
    let expected = nn::Attention::new().mask(&mask).apply(&query, &key, &value);
    for lines in [
        "s = MatMul x k; d = Div s four; m = Add d mask; w = Softmax m",
        "s = MatMul x k; d = Mul quarter s; m = Add mask d; p = Softmax m; c = CastLike p x; w = Dropout c",
        "q = Mul x half; h = Mul k half; s = MatMul q h; m = Add s mask; p = Softmax m; n = IsNaN p; w = Where n zero p",
    ] {
        assert_kernels(&attention(lines, &mask), [&query, &key, &value].map(Tensor::clone), expected.clone(), 1);
    }
}

#[test]
fn attention_takes_a_mask_that_is_written_as_a_choice() {
    let [query, key, value] = stored([&[2, 3, 20, 16], &[2, 1, 20, 16], &[2, 1, 20, 8]]);
    let graph = attention(
        "s = MatMul x k; d = Div s four; m = Where mask d lowest; w = Softmax m",
        &Tensor::full([20, 20], true).tril(),
    );
    let expected = nn::Attention::new().causal().apply(&query, &key, &value);
    assert_kernels(&graph, [query, key, value], expected, 1);
}

#[test]
fn the_guard_after_a_softmax_gives_zeros_for_a_query_that_sees_nothing() {
    let mask = tensor![[0.0, f32::NEG_INFINITY], [f32::NEG_INFINITY, f32::NEG_INFINITY]];
    let graph = attention("s = MatMul x k; m = Add s mask; p = Softmax m; n = IsNaN p; w = Where n zero p", &mask);
    let value = tensor![[[[3.0], [5.0]]]];
    assert_close(&run(&graph, [value.clone(), value.clone(), value]), &tensor![[[[3.0], [0.0]]]]);
}

#[test]
fn what_only_resembles_attention_keeps_its_meaning() {
    let [query, key, value, mask] = stored([&[1, 3, 5, 16], &[1, 3, 5, 16], &[1, 3, 5, 8], &[2, 1, 5, 5]]);
    let scores = query.matmul(key.transpose(2, 3));
    for (lines, mask, weights) in [
        ("s = MatMul x k; m = Add s mask; w = Softmax m", mask.clone(), (&scores + &mask).softmax(-1)),
        (
            "s = MatMul x k; m = Add s mask; d = Div m four; w = Softmax d",
            mask.slice(s![0]),
            ((&scores + mask.slice(s![0])) / 4).softmax(-1),
        ),
        (
            "s = MatMul x k; m = Where mask s four; w = Softmax m",
            mask.slice(s![0]).gt(0),
            mask.slice(s![0]).gt(0).select(&scores, 4).softmax(-1),
        ),
        (
            "s = MatMul x k; p = Softmax s; w = Where mask zero p",
            mask.slice(s![0]).gt(0),
            mask.slice(s![0]).gt(0).select(0, scores.softmax(-1)),
        ),
        ("s = MatMul x k; p = Softmax s; w = Mul p four", mask.clone(), scores.softmax(-1) * 4),
    ] {
        assert_close(
            &run(&attention(lines, &mask), [&query, &key, &value].map(Tensor::clone)),
            &weights.matmul(&value),
        );
    }
}

#[test]
fn gelu_and_layer_norm_written_out_are_one_kernel_each() -> Result<()> {
    let [x, scale, shift] = stored([&[4, 16, 96], &[96], &[96]]);
    let graph = Graph::new("x y z", "out").scalar("root", 2f32.sqrt()).scalar("one", 1.0).scalar("half", 0.5);
    let gelu = graph.clone().nodes("d = Div x root; e = Erf d; a = Add e one; m = Mul x a; out = Mul m half");
    assert_kernels(&gelu, [&x, &scale, &shift].map(Tensor::clone), x.gelu(), 1);

    let norm = graph.scalar("two", 2.0).scalar("tiny", 1e-5).initializer("axes", &tensor![-1]).nodes(
        "m = ReduceMean x axes; c = Sub x m; p = Pow c two; v = ReduceMean p axes; e = Add v tiny; d = Sqrt e;
         n = Div c d; s = Mul n y; out = Add s z",
    );
    let expected = (&x - x.mean(keep(-1))) / (x.var_correction(keep(-1), 0) + 1e-5).sqrt() * &scale + &shift;
    assert_kernels(&norm, [x, scale, shift], expected, 1);
    Ok(())
}
