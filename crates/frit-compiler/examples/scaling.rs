//! Prints the microseconds that the compiler takes for each node, as graphs of several shapes grow.
//!
//! ```sh
//! cargo run --release -p frit-compiler --example scaling
//! ```

use std::panic::Location;
use std::time::Instant;

use frit_ir::backend::Capabilities;
use frit_ir::graph::{Graph, Input, Node, NodeId, Op};
use frit_ir::{DType, Dim, Layout, ReduceOp, ScalarOp, Shape, View};

const CAPABILITIES: Capabilities = Capabilities { max_kernel_inputs: 48, wants_notes: false };
const SIDE: i64 = 32;
const SQUARE: [i64; 2] = [SIDE, SIDE];

#[derive(Default)]
struct Builder {
    graph: Graph,
    inputs: usize,
}

impl Builder {
    fn add(&mut self, op: Op, inputs: &[NodeId], shape: [i64; 2]) -> NodeId {
        let (shape, origin) = (shape.map(Dim::new)[..].into(), Location::caller());
        self.graph.nodes.push(Node { op, inputs: inputs.into(), dtype: DType::F32, shape, origin });
        self.graph.nodes.len() - 1
    }

    fn input(&mut self, shape: [i64; 2]) -> NodeId {
        let layout = Layout::row_major(&shape.into_iter().map(Dim::new).collect::<Shape>());
        self.inputs += 1;
        let input = Input { index: self.inputs - 1, layout, donated: false, is_constant: false };
        self.add(Op::Input(Box::new(input)), &[], shape)
    }

    fn map(&mut self, op: ScalarOp, inputs: &[NodeId]) -> NodeId {
        self.add(Op::Map(op), inputs, SQUARE)
    }

    fn with_input(&mut self, op: ScalarOp, value: NodeId) -> NodeId {
        let other = self.input(SQUARE);
        self.map(op, &[value, other])
    }

    fn transposed(&mut self, value: NodeId) -> NodeId {
        self.add(Op::View(Box::new(View::of_axes(2, [Some(1), Some(0)]))), &[value], SQUARE)
    }

    /// Repeats `step` on a value until the graph has `nodes` nodes, and gives every result.
    fn repeat(&mut self, nodes: usize, mut step: impl FnMut(&mut Self, NodeId) -> NodeId) -> Vec<NodeId> {
        let mut values = vec![self.input(SQUARE)];
        while self.graph.nodes.len() < nodes {
            values.push(step(self, values[values.len() - 1]));
        }
        values
    }

    fn last(&mut self, nodes: usize, step: impl FnMut(&mut Self, NodeId) -> NodeId) -> Vec<NodeId> {
        self.repeat(nodes, step).pop().into_iter().collect()
    }
}

fn chain(builder: &mut Builder, nodes: usize) -> Vec<NodeId> {
    builder.last(nodes, |builder, x| {
        let bent = builder.map(ScalarOp::Tanh, &[x]);
        builder.map(ScalarOp::Add, &[bent, x])
    })
}

fn mlp_gradient(builder: &mut Builder, nodes: usize) -> Vec<NodeId> {
    let mut weights = Vec::new();
    let activations = builder.repeat(nodes * 5 / 12, |builder, x| {
        let (weight, bias) = (builder.input(SQUARE), builder.input([1, SIDE]));
        weights.push(weight);
        let product = builder.add(Op::Matmul, &[x, weight], SQUARE);
        let sum = builder.map(ScalarOp::Add, &[product, bias]);
        builder.map(ScalarOp::Tanh, &[sum])
    });
    let (mut gradient, mut outputs) = (builder.input(SQUARE), Vec::new());
    for (pair, &weight) in activations.windows(2).zip(&weights).rev() {
        let damped = builder.map(ScalarOp::Mul, &[gradient, pair[1]]);
        let slope = builder.map(ScalarOp::Sub, &[gradient, damped]);
        let [x, weight] = [pair[0], weight].map(|value| builder.transposed(value));
        outputs.push(builder.add(Op::Reduce(ReduceOp::Sum, 0), &[slope], [1, SIDE]));
        outputs.push(builder.add(Op::Matmul, &[x, slope], SQUARE));
        gradient = builder.add(Op::Matmul, &[slope, weight], SQUARE);
    }
    outputs
}

fn wide_sum(builder: &mut Builder, nodes: usize) -> Vec<NodeId> {
    builder.last(nodes, |builder, total| builder.with_input(ScalarOp::Add, total))
}

fn wide_stack(builder: &mut Builder, nodes: usize) -> Vec<NodeId> {
    let parts = many_outputs(builder, nodes);
    vec![builder.add(Op::Concat(0), &parts, [SIDE * parts.len() as i64, SIDE])]
}

fn lstm(builder: &mut Builder, nodes: usize) -> Vec<NodeId> {
    let (weight, mut cell) = (builder.input([SIDE, 4 * SIDE]), builder.input(SQUARE));
    builder.last(nodes, |builder, hidden| {
        let x = builder.input([SIDE, 4 * SIDE]);
        let product = builder.add(Op::Matmul, &[hidden, weight], [SIDE, 4 * SIDE]);
        let gates = builder.add(Op::Map(ScalarOp::Add), &[product, x], [SIDE, 4 * SIDE]);
        let [admit, forget, fresh, emit] = [0, 1, 2, 3].map(|gate| {
            let part = builder.add(Op::View(Box::new(View::shifted(2, 1, Dim::new(gate * SIDE)))), &[gates], SQUARE);
            builder.map(if gate == 2 { ScalarOp::Tanh } else { ScalarOp::Sigmoid }, &[part])
        });
        let terms = [[forget, cell], [admit, fresh]].map(|factors| builder.map(ScalarOp::Mul, &factors));
        cell = builder.map(ScalarOp::Add, &terms);
        let squashed = builder.map(ScalarOp::Tanh, &[cell]);
        builder.map(ScalarOp::Mul, &[emit, squashed])
    })
}

fn many_users(builder: &mut Builder, nodes: usize) -> Vec<NodeId> {
    let x = builder.input(SQUARE);
    let shared = builder.map(ScalarOp::Exp, &[x]);
    builder.last(nodes, |builder, total| builder.map(ScalarOp::MulAdd, &[total, shared, x]))
}

fn many_outputs(builder: &mut Builder, nodes: usize) -> Vec<NodeId> {
    let x = builder.input(SQUARE);
    builder.repeat(nodes, |builder, _| builder.with_input(ScalarOp::Mul, x))
}

/// Views that cannot be merged, each of which a product reads.
fn shuffles(builder: &mut Builder, nodes: usize) -> Vec<NodeId> {
    let mut products = Vec::new();
    builder.repeat(nodes, |builder, x| {
        let flat = builder.add(Op::Reshape, &[x], [SIDE * SIDE / 2, 2]);
        let turned =
            builder.add(Op::View(Box::new(View::of_axes(2, [Some(1), Some(0)]))), &[flat], [2, SIDE * SIDE / 2]);
        let shuffled = builder.add(Op::Reshape, &[turned], SQUARE);
        products.push(builder.add(Op::Matmul, &[shuffled, shuffled], SQUARE));
        shuffled
    });
    products
}

fn main() {
    type Build = fn(&mut Builder, usize) -> Vec<NodeId>;
    let shapes: [(&str, Build); 8] = [
        ("elementwise chain", chain),
        ("MLP and gradient", mlp_gradient),
        ("wide sum", wide_sum),
        ("wide stack", wide_stack),
        ("unrolled LSTM", lstm),
        ("many users", many_users),
        ("many outputs", many_outputs),
        ("chain of views", shuffles),
    ];
    let sizes = [1_000, 10_000, 100_000];
    println!("{:20}{}", "nodes", sizes.map(|nodes| format!("{nodes:>9}")).concat());
    for (name, build) in shapes {
        let times = sizes.map(|nodes| {
            let mut builder = Builder::default();
            builder.graph.outputs = build(&mut builder, nodes);
            let time = |_| {
                let started = Instant::now();
                let _plan = frit_compiler::compile(&builder.graph, CAPABILITIES);
                started.elapsed().as_secs_f64()
            };
            let best = (0..2 + 20_000 / nodes).map(time).fold(f64::INFINITY, f64::min);
            format!("{:9.2}", best * 1e6 / builder.graph.nodes.len() as f64)
        });
        println!("{name:20}{}", times.concat());
    }
}
