//! What a `tracing` subscriber sees of a compilation.

use std::fmt::{Debug, Write};
use std::panic::Location;
use std::sync::{Arc, Mutex};

use frit_ir::backend::Capabilities;
use frit_ir::graph::{Graph, Node, Op};
use frit_ir::{DType, Dim, ScalarOp};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

/// The name and the fields of each span.
#[derive(Default)]
struct Spans(Mutex<Vec<String>>);

impl Subscriber for Spans {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        let mut spans = self.0.lock().unwrap();
        spans.push(span.metadata().name().into());
        let id = Id::from_u64(spans.len() as u64);
        drop(spans);
        self.record(&id, &Record::new(span.values()));
        id
    }

    fn record(&self, span: &Id, values: &Record<'_>) {
        let text = &mut self.0.lock().unwrap()[span.into_u64() as usize - 1];
        values.record(&mut |field: &Field, value: &dyn Debug| write!(text, " {field}={value:?}").unwrap());
    }

    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &Event<'_>) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn each_pass_has_a_span_with_its_counts_and_an_ordinary_plan_has_no_notes() {
    let node = |op, inputs: &[usize]| {
        let (shape, origin) = ([Dim::new(8); 2][..].into(), Location::caller());
        Node { op, inputs: inputs.into(), dtype: DType::F32, shape, origin }
    };
    let ops = [(Op::Scalar(0), &[][..]), (Op::Identity, &[0]), (Op::Matmul, &[0, 1]), (Op::Map(ScalarOp::Exp), &[2])];
    let graph = Graph { nodes: ops.map(|(op, inputs)| node(op, inputs)).into(), outputs: vec![3], discarded: 0 };
    let (spans, capabilities) = (
        Arc::new(Spans::default()),
        Capabilities { max_kernel_inputs: 8, wants_notes: false, has_f64: true, has_fast_bf16: false },
    );
    let plan = tracing::subscriber::with_default(spans.clone(), || frit_compiler::compile(&graph, capabilities));
    let expected = [
        "compile nodes=4 kernels=2",
        "simplify nodes=4 remaining=3",
        "fuse nodes=3 kernels=3",
        "lower kernels=3",
        "epilogue kernels=2",
        "memory buffers=3 kernels=2",
    ];
    assert_eq!(*spans.0.lock().unwrap(), expected);
    assert!(plan.notes.is_none() && plan.steps.iter().all(|step| step.notes.is_none()));
}
