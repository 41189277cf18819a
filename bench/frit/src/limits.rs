//! The two limits of the machine, on all its cores, measured without frit.

use std::hint::black_box;
use std::thread;
use std::time::Instant;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use worker::Result;

const ATTEMPTS: usize = 7;

/// The best rate over several attempts, with `work(thread, threads)` on every core giving the amount that it did.
fn best_rate(work: impl Fn(usize, usize) -> usize + Sync) -> Result<f64> {
    let (threads, work) = (thread::available_parallelism()?.get(), &work);
    let attempt = |_| {
        let started = Instant::now();
        let done: usize = thread::scope(|scope| {
            let handles: Vec<_> = (0..threads).map(|thread| scope.spawn(move || work(thread, threads))).collect();
            handles.into_iter().flat_map(|handle| handle.join()).sum()
        });
        done as f64 / started.elapsed().as_secs_f64()
    };
    Ok((0..ATTEMPTS).map(attempt).fold(0.0, f64::max))
}

/// Twelve independent chains keep both multiply-add units busy.
#[inline(always)]
fn multiply_add<S: Simd>(simd: S) -> usize {
    const ROUNDS: usize = 5_000_000;
    let factor = S::f32s::splat(simd, black_box(0.5));
    let mut chains = black_box([factor; 12]);
    for _ in 0..ROUNDS {
        for chain in &mut chains {
            *chain = chain.mul_add(factor, factor);
        }
    }
    2 * ROUNDS * black_box(chains).len() * S::f32s::LEN
}

pub fn operations_per_second() -> Result<f64> {
    best_rate(|_, _| dispatch!(Level::new(), simd => multiply_add(simd)))
}

/// Reads one word of each cache line of more memory than any cache holds, in several streams at once.
pub fn bytes_per_second() -> Result<f64> {
    const STREAMS: usize = 4;
    let lines = black_box(vec![[1u64; 8]; 8 << 20]);
    best_rate(|thread, threads| {
        let length = lines.len() / threads / STREAMS;
        let streams: [_; STREAMS] =
            std::array::from_fn(|stream| &lines[(thread * STREAMS + stream) * length..][..length]);
        black_box((0..length).map(|line| streams.iter().map(|stream| stream[line][0]).sum::<u64>()).sum::<u64>());
        STREAMS * size_of_val(streams[0])
    })
}
