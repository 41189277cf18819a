//! What an observer and a subscriber are told of a run.

use std::cell::RefCell;
use std::time::Duration;

use frit_cpu::Executor;
use frit_ir::backend::Observer;
use frit_ir::plan::Region;
use frit_ir::{ReduceOp, Result};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use super::*;

/// Two running sums of four floats, and then their doubles.
fn three_steps(cpu: &Cpu) -> Arc<Plan> {
    let mut graph = Builder::default();
    let x = graph.input(DType::F32, &shape(&[4]), Role::Plain);
    let sums = (0..2).fold(x, |x, _| graph.like(Op::Scan(ReduceOp::Sum, 0), &[x]));
    let doubled = graph.like(Op::Map(ScalarOp::Add), &[sums, sums]);
    graph.plan(cpu, doubled)
}

/// Keeps what each step wrote.
struct Results(Arc<Plan>, RefCell<Vec<Vec<f32>>>);

impl Observer for Results {
    fn after_step(&self, step: usize, _: Duration, read: &dyn Fn(&Region) -> Result<Vec<u8>>) -> Result<()> {
        let region = self.0.steps[step].results.first().unwrap_or(&self.0.outputs[0]);
        self.1.borrow_mut().push(bytemuck::pod_collect_to_vec(&read(region)?));
        Ok(())
    }
}

#[test]
fn an_observer_reads_each_step_of_every_run() {
    let _turn = turn();
    let cpu = Cpu::new(Executor::Jit, 2);
    let results = Results(three_steps(&cpu), RefCell::default());
    let (executable, bindings) = (cpu.prepare(results.0.clone()).unwrap(), &Bindings::default());
    for value in [1.0, -3.0] {
        let inputs = &[filled(&cpu, 4, value)];
        executable.run(Arguments { inputs, scalars: &[], functions: &[], bindings, observer: Some(&results) }).unwrap();
        let expected = [[1.0, 2.0, 3.0, 4.0], [1.0, 3.0, 6.0, 10.0], [2.0, 6.0, 12.0, 20.0]];
        assert_eq!(results.1.take(), expected.map(|step| step.map(|sum| sum * value)));
    }
}

#[derive(Default)]
struct Spans(Mutex<Vec<(&'static str, Level)>>);

impl Subscriber for Spans {
    fn new_span(&self, span: &Attributes<'_>) -> Id {
        self.0.lock().unwrap().push((span.metadata().name(), *span.metadata().level()));
        Id::from_u64(1)
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &Event<'_>) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn every_step_has_a_span_and_a_kernel_is_compiled_in_one() {
    let _turn = turn();
    let (cpu, spans) = (Cpu::new(Executor::Jit, 2), Arc::new(Spans::default()));
    let (executable, inputs) = (cpu.prepare(three_steps(&cpu)).unwrap(), [filled(&cpu, 4, 1.0)]);
    tracing::subscriber::with_default(spans.clone(), || {
        (0..2).for_each(|_| _ = run(&*executable, &inputs, &Bindings::default()));
    });
    let (step, kernel) = (("run_step", Level::TRACE), ("compile_kernel", Level::DEBUG));
    assert_eq!(*spans.0.lock().unwrap(), [step, step, step, kernel, step, step, step]);
}
