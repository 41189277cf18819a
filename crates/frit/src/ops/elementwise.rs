//! Operations on each element: promotion, broadcasting, and the primitives.

use frit_ir::dtype::is_half;
use frit_ir::graph::Op;
use frit_ir::scalar::TypeRule;
use frit_ir::{DType, Result, ScalarOp, Shape};
use smallvec::SmallVec;

use super::view::broadcast_with;
use crate::arguments::Argument;
use crate::arguments::sealed::Operand as _;
use crate::node::{Content, Input, Inputs, Type};
use crate::record::{node_of, record, require};
use crate::{Operand, Tensor};

/// Applies `op` to operands that already have the dtypes it takes.
#[inline]
pub(super) fn map<const N: usize>(op: ScalarOp, operands: [Result<Input>; N], dtype: DType) -> Result<Tensor> {
    let (mut inputs, mut shape) = (Inputs::new(), Shape::new());
    for operand in operands {
        let operand = operand?;
        if let Input::Value(value) = &operand {
            broadcast_with(&mut shape, value.shape())?;
        }
        inputs.push(operand);
    }
    node_of(Some(Op::Map(op)), Content::Pending(inputs), SmallVec::from_buf([Type { dtype, shape }]))
}

/// Promotes the operands to the dtype that `op` works in, and applies it.
pub(super) fn promoted<const N: usize>(op: ScalarOp, arguments: [Argument; N]) -> Result<Tensor> {
    use ScalarOp::*;
    let mut dtype = Argument::common_dtype(&arguments)?;
    match op.rule() {
        TypeRule::Float if !dtype.is_float() => dtype = DType::F32,
        TypeRule::Numeric => require!(dtype != DType::Bool, DType, "does not take bool: use `to_dtype` first"),
        TypeRule::Bits => require!(!dtype.is_float(), DType, "takes bool and integers, not {dtype}"),
        TypeRule::Comparison => {
            // A number beyond the dtype's range still has a right answer.
            let fits = |&dtype: &DType| arguments.iter().all(|argument| argument.fits(dtype));
            let wider = if dtype == DType::U64 { DType::F64 } else { DType::I64 };
            let dtype = [dtype, wider].into_iter().find(fits).unwrap_or(DType::F64);
            return map(op, arguments.map(|argument| argument.wrapped(dtype)), DType::Bool);
        }
        _ => {}
    }
    // A number keeps the precision of `f32` against a half.
    if is_half(dtype) && matches!(op, Add | Sub | Mul | Div | Pow) && arguments.iter().any(Argument::is_number) {
        return Ok(map(op, arguments.map(|argument| argument.wrapped(DType::F32)), DType::F32)?.to_dtype(dtype));
    }
    let wraps = matches!(op, Add | Sub | Mul | And | Or | Xor);
    map(op, arguments.map(|argument| if wraps { argument.wrapped(dtype) } else { argument.exactly(dtype) }), dtype)
}

macro_rules! unary {
    ($($(#[$doc:meta])* $name:ident $op:ident;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(&self) -> Self {
            record(stringify!($name), || promoted(ScalarOp::$op, [self.argument()]))
        }
    )*};
}

macro_rules! binary {
    ($($(#[$doc:meta])* $name:ident $op:ident($($operand:literal),*);)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(&self, other: impl Operand) -> Self {
            let operands = [self.argument(), other.argument()];
            record(stringify!($name), || promoted(ScalarOp::$op, [$(operands[$operand].clone()),*]))
        }
    )*};
}

impl Tensor {
    unary! {
        /// The absolute value.
        abs Abs;
        /// The greatest whole number that is not greater.
        floor Floor;
        /// The square root. Like the other functions of real numbers, it makes integers `f32`.
        sqrt Sqrt;
        /// `e` to the power of each element.
        exp Exp;
        /// The natural logarithm.
        log Log;
        /// The sine.
        sin Sin;
        /// The cosine.
        cos Cos;
        /// The hyperbolic tangent.
        tanh Tanh;
        /// The error function.
        erf Erf;
    }

    binary! {
        /// The greater of each pair, and NaN where either is.
        maximum Max(0, 1);
        /// The lesser of each pair, and NaN where either is.
        minimum Min(0, 1);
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

    /// Converts each element. Integers wrap, and floats saturate on the way to an integer, with NaN as 0.
    #[track_caller]
    pub fn to_dtype(&self, dtype: DType) -> Self {
        record("to_dtype", || {
            if self.dtype()? == dtype {
                Ok(self.clone())
            } else {
                map(ScalarOp::Cast, [self.0.clone().map(Input::Value)], dtype)
            }
        })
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

    /// Each element limited to the range from `least` to `greatest`. NaN stays NaN.
    #[track_caller]
    pub fn clamp(&self, least: impl Operand, greatest: impl Operand) -> Self {
        record("clamp", || Ok(self.maximum(least).minimum(greatest)))
    }

    /// Each element times itself.
    #[track_caller]
    pub fn square(&self) -> Self {
        record("square", || Ok(self * self))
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
            let arguments = [self.argument(), exponent.argument()];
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
                1.5 => base().sqrt() * base(),
                -1.5 => (base().sqrt() * base()).recip(),
                _ => return promoted(ScalarOp::Pow, arguments),
            };
            Ok(power.to_dtype(dtype))
        })
    }

    /// Computes a composite in at least `f32`, and rounds once at the end. Integers become `f32`.
    pub(super) fn in_float(&self, body: impl FnOnce(&Self) -> Self) -> Result<Self> {
        let dtype = Some(self.dtype()?).filter(|dtype| dtype.is_float()).unwrap_or(DType::F32);
        Ok(body(&self.to_dtype(widened(dtype))).to_dtype(dtype))
    }
}

/// The dtype in which a chain of operations on `dtype` is computed.
pub(super) fn widened(dtype: DType) -> DType {
    if is_half(dtype) { DType::F32 } else { dtype }
}
