//! Comparing elements, and choosing between them.

use frit_ir::{DType, Number, Result, ScalarOp};

use super::elementwise::{binary, map, promoted, widened};
use crate::arguments::Argument;
use crate::arguments::sealed::Operand as _;
use crate::record::{named, record, require};
use crate::{Operand, Tensor};

macro_rules! logical {
    ($($(#[$doc:meta])* $name:ident $symbol:tt;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(&self, other: impl Operand) -> Self {
            record(stringify!($name), || Ok(self.to_dtype(DType::Bool) $symbol other.argument().cast(DType::Bool)))
        }
    )*};
}

/// # Comparing and choosing
///
/// Questions are answered in `bool`.
impl Tensor {
    binary! {
        /// Where `self < other`.
        lt Lt(0, 1);
        /// Where `self <= other`.
        le Le(0, 1);
        /// Where `self > other`.
        gt Lt(1, 0);
        /// Where `self >= other`.
        ge Le(1, 0);
        /// Where `self == other`.
        eq Eq(0, 1);
        /// Where `self != other`.
        ne Ne(0, 1);
    }

    logical! {
        /// Where neither is zero. Unlike `&`, it takes every dtype.
        logical_and &;
        /// Where either is not zero.
        logical_or |;
        /// Where exactly one is not zero.
        logical_xor ^;
    }

    /// Where it is zero.
    #[track_caller]
    pub fn logical_not(&self) -> Self {
        record("logical_not", || Ok(!self.to_dtype(DType::Bool)))
    }

    /// Where it is NaN.
    #[track_caller]
    pub fn isnan(&self) -> Self {
        record("isnan", || Ok(self.ne(self)))
    }

    /// Where it is infinite, with either sign.
    #[track_caller]
    pub fn isinf(&self) -> Self {
        record("isinf", || Ok(self.copysign(1).eq(f64::INFINITY)))
    }

    /// Where it is positive infinity.
    #[track_caller]
    pub fn isposinf(&self) -> Self {
        record("isposinf", || Ok(self.eq(f64::INFINITY)))
    }

    /// Where it is negative infinity.
    #[track_caller]
    pub fn isneginf(&self) -> Self {
        record("isneginf", || Ok(self.eq(f64::NEG_INFINITY)))
    }

    /// Where it is neither infinite nor NaN.
    #[track_caller]
    pub fn isfinite(&self) -> Self {
        record("isfinite", || Ok(self.copysign(1).lt(f64::INFINITY)))
    }

    /// Where it is negative or -0.
    #[track_caller]
    pub fn signbit(&self) -> Self {
        record("signbit", || Ok(promoted(ScalarOp::CopySign, [1.argument(), self.argument()])?.lt(0)))
    }

    /// Where `self` is within `1e-8 + 1e-5 * |other|` of `other`. NaN is close to nothing.
    #[track_caller]
    pub fn isclose(&self, other: impl Operand) -> Self {
        record("isclose", || Ok(self.isclose_within(other, 1e-5, 1e-8)))
    }

    /// Where `self` is within `absolute + relative * |other|` of `other`.
    #[track_caller]
    pub fn isclose_within(&self, other: impl Operand, relative: f64, absolute: f64) -> Self {
        record("isclose", || {
            let arguments = [self.argument(), other.argument()];
            let dtype = Argument::common_dtype(&arguments)?;
            require!(relative >= 0.0 && absolute >= 0.0, Other, "{relative} and {absolute} are not both tolerances");
            let wide = if dtype.is_float() { widened(dtype) } else { DType::F64 };
            let [x, y] = arguments.map(|argument| argument.cast(dtype).to_dtype(wide));
            let distance = (&x - &y).abs();
            Ok(x.eq(&y) | (distance.isfinite() & distance.le(y.abs() * relative + absolute)))
        })
    }

    /// Whether [`isclose`](Self::isclose) holds everywhere.
    ///
    /// ```
    /// use frit::prelude::*;
    ///
    /// let x = Tensor::linspace(1.0, 2.0, 5);
    /// assert!(x.log().exp().allclose(&x)?);
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn allclose(&self, other: impl Operand) -> Result<bool> {
        named("allclose", || self.isclose(other).all(..).item())
    }

    /// Takes `if_true` where this `bool` tensor is true and `if_false` elsewhere. PyTorch calls it `where`.
    #[track_caller]
    pub fn select(&self, if_true: impl Operand, if_false: impl Operand) -> Self {
        record("select", || {
            let arguments = [self.argument(), if_true.argument(), if_false.argument()];
            let dtype = Argument::common_dtype(&arguments).and(Argument::common_dtype(&arguments[1..]))?;
            require!(self.dtype()? == DType::Bool, DType, "the condition must be bool, not {}", self.dtype()?);
            let [condition, if_true, if_false] = arguments;
            map(
                ScalarOp::Select,
                [condition.exactly(DType::Bool), if_true.exactly(dtype), if_false.exactly(dtype)],
                dtype,
            )
        })
    }

    /// `value`, cast to this tensor's dtype, where `mask` is true, and this tensor elsewhere.
    ///
    /// ```
    /// use frit::prelude::*;
    ///
    /// let x = tensor![1.0, -2.0, 3.0];
    /// assert_eq!(x.masked_fill(x.lt(0), 0).to_vec::<f32>()?, [1.0, 0.0, 3.0]);
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn masked_fill(&self, mask: impl Operand, value: impl Operand) -> Self {
        record("masked_fill", || Ok(mask.tensor().select(self.cast_source(value.argument()), self)))
    }

    /// NaN as 0, and each infinity as the finite value that is nearest to it.
    #[track_caller]
    pub fn nan_to_num(&self) -> Self {
        record("nan_to_num", || {
            let dtype = self.dtype()?;
            let greatest = Number::from_bits(Number::Float(f64::INFINITY).to_bits(dtype) - 1, dtype).float();
            Ok(if dtype.is_float() { self.isnan().select(0, self.clamp(-greatest, greatest)) } else { self.clone() })
        })
    }
}
