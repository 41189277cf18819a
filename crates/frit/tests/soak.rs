//! Eight threads whose shapes and graphs never stop changing, in memory that must stop growing.
//!
//! `cargo test --profile fuzz -p frit --test soak -- --ignored --nocapture` takes ten minutes.

#![cfg(target_os = "linux")]

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, thread};

use frit::prelude::*;
use frit::{Compiled, Result, nn, optim};

const MINUTES: usize = 10;

/// Some numbers below `limit`, which differ each time.
fn draw<const N: usize>(limit: usize) -> Result<[usize; N]> {
    let numbers = Tensor::randint(0, limit, [N]).to_vec::<i64>()?;
    Ok(std::array::from_fn(|at| numbers[at] as usize))
}

/// A graph that has most likely never been seen, and so needs a plan and kernels of its own.
fn new_graph() -> Result<()> {
    let mut x = Tensor::randn(draw::<2>(200)?.map(|size| size + 1));
    for choice in draw::<24>(10)? {
        x = match choice {
            0 => x.t(),
            1 => x.tanh(),
            2 => x.softmax(0),
            3 => &x - x.mean(keep(1)),
            4 => x.relu() * 0.5,
            5 => x.flip(1) + &x,
            6 => x.cumsum(0).sin(),
            7 => x.to_dtype(DType::BF16).abs().to_dtype(DType::F32),
            8 => x.sort(1).0,
            _ => x.matmul(x.t()).cos(),
        };
    }
    assert!(x.isfinite().all(..).item::<bool>()?);
    Ok(())
}

/// A model of a new size, trained by a function that is compiled, used at several sizes and dropped.
fn new_model() -> Result<()> {
    let [channels, features] = draw(24)?.map(|size| size + 1);
    let model = nn::Sequential::new()
        .append(nn::Conv2d::new(3, channels, 3))
        .append(nn::BatchNorm::new(channels))
        .append(nn::AdaptiveAvgPool2d::new(1))
        .append(nn::Flatten)
        .append(nn::Linear::new(channels, features));
    let optimizer = optim::AdamW::new(model.parameters(), 1e-3);
    let step = frit::compile(|[x]| optimizer.step(&model.forward(&x).square().mean(..).backward()?));
    let step = step.dynamic(0, 0, "batch");
    draw::<3>(8)?.into_iter().try_for_each(|batch| step.call([Tensor::randn([batch + 2, 3, 12, 12])]))
}

/// A function that all the threads share, whose sizes are not dynamic, so that it is traced again and again.
fn new_size(attend: &Compiled<1>) -> Result<()> {
    let [length] = draw(300)?;
    attend.call([Tensor::randn([2, length + 1, 32])]).map(drop)
}

/// In mebibytes: all that is resident, and the generated code.
fn memory() -> [u64; 2] {
    let pages: u64 = fs::read_to_string("/proc/self/statm").unwrap().split(' ').nth(1).unwrap().parse().unwrap();
    let code = |line: &str| {
        let [range, "r-xp", _, _, "0"] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        let (start, end) = range.split_once('-')?;
        Some(u64::from_str_radix(end, 16).ok()? - u64::from_str_radix(start, 16).ok()?)
    };
    [pages * 4096, fs::read_to_string("/proc/self/maps").unwrap().lines().filter_map(code).sum()].map(|it| it >> 20)
}

#[test]
#[ignore = "takes ten minutes"]
fn memory_stops_growing() {
    let projection = nn::Linear::new(32, 32);
    let attend =
        frit::compile(|[x]| frit::no_grad(|| Ok(nn::Attention::new().causal().apply(projection.forward(&x), &x, &x))));
    let (is_over, rounds) = (AtomicBool::new(false), AtomicU64::new(0));
    let shift = || {
        for _ in 0..20 {
            (0..8).try_for_each(|_| new_graph()).and_then(|()| new_model()).and_then(|()| new_size(&attend)).unwrap();
            rounds.fetch_add(1, Relaxed);
        }
    };
    let samples: Vec<[u64; 2]> = thread::scope(|scope| {
        for _ in 0..8 {
            // The workers come and go too.
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    thread::scope(|scope| drop(scope.spawn(shift)));
                }
            });
        }
        let sample = |minute| {
            thread::sleep(Duration::from_secs(60));
            let (sample @ [resident, code], rounds) = (memory(), rounds.load(Relaxed));
            println!(
                "minute {minute}: {resident} MiB resident, {code} MiB of code, {rounds} rounds, {:?}",
                frit::stats()
            );
            sample
        };
        let samples = (1..=MINUTES).map(sample).collect();
        is_over.store(true, Relaxed);
        samples
    });
    let (early, late) = samples.split_at(MINUTES / 2);
    for kind in 0..2 {
        let [early, late] = [early, late].map(|half| half.iter().map(|sample| sample[kind]).max().unwrap());
        assert!(late <= early + early / 10, "it grew from {early} MiB to {late}");
    }
}
