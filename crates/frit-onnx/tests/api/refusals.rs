//! Graphs that are malformed, or ask for what is not implemented.

use frit::prelude::*;
use frit_onnx::Model;

use crate::control::{branch, functions};
use crate::writer::*;
use crate::{assert_error, run};

fn graph() -> Graph {
    Graph::new("x", "out")
}

#[track_caller]
fn assert_refused(graph: Graph, parts: &[&str]) {
    assert_error(Model::from_bytes(&graph.model()), parts);
}

#[test]
fn every_unsupported_operator_is_listed_at_once() {
    let inner = Graph::new("", "b").nodes("b = Hidden x");
    let graph = graph().nodes("a = StringSplit x; c = other.Thing a; d = StringSplit x");
    assert_refused(graph.node(branch("out = If x", [&inner; 2])), &["not supported: Hidden, StringSplit, other.Thing"]);
}

#[test]
fn a_malformed_graph_is_refused() {
    assert_refused(graph().nodes("out = Relu a; a = Add x b; b = Relu a"), &["cycle through node `a` (Add)"]);
    let inner = Graph::new("", "out");
    assert_refused(graph().node(branch("out = If x", [&inner; 2])), &["cycle through node `out` (If)"]);
    assert_refused(graph().nodes("out = Relu ghost"), &["node `out` (Relu)", "nothing defines the value `ghost`"]);
    assert_refused(graph().nodes("other = Relu x"), &["outputs", "`out`"]);
    assert_refused(graph().nodes("out = Relu x; out = Neg x"), &["`out` is defined twice"]);
    assert_refused(graph().nodes("out = Add x"), &["(Add)", "input 1 is missing"]);
    assert_refused(graph().nodes("out = Relu x x"), &["(Relu)", "input 1"]);
    assert_refused(graph().nodes("out more = Relu x"), &["(Relu)", "output 1"]);
    assert_refused(graph().node(branch("out = If x", [&Graph::new("", "x x"); 2])), &["(If)", "2 outputs"]);
    let body = subgraph(&Graph::new("step going value", "going value"));
    assert_refused(graph().node(node("out = Loop _ _ x").with("body", body)), &["(Loop)", "never end"]);
    for opset in [6, 30] {
        assert_error(Model::from_bytes(&graph().nodes("out = Relu x").model_with(opset, [])), &["opset", "7 to 29"]);
    }
}

#[test]
fn a_bad_attribute_is_refused() {
    let convolution = || node("out = Conv x x").bytes(3, "stem");
    for (name, value, cause) in [
        ("group", integer(0), "must be from 1"),
        ("group", float(1.0), "must be an integer"),
        ("strides", integers(&[1, 0]), "must be from 1"),
        ("dilations", integers(&[i64::MAX]), "must be from 1"),
        ("pads", integers(&[-1, 0]), "must be from 0"),
        ("auto_pad", text("SAME"), "not one of"),
        ("activation", text("Relu"), "not supported"),
    ] {
        assert_refused(graph().node(convolution().with(name, value)), &["node `stem` (Conv)", name, cause]);
    }
    assert_refused(graph().node(convolution().with("group", integer(1)).with("group", integer(2))), &["twice"]);
    assert_refused(graph().nodes("out = Concat x x"), &["(Concat)", "`axis` is missing"]);
    assert_refused(graph().node(node("out = Cast x").with("to", integer(17))), &["(Cast)", "8 bits"]);
    assert_refused(graph().node(node("out = RandomNormalLike x").with("seed", float(1.0))), &["`seed`"]);
    let attention = node("out = com.microsoft.Attention x x").with("num_heads", integer(1));
    assert_refused(graph().node(attention.with("do_rotary", integer(1))), &["(Attention)", "`do_rotary`"]);
}

#[test]
fn a_bad_initializer_is_refused_before_it_is_allocated() {
    for (shape, cause) in [
        (&[3][..], "takes 12 bytes, but there are 8"),
        (&[1 << 40], "but there are 8"),
        (&[1 << 40, 1 << 40], "too many elements"),
        (&[-2], "negative"),
    ] {
        assert_refused(graph().stored(header("out", 1, shape).bytes(9, [0; 8])), &["initializer `out`", cause]);
    }
    assert_refused(graph().stored(header("out", 8, &[0])), &["initializer `out`", "strings"]);
    assert_refused(graph().stored(header("out", 99, &[0])), &["element type 99"]);
}

#[test]
fn functions_and_subgraphs_are_bounded() {
    let load =
        |functions: Vec<Message>| Model::from_bytes(&graph().nodes("out = local.F0 x").model_with(20, functions));
    let calling = |from: usize, to: usize, times: usize| {
        let calls = (0..times).map(|time| node(&format!("v{time} = local.F{to} x")));
        function(&format!("v0 = F{from} x"), calls)
    };
    assert_error(load(vec![calling(0, 1, 1), calling(1, 0, 1)]), &["`F0` calls itself"]);
    assert_error(load((0..100).map(|level| calling(level, level + 1, 1)).collect()), &["nested"]);
    assert_error(load((0..8).map(|level| calling(level, level + 1, 100)).collect()), &["functions expand to more"]);
    let call = graph().node(node("out = local.Leaky x").with("tilt", float(1.0)));
    assert_error(Model::from_bytes(&call.model_with(20, functions())), &["(Leaky)", "`tilt`"]);

    let leaf = Graph::new("", "x");
    let nested = (0..1000).fold(leaf.clone(), |inner, _| Graph::new("", "y").node(branch("y = If x", [&inner, &leaf])));
    assert_refused(nested, &["nested too deeply"]);
}

#[test]
fn a_fault_while_recording_names_its_node() {
    let with = |line: &str, y: Tensor| {
        run(&Graph::new("x", "out").initializer("y", &y).nodes(line), [Tensor::ones([2, 3])]).check()
    };
    assert_error(with("out = Reshape x y", tensor![4, -1]), &["node `out` (Reshape)", "[2, 3]", "[4, -1]"]);
    assert_error(with("out = Gather x y", tensor![2]), &["(Gather)", "index 2"]);
    assert_error(with("out = Add x y", tensor![2]), &["(Add)", "f32 and i64"]);
    assert_error(with("out = Squeeze x y", tensor![7]), &["(Squeeze)", "axis 7"]);
    assert_error(with("out = ConstantOfShape y", tensor![i64::MAX, 4]), &["(ConstantOfShape)", "too many"]);
    assert_error(with("out = Tile x y", tensor![i64::MAX, 1]), &["(Tile)", "too many"]);
    assert_error(with("out = Expand x y", tensor![-1, 3]), &["(Expand)", "negative"]);
}
