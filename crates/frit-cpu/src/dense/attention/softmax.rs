//! Softmax over scores that arrive a block at a time.
//!
//! A score's weight is `exp(score - peak)`, where the peak is the largest score so far. When the peak rises, whatever
//! was summed before shrinks by `exp(old peak - new peak)`.

use std::f32::consts::LOG2_E;

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f32x16, u32x16};

use super::panel::{halves, set_halves};
use crate::dense::panels::PANEL;
use crate::vector::vectorized;

/// Below this a weight counts as zero. It is 2e-35 of the largest, which leaves room to multiply by a value before
/// reaching the denormals, where many processors are slow.
const LEAST_EXPONENT: f32 = -80.0;

/// The state of one query's softmax, or of several side by side.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Running<T> {
    pub peak: T,
    /// The sum of the weights. A NaN score makes it NaN, whatever becomes of the peak.
    pub total: T,
}

impl Running<f32> {
    /// The peak starts finite, so that a hidden key has weight zero rather than NaN even if all keys are hidden.
    pub const START: Self = Self { peak: f32::MIN, total: 0.0 };

    pub fn log_sum_exp(self) -> f32 {
        self.peak + self.total.ln()
    }

    /// Replaces `scores` by their weights, and rescales the weighted `sums` of earlier values to match. The length of
    /// `scores` must be a multiple of [`PANEL`].
    pub fn weigh(&mut self, scores: &mut [f32], sums: &mut [f32]) {
        vectorized!(wide simd => {
            let (scores, _) = scores.as_chunks_mut::<PANEL>();
            let before = f32x16::splat(simd, self.peak);
            let mut peaks = before;
            for &scores in scores.iter() {
                peaks = peaks.max(scores);
            }
            let peak = peaks.reduce_max();
            let mut totals = f32x16::splat(simd, 0.0);
            for scores in scores {
                let weights = exp(simd, f32x16::simd_from(simd, *scores) - peak);
                totals += weights;
                *scores = weights.to_array();
            }
            let shrink = exp(simd, before - peak)[0];
            *self = Self { peak, total: self.total * shrink + totals.reduce_sum() };
            for sum in sums {
                *sum *= shrink;
            }
        })
    }
}

impl Running<[f32; PANEL]> {
    pub const START: Self = Self { peak: [Running::<f32>::START.peak; PANEL], total: [0.0; PANEL] };

    pub fn lane(&self, lane: usize) -> Running<f32> {
        Running { peak: self.peak[lane], total: self.total[lane] }
    }

    /// Replaces `scores` by their weights, and rescales the weighted `sums` of earlier values to match. Each query has
    /// a lane of both.
    pub fn weigh(&mut self, scores: &mut [[f32; PANEL]], sums: &mut [[f32; PANEL]]) {
        vectorized!(wide simd => {
            let before = f32x16::simd_from(simd, self.peak);
            let mut peaks = before;
            for &row in scores.iter() {
                peaks = peaks.max(row);
            }
            let mut totals = f32x16::splat(simd, 0.0);
            for row in scores {
                let weights = exp(simd, f32x16::simd_from(simd, *row) - peaks);
                totals += weights;
                *row = weights.to_array();
            }
            let shrink = exp(simd, before - peaks);
            for row in sums {
                *row = (f32x16::simd_from(simd, *row) * shrink).to_array();
            }
            self.total = f32x16::simd_from(simd, self.total).mul_add(shrink, totals).to_array();
            self.peak = peaks.to_array();
        })
    }

    /// Replaces each of the weighted `sums` by its [`average`].
    pub fn average(&self, sums: &mut [[f32; PANEL]]) {
        vectorized!(simd => {
            let (totals, zero) = (halves(simd, &self.total), f32x8::splat(simd, 0.0));
            let blind = [totals[0].simd_eq(0.0), totals[1].simd_eq(0.0)];
            for row in sums {
                let [low, high] = halves(simd, row);
                set_halves(row, [blind[0].select(zero, low / totals[0]), blind[1].select(zero, high / totals[1])]);
            }
        })
    }
}

/// A weighted sum over the total of its weights, or zero if no key was seen.
#[inline(always)]
pub fn average(sum: f32, total: f32) -> f32 {
    if total == 0.0 { 0.0 } else { sum / total }
}

#[inline(always)]
fn exp<S: Simd>(simd: S, x: f32x16<S>) -> f32x16<S> {
    exp_above(simd, x, LEAST_EXPONENT)
}

/// `e^x` for `least <= x <= 0`, within 2e-7 of the largest weight, and zero below. It is exactly 1 at 0, and keeps NaN.
#[inline(always)]
pub fn exp_above<S: Simd>(simd: S, x: f32x16<S>, least: f32) -> f32x16<S> {
    /// Adding this rounds to an integer, and leaves it in the low bits with the bias of an exponent.
    const ROUNDER: f32 = (3 << 22) as f32 + 127.0;
    /// A minimax fit of `2^f` on `[-0.5, 0.5]`, highest power first.
    #[expect(clippy::approx_constant, reason = "the fit is close to the Taylor series, but better")]
    const COEFFICIENTS: [f32; 6] = [0.001_326_472_7, 0.009_671_513, 0.055_507_336, 0.240_222_42, 0.693_147, 1.0];

    // Clamping keeps denormals out of even the lanes that are dropped.
    let negligible = x.simd_lt(least);
    let x = negligible.select(f32x16::splat(simd, least), x);
    let rounded = x.mul_add(LOG2_E, ROUNDER);
    let fraction = x.mul_sub(LOG2_E, rounded - ROUNDER);
    let mut power = f32x16::splat(simd, COEFFICIENTS[0]);
    for &coefficient in &COEFFICIENTS[1..] {
        power = power.mul_add(fraction, coefficient);
    }
    let whole: f32x16<S> = (rounded.bitcast::<u32x16<S>>() << 23).bitcast();
    negligible.select(f32x16::splat(simd, 0.0), power * whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_are_accurate_and_never_denormal() {
        let mut scores: Vec<_> = (0..1 << 16).map(|index| index as f32 / -512.0).collect();
        let expected: Vec<_> = scores.iter().map(|&score| f64::from(score).exp()).collect();
        Running { ..Running::<f32>::START }.weigh(&mut scores, &mut []);
        assert_eq!(scores[0], 1.0);
        for (weight, expected) in scores.into_iter().zip(expected) {
            let error = (f64::from(weight) - expected).abs();
            assert!(!weight.is_subnormal() && error <= (expected * 1e-5 + 2e-35).min(2e-7), "{weight} for {expected}");
        }
    }
}
