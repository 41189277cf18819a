//! Random graphs against the reference evaluator, on both executors and on a GPU.
//!
//! `FRIT_SEEDS=start..end` runs other seeds than the usual ones.

use std::ops::Range;

use frit_cpu::{Cpu, Executor};
use frit_ir::reference::{self, Array};
use frit_ir::{DType, Layout, Number};

use super::{Capture, evaluate_on};
use crate::Tensor;
use crate::cases::generator::Generator;
use crate::cases::sample::Sample;
use crate::device::{DeviceId, Runtime, runtime};
use crate::node::Stored;

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("FRIT_SEEDS") else { return usual };
    let (start, end) = text.split_once("..").unwrap();
    start.parse().unwrap()..end.parse().unwrap()
}

fn cpu(executor: Executor, threads: usize) -> Runtime {
    Runtime::new(DeviceId::CPU, Box::new(Cpu::new(executor, threads)))
}

fn read(runtime: &Runtime, Stored { buffer, layout, .. }: &Stored, dtype: DType) -> Vec<Number> {
    let (count, size) = (layout.element_count(), dtype.size_in_bytes());
    let mut words = vec![0u64; count];
    let bytes = &mut bytemuck::cast_slice_mut(&mut words)[..count * size];
    runtime.backend.read(buffer, dtype, layout, bytes).unwrap();
    bytes.chunks(size).map(|bytes| Number::from_bytes(bytes, dtype)).collect()
}

fn expected(runtime: &Runtime, tensor: &Tensor) -> Array {
    // The extra node makes even a stored tensor, or a second output, the graph's last output.
    let root = tensor.unsqueeze(0);
    let capture = Capture::inspect(&[root.value().unwrap()]).unwrap();
    let mut graph = capture.graph();
    graph.outputs = vec![graph.nodes.len() - 1];
    let inputs = graph.nodes.iter().filter(|node| matches!(node.op, frit_ir::graph::Op::Input(_)));
    let whole = |(buffer, node): (&frit_ir::backend::Buffer, &frit_ir::graph::Node)| {
        let count = (buffer.byte_count() / node.dtype.size_in_bytes()) as i64;
        let layout = Layout { shape: [count][..].into(), strides: [1][..].into(), offset: 0 };
        read(runtime, &Stored { buffer: buffer.clone(), layout, device: runtime.device }, node.dtype)
    };
    let buffers: Vec<_> = capture.buffers.iter().zip(inputs).map(whole).collect();
    reference::evaluate(&graph, &buffers, &capture.scalars, &capture.functions).unwrap().remove(0)
}

fn evaluated(runtime: &Runtime, tensor: &Tensor) -> Vec<Number> {
    let value = tensor.value().unwrap();
    evaluate_on(runtime, &[value]).unwrap();
    read(runtime, &value.stored().unwrap(), value.dtype())
}

/// Evaluates the first few samples together and then the rest, which shows if anything still needed was overwritten.
fn check(runtime: &Runtime, samples: &[Sample], context: &str) {
    let expectations: Vec<Array> = samples.iter().map(|sample| expected(runtime, &sample.tensor)).collect();
    let roots: Vec<_> = samples.iter().take(2).map(|sample| sample.tensor.value().unwrap()).collect();
    let graph =
        Capture::inspect(&samples.iter().map(|it| it.tensor.value().unwrap()).collect::<Vec<_>>()).unwrap().graph();
    evaluate_on(runtime, &roots).unwrap();
    for (number, (sample, expected)) in samples.iter().zip(expectations).enumerate() {
        let found = evaluated(runtime, &sample.tensor);
        assert_eq!(found.len(), expected.elements.len(), "{context}");
        for (position, (found, expected)) in found.into_iter().zip(expected.elements).enumerate() {
            let agrees = found == expected
                || (found.is_nan() && expected.is_nan())
                || (sample.error > 0.0 && (found.float() - expected.float()).abs() <= sample.error);
            assert!(agrees, "{context}: sample {number}, element {position} is {found:?}, not {expected:?}\n{graph}");
        }
    }
}

/// Each seed comes at several sizes, so that the later rounds build and reuse symbolic plans.
fn matches_the_reference(runtime: &Runtime, seeds: Range<u64>) {
    for seed in seeds {
        for round in 0..4 {
            check(runtime, &Generator::samples(seed, round), &format!("seed {seed}, round {round}"));
        }
    }
}

#[test]
fn the_jit_matches_the_reference() {
    matches_the_reference(&cpu(Executor::Jit, 2), seeds(0..400));
}

#[test]
fn the_interpreter_matches_the_reference() {
    matches_the_reference(&cpu(Executor::Interpreter, 2), seeds(200..500));
}

#[test]
#[ignore = "needs a GPU in FRIT_DEVICE"]
fn a_gpu_matches_the_reference() {
    let runtime = runtime().unwrap();
    assert!(runtime.device != DeviceId::CPU, "FRIT_DEVICE must name a GPU");
    matches_the_reference(&runtime, seeds(0..100));
}

/// A process has one level, so this runs the other tests here in new ones, on fewer seeds. The two levels of Arm differ
/// only in their executors.
#[test]
#[cfg(target_arch = "x86_64")]
fn every_level_of_instruction_set_matches_the_reference() {
    let this_test = std::thread::current().name().unwrap().to_owned();
    let (module, _) = this_test.rsplit_once("::").unwrap();
    for isa in frit_cpu::Isa::available() {
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        child.args([module, "--skip", &this_test]).env("FRIT_ISA", isa.to_string()).env("FRIT_SEEDS", "500..560");
        let output = child.output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && printed.contains("the_jit_matches_the_reference"), "{isa}: {printed}");
    }
}

/// Shapes that are cut into several tasks, tiles, staged blocks and blocks of a sum.
fn large_cases() -> Vec<Tensor> {
    use crate::{keep, s};
    let data = |shape: &[usize]| {
        let count = shape.iter().product::<usize>();
        Tensor::from_vec((0..count).map(|at| (at * 7919 % 1009) as f32 / 503.0 - 1.0).collect(), shape)
    };
    let (wide, tall, square) = (data(&[5, 9001]), data(&[9001, 5]), data(&[301, 259]));
    vec![
        wide.softmax(1) * 9001,
        tall.softmax(0) * 9001,
        square.softmax(0) * 301 + square.t().softmax(0).t() * 259,
        square.t() + data(&[259, 301]).flip(1).exp(),
        (&square - square.mean(keep(..))).square().mean(0),
        data(&[70_001]).mean(0) + data(&[3, 23_337]).max(..),
        data(&[140_000]).slice(s![..;2]).argmin(0),
        wide.topk(12, 1).1,
        data(&[7, 3, 1030]).cummax(0).1
            + data(&[7, 3, 1030]).cumsum(1)
            + data(&[1030, 3, 7]).cumprod(2).transpose(0, 2),
        data(&[1009]).index_select(0, Tensor::arange(40_000) * 7 % 1009),
        (data(&[300, 1, 9]) - data(&[17, 9])).abs().max(-1).argmin(1),
        (data(&[20_000, 3]) * data(&[3])).tanh(),
        (square.slice(s![..70]).matmul(data(&[130, 259]).to_dtype(DType::BF16).t()) / 16 + data(&[130])).gelu(),
    ]
}

#[test]
fn large_shapes_match_the_reference_with_the_same_bits_for_any_number_of_threads() {
    for executor in [Executor::Jit, Executor::Interpreter] {
        let runtimes = [1, 2, 7].map(|threads| cpu(executor, threads));
        let results = runtimes
            .each_ref()
            .map(|runtime| large_cases().iter().map(|tensor| evaluated(runtime, tensor)).collect::<Vec<_>>());
        assert!(results[0] == results[1] && results[0] == results[2], "{executor:?}");
        for (number, tensor) in large_cases().into_iter().enumerate() {
            check(&runtimes[1], &[Sample::within(tensor, 2e-5)], &format!("{executor:?}, case {number}"));
        }
    }
}

/// One plan may compute a value in a generated kernel and again in an interpreted one.
#[test]
fn the_executors_give_the_same_bits_for_each_element() {
    let bits = |executor| {
        let x = Tensor::from_vec((0..=u32::MAX).step_by(400_009).map(f32::from_bits).collect(), [10_738]);
        let results = [x.clone(), x.to_dtype(DType::F64)].map(|x| {
            let functions = [x.exp(), x.log(), x.sin(), x.cos(), x.tanh(), x.gelu(), x.tan(), x.asinh(), x.acos()];
            Tensor::stack(functions.into_iter().chain([x.pow(1.7), &x % 0.3, &x * &x + &x]), 0)
        });
        let numbers = evaluated(&cpu(executor, 1), &Tensor::stack(results, 0));
        numbers.into_iter().map(|number| (!number.is_nan()).then(|| number.to_bits(DType::F64))).collect::<Vec<_>>()
    };
    assert!(bits(Executor::Jit) == bits(Executor::Interpreter));
}
