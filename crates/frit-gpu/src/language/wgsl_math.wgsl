// The functions of floats in WGSL, whose own are inexact, undefined at their edges, and missing for `f64`.
//
// A driver need not fuse `fma`, so unlike the CPU's formulas these do not rely on it.

fn mantissa_bits_f32() -> u32 { return 23u; }
fn mantissa_bits_f64() -> u32 { return 52u; }
fn exponent_bias_f32() -> i32 { return 127; }
fn exponent_bias_f64() -> i32 { return 1023; }
fn nan_float() -> T { return bitcast<T>(~sign_bit_T() | bitcast<U>(infinity_T())); }
fn is_nan_float(x: T) -> bool { return bitcast<U>(abs_T(x)) > bitcast<U>(infinity_T()); }
fn is_finite_float(x: T) -> bool { return bitcast<U>(abs_T(x)) < bitcast<U>(infinity_T()); }
fn or_nan_float(result: T, x: T) -> T { return select(result, x, is_nan_T(x)); }
// Hides a value from the driver, which would take `0 * x` for 0, and regroup sums. There are under 2^31 groups.
fn opaque_float(x: T) -> T { return bitcast<T>(bitcast<U>(x) + U(u32(groups) >> 31u)); }
// Or else `x - x` would be 0 for an infinity too.
fn sub_float(x: T, y: T) -> T { return x - opaque_T(y); }
fn round_f32(x: f32) -> f32 { return round(x); }
// Some drivers make these of other operations, and get ties or the sign of a zero wrong.
fn round_f64(x: f64) -> f64 {
    let low = floor(abs_f64(x));
    let is_odd = floor(low * 0.5) != low * 0.5;
    return copysign_f64(low + f64(abs_f64(x) - low > 0.5 || (abs_f64(x) - low == 0.5 && is_odd)), x);
}
fn trunc_f64(x: f64) -> f64 { return copysign_f64(trunc(x), x); }

fn power_of_two_float(power: i32) -> T { return bitcast<T>(U(u32(power + exponent_bias_T())) << mantissa_bits_T()); }
// Two scalings reach the subnormals and infinity, which one cannot.
fn scale_float(x: T, power: i32) -> T {
    let kept = clamp(power, 2 - 2 * exponent_bias_T(), 2 * exponent_bias_T());
    return x * power_of_two_T(kept >> 1u) * power_of_two_T(kept - (kept >> 1u));
}
// Of a positive finite number: the power of two at or below it, and what that leaves, from 1 to 2.
fn exponent_float(x: T) -> i32 {
    let lift = select(0, 64, bitcast<U>(x) >> mantissa_bits_T() == U(0));
    return i32(bitcast<U>(x * power_of_two_T(lift)) >> mantissa_bits_T()) - exponent_bias_T() - lift;
}
fn fraction_float(x: T) -> T { return scale_T(x, -exponent_T(x)); }

fn widen_f16(bits: u32) -> f32 {
    let size = bits & 0x7fffu;
    let normal = bitcast<f32>((size << 13u) + select(0x38000000u, 0x70000000u, size >= 0x7c00u));
    return bitcast<f32>(bitcast<u32>(select(normal, f32(size) * 0x1p-24f, size < 0x400u)) | ((bits & 0x8000u) << 16u));
}
// In integers even where there is an `f16`, since WGSL leaves the rounding of a conversion open.
fn narrow_f16(x: f32) -> u32 {
    let size = bitcast<u32>(abs_f32(x));
    let normal = min((size - 0x38000000u + 0xfffu + ((size >> 13u) & 1u)) >> 13u, 0x7c00u);
    let rounded = select(normal, u32(round(abs_f32(x) * 0x1p24f)), size < 0x38800000u);
    return select(rounded, 0x7e00u, is_nan_f32(x)) | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}

// Exact: each step takes off the greatest multiple of `y` by a power of two.
fn fmod_float(x: T, y: T) -> T {
    if (!is_finite_T(x) || is_nan_T(y) || y == T(0)) { return nan_T(); }
    let period = abs_T(y);
    var rest = abs_T(x);
    while (rest >= period) {
        let multiple = scale_T(fraction_T(period), exponent_T(rest));
        rest -= max(select(multiple, multiple * T(0.5), multiple > rest), period);
    }
    return copysign_T(rest, x);
}

// `ln 2` as a sum, of which the first part has so few bits that its multiples are exact.
const LN_2_HIGH = 0.693359375;
const LN_2_LOW = -2.1219444005469058e-4;
const LN_2 = 0.6931471805599453;
const LOG2_E = 1.4426950408889634;
const PI = 3.141592653589793;

fn near_expm1_float(x: T) -> T { return fma(polynomial_exp_T(x) * x, x, x); }
// `exp(x)` times `2^shift`.
fn shifted_exp_float(x: T, shift: i32) -> T {
    let kept = clamp(x, T(-800), T(800));
    let power = round(kept * T(LOG2_E));
    let rest = fma(power, T(-LN_2_LOW), opaque_T(fma(power, T(-LN_2_HIGH), kept)));
    return or_nan_T(scale_T(near_expm1_T(rest) + T(1), i32(power) + shift), x);
}
fn exp_float(x: T) -> T { return shifted_exp_T(x, 0); }
// `2^(large + small)`, without rounding the sum.
fn split_exp2_float(large: T, small: T) -> T {
    let power = round(large + small);
    let rest = opaque_T(large - power) + small;
    return scale_T(fma(polynomial_exp2_T(rest), rest, T(1)), i32(power));
}
fn exp2_float(x: T) -> T { return or_nan_T(split_exp2_T(clamp(x, T(-1200), T(1200)), T(0)), x); }
fn expm1_float(x: T) -> T { return select(exp_T(x) - T(1), copysign_T(near_expm1_T(x), x), abs_T(x) < T(0.34)); }
fn tanh_float(x: T) -> T {
    let grown = expm1_T(T(2) * min(abs_T(x), T(20)));
    return or_nan_T(copysign_T(grown / (grown + T(2)), x), x);
}
fn sinh_float(x: T) -> T {
    let halved = shifted_exp_T(abs_T(x), -1);
    let near = fma(polynomial_sinh_T(x * x) * (x * x), x, x);
    return copysign_T(select(halved - T(0.25) / halved, near, abs_T(x) < T(1)), x);
}
fn cosh_float(x: T) -> T {
    let halved = shifted_exp_T(abs_T(x), -1);
    return halved + T(0.25) / halved;
}
fn erf_float(x: T) -> T {
    let size = min(abs_T(x), select(T(6), T(4), WIDTH == 32u));
    return or_nan_T(copysign_T(expm1_T(size * polynomial_erf_T(size) * T(LN_2)), x), x);
}

fn near_log1p_float(x: T) -> T { return fma(polynomial_log_T(x) * x, x, x); }
// Of a positive finite number: the nearest power of two, and the logarithm of what that leaves.
fn nearest_power_float(x: T) -> i32 { return exponent_T(x) + i32(fraction_T(x) > T(1.4142135623730951)); }
fn rest_of_log_float(x: T) -> T { return near_log1p_T(scale_T(x, -nearest_power_T(x)) - T(1)); }
fn log_edges_float(usual: T, x: T) -> T {
    return select(select(select(x, usual, is_finite_T(x)), nan_T(), x < T(0)), neg_T(infinity_T()), x == T(0));
}
fn log_float(x: T) -> T { return log_edges_T(fma(T(nearest_power_T(x)), T(LN_2), rest_of_log_T(x)), x); }
fn log2_float(x: T) -> T { return log_edges_T(fma(rest_of_log_T(x), T(LOG2_E), T(nearest_power_T(x))), x); }
fn log10_float(x: T) -> T {
    return log_edges_T(fma(T(nearest_power_T(x)), T(0.3010299956639812), rest_of_log_T(x) * T(0.4342944819032518)), x);
}
fn log1p_float(x: T) -> T {
    return select(log_T(x + T(1)), copysign_T(near_log1p_T(x), x), (x > T(-0.29)) && (x < T(0.41)));
}
// `ln(1 + usual)`, which is `ln(2 size)` where `size` is large.
fn log1p_or_of_double_float(size: T, usual: T) -> T {
    return select(log1p_T(usual), log_T(size) + T(LN_2), size > T(1e18));
}
fn asinh_float(x: T) -> T {
    let size = abs_T(x);
    return copysign_T(log1p_or_of_double_T(size, size + size * (size / (sqrt(size * size + T(1)) + T(1)))), x);
}
fn acosh_float(x: T) -> T {
    let above = x - T(1);
    return select(log1p_or_of_double_T(x, above + sqrt(above * (x + T(1)))), nan_T(), x < T(1));
}
fn atanh_float(x: T) -> T {
    let size = abs_T(x);
    return copysign_T(log1p_T((size + size) / (T(1) - size)) * T(0.5), x);
}

fn pow_float(x: T, y: T) -> T {
    let size = abs_T(x);
    let is_whole = floor(y) == y;
    if (y == T(0) || x == T(1) || (size == T(1) && abs_T(y) == infinity_T())) { return T(1); }
    if (is_nan_T(x) || is_nan_T(y) || (x < T(0) && is_finite_T(x) && !is_whole)) { return nan_T(); }
    // This is right for zeros and infinities, and for results far out of range.
    var result = select(T(0), infinity_T(), (size > T(1)) == (y > T(0)));
    let estimate = abs_T(y * log2_T(size));
    if (is_whole && abs_T(y) <= T(16) && estimate < T(120)) {
        // Multiplying is exact wherever the result can be.
        result = T(1);
        for (var count = i32(abs_T(y)); count > 0; count--) { result *= size; }
        result = select(result, T(1) / result, y < T(0));
    } else if (estimate < T(1200)) {
        // With twelve bits less, the product with the power is exact.
        let high = bitcast<T>(bitcast<U>(y) & ~U(0xfff));
        let power = T(nearest_power_T(size));
        result = split_exp2_T(high * power, fma(y - high, power, y * (rest_of_log_T(size) * T(LOG2_E))));
    }
    return select(result, copysign_T(result, x), is_whole && !(floor(y * T(0.5)) == y * T(0.5)));
}

// The bits of `1 / 2π`, after a word of zeros.
const TURN_BITS = array<u64, 19>(
    0x0000000000000000lu, 0x28be60db9391054alu, 0x7f09d5f47d4d3770lu, 0x36d8a5664f10e410lu, 0x7f9458eaf7aef158lu,
    0x6dc91b8e909374b8lu, 0x01924bba82746487lu, 0x3f877ac72c4a69cflu, 0xba208d7d4baed121lu, 0x3a671c09ad17df90lu,
    0x4e64758e60d4ce7dlu, 0x272117e2ef7e4a0elu, 0xc7fe25fff7816603lu, 0xfbcbc462d6829b47lu, 0xdb4d9fb3c9f2c26dlu,
    0xd3d18fd9a797fa8blu, 0x5d49eeb1faf97c5elu, 0xcf41ce7de294a4balu, 0x9afed7ec47e35742lu,
);
fn turn_bits(first: u32) -> u64 {
    var words = TURN_BITS;
    return (words[first / 64u] << (first % 64u)) | ((words[first / 64u + 1u] >> 1u) >> (63u - first % 64u));
}
// The part of a turn that an angle of a half or more leaves over, in units of `2^-64`.
fn turns_float(size: T) -> u64 {
    let bits = u64(bitcast<U>(size));
    let unit = 1lu << mantissa_bits_T();
    let whole = (bits & (unit - 1lu)) | unit;
    let first = u32(clamp(i32(bits >> mantissa_bits_T()) - exponent_bias_T() - i32(mantissa_bits_T()) + 64, 0, 1040));
    let low = turn_bits(first + 64u);
    let middle = (whole >> 32u) * (low & 0xfffffffflu) >> 32u;
    let cross = (whole & 0xfffffffflu) * (low >> 32u) >> 32u;
    return whole * turn_bits(first) + (whole >> 32u) * (low >> 32u) + middle + cross;
}
fn near_sin_float(x: T) -> T { return fma(polynomial_sin_T(x * x) * (x * x), x, x); }
fn sin_of_turns_float(turns: u64) -> T {
    let near = near_sin_T(T(i64(turns << 1u)) * T(PI * 0x1p-64));
    return select(near, neg_T(near), (turns + (1lu << 62u)) >> 63u == 1lu);
}
fn sin_float(x: T) -> T {
    let of_size = select(sin_of_turns_T(turns_T(abs_T(x))), near_sin_T(abs_T(x)), abs_T(x) < T(1));
    return select(nan_T(), select(of_size, neg_T(of_size), has_sign_T(x)), is_finite_T(x));
}
fn cos_float(x: T) -> T {
    let of_half = near_sin_T(x * T(0.5));
    let far = sin_of_turns_T(turns_T(abs_T(x)) + (1lu << 62u));
    return select(nan_T(), select(far, T(1) - T(2) * of_half * of_half, abs_T(x) < T(1)), is_finite_T(x));
}
fn tan_float(x: T) -> T { return sin_T(x) / cos_T(x); }

// The angle of a point in the first quadrant, other than the origin and the corner at infinity.
fn angle_float(rise: T, base: T) -> T {
    let slope = select(rise / base, base / rise, base < rise);
    let shallow = fma(polynomial_atan_T(slope * slope) * (slope * slope), slope, slope);
    return select(shallow, T(PI / 2) - shallow, base < rise);
}
// The angle in the second quadrant instead, where `x` is negative.
fn mirrored_float(angle: T, x: T) -> T { return select(angle, T(PI) - angle, has_sign_T(x)); }
fn other_leg_float(x: T) -> T { return sqrt((T(1) - x) * (T(1) + x)); }
fn atan_float(x: T) -> T { return copysign_T(angle_T(abs_T(x), T(1)), x); }
fn asin_float(x: T) -> T { return copysign_T(angle_T(abs_T(x), other_leg_T(x)), x); }
fn acos_float(x: T) -> T { return mirrored_T(angle_T(other_leg_T(x), abs_T(x)), x); }
fn atan2_float(y: T, x: T) -> T {
    let diagonal = select(T(PI / 4), T(0), y == T(0));
    return copysign_T(mirrored_T(select(angle_T(abs_T(y), abs_T(x)), diagonal, abs_T(y) == abs_T(x)), x), y);
}
