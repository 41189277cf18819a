//! Subgraphs, sequences and functions.

use frit::Result;
use frit::prelude::*;
use frit_onnx::Model;

use crate::writer::*;
use crate::{assert_close, assert_error, run};

pub fn branch(line: &str, branches: [&Graph; 2]) -> Message {
    node(line).with("then_branch", subgraph(branches[0])).with("else_branch", subgraph(branches[1]))
}

#[test]
fn a_branch_reads_values_from_any_graph_around_it() {
    let inner = branch("b = If y", [&Graph::new("", "c").nodes("c = Neg doubled"), &Graph::new("", "x")]);
    let outer = branch("out = If z", [&Graph::new("", "b").node(inner), &Graph::new("", "doubled")]);
    let graph = Graph::new("x y z", "out").node(outer).nodes("doubled = Add x x");
    for (y, z, expected) in [(true, true, -6), (false, true, 3), (true, false, 6)] {
        assert_close(&run(&graph, [tensor![3], tensor![y], tensor![z]]), &tensor![expected]);
    }
}

/// Doubles `x` until it passes 20 or has taken `y` steps.
fn doubling(output: &str) -> Graph {
    let body = Graph::new("step going value", "goes next").output("seen", &[]);
    let body = body.nodes("next = Add value value; goes = Less next limit; seen = Identity value");
    let graph = Graph::new("x y", output).scalar("limit", 20.0).scalar("yes", true);
    graph.node(node("last all = Loop y yes x").with("body", subgraph(&body)))
}

#[test]
fn a_loop_ends_at_its_count_or_its_condition() {
    let after = |output: &str, steps: i64| run(&doubling(output), [Tensor::full((), 3.0), Tensor::full((), steps)]);
    assert_close(&after("all", 100), &tensor![3.0, 6.0, 12.0]);
    assert_close(&after("all", 2), &tensor![3.0, 6.0]);
    assert_close(&after("last", 2), &Tensor::full((), 12.0));
    assert_close(&after("all", 0), &Tensor::zeros([0]));
}

#[test]
fn gradients_pass_through_a_loop() -> Result<()> {
    let last = |[x]: [Tensor; 1]| Ok(run(&doubling("last"), [x, Tensor::full((), 2)]));
    assert_close(&frit::grad(last, [&Tensor::full((), 3.0)])?[0], &Tensor::full((), 4.0));
    Ok(())
}

#[test]
fn a_scan_follows_its_axes_and_directions() {
    let body = Graph::new("sum item", "next next").nodes("next = Add sum item");
    let scan = node("total out = Scan y x").with("body", subgraph(&body)).with("num_scan_inputs", integer(1));
    let scan = ["input_axes", "input_directions", "output_axes", "output_directions"]
        .iter()
        .fold(scan, |scan, name| scan.with(&format!("scan_{name}"), integers(&[1])));
    let sums = run(&Graph::new("x y", "out").node(scan), [tensor![[1, 2, 3], [4, 5, 6]], tensor![0, 10]]);
    assert_close(&sums, &tensor![[6, 5, 3], [25, 21, 16]]);
}

#[test]
fn sequences_and_optionals_are_values_inside_a_graph() {
    let body =
        Graph::new("step going list", "going longer").nodes("item = Mul x step; longer = SequenceInsert list item");
    let negate = Graph::new("item", "negated").nodes("negated = Neg item");
    let graph = Graph::new("x", "out")
        .scalar("steps", 4)
        .scalar("first", 0)
        .nodes("empty = SequenceEmpty")
        .node(node("items = Loop steps _ empty").with("body", subgraph(&body)))
        .nodes("rest = SequenceErase items first; maybe = Optional rest; held = OptionalGetElement maybe")
        .node(node("negated = SequenceMap held").with("body", subgraph(&negate)))
        .node(node("out = ConcatFromSequence negated").with("axis", integer(1)).with("new_axis", integer(1)));
    assert_close(&run(&graph, [tensor![1, 10]]), &tensor![[-1, -2, -3], [-10, -20, -30]]);

    let graph = Graph::new("x y", "out").nodes("rows = SplitToSequence x; out = SequenceAt rows y");
    assert_close(&run(&graph, [tensor![4, 5, 6], Tensor::full((), -1)]), &tensor![6]);
    assert_error(run(&graph, [tensor![4], Tensor::full((), 1)]).check(), &["(SequenceAt)", "index 1"]);
    let graph = Graph::new("", "out").nodes("none = Optional; out = OptionalHasElement none");
    assert_close(&run(&graph, []), &Tensor::full((), false));
}

/// `Twice` calls `Leaky` twice, whose slope is 0.5 unless it is given.
pub fn functions() -> [Message; 2] {
    let slope = || message().integer(20, 1).bytes(21, "slope");
    let leaky = function("y = Leaky x", [node("y = LeakyRelu x").with("alpha", slope())]);
    let twice =
        function("y x = Twice x", [node("t = local.Leaky x"), node("y = local.Leaky t").with("slope", slope())]);
    [leaky.bytes(11, float(0.5).bytes(1, "slope")), twice.bytes(6, "slope")]
}

#[test]
fn functions_are_expanded_with_their_attributes() -> Result<()> {
    let graph = Graph::new("t", "a b copy").nodes("a = local.Twice t");
    let graph = graph.node(node("b copy = local.Twice a").with("slope", float(4.0)));
    let outputs = Model::from_bytes(&graph.model_with(20, functions()))?.run([("t", tensor![-8.0])])?;
    assert_close(&Tensor::cat(outputs.into_vec(), 0), &tensor![-2.0, -4.0, -2.0]);
    Ok(())
}
