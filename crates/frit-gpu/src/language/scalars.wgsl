// The scalar operations that both dialects share. `link.rs` says how one function stands for several.

// For positions, which are never negative here.
fn quotient(x: Index, y: Index) -> Index { return Index(Count(x) / Count(y)); }
fn modulo(x: Index, y: Index) -> Index { return Index(Count(x) % Count(y)); }

// From the bits of an element, above which there may be others.
fn decode_bool(low: u32, high: u32) -> u32 { return min(low & 0xffu, 1u); }
fn decode_u8(low: u32, high: u32) -> u32 { return low & 0xffu; }
fn decode_u16(low: u32, high: u32) -> u32 { return low & 0xffffu; }
fn decode_u32(low: u32, high: u32) -> u32 { return low; }
fn decode_u64(low: u32, high: u32) -> u64 { return (u64(high) << 32u) | u64(low); }
fn decode_i8(low: u32, high: u32) -> i32 { return i32(low << 24u) >> 24u; }
fn decode_i16(low: u32, high: u32) -> i32 { return i32(low << 16u) >> 16u; }
fn decode_i32(low: u32, high: u32) -> i32 { return i32(low); }
fn decode_i64(low: u32, high: u32) -> i64 { return i64(decode_u64(low, high)); }
fn decode_f16(low: u32, high: u32) -> f32 { return widen_f16(low & 0xffffu); }
fn decode_bf16(low: u32, high: u32) -> f32 { return bitcast<f32>(low << 16u); }
fn decode_f32(low: u32, high: u32) -> f32 { return bitcast<f32>(low); }
fn decode_f64(low: u32, high: u32) -> f64 { return bitcast<f64>(decode_u64(low, high)); }

// The low word of an element's bits.
fn encode_bool(x: u32) -> u32 { return x; }
fn encode_u8(x: u32) -> u32 { return x; }
fn encode_u16(x: u32) -> u32 { return x; }
fn encode_i8(x: i32) -> u32 { return u32(x) & 0xffu; }
fn encode_i16(x: i32) -> u32 { return u32(x) & 0xffffu; }
fn encode_f16(x: f32) -> u32 { return narrow_f16(x); }
fn encode_bf16(x: f32) -> u32 { return bitcast<u32>(x) >> 16u; }
fn encode_float(x: T) -> u32 { return u32(bitcast<U>(x)); }
fn encode_integer(x: T) -> u32 { return u32(U(x)); }

fn fit_bool(x: u32) -> u32 { return min(x, 1u); }
fn fit_u8(x: u32) -> u32 { return x & 0xffu; }
fn fit_u16(x: u32) -> u32 { return x & 0xffffu; }
fn fit_i8(x: i32) -> i32 { return decode_i8(u32(x), 0u); }
fn fit_i16(x: i32) -> i32 { return decode_i16(u32(x), 0u); }
fn fit_f16(x: f32) -> f32 { return widen_f16(narrow_f16(x)); }
// To nearest, ties to even. The carry could turn a NaN into a number.
fn fit_bf16(x: f32) -> f32 {
    let bits = bitcast<u32>(x);
    return bitcast<f32>(select(bits + 0x7fffu + ((bits >> 16u) & 1u), bits | 0x400000u, is_nan_f32(x)) & 0xffff0000u);
}

fn infinity_f32() -> f32 { return decode_f32(0x7f800000u, 0u); }
fn infinity_f64() -> f64 { return decode_f64(0u, 0x7ff00000u); }
fn sign_bit_T() -> U { return U(1) << (WIDTH - 1u); }
fn has_sign_float(x: T) -> bool { return bitcast<U>(x) >= sign_bit_T(); }
fn is_nan_integer(x: T) -> bool { return false; }

// Through unsigned types, since C++ lets a signed overflow be anything.
fn neg_integer(x: T) -> T { return T(U(0) - U(x)); }
fn add_integer(x: T, y: T) -> T { return T(U(x) + U(y)); }
fn sub_integer(x: T, y: T) -> T { return T(U(x) - U(y)); }
fn mul_integer(x: T, y: T) -> T { return T(U(x) * U(y)); }
fn abs_integer(x: T) -> T { return select(x, neg_T(x), x < T(0)); }
fn floor_integer(x: T) -> T { return x; }
fn ceil_integer(x: T) -> T { return x; }
fn trunc_integer(x: T) -> T { return x; }
fn round_integer(x: T) -> T { return x; }
fn and_integer(x: T, y: T) -> T { return x & y; }
fn or_integer(x: T, y: T) -> T { return x | y; }
fn xor_integer(x: T, y: T) -> T { return x ^ y; }
fn shl_integer(x: T, count: T) -> T { return select(T(0), T(U(x) << (u32(U(count)) % WIDTH)), U(count) < U(WIDTH)); }
fn shr_unsigned(x: T, count: T) -> T { return select(T(0), x >> (u32(count) % WIDTH), count < T(WIDTH)); }
fn shr_signed(x: T, count: T) -> T { return x >> u32(min(U(count), U(WIDTH - 1u))); }

fn fmod_unsigned(x: T, y: T) -> T { return x % max(y, T(1)); }
fn fmod_signed(x: T, y: T) -> T {
    let size = T(U(abs_T(x)) % max(U(abs_T(y)), U(1)));
    return select(size, neg_T(size), x < T(0));
}
fn floor_div_unsigned(x: T, y: T) -> T { return select(x / max(y, T(1)), T(0), y == T(0)); }
fn floor_div_signed(x: T, y: T) -> T {
    let size = T(U(abs_T(x)) / max(U(abs_T(y)), U(1)));
    let whole = select(size, sub_T(neg_T(size), T(fmod_T(x, y) != T(0))), (x ^ y) < T(0));
    return select(whole, T(0), y == T(0));
}
fn pow_integer(x: T, y: T) -> T {
    var result = T(y >= T(0) || abs_T(x) == T(1));
    var square = x;
    for (var rest = U(abs_T(y)); rest != U(0); rest = rest >> 1u) {
        if ((rest & U(1)) != U(0)) { result = mul_T(result, square); }
        square = mul_T(square, square);
    }
    return result;
}

fn add_float(x: T, y: T) -> T { return x + y; }
fn sub_float(x: T, y: T) -> T { return x - y; }
fn mul_float(x: T, y: T) -> T { return x * y; }
fn div_float(x: T, y: T) -> T { return x / y; }
fn mul_add_float(x: T, y: T, z: T) -> T { return fma(x, y, z); }
fn sqrt_float(x: T) -> T { return sqrt(x); }
fn floor_float(x: T) -> T { return floor(x); }
fn ceil_float(x: T) -> T { return ceil(x); }
fn trunc_float(x: T) -> T { return trunc(x); }
fn neg_float(x: T) -> T { return bitcast<T>(bitcast<U>(x) ^ sign_bit_T()); }
fn abs_float(x: T) -> T { return bitcast<T>(bitcast<U>(x) & ~sign_bit_T()); }
// Not by masking both, which the software driver of Mesa 22 gets wrong on AVX-512.
fn copysign_float(x: T, y: T) -> T { return select(x, neg_T(x), has_sign_T(x) != has_sign_T(y)); }
// From the exponential that cannot overflow, so that the least results are not zero.
fn sigmoid_float(x: T) -> T {
    let small = exp_T(neg_T(abs_T(x)));
    return select(T(1), small, x < T(0)) / (small + T(1));
}
// Flooring the rounded quotient would be wrong just below a whole number.
fn floor_div_float(x: T, y: T) -> T {
    let rest = fmod_T(x, y);
    let whole = round_T((x - rest) / y) - T(steps_down_T(rest, y));
    return select(copysign_T(whole, x / y), x / y, y == T(0));
}

fn steps_down_T(rest: T, y: T) -> bool { return !(rest == T(0)) && ((rest < T(0)) != (y < T(0))); }
fn remainder_T(x: T, y: T) -> T {
    let rest = fmod_T(x, y);
    return select(rest, add_T(rest, y), steps_down_T(rest, y));
}
fn relu_T(x: T) -> T { return select(x, T(0), x < T(0)); }
fn maximum_T(x: T, y: T) -> T { return select(y, x, (x > y) || is_nan_T(x)); }
fn minimum_T(x: T, y: T) -> T { return select(y, x, (x < y) || is_nan_T(x)); }
fn lt_T(x: T, y: T) -> u32 { return u32(x < y); }
fn le_T(x: T, y: T) -> u32 { return u32(x <= y); }
fn eq_T(x: T, y: T) -> u32 { return u32(x == y); }
fn ne_T(x: T, y: T) -> u32 { return 1u - eq_T(x, y); }
fn select_T(condition: u32, x: T, y: T) -> T { return select(y, x, condition != 0u); }

// Whether a value at a position takes the place of the best so far.
fn ties_T(x: T, best: T) -> bool { return x == best || (is_nan_T(x) && is_nan_T(best)); }
fn argmax_T(x: T, at: i64, best: T, best_at: i64) -> bool {
    return select((x > best) || is_nan_T(x), (at < best_at), ties_T(x, best));
}
fn argmin_T(x: T, at: i64, best: T, best_at: i64) -> bool {
    return select((x < best) || is_nan_T(x), (at < best_at), ties_T(x, best));
}

// The first word of Threefry-2x32.
fn random_u32(counter: u32, low: u32, high: u32) -> u32 {
    let parity = low ^ high ^ 0x1bd11bdau;
    var pair = array<u32, 2>();
    pair[0] = counter + low;
    pair[1] = high;
    pair = mix_words(pair, 13u, 15u, 26u, 6u, high, parity + 1u);
    pair = mix_words(pair, 17u, 29u, 16u, 24u, parity, low + 2u);
    pair = mix_words(pair, 13u, 15u, 26u, 6u, low, high + 3u);
    pair = mix_words(pair, 17u, 29u, 16u, 24u, high, parity + 4u);
    return mix_words(pair, 13u, 15u, 26u, 6u, parity, low + 5u)[0];
}
fn mix_words(words: array<u32, 2>, a: u32, b: u32, c: u32, d: u32, low: u32, high: u32) -> array<u32, 2> {
    var pair = mix_once(mix_once(mix_once(mix_once(words, a), b), c), d);
    pair[0] += low;
    pair[1] += high;
    return pair;
}
fn mix_once(words: array<u32, 2>, rotation: u32) -> array<u32, 2> {
    var pair = words;
    pair[0] += pair[1];
    pair[1] = ((pair[1] << rotation) | (pair[1] >> (32u - rotation))) ^ pair[0];
    return pair;
}
