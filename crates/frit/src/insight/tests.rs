//! `FRIT_DEBUG=check` against a back end with faults put into it.

use std::sync::Arc;

use frit_cpu::{Cpu, Executor};
use frit_ir::backend::{Arguments, Backend, Buffer, Capabilities, Executable, HostVector};
use frit_ir::check::Checked;
use frit_ir::kernel::Operation;
use frit_ir::plan::{LoopNest, Plan, Step, Work};
use frit_ir::symbols::Bindings;
use frit_ir::{DType, Dim, Layout, ReduceOp, Result, ScalarOp};

use crate::device::runtime;
use crate::evaluate::{Capture, capture_for_trial};
use crate::{Tensor, keep, nn, s};

type Fault = fn(&mut Step);

/// Runs one step of each plan otherwise than it should.
struct Faulty(Cpu, usize, Fault);

impl Backend for Faulty {
    fn capabilities(&self) -> Capabilities {
        self.0.capabilities()
    }

    fn allocate(&self, byte_count: usize) -> Result<Buffer> {
        self.0.allocate(byte_count)
    }

    fn upload(&self, vector: HostVector) -> Result<Buffer> {
        self.0.upload(vector)
    }

    fn write(&self, buffer: &mut Buffer, fill: &mut dyn FnMut(&mut [u8]) -> Result<()>) -> Result<()> {
        self.0.write(buffer, fill)
    }

    fn read(&self, buffer: &Buffer, dtype: DType, layout: &Layout<i64>, target: &mut [u8]) -> Result<()> {
        self.0.read(buffer, dtype, layout, target)
    }

    fn prepare(&self, mut plan: Arc<Plan>) -> Result<Box<dyn Executable>> {
        self.2(&mut Arc::make_mut(&mut plan).steps[self.1]);
        self.0.prepare(plan)
    }
}

fn run(tensor: &Tensor, step: usize, fault: Fault) -> Result<()> {
    let backend = Checked::new(Box::new(Faulty(Cpu::new(Executor::Jit, 1), step, fault)));
    let capture = capture_for_trial(&*runtime()?, &[tensor.value()?])?;
    let Capture { buffers: inputs, scalars, functions, .. } = &capture;
    let executable = backend.prepare(Arc::new(frit_compiler::compile(&capture.graph(), backend.capabilities())))?;
    executable.run(Arguments { inputs, scalars, functions, bindings: &Bindings::default(), observer: None }).map(drop)
}

/// The run passes as it is, and with the fault fails at that kernel, on the line where `build` is written.
#[track_caller]
fn assert_caught(build: impl Fn() -> Tensor, step: usize, operations: &str, fault: Fault) -> String {
    let tensor = build();
    run(&tensor, step, |_| {}).unwrap();
    let error = run(&tensor, step, fault).unwrap_err();
    assert!(error.to_string().contains(&format!("kernel {step} ({operations}) differs")), "{error}");
    let call = std::panic::Location::caller().line();
    assert!((call..=call + 1).contains(&error.location().unwrap().line()), "{error}");
    error.to_string()
}

fn data<const N: usize>(shape: [usize; N]) -> Tensor {
    let value = |at: usize| (at * 7919 % 1009) as f32 / 504.0 - 1.0;
    Tensor::from_vec((0..shape.iter().product()).map(value).collect(), shape)
}

fn loops(step: &mut Step) -> &mut LoopNest {
    match &mut step.work {
        Work::Loops(nest) | Work::Matmul { epilogue: Some(nest), .. } => nest,
        other => panic!("{other:?} has no loops"),
    }
}

/// Has the kernel take its second number for its first.
fn confuse_numbers(step: &mut Step) {
    let scalars = &mut loops(step).scalars;
    scalars[0] = scalars[1];
}

fn drop_last_term(step: &mut Step) {
    let nest = loops(step);
    let axis = nest.kernel.reduced_axes().iter().next().unwrap();
    nest.sizes[axis] = nest.sizes[axis] - 1;
}

#[test]
fn one_unit_in_the_last_place_is_caught_and_both_values_are_given() {
    let (x, next) = (Tensor::from_vec(vec![1f32, 1.0], [2]), 2.0f32.next_up());
    let message = assert_caught(|| (x.cumsum(0) * 2.0).minimum(next), 1, "mul, minimum", confuse_numbers);
    assert!(message.contains("element [1] of its f32[2] result is 2.0, not 2.0000002"), "{message}");
}

#[test]
fn a_small_fault_is_traced_to_its_kernel_among_right_ones() {
    let (x, w) = (data([20, 30]), data([30, 30]));
    let layer = |x: Tensor| x.matmul(&w).tanh();
    assert_caught(|| layer(layer(layer(x.clone())).exp().sum(keep(0))), 2, "tanh, exp, sum", drop_last_term);
}

#[test]
fn faults_in_loops_and_epilogues_are_caught() {
    let (x, w) = (data([40, 300]), data([300, 50]));
    assert_caught(|| x.exp().sum(1), 0, "exp, sum", drop_last_term);
    assert_caught(|| (x.matmul(&w) * 0.5).minimum(0.501), 0, "matmul, mul, minimum", confuse_numbers);
    assert_caught(
        || x.sin().argmax(1),
        0,
        "sin, argmax",
        |step| {
            for value in &mut loops(step).kernel.values {
                if let Operation::Reduce(op, _) = &mut value.operation {
                    *op = ReduceOp::ArgMin;
                }
            }
        },
    );
    assert_caught(
        || x.tanh().lt(0.0),
        0,
        "tanh, lt",
        |step| {
            loops(step).kernel.values.last_mut().unwrap().operation = Operation::Map(ScalarOp::Le);
        },
    );
    // In place, and too large to check in full.
    assert_caught(|| data([1 << 20]).abs(), 0, "abs", |step| loops(step).sizes[0] = Dim::new((1 << 20) - 2));
}

#[test]
fn faults_in_the_tuned_kernels_are_caught() {
    let (x, heads, index) = (data([40, 300]), data([1, 2, 9, 8]), Tensor::from_vec(vec![3i64, 1, 1], [3]));
    assert_caught(
        || x.matmul(x.t()),
        0,
        "matmul",
        |step| {
            (step.operands[0].layout.shape[1], step.operands[1].layout.shape[0]) = (Dim::new(299), Dim::new(299));
        },
    );
    assert_caught(
        || nn::Attention::new().apply(&heads, &heads, &heads),
        0,
        "attention",
        |step| {
            let Work::Attention(options) = &mut step.work else { panic!() };
            options.scale_bits = (f32::from_bits(options.scale_bits) * 1.001).to_bits();
        },
    );
    let shift: Fault = |step| step.operands[0].layout.offset = Dim::ONE;
    let part = x.slice(s![.., ..299]);
    assert_caught(|| part.cumsum(1), 0, "cumsum", shift);
    assert_caught(|| part.sort(1).0, 0, "sort", shift);
    assert_caught(|| part.index_select(0, &index), 0, "gather", shift);
    assert_caught(
        || data([5, 2]).index_add(0, &index, data([3, 2])),
        0,
        "scatter",
        |step| {
            step.work = Work::Scatter { axis: 0, accumulate: false };
        },
    );
}

#[test]
fn faults_in_convolution_and_in_the_gradient_of_attention_are_caught() {
    let (image, filters) = (data([1, 3, 9, 9]), data([4, 3, 3, 3]));
    assert_caught(
        || image.conv2d(&filters),
        0,
        "convolution",
        |step| {
            let Work::Convolution { slides, .. } = &mut step.work else { panic!() };
            slides[1].padding += 1;
        },
    );

    let (heads, upstream) = (data([1, 2, 9, 8]), data([1, 2, 9, 8]));
    let attend =
        |[query]: [Tensor; 1]| Ok((nn::Attention::new().causal().apply(query, &heads, &heads) * &upstream).sum(..));
    let [gradient] = crate::grad(attend, [&heads]).unwrap();
    let step = crate::explain([&gradient]).unwrap().kernel_count() - 1;
    run(&gradient, step, |_| {}).unwrap();
    let error = run(&gradient, step, |step| {
        let Work::AttentionGradient(options) = &mut step.work else { panic!() };
        options.scale_bits = (f32::from_bits(options.scale_bits) * 1.001).to_bits();
    });
    assert!(error.unwrap_err().to_string().contains(&format!("kernel {step} (attention gradient) differs")));
}

#[test]
fn a_run_that_fails_the_check_leaves_its_input_as_it_was() {
    let doubled = Tensor::from_vec(vec![1f32, 2.0], [2]) * 2 - 3;
    assert!(crate::explain([&doubled]).unwrap().peak_bytes() == 0 && run(&doubled, 0, confuse_numbers).is_err());
    assert_eq!(doubled.to_vec::<f32>().unwrap(), [-1.0, 1.0]);
}

#[test]
fn a_decision_that_rounding_could_tip_is_no_fault() {
    let x = data([64, 100]);
    let rounded = x.exp().log();
    let tipped =
        [rounded.ge(&x), (&rounded - &x).argmax(1), 1.0 / (&rounded - &x), (&rounded * 504).floor(), &rounded % 0.125];
    for tensor in tipped {
        run(&tensor, 0, |_| {}).unwrap();
    }
}
