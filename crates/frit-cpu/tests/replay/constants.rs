//! The life of a packed weight.

use std::env;
use std::process::Command;

use frit_cpu::Executor;

use super::*;

const SIDE: i64 = 64;
const ELEMENTS: usize = (SIDE * SIDE) as usize;
const WEIGHT_BYTES: u64 = 4 * ELEMENTS as u64;

/// The one value in the product of some rows of ones by `weight`, through a plan of its own.
fn product(cpu: &Cpu, rows: i64, weight: &Buffer, dtype: DType, role: Role) -> f32 {
    let mut graph = Builder::default();
    let left = graph.input(DType::F32, &shape(&[rows, SIDE]), Role::Plain);
    let right = graph.input(dtype, &shape(&[SIDE, SIDE]), role);
    let product = graph.like(Op::Matmul, &[left, right]);
    let inputs = [filled(cpu, (rows * SIDE) as usize, 1.0), weight.clone()];
    let values = floats(cpu, &run(&*cpu.prepare(graph.plan(cpu, product)).unwrap(), &inputs, &Bindings::default()));
    assert!(values.iter().all(|&value| value == values[0]));
    values[0]
}

#[test]
fn one_form_serves_every_plan_and_dies_with_its_buffer() {
    let _turn = turn();
    let (cpu, before) = (Cpu::new(Executor::Jit, 2), live_bytes());
    let weight = filled(&cpu, ELEMENTS, 1.0);
    for (rows, role, copies) in
        [(20, Role::Plain, 1), (1, Role::Constant, 1), (20, Role::Constant, 2), (77, Role::Constant, 2)]
    {
        assert_eq!(product(&cpu, rows, &weight, DType::F32, role), 64.0);
        assert_eq!(live_bytes() - before, copies * WEIGHT_BYTES);
    }
    drop(weight);
    assert_eq!(live_bytes(), before);
}

#[test]
fn halves_are_not_held_twice() {
    let _turn = turn();
    let (cpu, before) = (Cpu::new(Executor::Jit, 2), live_bytes());
    let weight = cpu.upload(HostVector::new(vec![half::bf16::ONE; ELEMENTS])).unwrap();
    assert_eq!(product(&cpu, 20, &weight, DType::BF16, Role::Constant), 64.0);
    assert_eq!(live_bytes() - before, WEIGHT_BYTES / 2);
}

#[test]
fn overwriting_a_weight_drops_its_form() {
    let _turn = turn();
    let (cpu, mut graph, before) = (Cpu::new(Executor::Jit, 2), Builder::default(), live_bytes());
    let old = graph.input(DType::F32, &shape(&[SIDE, SIDE]), Role::Donated);
    let doubled = graph.like(Op::Map(ScalarOp::Add), &[old, old]);
    let update = cpu.prepare(graph.plan(&cpu, doubled)).unwrap();
    let mut weight = filled(&cpu, ELEMENTS, 1.0);
    for expected in [64.0, 128.0, 256.0] {
        assert_eq!(product(&cpu, 20, &weight, DType::F32, Role::Constant), expected);
        let updated = run(&*update, &[weight.clone()], &Bindings::default());
        assert!(Arc::ptr_eq(&updated, &weight), "the update is in place");
        assert_eq!(live_bytes() - before, WEIGHT_BYTES);
    }
    assert_eq!(product(&cpu, 20, &weight, DType::F32, Role::Constant), 512.0);
    let mut clear = |bytes: &mut [u8]| {
        bytes.fill(0);
        Ok(())
    };
    cpu.write(&mut weight, &mut clear).unwrap();
    assert_eq!(product(&cpu, 20, &weight, DType::F32, Role::Constant), 0.0);
}

/// Runs itself again in a process that has the switch on.
#[test]
fn only_the_exact_switch_keeps_filters_from_being_transformed() {
    let _turn = turn();
    let (cpu, mut graph) = (Cpu::new(Executor::Jit, 2), Builder::default());
    let image = graph.input(DType::F32, &shape(&[1, 1, 16, 16, 16]), Role::Plain);
    let weight = graph.input(DType::F32, &shape(&[1, 16, 16, 3, 3]), Role::Constant);
    let sums = graph.convolve(image, weight);
    let inputs = [filled(&cpu, 16 * 16 * 16, 1.0), filled(&cpu, 16 * 16 * 9, 1.0)];
    let (executable, before) = (cpu.prepare(graph.plan(&cpu, sums)).unwrap(), live_bytes());
    let inner = floats(&cpu, &run(&*executable, &inputs, &Bindings::default()))[17];
    if env::var_os("FRIT_EXACT").is_some_and(|exact| exact == "1") {
        return assert_eq!((inner, live_bytes()), (144.0, before));
    }
    assert!((inner - 144.0).abs() < 1e-3 && live_bytes() - before == 4 * 36 * 16 * 16);
    let mut child = Command::new(env::current_exe().unwrap());
    child.args([std::thread::current().name().unwrap(), "--exact"]).env("FRIT_EXACT", "1");
    let printed = String::from_utf8(child.output().unwrap().stdout).unwrap();
    assert!(printed.contains("1 passed"), "{printed}");
}
