//! A small model that asks for endless time or memory is refused, and one just within a limit is not.

use std::time::{Duration, Instant};

use frit::prelude::*;
use frit::{ErrorKind, Result};
use frit_onnx::__private::set_most_nodes;
use frit_onnx::Model;

use crate::control::branch;
use crate::writer::*;
use crate::{assert_close, assert_error, run};

/// The time allows for a debug build on a busy machine. Without its limit, each case would take hours or abort.
#[track_caller]
fn assert_refused<T>(attempt: impl FnOnce() -> Result<T>, parts: &[&str]) {
    let start = Instant::now();
    assert_error(attempt(), parts);
    assert!(start.elapsed() < Duration::from_secs(60), "it took {:?}", start.elapsed());
}

fn graph() -> Graph {
    Graph::new("x", "out")
}

/// A graph in which `huge` is `x` broadcast to `shape`.
fn broadcast(shape: &[i64]) -> Graph {
    graph().initializer("shape", &Tensor::from_vec(shape.to_vec(), [shape.len()])).nodes("huge = Expand x shape")
}

fn output(graph: &Graph, x: Tensor) -> Result<()> {
    frit::eval([run(graph, [x])])
}

fn looping(line: &str, body: &Graph) -> Message {
    node(line).with("body", subgraph(body))
}

#[test]
fn subgraphs_nest_32_deep() {
    let nested = |depth: usize| {
        let wrap = |inner: Graph, outer: Graph| outer.node(branch("out = If yes", [&inner, &Graph::new("", "x")]));
        let inner = (1..depth).fold(Graph::new("", "x"), |inner, _| wrap(inner, Graph::new("", "out")));
        wrap(inner, graph().scalar("yes", true))
    };
    assert_close(&run(&nested(32), [tensor![7]]), &tensor![7]);
    for depth in [33, 1000] {
        assert_refused(|| Model::from_bytes(&nested(depth).model()), &["nested too deeply", "32"]);
    }
}

/// Each function calls the next so many times.
fn calling(depth: usize, times: usize) -> Result<Model> {
    let calls = |level: usize| (0..times).map(move |time| node(&format!("v{time} = local.F{} x", level + 1)));
    let functions = (1..depth).map(|level| function(&format!("v0 = F{level} x"), calls(level)));
    let last = function(&format!("y = F{depth} x"), [node("y = Neg x")]);
    Model::from_bytes(&graph().nodes("out = local.F1 x").model_with(20, functions.chain([last])))
}

#[test]
fn functions_nest_48_deep() {
    calling(48, 1).unwrap();
    assert_refused(|| calling(49, 1), &["nested more than 48 deep"]);
}

#[test]
fn functions_expand_to_128_mebibytes() {
    assert_refused(|| calling(8, 100), &["functions expand to more than 128 MiB"]);
    // Each of these attributes is two bytes in the file.
    let padded = function("y = F x", [node("y = Neg x").each(5, vec![""; 10_000])]);
    let calls = (0..1000).fold(graph(), |graph, call| graph.nodes(&format!("v{call} = local.F x")));
    assert_refused(|| Model::from_bytes(&calls.model_with(20, [padded])), &["functions expand to more"]);
}

#[test]
fn a_file_has_few_enough_messages_and_listed_numbers() {
    let names = Message(b"\x0a\x00".repeat(1 << 22));
    assert_refused(|| Model::from_bytes(&graph().node(names).model()), &["more than 4194304 messages and strings"]);
    let order = message().integer(20, 7).bytes(8, vec![0; (1 << 20) + 1]);
    let transposed = graph().node(node("out = Transpose x").with("perm", order));
    assert_refused(|| Model::from_bytes(&transposed.model()), &["(Transpose)", "`perm`", "limit is 1048576"]);
}

#[test]
fn a_tensor_has_32_axes_and_a_setting_64_numbers() {
    let stored = graph().stored(header("out", 1, &[1; 33]).bytes(9, [0; 4]));
    assert_refused(|| Model::from_bytes(&stored.model()), &["initializer `out`", "at most 32 axes"]);
    let with =
        |line: &str, count: i64| output(&graph().initializer("y", &Tensor::arange(count)).nodes(line), tensor![1]);
    with("out = Unsqueeze x y", 31).unwrap();
    assert_refused(|| with("out = Unsqueeze x y", 32), &["(Unsqueeze)", "at most 32 axes"]);
    assert_refused(|| with("out = Reshape x y", 65), &["(Reshape)", "input 1", "more than the 64"]);
    let listed = broadcast(&[1 << 40]).nodes("out = Unsqueeze x huge");
    assert_refused(|| output(&listed, tensor![1]), &["(Unsqueeze)", "more than the 64"]);
}

#[test]
fn a_split_may_have_more_parts_than_a_setting_has_numbers() {
    let lengths = graph().initializer("lengths", &Tensor::full([100], 1));
    let parts = lengths.nodes("parts = SplitToSequence x lengths; out = SequenceLength parts");
    assert_close(&run(&parts, [Tensor::ones([100])]), &Tensor::full((), 100));
}

#[test]
fn too_many_steps_are_refused_before_the_first() {
    const LONG: i64 = 1 << 30;
    let (pass, item) = (Graph::new("step going value", "going value"), Graph::new("item", "item"));
    let weight = Tensor::ones([1, 1, 1]);
    for (graph, x, operator) in [
        (graph().scalar("count", i64::MAX).node(looping("out = Loop count _ x", &pass)), tensor![1], "(Loop)"),
        (
            broadcast(&[LONG]).node(looping("out = Scan huge", &item).with("num_scan_inputs", integer(1))),
            tensor![1],
            "(Scan)",
        ),
        (broadcast(&[1 << 16, 1, 1]).initializer("w", &weight).nodes("out = RNN huge w w"), tensor![1.0], "(RNN)"),
        (broadcast(&[LONG]).nodes("out = SplitToSequence huge"), tensor![1], "(SplitToSequence)"),
        (broadcast(&[LONG]).nodes("out = Split x huge"), tensor![1], "(Split)"),
        (broadcast(&[1, LONG]).node(node("out = Unique huge").with("axis", integer(0))), tensor![1], "(Unique)"),
        (broadcast(&[LONG]).nodes("out = MatMulInteger huge huge"), tensor![1].to_dtype(DType::U8), "(MatMulInteger)"),
    ] {
        assert_refused(|| output(&graph, x), &[operator, "more than the 2097152 nodes"]);
    }
}

#[test]
fn all_that_repeats_shares_one_budget_a_run() -> Result<()> {
    set_most_nodes(10_000);
    let pass = Graph::new("step going value", "going value");
    let endless = graph().scalar("yes", true).node(looping("out = Loop _ yes x", &pass));
    assert_refused(|| output(&endless, tensor![1]), &["(Loop)", "step 9", "10000 nodes"]);

    let outer = Graph::new("step going value", "going next").node(looping("next = Loop count _ value", &pass));
    let nested = |count: i64| graph().scalar("count", count).node(looping("out = Loop count _ x", &outer));
    assert_refused(|| output(&nested(100), tensor![1]), &["(Loop)", "10000 nodes"]);
    let model = Model::from_bytes(&nested(90).model())?;
    (1..4).try_for_each(|rank| model.run([("x", Tensor::ones(vec![1; rank]))]).map(drop))?;

    // Each step copies the whole sequence.
    let append = Graph::new("step going list", "going longer").nodes("longer = SequenceInsert list x");
    let appending = graph().scalar("count", 4000).nodes("empty = SequenceEmpty; out = SequenceLength all");
    let appending = appending.node(looping("all = Loop count _ empty", &append));
    assert_refused(|| output(&appending, tensor![1]), &["10000 nodes"]);
    Ok(())
}

#[test]
fn a_bin_takes_1024_samples_an_axis() {
    let boxed = |side: f32| {
        let boxes = graph().initializer("boxes", &tensor![[0.0, 0.0, side, 1.0]]).initializer("owners", &tensor![0]);
        output(&boxes.nodes("out = RoiAlign x boxes owners"), Tensor::ones([1, 1, 2, 2]))
    };
    boxed(1024.0).unwrap();
    assert_refused(|| boxed(1e30), &["samples", "limit is 1024"]);
}

#[test]
fn a_tensor_that_is_too_large_for_memory_is_an_error() {
    let lines =
        ["out = Neg huge", "out = NonZero huge", "out = Det huge", "out = Unique huge", "out = MatMul huge huge"];
    for line in lines {
        let error = output(&broadcast(&[1 << 25, 1 << 25]).nodes(line), tensor![1.0]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{line}: {error}");
    }
    let sizes = broadcast(&[1 << 28, 1 << 29]).nodes("out = Neg huge");
    assert_refused(|| output(&sizes, tensor![1.0]), &["(Expand)", "too many elements"]);
}
