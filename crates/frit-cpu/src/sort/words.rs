//! Sorting integers, by the method that suits their number.

use std::mem;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use crate::pool::Pool;

/// Up to this many, comparing every pair is quicker than mispredicting a branch for each.
pub const FEW: usize = 20;

/// From this many on, counting digits is quicker than comparing.
const MANY: usize = 768;

/// From this many on, each pass over the words would miss the second-level cache.
const UNCACHED: usize = 1 << 18;

/// The widest digit, whose counts take half of L1.
const DIGIT_BITS: u32 = 11;

/// Sorts words that are equal above `bits`, and are in order already as far as the bits below go. `spare` is as long.
#[inline(always)]
pub fn sort(pool: &Pool, words: &mut [u64], spare: &mut [u64], bits: Range<u32>) {
    match words.len() {
        ..=FEW => insert_each(words),
        UNCACHED.. if bits.len() > DIGIT_BITS as usize => sort_by_buckets(pool, words, spare, bits),
        MANY.. => sort_by_digits(words, spare, bits),
        _ => words.sort_unstable(),
    }
}

#[inline(always)]
fn insert_each(words: &mut [u64]) {
    for next in 1..words.len() {
        let mut carried = words[next];
        for word in &mut words[..next] {
            (*word, carried) = (carried.min(*word), carried.max(*word));
        }
        words[next] = carried;
    }
}

/// Copies the words in the order of one digit, stably. Gives where each value of the digit ends.
#[inline(always)]
fn deal(words: &[u64], target: &mut [u64], shift: u32, width: u32) -> [usize; 1 << DIGIT_BITS] {
    let digit = |word: u64| (word >> shift) as usize & ((1 << width) - 1) & ((1 << DIGIT_BITS) - 1);
    let mut starts = [0; 1 << DIGIT_BITS];
    words.iter().for_each(|&word| starts[digit(word)] += 1);
    starts[..1 << width].iter_mut().fold(0, |total, count| total + mem::replace(count, total));
    for &word in words {
        target[starts[digit(word)]] = word;
        starts[digit(word)] += 1;
    }
    starts
}

/// Deals the words by their highest digit into buckets of a thousand or so, which threads then sort in their caches.
#[inline(never)]
fn sort_by_buckets(pool: &Pool, mut words: &mut [u64], mut spare: &mut [u64], bits: Range<u32>) {
    let width = (words.len().ilog2() - 10).min(DIGIT_BITS);
    let (shift, mut start) = (bits.end - width, 0);
    let ends = deal(words, spare, shift, width);
    let take = |&end: &usize| {
        let length = end - mem::replace(&mut start, end);
        Some(Mutex::new((spare.split_off_mut(..length)?, words.split_off_mut(..length)?))).filter(|_| length > 0)
    };
    let buckets: Vec<_> = ends[..1 << width].iter().filter_map(take).collect();
    pool.run(buckets.len(), &|task| {
        let (bucket, home) = &mut *buckets[task].lock().unwrap_or_else(PoisonError::into_inner);
        sort(pool, bucket, home, bits.start..shift);
        home.copy_from_slice(bucket);
    });
}

/// A radix sort, from the lowest digit up.
fn sort_by_digits<'a>(mut words: &'a mut [u64], mut spare: &'a mut [u64], bits: Range<u32>) {
    let passes = (bits.len() as u32).div_ceil(DIGIT_BITS.min(words.len().ilog2() - 1));
    let width = (bits.len() as u32).div_ceil(passes.max(1));
    for pass in 0..passes {
        deal(words, spare, bits.start + pass * width, width);
        mem::swap(&mut words, &mut spare);
    }
    if passes % 2 == 1 {
        spare.copy_from_slice(words);
    }
}
