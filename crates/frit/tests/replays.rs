//! What compiled functions build and hold. The counters are the whole process's, so the tests take turns.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, PoisonError};

use frit::prelude::*;
use frit::{Result, compile, nn, optim};

thread_local! {
    /// How many times this thread has allocated, and how many bytes.
    static ALLOCATED: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

struct Counting;

// SAFETY: it is the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set((ALLOCATED.get().0 + 1, ALLOCATED.get().1 + layout.size()));
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocations_of<T>(body: impl FnOnce() -> Result<T>) -> usize {
    let before = ALLOCATED.get().0;
    body().unwrap();
    ALLOCATED.get().0 - before
}

fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    frit::seed(1);
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn stored(tensor: Tensor) -> Tensor {
    frit::eval([&tensor]).unwrap();
    tensor
}

fn block() -> nn::TransformerEncoderLayer {
    nn::TransformerEncoderLayer::new(32, 4).dim_feedforward(64).activation(Tensor::gelu).norm_first().batch_first()
}

#[test]
fn two_hundred_lengths_through_a_transformer_block_build_no_plan_after_the_first_few() -> Result<()> {
    let (_turn, block, mask) = (turn(), block(), nn::AttentionMask::new().causal());
    block.set_training(false);
    let plain = |[x]: [Tensor; 1]| Ok(block.forward_masked(&x, &mask));
    let compiled = compile(plain).dynamic(0, 1, "length");
    let inputs: Vec<Tensor> = (1..=200).map(|length| stored(Tensor::randn([2, length, 32]))).collect();
    let expected: Vec<Tensor> = inputs.iter().map(|x| plain([x.clone()]).map(stored)).collect::<Result<_>>()?;

    let start = frit::stats();
    let mut results: Vec<Tensor> = inputs[..6].iter().map(|x| compiled.call([x])).collect::<Result<_>>()?;
    let early = frit::stats();
    for x in &inputs[6..] {
        results.push(compiled.call([x])?);
    }
    assert_eq!(frit::stats().plans_built, early.plans_built);
    assert!(early.plans_built - start.plans_built <= 6);
    for (found, expected) in results.iter().zip(expected) {
        assert!((found - expected).abs().max(..).item::<f32>()? < 1e-5);
    }
    Ok(())
}

#[test]
fn a_replay_allocates_a_few_short_lists_however_deep_the_model() {
    let _turn = turn();
    let allocations = |depth: usize| {
        let blocks: Vec<_> = (0..depth).map(|_| block()).collect();
        let optimizer = optim::AdamW::new(blocks.parameters(), 1e-3);
        let step = compile(|[x]| {
            let loss = blocks.iter().fold(x, |x, block| block.forward(&x)).square().mean(..);
            optimizer.step(&loss.backward()?).map(|()| loss)
        });
        let (step, x) = (step.dynamic(0, 0, "batch"), stored(Tensor::randn([6, 9, 32])));
        (0..3).for_each(|_| drop(step.call([&x]).unwrap()));
        let before = frit::stats();
        let count = allocations_of(|| step.call([&x]));
        assert_eq!(frit::stats(), before, "nothing is compiled, and the parameters stay where they are");
        count
    };
    let (shallow, deep) = (allocations(1), allocations(4));
    assert!(shallow.max(deep) <= 16, "{shallow} and {deep}");

    let (tiny, x) = (compile(|[x]| Ok(x * 2 + 1)), stored(Tensor::ones([16])));
    drop(tiny.call([&x]));
    let count = allocations_of(|| tiny.call([&x]));
    assert!(count <= 4, "{count}");
}

#[test]
fn a_cache_is_updated_in_place_and_a_dropped_function_holds_nothing() -> Result<()> {
    let _turn = turn();
    let before = frit::stats().live_bytes;
    let (cache, position, weight) =
        (Var::new(Tensor::zeros([1000, 8])), frit::DimVar::new(2), Var::param(Tensor::eye(8)));
    let step = compile(|[x]| {
        cache.set(cache.get().slice_set(s![position.get()], x.matmul(weight.get().exp())))?;
        position.set(position.get() + 1)?;
        Ok(cache.get().narrow(0, 0, position.get()).matmul(&weight).sum(0))
    });
    let x = stored(Tensor::ones([8]));
    (0..8).try_for_each(|_| step.call([&x]).map(drop))?;
    let bytes = ALLOCATED.get().1;
    (0..100).try_for_each(|_| step.call([&x]).map(drop))?;
    assert!((ALLOCATED.get().1 - bytes) / 100 < 8000, "the cache has 32,000 bytes");
    drop(step);
    drop((cache, position, weight, x));
    assert_eq!(frit::stats().live_bytes, before);
    Ok(())
}

#[test]
fn only_a_few_traces_keep_folded_weights() -> Result<()> {
    let _turn = turn();
    let weight = stored(Tensor::ones([256, 256]));
    let (before, forward) = (frit::stats().live_bytes, compile(|[x]| Ok(x.matmul(&weight * 2 + 1))));
    for rows in (1..=20).chain(1..=20) {
        assert_eq!(forward.call([Tensor::ones([rows, 256])])?.max(..).item::<f32>()?, 768.0);
    }
    assert!(frit::stats().live_bytes - before <= 4 * 2 * (4 * 256 * 256), "four traces, folded and packed");
    Ok(())
}
