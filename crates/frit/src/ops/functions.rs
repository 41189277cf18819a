//! The mathematical functions of each element.

use frit_ir::{DType, ScalarOp};

use super::elementwise::{all_in_float, binary, promoted, unary, widened};
use crate::arguments::Argument;
use crate::arguments::sealed::Operand as _;
use crate::record::{record, require};
use crate::{Operand, Tensor};

/// # Functions of each element
///
/// A function of real numbers makes booleans and integers `f32`.
impl Tensor {
    unary! {
        /// The absolute value.
        abs Abs;
        /// The greatest whole number that is not greater.
        floor Floor;
        /// The least whole number that is not less.
        ceil Ceil;
        /// The whole part, which rounds toward zero.
        trunc Trunc;
        /// The nearest whole number. A half goes to the even one, unlike [`f32::round`].
        round Round;
        /// The square root.
        sqrt Sqrt;
        /// `e` to the power of each element.
        exp Exp;
        /// 2 to the power of each element.
        exp2 Exp2;
        /// `exp(x) - 1`, which keeps its precision near 0.
        expm1 Expm1;
        /// The natural logarithm.
        log Log;
        /// The logarithm to base 2.
        log2 Log2;
        /// The logarithm to base 10.
        log10 Log10;
        /// `log(1 + x)`, which keeps its precision near 0.
        log1p Log1p;
        /// The sine.
        sin Sin;
        /// The cosine.
        cos Cos;
        /// The tangent.
        tan Tan;
        /// The inverse sine.
        asin Asin;
        /// The inverse cosine.
        acos Acos;
        /// The inverse tangent.
        atan Atan;
        /// The hyperbolic sine.
        sinh Sinh;
        /// The hyperbolic cosine.
        cosh Cosh;
        /// The hyperbolic tangent.
        tanh Tanh;
        /// The inverse hyperbolic sine.
        asinh Asinh;
        /// The inverse hyperbolic cosine.
        acosh Acosh;
        /// The inverse hyperbolic tangent.
        atanh Atanh;
        /// The error function.
        erf Erf;
    }

    // Between the two zeros `Max` and `Min` choose their second operand, and PyTorch chooses `self`.
    binary! {
        /// The greater of each pair, and NaN where either is.
        maximum Max(1, 0);
        /// The lesser of each pair, and NaN where either is.
        minimum Min(1, 0);
        /// The remainder with the sign of `self`, as Rust's `%` on numbers gives. `%` on tensors has the divisor's sign.
        fmod Fmod(0, 1);
        /// The quotient rounded down, which goes with `%`. An integer divided by zero is 0.
        ///
        /// ```
        /// use frit::prelude::*;
        ///
        /// let x = tensor![-7, 7];
        /// assert_eq!(x.floor_div(2).to_vec::<i64>()?, [-4, 3]);
        /// assert_eq!((&x % 2).to_vec::<i64>()?, [1, 1]);
        /// assert_eq!(x.fmod(2).to_vec::<i64>()?, [-1, 1]);
        /// # frit::Result::Ok(())
        /// ```
        floor_div FloorDiv(0, 1);
        /// The angle of the point whose height is `self`, from -π to π.
        atan2 Atan2(0, 1);
        /// The size of `self` with the sign of `other`.
        copysign CopySign(0, 1);
    }

    /// The quotient rounded toward zero, which goes with [`fmod`](Self::fmod). An integer divided by zero is 0.
    #[track_caller]
    pub fn trunc_div(&self, other: impl Operand) -> Self {
        record("trunc_div", || {
            let other = other.argument();
            if !Argument::common_dtype(&[self.argument(), other.clone()])?.is_float() {
                return Ok((self - self.fmod(&other)).floor_div(other));
            }
            // The quotient's own gradient would make NaN of zero at a divisor of 0.
            (self / &other)
                .trunc()
                .with_gradient([self, &other.tensor()], |[x, y], _, _| Ok([x.zeros_like(), y.zeros_like()]))
        })
    }

    /// What [`trunc`](Self::trunc) leaves over.
    #[track_caller]
    pub fn frac(&self) -> Self {
        record("frac", || Ok(self - self.trunc()))
    }

    /// 1 above zero, -1 below it, and otherwise 0, also for NaN.
    #[track_caller]
    pub fn sign(&self) -> Self {
        record("sign", || {
            let dtype = self.dtype()?;
            let above = self.gt(0).to_dtype(dtype);
            Ok(if dtype.is_signed() { self.lt(0).select(-1, above) } else { above })
        })
    }

    /// Each element limited to the range from `least` to `greatest`. NaN stays NaN.
    #[track_caller]
    pub fn clamp(&self, least: impl Operand, greatest: impl Operand) -> Self {
        record("clamp", || {
            let [least, greatest] = [least.argument(), greatest.argument()];
            let clamped = |x: &Self| x.maximum(&least).minimum(&greatest);
            if !self.requires_grad() || !least.is_number() || !greatest.is_number() {
                return Ok(clamped(self));
            }
            // At a bound that is a number there is no gradient, where `maximum` would give half.
            Ok((self.gt(&least) & self.lt(&greatest)).select(self, clamped(&self.detach())))
        })
    }

    /// The point that is `weight` of the way from `self` to `end`. Weights of 0 and 1 give those exactly.
    #[track_caller]
    pub fn lerp(&self, end: impl Operand, weight: impl Operand) -> Self {
        record("lerp", || {
            all_in_float([self.argument(), end.argument(), weight.argument()], |[start, end, weight]| {
                let is_near = weight.abs().lt(0.5);
                is_near.select(&weight, &weight - 1) * (&end - &start) + is_near.select(start, end)
            })
        })
    }

    /// `sqrt(self² + other²)`, with no overflow on the way.
    #[track_caller]
    pub fn hypot(&self, other: impl Operand) -> Self {
        record("hypot", || {
            all_in_float([self.argument(), other.argument()], |[x, y]| {
                let (long, short) = (x.abs().maximum(y.abs()), x.abs().minimum(y.abs()));
                let length = ((short / long.eq(0).select(1, &long)).square() + 1).sqrt() * long;
                let length = (x.isinf() | y.isinf()).select(f64::INFINITY, length);
                let gradient = |[x, y]: &[Self; 2], z: &Self, g: &Self| Ok([g * x / z, g * y / z]);
                let [x, y] = [x, y].map(|leg| Self::from(length.value().and_then(|it| leg.broadcast_to(it.shape()))));
                length.with_gradient([&x, &y], gradient).into()
            })
        })
    }

    /// `log(exp(self) + exp(other))`, with no overflow on the way.
    #[track_caller]
    pub fn logaddexp(&self, other: impl Operand) -> Self {
        record("logaddexp", || {
            all_in_float([self.argument(), other.argument()], |[x, y]| {
                let (greater, lesser) = (x.lt(&y).select(&y, &x), x.lt(&y).select(&x, &y));
                (x.eq(&y) & x.isinf()).select(0, lesser - &greater).exp().log1p() + greater
            })
        })
    }

    /// Each element times itself.
    #[track_caller]
    pub fn square(&self) -> Self {
        record("square", || Ok(if self.dtype()? == DType::Bool { self.to_dtype(DType::I64) } else { self * self }))
    }

    /// One over each element.
    #[track_caller]
    pub fn recip(&self) -> Self {
        record("recip", || Ok(1.0 / self))
    }

    /// One over the square root.
    #[track_caller]
    pub fn rsqrt(&self) -> Self {
        record("rsqrt", || self.in_float(|x| x.sqrt().recip()))
    }

    /// Each element to the power of `exponent`.
    ///
    /// The numbers ±0.5, ±1, ±1.5, ±2, 3 and 4 are several times faster than other exponents.
    #[track_caller]
    pub fn pow(&self, exponent: impl Operand) -> Self {
        record("pow", || {
            let arguments = [self.argument(), exponent.argument().pinned()];
            let dtype = Argument::common_dtype(&arguments)?;
            let (Argument::Number(exponent, _), false) = (&arguments[1], dtype == DType::Bool) else {
                return promoted(ScalarOp::Pow, arguments);
            };
            let exponent = exponent.float();
            require!(dtype.is_float() || exponent >= 0.0, DType, "integers cannot be raised to a negative power");
            let x = self.to_dtype(widened(dtype));
            // A power of minus infinity is that of infinity, where a square root would be NaN.
            let base = || x.eq(f64::NEG_INFINITY).select(f64::INFINITY, &x);
            let power = match exponent {
                1.0 => x,
                2.0 => x.square(),
                3.0 => x.square() * x,
                4.0 => x.square().square(),
                -1.0 => x.recip(),
                -2.0 => x.square().recip(),
                0.5 => x.sqrt(),
                -0.5 => x.rsqrt(),
                // The product rule would give NaN at 0.
                1.5 => (base().sqrt() * base()).with_gradient([&x], |[x], _, g| Ok([g * x.sqrt() * 1.5]))?,
                -1.5 => (base().sqrt() * base()).recip(),
                _ => return promoted(ScalarOp::Pow, arguments),
            };
            Ok(power.to_dtype(dtype))
        })
    }
}
