// The functions of floats on CUDA, which has them all. Unlike the other texts, this one may hold C++.

fn exp_float(x: T) -> T { return exp(x); }
fn exp2_float(x: T) -> T { return exp2(x); }
fn expm1_float(x: T) -> T { return expm1(x); }
fn log_float(x: T) -> T { return log(x); }
fn log2_float(x: T) -> T { return log2(x); }
fn log10_float(x: T) -> T { return log10(x); }
fn log1p_float(x: T) -> T { return log1p(x); }
fn sin_float(x: T) -> T { return sin(x); }
fn cos_float(x: T) -> T { return cos(x); }
fn tan_float(x: T) -> T { return tan(x); }
fn asin_float(x: T) -> T { return asin(x); }
fn acos_float(x: T) -> T { return acos(x); }
fn atan_float(x: T) -> T { return atan(x); }
fn sinh_float(x: T) -> T { return sinh(x); }
fn cosh_float(x: T) -> T { return cosh(x); }
fn tanh_float(x: T) -> T { return tanh(x); }
fn asinh_float(x: T) -> T { return asinh(x); }
fn acosh_float(x: T) -> T { return acosh(x); }
fn atanh_float(x: T) -> T { return atanh(x); }
fn erf_float(x: T) -> T { return erf(x); }
fn atan2_float(x: T, y: T) -> T { return atan2(x, y); }
fn fmod_float(x: T, y: T) -> T { return fmod(x, y); }
fn pow_float(x: T, y: T) -> T { return pow(x, y); }
// In `f32`, a quotient of over 22 bits could be off by one.
fn floor_div_f32(x: f32, y: f32) -> f32 { return f32(floor_div_f64(x, y)); }
fn opaque_float(x: T) -> T { return x; }
fn round_float(x: T) -> T { return rint(x); }
fn is_nan_float(x: T) -> bool { return x != x; }

fn widen_f16(bits: u32) -> f32 {
    f32 wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(u16(bits)));
    return wide;
}
fn narrow_f16(x: f32) -> u32 {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
