//! Sorting integers, by the method that suits their number.

use std::mem;
use std::ops::Range;

/// Up to this many, comparing every pair is quicker than mispredicting a branch for each.
pub const FEW: usize = 20;

/// From this many on, counting digits is quicker than comparing.
const MANY: usize = 768;

/// The widest digit, whose counts take half of L1.
const DIGIT_BITS: u32 = 11;

/// Sorts words that have nothing above `bits`, and are in order already as far as the bits below go. `spare` is as long.
#[inline(always)]
pub fn sort(words: &mut [u64], spare: &mut [u64], bits: Range<u32>) {
    match words.len() {
        ..=FEW => insert_each(words),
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

/// A radix sort, from the lowest digit up.
fn sort_by_digits<'a>(mut words: &'a mut [u64], mut spare: &'a mut [u64], bits: Range<u32>) {
    let passes = (bits.len() as u32).div_ceil(DIGIT_BITS.min(words.len().ilog2() - 1));
    let width = (bits.len() as u32).div_ceil(passes.max(1));
    let mut starts = [0; 1 << DIGIT_BITS];
    for pass in 0..passes {
        let digit =
            |word: u64| (word >> (bits.start + pass * width)) as usize & ((1 << width) - 1) & ((1 << DIGIT_BITS) - 1);
        starts[..1 << width].fill(0);
        words.iter().for_each(|&word| starts[digit(word)] += 1);
        starts[..1 << width].iter_mut().fold(0, |total, count| total + mem::replace(count, total));
        for &word in words.iter() {
            spare[starts[digit(word)]] = word;
            starts[digit(word)] += 1;
        }
        mem::swap(&mut words, &mut spare);
    }
    if passes % 2 == 1 {
        spare.copy_from_slice(words);
    }
}
