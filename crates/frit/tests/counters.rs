//! What is compiled and what is held. The counters are the whole process's, so the tests take turns.

use std::sync::{Mutex, MutexGuard, PoisonError};

use frit::prelude::*;

fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The kernels compiled and the plans built by `body`.
fn compiled_by(body: impl FnOnce()) -> (u64, u64) {
    let before = frit::stats();
    body();
    (frit::stats().kernels_compiled - before.kernels_compiled, frit::stats().plans_built - before.plans_built)
}

fn ones(rows: usize, columns: usize) -> Tensor {
    Tensor::from_vec(vec![1.0f32; rows * columns], [rows, columns])
}

#[test]
fn a_new_number_compiles_nothing() {
    let _turn = turn();
    let x = ones(10, 10);
    let step = |rate: f32| assert_eq!((&x - &x * rate).sum(..).item::<f32>().unwrap(), 100.0 - 100.0 * rate);
    assert_eq!(compiled_by(|| step(0.5)), (1, 1));
    assert_eq!(compiled_by(|| [0.25, 0.0, 1.0, -3.0].into_iter().for_each(step)), (0, 0));
}

#[test]
fn a_new_length_compiles_no_kernel_and_soon_builds_no_plan() {
    let _turn = turn();
    let step = |length: usize| {
        let weights = ones(20, length).softmax(1);
        assert_eq!(weights.to_vec::<f32>().unwrap(), vec![1.0 / length as f32; 20 * length]);
    };
    assert_eq!(compiled_by(|| step(100)), (1, 1));
    assert_eq!(compiled_by(|| step(101)), (0, 1));
    assert_eq!(compiled_by(|| (102..400).for_each(step)), (0, 0));
}

#[test]
fn only_what_is_held_takes_memory() {
    let _turn = turn();
    let before = frit::stats().live_bytes;
    let weight = ones(32, 32);
    let mut x = ones(8, 32);
    for _ in 0..1000 {
        x = x.matmul(&weight).tanh();
        frit::eval([&x]).unwrap();
        assert_eq!(frit::stats().live_bytes - before, 4 * (32 + 8) * 32);
    }
    drop((x, weight));
    assert_eq!(frit::stats().live_bytes, before);
}

#[test]
fn a_loop_that_is_never_read_does_not_hold_all_its_inputs() {
    let _turn = turn();
    let before = frit::stats().live_bytes;
    let mut total = Tensor::zeros(());
    for _ in 0..100 {
        total += Tensor::from_vec(vec![0u8; 32 << 20], [32 << 20]).slice(s![0]) + 1;
        assert!(frit::stats().live_bytes - before <= 34 * (32 << 20));
    }
    assert_eq!(total.item::<f32>().unwrap(), 100.0);
}
