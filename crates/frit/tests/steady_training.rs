//! What a long run holds and compiles. The counters are the whole process's, so the tests take turns.

use std::env;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use frit::data::Batches;
use frit::optim::{AdamW, RmsProp, Sgd};
use frit::prelude::*;
use frit::{Grads, nn};

const LONG_RUN: usize = 10_000;

/// Enough steps for every plan to have been built.
const WARM_UP: usize = 4;

fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    frit::seed(1);
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn ones(shape: [usize; 2]) -> Tensor {
    Tensor::from_vec(vec![1.0f32; shape[0] * shape[1]], shape)
}

/// Expects each step to build no plan, and to leave `growth` more bytes alive than the one before.
#[track_caller]
fn assert_steady(steps: usize, growth: u64, mut step: impl FnMut(usize) -> frit::Result<()>) {
    (0..WARM_UP).try_for_each(&mut step).unwrap();
    let start = frit::stats();
    for (done, number) in (1..).zip(WARM_UP..steps) {
        step(number).unwrap();
        let now = frit::stats();
        assert_eq!(
            (now.live_bytes, now.plans_built),
            (start.live_bytes + done * growth, start.plans_built),
            "{number}"
        );
    }
}

/// Trains a small layer. `step` is given each loss, its gradients and the optimizer.
#[track_caller]
fn assert_steady_training(growth: u64, mut step: impl FnMut(Tensor, Grads, &Sgd) -> frit::Result<()>) {
    let model = nn::Linear::new(8, 8).no_bias();
    let optimizer = Sgd::new(model.parameters(), 0.01).momentum(0.9);
    assert_steady(LONG_RUN, growth, |_| {
        let loss = model.forward(&ones([4, 8])).square().sum(..);
        let grads = loss.backward()?;
        step(loss, grads, &optimizer)
    });
}

#[test]
fn memory_is_flat_when_the_loss_is_read_before_the_step() {
    let _turn = turn();
    assert_steady_training(0, |loss, grads, optimizer| loss.item::<f32>().and_then(|_| optimizer.step(&grads)));
}

#[test]
fn memory_is_flat_when_the_loss_is_read_after_the_step() {
    let _turn = turn();
    assert_steady_training(0, |loss, grads, optimizer| optimizer.step(&grads).and(loss.item::<f32>().map(drop)));
}

#[test]
fn a_loss_that_is_kept_holds_only_its_own_number() {
    let _turn = turn();
    let mut losses = Vec::new();
    assert_steady_training(size_of::<f32>() as u64, |loss, grads, optimizer| {
        losses.push(loss);
        optimizer.step(&grads)
    });
}

#[test]
fn memory_is_flat_over_forward_passes_without_backward() {
    let _turn = turn();
    let model = nn::Linear::new(8, 8);
    assert_steady(LONG_RUN, 0, |_| frit::eval([model.forward(&ones([4, 8]))]));
}

#[test]
fn new_rates_batches_and_draws_build_no_plan() -> frit::Result<()> {
    let _turn = turn();
    let model = nn::Sequential::new().append(nn::Linear::new(8, 16)).append(nn::BatchNorm::new(16));
    let model = model.append(nn::Dropout::new(0.1)).append(nn::Linear::new(16, 3));
    let optimizer = AdamW::new(model.parameters(), 0.01);
    let batches = Batches::new([Tensor::randn([30, 8]), Tensor::arange(30) % 3], 10)?.shuffle(1);
    let mut batches = batches.starting_at(0);
    assert_steady(40, 0, |step| {
        let [x, labels] = batches.next().unwrap();
        optimizer.set_lr([0.01, 0.0, 1.0][step % 3] / (step + 1) as f64);
        optimizer.step(&nn::cross_entropy(model.forward(&x), labels).backward()?.clip_norm(1.0))
    });
    Ok(())
}

/// The plans are read from what a child process prints under `FRIT_DEBUG=kernels`.
#[test]
fn each_parameter_and_its_state_are_updated_in_place_by_one_kernel() -> frit::Result<()> {
    const SHAPE: [usize; 2] = [30, 70];
    if env::var_os("FRIT_TEST_CHILD").is_some() {
        let vars = [(); 4].map(|()| Var::param(ones(SHAPE)));
        let optimizer = (
            Sgd::new(&vars[0..1], 0.1).momentum(0.9).dampening(0.1).weight_decay(0.1),
            AdamW::new(&vars[1..3], 0.1).amsgrad(),
            RmsProp::new(&vars[3..4], 0.1).momentum(0.9).centered(),
        );
        let grads: Grads = vars.iter().map(|var| (var, ones(SHAPE))).collect();
        return (0..2).try_for_each(|_| optimizer.step(&grads));
    }
    let mut child = Command::new(env::current_exe()?);
    let child = child.args(["updated_in_place", "--nocapture"]).env("FRIT_TEST_CHILD", "1");
    let printed = String::from_utf8(child.env("FRIT_DEBUG", "kernels").output()?.stderr).unwrap();
    let plan = printed.rsplit("\n  0: ").next().unwrap();
    let counts =
        ["sizes [2100]", "return f32[30, 70]", "return f32[30, 70] in Input"].map(|it| plan.matches(it).count());
    assert_eq!(counts, [4, 14, 14], "{printed}");
    Ok(())
}
