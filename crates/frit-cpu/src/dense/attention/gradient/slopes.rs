//! The derivative of softmax. A slope is the gradient of the product of a query and a key.
//!
//! The gradient of a score is `weight * (gradient of the weight - mean)`, where the mean is the weighted average of the
//! gradients of all the query's weights. That equals the output times its gradient, so it is known before any key is.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f32x16};

use crate::dense::attention::panel::Row;
use crate::dense::attention::softmax::exp_above;
use crate::dense::matrix::{Matrix, Target};
use crate::vector::{Element, LANES, vectorized};

/// Below this a weight counts as zero. It is 2e-22, more than on the way forward, because gradients are often tiny
/// and their products with it must stay clear of the denormals.
const LEAST_EXPONENT: f32 = -50.0;

/// What one query's softmax needs to know about all the keys.
#[derive(Clone, Copy, Default)]
pub struct Softmax {
    /// Positive infinity for a query that sees no key, so that its weights are zero and not NaN.
    log_sum_exp: f32,
    mean: f32,
}

/// Sets `softmaxes` from the log-sum-exps, the output and its gradient.
///
/// # Safety
/// The matrices must be f32, with a row for each softmax. Those of the last two must be `depth` contiguous elements.
pub unsafe fn summarize(softmaxes: &mut [Softmax], log_sum_exp: Matrix, [out, upstream]: [Matrix; 2], depth: usize) {
    let row_of =
        |matrix: Matrix, row: usize| matrix.data.cast::<f32>().wrapping_offset(row as isize * matrix.row_stride);
    let whole = depth - depth % LANES;
    vectorized!(simd => for (row, softmax) in softmaxes.iter_mut().enumerate() {
        let (out, upstream, mut sums) = (row_of(out, row), row_of(upstream, row), f32x8::splat(simd, 0.0));
        // SAFETY: every access is within the caller's rows.
        let log_sum_exp = unsafe {
            for channel in (0..whole).step_by(LANES) {
                sums = f32::load(simd, out.add(channel)).mul_add(f32::load(simd, upstream.add(channel)), sums);
            }
            if whole < depth {
                let last = f32::load_first(simd, out.add(whole), depth - whole);
                sums = last.mul_add(f32::load_first(simd, upstream.add(whole), depth - whole), sums);
            }
            row_of(log_sum_exp, row).read()
        };
        let log_sum_exp = if log_sum_exp == f32::NEG_INFINITY { f32::INFINITY } else { log_sum_exp };
        *softmax = Softmax { log_sum_exp, mean: sums.reduce_sum() };
    })
}

/// Replaces `scores` by their weights, and the weights' gradients in `slopes` by `scale` times those of the scores.
/// `table` gets a copy of the slopes.
///
/// # Safety
/// `table` must have a writable panel's width for each softmax.
pub unsafe fn differentiate(softmaxes: &[Softmax], scale: f32, scores: &mut [Row], slopes: &mut [Row], table: Target) {
    vectorized!(wide simd => {
        let mut copy = table.data;
        for ((softmax, scores), slopes) in softmaxes.iter().zip(scores).zip(slopes) {
            // Rounding can leave a huge score far above the log-sum-exp, though no weight is above 1.
            let exponent = f32x16::simd_from(simd, *scores) - softmax.log_sum_exp;
            let exponent = exponent.simd_gt(0.0).select(f32x16::splat(simd, 0.0), exponent);
            let weights = exp_above(simd, exponent, LEAST_EXPONENT);
            let gradients = weights * ((f32x16::simd_from(simd, *slopes) - softmax.mean) * scale);
            (*scores, *slopes) = (weights.to_array(), gradients.to_array());
            // SAFETY: the caller's table has this row.
            unsafe { copy.cast::<Row>().write(gradients.to_array()) };
            copy = copy.wrapping_add(table.row_stride);
        }
    })
}
