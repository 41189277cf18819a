//! Logarithms, and the inverse hyperbolic functions that are made from them.

use std::f64::consts::{self, FRAC_1_SQRT_2};

use super::word::Word;
use crate::program::LaneOp::{Add, Sub};
use frit_ir::polynomials::LOG;

/// Each constant, and what it leaves over.
pub const LN_2: [f64; 2] = [consts::LN_2, 2.3190468138462996e-17];
const LOG10_2: [f64; 2] = [consts::LOG10_2, -2.8037281277851704e-18];
const LOG10_E: [f64; 2] = [consts::LOG10_E, 1.098319650216765e-17];
const LOG2_E: [f64; 2] = [consts::LOG2_E, 2.0355273740931033e-17];
const TWO_THIRDS: [f64; 2] = [2.0 / 3.0, 3.700743415417188e-17];

/// From here on `1 + x` is `x`, and `x²` is still finite in `f32`.
const LARGE: f64 = (1u64 << 60) as f64;

/// A positive finite number as `2^power (1 + rest)`, where `ln(1 + rest)` is `rest + rest slope`.
struct Split<'a> {
    power: Word<'a>,
    rest: Word<'a>,
    slope: Word<'a>,
}

fn split(x: Word<'_>) -> Split<'_> {
    let is_subnormal = x.lt(x.by_precision(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE));
    let normal = is_subnormal.select(x * x.first_whole(), x);
    // Counting from √½ makes the exponent that of the nearest power of two.
    let lifted = normal.integer(Add, x.bits_of(1.0) - x.bits_of(FRAC_1_SQRT_2));
    let exponent = lifted.shift_right(x.mantissa_bits());
    let rest = normal.integer(Sub, exponent.as_exponent()).integer(Add, 1.0) - 1.0;
    let offset = x.first_whole() + x.exponent_bias();
    let power = (exponent | x.first_whole()) - is_subnormal.select(offset + f64::from(x.mantissa_bits()), offset);
    Split { power, rest, slope: rest.polynomial(&LOG) * rest }
}

/// A logarithm of `x`, given what it is where `x` is positive and finite.
fn with_edges<'a>(x: Word<'a>, usual: Word<'a>) -> Word<'a> {
    let result = x.lt(0.0).select(f64::NAN, x.lt(f64::INFINITY).select(usual, x));
    x.eq(0.0).select(f64::NEG_INFINITY, result)
}

pub fn log(x: Word<'_>) -> Word<'_> {
    let Split { power, rest, slope } = split(x);
    with_edges(x, power.mul_add(LN_2[0], slope.mul_add(rest, rest)))
}

/// For `f64`: the logarithm to about 62 bits, as a rounded value and what that leaves over.
pub fn precise_log(x: Word<'_>) -> [Word<'_>; 2] {
    // `ln(1 + rest)` is twice the series `s + s³/3 + s⁵/5 + ..`, where `s` is `rest / (2 + rest)`.
    let Split { power, rest, .. } = split(x);
    let [divisor, divisor_low] = exact_sum(x.literal(2.0), rest);
    let reciprocal = x.literal(1.0) / divisor;
    let ratio = rest * reciprocal;
    let ratio_low = (-ratio).mul_add(divisor_low, (-ratio).mul_add(divisor, rest)) * reciprocal;

    let [square, square_low] = exact_product(ratio, ratio);
    let [cube, cube_low] = exact_product(square, ratio);
    let series = (2..12).rev().fold(x.literal(0.0), |sum, n| sum.mul_add(square, 2.0 / f64::from(2 * n + 1)));
    let [factor, factor_low] = exact_sum(x.literal(TWO_THIRDS[0]), series * square);
    let [tail, tail_low] = exact_product(cube, factor);
    let tail_low =
        square_low.mul_add(ratio, cube_low).mul_add(factor, cube.mul_add(factor_low + TWO_THIRDS[1], tail_low));
    let [fraction, fraction_low] = exact_sum(ratio + ratio, tail);
    // The slope of the series is `2 / (1 - s²)`.
    let fraction_low = (ratio_low + ratio_low).mul_add(square.mul_add(square, square) + 1.0, fraction_low + tail_low);

    let [whole, whole_low] = exact_product(power, x.literal(LN_2[0]));
    let [high, low] = exact_sum(whole, fraction);
    [with_edges(x, high), low + (power.mul_add(LN_2[1], whole_low) + fraction_low)]
}

/// The rounded sum and its error. `large` must be zero, or no smaller in size than `small`.
pub fn exact_sum<'a>(large: Word<'a>, small: Word<'a>) -> [Word<'a>; 2] {
    let sum = large + small;
    [sum, small - (sum - large)]
}

/// The rounded product and its error.
fn exact_product<'a>(left: Word<'a>, right: Word<'a>) -> [Word<'a>; 2] {
    let product = left * right;
    [product, left.mul_add(right, -product)]
}

pub fn log2(x: Word<'_>) -> Word<'_> {
    let (Split { power, rest, slope }, [high, low]) = (split(x), x.parts(LOG2_E));
    with_edges(x, power + rest.mul_add(high, slope.mul_add(high, low) * rest))
}

/// The small terms are added first, which makes it exact at the powers of ten.
pub fn log10(x: Word<'_>) -> Word<'_> {
    let (Split { power, rest, slope }, [high, low], [two_high, two_low]) =
        (split(x), x.parts(LOG10_E), x.parts(LOG10_2));
    let small = slope.mul_add(high, low).mul_add(rest, power * two_low);
    with_edges(x, power.mul_add(two_high, rest.mul_add(high, small)))
}

pub fn log1p(x: Word<'_>) -> Word<'_> {
    let sum = x + 1.0;
    let (Split { power, rest, slope }, lost) = (split(sum), x - (sum - 1.0));
    let result = power.mul_add(LN_2[0], rest + slope.mul_add(rest, lost / sum));
    x.eq(0.0).select(x, with_edges(sum, result))
}

/// `ln(1 + usual)`, which is `ln(2 size)` where `size` is large.
fn log1p_or_of_double<'a>(size: Word<'a>, usual: Word<'a>) -> Word<'a> {
    let is_usual = size.lt(LARGE);
    log1p(is_usual.select(usual, size)) + is_usual.select(0.0, LN_2[0])
}

pub fn asinh(x: Word<'_>) -> Word<'_> {
    let size = x.abs();
    log1p_or_of_double(size, size.mul_add(size / (size.mul_add(size, 1.0).sqrt() + 1.0), size)) | x.sign()
}

pub fn acosh(x: Word<'_>) -> Word<'_> {
    let above = x - 1.0;
    x.lt(1.0).select(f64::NAN, log1p_or_of_double(x, above + above.mul_add(above, above + above).sqrt()))
}

pub fn atanh(x: Word<'_>) -> Word<'_> {
    let size = x.abs();
    (log1p((size + size) / (x.literal(1.0) - size)) * 0.5) | x.sign()
}
