//! The dot products of a lone row with long runs of weights, as when a language model decodes.
//!
//! They wait for memory, which is fastest when it is read in order and asked a little ahead. So one run is read at a
//! time, which is often a tenth faster than a tile of several.

use fearless_simd::f32x8;
use fearless_simd::prelude::*;

use super::{Operands, WIDTH, sum_lanes};
use crate::dense::matrix::pieces;
use crate::vector::{Element, Floats, prefetch_lines, with_widest};

/// In shorter runs, weights are often few enough to stay in L2, from where a tile is a fifth faster.
pub const LEAST_DEPTH: usize = 512;

/// A little more than arrives from memory in the time that one line takes.
const AHEAD_BYTES: usize = 6144;

/// Where to prefetch, counted in elements along the runs, so that no gap between them is fetched.
#[derive(Clone, Copy)]
struct Hints {
    /// The distance from a position before `turn`.
    near: isize,
    /// The distance from a later one, which crosses one more gap.
    far: isize,
    turn: usize,
}

impl Hints {
    fn new(ahead: usize, depth: usize, run_stride: isize) -> Self {
        let near = ((ahead / depth) as isize).wrapping_mul(run_stride).wrapping_add_unsigned(ahead % depth);
        Self { near, far: near.wrapping_add(run_stride).wrapping_sub_unsigned(depth), turn: depth - ahead % depth }
    }

    #[inline(always)]
    fn distance(self, position: usize) -> isize {
        if position < self.turn { self.near } else { self.far }
    }
}

impl<E: Element> Operands<E> {
    #[inline(never)]
    pub(super) unsafe fn add_lone_dots(self, columns: usize, depth: usize) {
        let hints = Hints::new(AHEAD_BYTES / size_of::<E>(), depth, self.run_stride);
        with_widest!(simd, Vector => for (first, count) in pieces(columns, WIDTH) {
            let mut sums = [f32x8::splat(simd, 0.0); WIDTH];
            // SAFETY: the weights and the output have `count` columns here.
            unsafe {
                for (index, sum) in sums.iter_mut().enumerate().take(count) {
                    *sum = self.dot::<_, Vector<_>>(simd, self.run(first + index), depth, hints);
                }
                let totals = sum_lanes(simd, sums);
                for index in 0..count {
                    *self.out.at(0, first + index).data += totals[index];
                }
            }
        })
    }

    /// The dot product, with its lanes still to be summed.
    #[inline(always)]
    unsafe fn dot<S: Simd, V: Floats<S>>(self, simd: S, run: *const E, depth: usize, hints: Hints) -> f32x8<S> {
        let step = WIDTH * V::LEN;
        let fetch_ahead = |position: usize| {
            let ahead = run.wrapping_add(position).wrapping_offset(hints.distance(position));
            prefetch_lines(ahead, step * size_of::<E>());
        };
        // Several sums, so that no addition waits for the one before.
        let (mut sums, whole) = ([V::splat(simd, 0.0); WIDTH], depth - depth % step);
        // SAFETY: whole steps and then the rest make up `depth`, which the row and the run both have.
        unsafe {
            for (start, _) in pieces(whole, step) {
                fetch_ahead(start);
                for (index, sum) in sums.iter_mut().enumerate() {
                    let position = start + index * V::LEN;
                    *sum = V::read(simd, self.left.add(position)).mul_add(V::read(simd, run.add(position)), *sum);
                }
            }
            for (offset, count) in pieces(depth - whole, V::LEN) {
                fetch_ahead(whole + offset);
                let factors = V::read_first(simd, self.left.add(whole + offset), count);
                sums[0] = factors.mul_add(V::read_first(simd, run.add(whole + offset), count), sums[0]);
            }
        }
        let [a, b, c, d] = sums;
        ((a + b) + (c + d)).folded()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hint_names_the_weight_that_is_read_that_much_later() {
        for (depth, run_stride) in [(576, 576), (576, 1000), (4096, 8192), (3072, -3100), (130, 0)] {
            let address = |count: usize| (count / depth) as isize * run_stride + (count % depth) as isize;
            let hints = Hints::new(3072, depth, run_stride);
            for position in 0..depth {
                assert_eq!(address(position) + hints.distance(position), address(position + 3072));
            }
        }
    }
}
