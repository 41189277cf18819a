//! The operations on single elements, as one table.

use crate::dtype::{self, DType};
use crate::number::Number::{self, Float, Integer};

/// Which operands an operation takes and what it gives. All operands share one dtype unless a rule says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TypeRule {
    /// Any dtype, giving the same.
    Any,
    /// Integers and floats, giving the same.
    Numeric,
    /// Floats, giving the same. Other dtypes are cast to `f32` first.
    Float,
    /// Booleans and integers, giving the same.
    Bits,
    /// Integers, giving the same.
    Integer,
    /// Any dtype, giving `Bool`.
    Comparison,
    /// The operation's own comment says.
    Special,
}

macro_rules! scalar_ops {
    ($($(#[$doc:meta])* $op:ident $name:literal $rule:ident |$($operand:ident),*| $formula:expr;)*) => {
        /// An operation on single elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum ScalarOp {
            $(#[doc = concat!("`", $name, "`.")] $(#[$doc])* $op,)*
        }

        impl ScalarOp {
            /// The name that users know it by.
            #[inline]
            pub fn name(self) -> &'static str {
                match self { $(Self::$op => $name,)* }
            }

            /// Which operands it takes.
            #[inline]
            pub fn rule(self) -> TypeRule {
                match self { $(Self::$op => TypeRule::$rule,)* }
            }

            /// The reference result, before it is rounded or wrapped to its dtype.
            #[inline]
            pub fn formula(self, operands: &[Number]) -> Number {
                match (self, operands) {
                    $((Self::$op, &[$($operand),*]) => $formula,)*
                    _ => unreachable!("{} was given {} operands", self.name(), operands.len()),
                }
            }
        }
    };
}

scalar_ops! {
    /// Takes any dtype to the node's own.
    Cast "cast" Special |x| x;
    Neg "neg" Numeric |x| either(x, x, |x, _| -x, |x, _| -x);
    Abs "abs" Numeric |x| either(x, x, |x, _| x.abs(), |x, _| x.abs());
    Floor "floor" Numeric |x| either(x, x, |x, _| x, |x, _| x.floor());
    Ceil "ceil" Numeric |x| either(x, x, |x, _| x, |x, _| x.ceil());
    Trunc "trunc" Numeric |x| either(x, x, |x, _| x, |x, _| x.trunc());
    /// A half goes to the even neighbour.
    Round "round" Numeric |x| either(x, x, |x, _| x, |x, _| x.round_ties_even());
    Sqrt "sqrt" Float |x| Float(x.float().sqrt());
    Exp "exp" Float |x| Float(x.float().exp());
    Exp2 "exp2" Float |x| Float(x.float().exp2());
    Expm1 "expm1" Float |x| Float(x.float().exp_m1());
    Log "log" Float |x| Float(x.float().ln());
    Log2 "log2" Float |x| Float(x.float().log2());
    Log10 "log10" Float |x| Float(x.float().log10());
    Log1p "log1p" Float |x| Float(x.float().ln_1p());
    Sin "sin" Float |x| Float(x.float().sin());
    Cos "cos" Float |x| Float(x.float().cos());
    Tan "tan" Float |x| Float(x.float().tan());
    Asin "asin" Float |x| Float(x.float().asin());
    Acos "acos" Float |x| Float(x.float().acos());
    Atan "atan" Float |x| Float(x.float().atan());
    Sinh "sinh" Float |x| Float(x.float().sinh());
    Cosh "cosh" Float |x| Float(x.float().cosh());
    Tanh "tanh" Float |x| Float(x.float().tanh());
    Asinh "asinh" Float |x| Float(libm::asinh(x.float()));
    Acosh "acosh" Float |x| Float(if x.float() < 1.0 { f64::NAN } else { libm::acosh(x.float()) });
    Atanh "atanh" Float |x| Float(libm::atanh(x.float()));
    Erf "erf" Float |x| Float(libm::erf(x.float()));
    Sigmoid "sigmoid" Float |x| Float(x.float().min(0.0).exp() / (1.0 + (-x.float().abs()).exp()));
    Relu "relu" Numeric |x| if x.float() < 0.0 { either(x, x, |_, _| 0, |_, _| 0.0) } else { x };
    Add "add" Any |x, y| either(x, y, |x, y| x + y, |x, y| x + y);
    Sub "sub" Numeric |x, y| either(x, y, |x, y| x - y, |x, y| x - y);
    Mul "mul" Any |x, y| either(x, y, i128::wrapping_mul, |x, y| x * y);
    Div "div" Float |x, y| Float(x.float() / y.float());
    /// Has the divisor's sign. An integer remainder by zero is 0.
    Rem "remainder" Numeric |x, y| either(x, y, integer_remainder, float_remainder);
    /// Has the dividend's sign. An integer remainder by zero is 0.
    Fmod "fmod" Numeric |x, y| either(x, y, |x, y| x.checked_rem(y).unwrap_or(0), |x, y| x % y);
    /// The quotient that goes with `Rem`. That of an integer by zero is 0.
    FloorDiv "floor_div" Numeric |x, y| either(x, y, integer_quotient, float_quotient);
    Atan2 "atan2" Float |y, x| Float(y.float().atan2(x.float()));
    CopySign "copysign" Float |x, y| Float(x.float().copysign(y.float()));
    /// An integer to a negative power is the integer part of the true value.
    Pow "pow" Numeric |x, y| either(x, y, integer_power, f64::powf);
    /// NaN if either is.
    Max "maximum" Any |x, y| if x > y || x.is_nan() { x } else { y };
    /// NaN if either is.
    Min "minimum" Any |x, y| if x < y || x.is_nan() { x } else { y };
    And "and" Bits |x, y| Integer(x.integer() & y.integer());
    Or "or" Bits |x, y| Integer(x.integer() | y.integer());
    Xor "xor" Bits |x, y| Integer(x.integer() ^ y.integer());
    /// A negative count is as one too large, which shifts every bit out.
    ShiftLeft "shl" Integer |x, count| Integer(x.integer() << shift(count));
    /// Copies the sign in. A negative count is as one too large.
    ShiftRight "shr" Integer |x, count| Integer(x.integer() >> shift(count));
    Lt "lt" Comparison |x, y| (x < y).into();
    Le "le" Comparison |x, y| (x <= y).into();
    Eq "eq" Comparison |x, y| (x == y).into();
    Ne "ne" Comparison |x, y| (x != y).into();
    /// Takes a `Bool` and two values of the node's dtype.
    Select "select" Special |condition, x, y| if condition.integer() != 0 { x } else { y };
    /// Rounds once. Only the compiler makes it.
    MulAdd "mul_add" Float |x, y, z| Float(x.float().mul_add(y.float(), z.float()));
    /// Takes a counter and the two halves of a key, all `u32`, and gives 32 random bits.
    Random "random" Special |counter, low, high| {
        Integer(threefry([counter.integer() as u32, 0], [low.integer() as u32, high.integer() as u32])[0].into())
    };
}

impl ScalarOp {
    /// Roughly how many simple instructions it is worth.
    pub fn cost(self) -> u32 {
        use ScalarOp::*;
        match self {
            Div | Sqrt => 6,
            CopySign | MulAdd => 1,
            Rem | Fmod | FloorDiv => 20,
            Pow | Random => 100,
            _ if self.rule() == TypeRule::Float => 20,
            _ => 1,
        }
    }
}

fn either(x: Number, y: Number, integer: fn(i128, i128) -> i128, float: fn(f64, f64) -> f64) -> Number {
    match (x, y) {
        (Integer(x), Integer(y)) => Integer(integer(x, y)),
        _ => Float(float(x.float(), y.float())),
    }
}

/// The remainder with the divisor's sign, or 0 for a divisor of 0.
fn integer_remainder(dividend: i128, divisor: i128) -> i128 {
    let remainder = dividend.checked_rem(divisor).unwrap_or(0);
    if remainder != 0 && (remainder < 0) != (divisor < 0) { remainder + divisor } else { remainder }
}

/// The remainder with the divisor's sign.
fn float_remainder(dividend: f64, divisor: f64) -> f64 {
    let remainder = dividend % divisor;
    if remainder != 0.0 && (remainder < 0.0) != (divisor < 0.0) { remainder + divisor } else { remainder }
}

fn integer_quotient(dividend: i128, divisor: i128) -> i128 {
    (dividend - integer_remainder(dividend, divisor)).checked_div(divisor).unwrap_or(0)
}

/// Flooring the rounded quotient would be wrong just below a whole number.
fn float_quotient(dividend: f64, divisor: f64) -> f64 {
    let remainder = dividend % divisor;
    let steps_down = remainder != 0.0 && (remainder < 0.0) != (divisor < 0.0);
    let whole = ((dividend - remainder) / divisor).round() - f64::from(steps_down);
    if divisor == 0.0 { dividend / divisor } else { whole.copysign(dividend / divisor) }
}

fn shift(count: Number) -> u32 {
    count.integer().cast_unsigned().min(64) as u32
}

/// A power that wraps.
fn integer_power(base: i128, exponent: i128) -> i128 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    let (mut result, mut square, mut remaining) = (1i128, base, exponent.unsigned_abs());
    while remaining > 0 {
        if remaining & 1 == 1 {
            result = result.wrapping_mul(square);
        }
        (square, remaining) = (square.wrapping_mul(square), remaining >> 1);
    }
    result
}

/// The rotation in each of Threefry-2x32's rounds, which repeat after eight.
pub const THREEFRY_ROTATIONS: [u32; 8] = [13, 15, 26, 6, 17, 29, 16, 24];
/// The constant from which Threefry makes the third word of its key.
pub const THREEFRY_PARITY: u32 = 0x1BD1_1BDA;

/// The Threefry-2x32 block function with 20 rounds.
pub fn threefry(counter: [u32; 2], key: [u32; 2]) -> [u32; 2] {
    let key = [key[0], key[1], key[0] ^ key[1] ^ THREEFRY_PARITY];
    let [mut x, mut y] = [counter[0].wrapping_add(key[0]), counter[1].wrapping_add(key[1])];
    for group in 1..=5 {
        for &rotation in &THREEFRY_ROTATIONS[(group - 1) % 2 * 4..][..4] {
            x = x.wrapping_add(y);
            y = y.rotate_left(rotation) ^ x;
        }
        x = x.wrapping_add(key[group % 3]);
        y = y.wrapping_add(key[(group + 1) % 3]).wrapping_add(group as u32);
    }
    [x, y]
}

/// How a reduction combines its elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ReduceOp {
    /// The sum.
    Sum,
    /// The product.
    Prod,
    /// The greatest, or NaN if there is one.
    Max,
    /// The least, or NaN if there is one.
    Min,
    /// The position of the first greatest, or of the first NaN.
    ArgMax,
    /// The position of the first least, or of the first NaN.
    ArgMin,
}

impl ReduceOp {
    /// The name that users know it by.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Prod => "prod",
            Self::Max => "max",
            Self::Min => "min",
            Self::ArgMax => "argmax",
            Self::ArgMin => "argmin",
        }
    }

    /// Whether the result is a position and not a value.
    pub fn gives_position(self) -> bool {
        matches!(self, Self::ArgMax | Self::ArgMin)
    }

    /// The reduction that gives the value at this one's position. Others give themselves.
    pub fn of_values(self) -> Self {
        match self {
            Self::ArgMax => Self::Max,
            Self::ArgMin => Self::Min,
            other => other,
        }
    }

    /// The operation that joins two partial values.
    pub fn combiner(self) -> ScalarOp {
        match self {
            Self::Sum => ScalarOp::Add,
            Self::Prod => ScalarOp::Mul,
            Self::Max | Self::ArgMax => ScalarOp::Max,
            Self::Min | Self::ArgMin => ScalarOp::Min,
        }
    }

    /// The value that changes no result.
    pub fn identity(self, dtype: DType) -> Number {
        match (self.of_values(), dtype.is_float()) {
            (Self::Max, true) => Float(f64::NEG_INFINITY),
            (Self::Min, true) => Float(f64::INFINITY),
            (Self::Max, false) => Integer(dtype::integer_range(dtype).0),
            (Self::Min, false) => Integer(dtype::integer_range(dtype).1),
            (op, _) => Integer((op == Self::Prod).into()).cast(dtype),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threefry_gives_its_published_answers() {
        assert_eq!(threefry([0, 0], [0, 0]), [0x6b20_0159, 0x99ba_4efe]);
        assert_eq!(threefry([u32::MAX; 2], [u32::MAX; 2]), [0x1cb9_96fc, 0xbb00_2be7]);
    }
}
