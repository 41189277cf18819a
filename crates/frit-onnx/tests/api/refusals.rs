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
    let outcome = Model::from_bytes(&graph.model());
    assert_eq!(outcome.as_ref().err().map(frit::Error::kind), Some(frit::ErrorKind::Format));
    assert_error(outcome, parts);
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
    assert_refused(graph().node(node("out = ReverseSequence x x").with("time_axis", integer(2))), &["0 and 1"]);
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
fn elements_in_the_wrong_form_are_refused() {
    for (stored, cause) in [
        (header("out", 6, &[1]).bytes(4, 1f32.to_le_bytes()), "i32 are written as f32"),
        (header("out", 1, &[2]).bytes(10, 1f64.to_le_bytes()), "f32 are written as f64"),
        (header("out", 1, &[1]).integer(5, 1), "floats are written as integers"),
        (header("out", 2, &[1]).integer(5, 256), "256 does not fit u8"),
        (header("out", 3, &[1]).integer(5, -129), "-129 does not fit i8"),
        (header("out", 2, &[1]).integer(5, 1).bytes(9, [2]), "given twice"),
    ] {
        assert_refused(graph().stored(stored), &["initializer `out`", cause]);
    }
}

#[test]
fn a_bad_call_of_a_function_is_refused() {
    let load = |call: Message| Model::from_bytes(&graph().node(call).model_with(20, functions()));
    let call = || node("out = local.Leaky x");
    assert_error(load(call().with("tilt", float(1.0))), &["(Leaky)", "`tilt`"]);
    assert_error(load(call().with("slope", float(1.0)).with("slope", float(2.0))), &["(Leaky)", "twice"]);
    let circle = [function("y = F x", [node("y = local.G x")]), function("y = G x", [node("y = local.F x")])];
    assert_error(Model::from_bytes(&graph().nodes("out = local.F x").model_with(20, circle)), &["`F` calls itself"]);
}

#[test]
fn a_message_is_short_and_printable_whatever_it_quotes() {
    let line = format!("out = Relu \x1b[2J{}end", "long".repeat(10_000));
    let message = Model::from_bytes(&graph().node(node(&line)).model()).unwrap_err().to_string();
    assert!(message.len() < 5000 && !message.contains('\x1b') && message.ends_with("end`"), "{message}");
}

#[test]
fn operands_that_would_give_a_wrong_value_are_refused() {
    let dequantized = run(&Graph::new("x y", "out").nodes("out = DequantizeLinear x y"), [tensor![0.5], tensor![1.0]]);
    assert_error(dequantized.check(), &["(DequantizeLinear)", "f32"]);
    let capped = Graph::new("x y", "out").node(node("out = Attention x y y").with("softcap", float(1.0)));
    let inputs = [("x", Tensor::ones([1, 1, 2, 2])), ("y", Tensor::ones([1, 2, 2, 2]))];
    assert_error(Model::from_bytes(&capped.model_with(23, [])).unwrap().run(inputs), &["1 heads", "2 groups"]);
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
    let resized = run(&Graph::new("x y", "out").nodes("out = Resize x _ _ y"), [Tensor::ones([0]), tensor![2]]);
    assert_error(resized.check(), &["(Resize)", "axis 0 is empty"]);
}
