//! Exponentials, and the functions that are made from them.

use std::f64::consts::LOG2_E;

use frit_ir::ScalarOp;

use super::logarithm::{LN_2, exact_sum, log2, precise_log};
use super::word::Word;
use crate::program::LaneOp::Sub;
use crate::program::{Lane, Rounding};
use frit_ir::polynomials::{ERF, EXP, EXP2, SINH};

/// Splits `x` into a multiple of `ln 2`, which with `bias` added is in the low bits of the first, and a rest.
fn reduce(x: Word<'_>, bias: f64) -> (Word<'_>, Word<'_>) {
    let biased = x.mul_add(LOG2_E, x.rounder() + bias);
    let power = biased - (x.rounder() + bias);
    (biased, x.parts(LN_2).into_iter().fold(x, |rest, part| power.mul_add(-part, rest)))
}

/// `factor` times a power of two that has the bias of two exponents. Two scalings reach the subnormals and infinity,
/// which one cannot.
fn scale<'a>(factor: Word<'a>, biased: Word<'a>) -> Word<'a> {
    let half = biased.shift_right(1);
    factor * half.as_exponent() * biased.integer(Sub, half).as_exponent()
}

/// `exp(x)` times `2^shift`.
fn shifted_exp(x: Word<'_>, shift: f64) -> Word<'_> {
    let x = x.at_most(x.by_precision(90.0, 711.0)).at_least(x.by_precision(-104.0, -746.0));
    let (biased, rest) = reduce(x, 2.0 * x.exponent_bias() + shift);
    scale(rest.polynomial(&EXP).mul_add(rest, 1.0).mul_add(rest, 1.0), biased)
}

pub fn exp(x: Word<'_>) -> Word<'_> {
    shifted_exp(x, 0.0)
}

pub fn exp2(x: Word<'_>) -> Word<'_> {
    let x = x.at_most(x.exponent_bias() + 2.0).at_least(x.by_precision(-151.0, -1076.0));
    let offset = x.rounder() + 2.0 * x.exponent_bias();
    let biased = x + offset;
    let rest = x - (biased - offset);
    scale(rest.polynomial(&EXP2).mul_add(rest, 1.0), biased)
}

/// `(exp(x) - 1)` times `2^shift`, for a power of two within the range of exponents.
fn shifted_expm1(x: Word<'_>, shift: f64) -> Word<'_> {
    let (biased, rest) = reduce(x, x.exponent_bias() + shift);
    let (fraction, power) = ((rest.polynomial(&EXP) * rest).mul_add(rest, rest), biased.as_exponent());
    fraction.mul_add(power, power - shift.exp2())
}

pub fn expm1(x: Word<'_>) -> Word<'_> {
    // Halving keeps the greatest power of two finite, but would cost the least numbers their last bit.
    let half = shifted_expm1(x.at_most(x.by_precision(89.0, 710.0)).at_least(-40.0), -1.0);
    x.abs().lt(1e-30).select(x, half + half)
}

pub fn tanh(x: Word<'_>) -> Word<'_> {
    let size = x.abs().at_most(20.0);
    let grown = shifted_expm1(size + size, 0.0);
    (grown / (grown + 2.0)) | x.sign()
}

/// From the exponential that cannot overflow, so that the least results are subnormal and not zero.
pub fn sigmoid(x: Word<'_>) -> Word<'_> {
    let small = exp(x | -0.0);
    x.lt(0.0).select(small, 1.0) / (small + 1.0)
}

pub fn sinh(x: Word<'_>) -> Word<'_> {
    let (size, half) = (x.abs(), shifted_exp(x.abs(), -1.0));
    size.lt(1.0).select(size.odd_series(&SINH), half - x.literal(0.25) / half) | x.sign()
}

pub fn cosh(x: Word<'_>) -> Word<'_> {
    let half = shifted_exp(x.abs(), -1.0);
    half + x.literal(0.25) / half
}

/// `1 - 2^(x p(x))`, without cancellation near 0.
pub fn erf(x: Word<'_>) -> Word<'_> {
    let size = x.abs().at_most(x.by_precision(4.0, 6.0));
    let (slope, offset) = (size.polynomial(&ERF), x.rounder() + x.exponent_bias());
    let biased = size.mul_add(slope, offset);
    let (rest, power) = (size.mul_add(slope, x.literal(offset) - biased), biased.as_exponent());
    (rest.polynomial(&EXP2) * rest).mul_add(power, power - 1.0).abs() | x.sign()
}

/// `exp(high + low)`, with one rounding that matters, so that it is exact where the result can be.
fn precise_exp<'a>(high: Word<'a>, low: Word<'a>) -> Word<'a> {
    let high = high.at_most(711.0).at_least(-746.0);
    let offset = high.rounder() + 2.0 * high.exponent_bias();
    let biased = high.mul_add(LOG2_E, offset);
    let power = biased - offset;
    let (rest, low) = (power.mul_add(-LN_2[0], high), power.mul_add(-LN_2[1], low));
    let [whole, lost] = exact_sum(high.literal(1.0), rest);
    let curve = rest.polynomial(&EXP) * (rest * rest);
    scale(whole + (low.mul_add(whole + curve, lost) + curve), biased)
}

/// The logarithm is taken at twice the precision, since the exponent magnifies its error.
pub fn pow<'a>(x: Word<'a>, y: Word<'a>) -> Word<'a> {
    let size = if x.lane == Lane::F32 {
        exp2(log2(x.abs().convert(Lane::F64)) * y.convert(Lane::F64)).convert(Lane::F32)
    } else {
        let [high, low] = precise_log(x.abs());
        let exponent = high * y;
        // Where the exponential is 0 or infinite, the correction may be anything.
        let correction = low.mul_add(y, high.mul_add(y, -exponent));
        precise_exp(exponent, exponent.abs().lt(1000.0).select(correction, 0.0))
    };
    let has_fraction = |value: Word<'a>| value.round(Rounding::Down).ne(value);
    let is_odd = has_fraction(y * 0.5).and(has_fraction(y).not());
    let is_rare = size.ne(size).or(x.lt(0.0).and(has_fraction(y)));
    is_odd.select(size | x.sign(), size).or_call(is_rare, ScalarOp::Pow, &[x, y])
}
