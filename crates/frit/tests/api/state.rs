//! `Var`s, and tensors that threads share.

use std::thread;

use frit::prelude::*;

use crate::{assert_is, data, floats};

#[test]
fn an_update_in_place_never_changes_a_tensor_that_is_still_held() -> frit::Result<()> {
    let var = Var::new(tensor![0, 0, 0]);
    let mut snapshots = Vec::new();
    for step in 0..3 {
        // The value itself, a view that is stored, and a result that is still pending.
        snapshots.push([var.get(), var.get().flip(0), var.get() + 10][step].clone());
        frit::eval(snapshots.get(1))?;
        var.set(var.get().slice_set(s![step], step + 1))?;
        var.get().sum(..).item::<i64>()?;
    }
    assert_is(Tensor::cat(snapshots, 0), [0, 0, 0, 0, 0, 1, 11, 12, 10]);
    assert_is(var.get(), [1, 2, 3]);
    Ok(())
}

#[test]
fn the_first_plan_that_needs_a_var_stores_it() -> frit::Result<()> {
    let var = Var::new(data(&[50]).exp());
    (&var * 2).sum(..).item::<f32>()?;
    assert_eq!(frit::explain([&var])?.kernel_count(), 0);
    Ok(())
}

fn descend(seed: u64) -> Vec<f64> {
    frit::seed(seed);
    let (inputs, weight) = (Tensor::randn([64, 200]), Var::new(Tensor::randn([200, 40])));
    for _ in 0..10 {
        weight.set(&weight - inputs.t().matmul(inputs.matmul(&weight).tanh()) * 0.01).unwrap();
        frit::eval([&weight]).unwrap();
    }
    floats(&weight.get())
}

#[test]
fn threads_get_the_bits_that_each_would_get_alone() {
    let together: Vec<_> = (0..8).map(|seed| thread::spawn(move || descend(seed))).collect();
    for (seed, thread) in (0..).zip(together) {
        assert!(thread.join().unwrap() == descend(seed));
    }
}

#[test]
fn threads_may_evaluate_one_pending_graph_that_overwrites_its_input() {
    for _ in 0..200 {
        let shared = Tensor::from_vec(vec![1.0f32; 20_000], [20_000]) + 1;
        thread::scope(|scope| {
            scope.spawn(|| frit::eval([&shared]).unwrap());
            scope.spawn(|| assert_is(shared.sum(..), [40_000]));
            scope.spawn(|| assert_is((&shared * 3).max(..), [6]));
        });
    }
}

#[test]
fn a_thread_that_is_ending_can_still_use_tensors() {
    struct Last(std::sync::mpsc::Sender<f32>);
    fn work() -> frit::Result<f32> {
        let weight = Var::param(Tensor::ones([70, 9]));
        weight.set(&weight + Tensor::rand([70, 9]).floor())?;
        let total = frit::compile(|[x]| Ok(x.t().softmax(0).sum(..))).call([weight.get().detach()])?;
        (total + (&weight % 3).t().matmul(&weight).mean(..)).round().item()
    }
    impl Drop for Last {
        fn drop(&mut self) {
            self.0.send(work().unwrap()).unwrap();
        }
    }
    thread_local!(static LAST: std::cell::Cell<Option<Last>> = const { std::cell::Cell::new(None) });

    let (sender, receiver) = std::sync::mpsc::channel();
    // It is made before the library's own thread-local values, and so is dropped after them.
    let thread = std::thread::spawn(move || {
        LAST.set(Some(Last(sender)));
        work().unwrap()
    });
    assert_eq!([thread.join().unwrap(), receiver.recv().unwrap()], [140.0; 2]);
}
