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

#[test]
fn nor_does_it_hold_those_that_something_else_has_used_first() {
    let _turn = turn();
    let before = frit::stats().live_bytes;
    let mut total = Tensor::zeros(());
    for _ in 0..100 {
        let x = Tensor::from_vec(vec![0u8; 32 << 20], [32 << 20]);
        assert_eq!(x.slice(s![1]).item::<u8>().unwrap(), 0);
        total += x.slice(s![0]) + 1;
        assert!(frit::stats().live_bytes - before <= 35 * (32 << 20));
    }
    assert_eq!(total.item::<f32>().unwrap(), 100.0);
}

#[test]
fn one_great_rise_in_memory_evaluates_nothing() {
    let _turn = turn();
    let waiting: Vec<Tensor> = (0..100).map(|_| ones(3, 5).exp()).collect();
    let _large = Tensor::from_vec(vec![0u8; 2 << 30], [2i64 << 30]);
    let before = frit::stats().live_bytes;
    let _total = waiting.iter().fold(Tensor::zeros(()), |total, x| total + x.square().sum(..));
    assert_eq!(frit::stats().live_bytes, before);
}

/// The most bytes that are live after any of the first 50 steps, and after any of 500 more.
fn early_and_late_bytes(mut step: impl FnMut() -> frit::Result<()>) -> [u64; 2] {
    [50, 500].map(|steps| (0..steps).map(|_| step().map(|()| frit::stats().live_bytes).unwrap()).max().unwrap())
}

#[test]
fn descent_by_a_transform_keeps_no_history() {
    let _turn = turn();
    let mut x = ones(30, 30);
    let [early, late] = early_and_late_bytes(|| {
        let [slope] = frit::grad(|[x]| Ok(x.matmul(&x).tanh().sum(..)), [&x])?;
        x -= slope * 0.01;
        frit::eval([&x])
    });
    assert_eq!(early, late);
}

#[test]
fn running_statistics_that_nothing_reads_keep_no_activations() {
    let _turn = turn();
    let (weight, mean, mut grads) = (Var::param(ones(30, 30)), Var::new(Tensor::zeros([30])), frit::Grads::default());
    let mut losses = Vec::new();
    let [early, late] = early_and_late_bytes(|| {
        let hidden = ones(100, 30).matmul(&weight);
        mean.set(&mean * 0.9 + hidden.mean(0).detach() * 0.1)?;
        let loss = hidden.tanh().mean(..);
        losses.push(loss.clone());
        grads.accumulate(loss.backward()?)
    });
    assert_eq!(late - early, 500 * 4, "each loss holds its own value and no more");
    assert!(mean.get().allclose(30).unwrap());
}
