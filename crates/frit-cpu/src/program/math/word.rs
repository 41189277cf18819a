//! Values that record the arithmetic done on them, so that a formula is written as a formula, once for `f32` and `f64`.

use std::cell::RefCell;
use std::ops;

use frit_ir::{Number, ScalarOp};

use crate::program::LaneOp::*;
use crate::program::{Emit, Id, Lane, LaneOp, Rounding, Routine};
use frit_ir::polynomials::Polynomial;

pub type Recorder<'a> = &'a RefCell<&'a mut dyn Emit>;

/// A float, whose bits may also be read as an integer of its width.
#[derive(Clone, Copy)]
pub struct Word<'a> {
    pub id: Id,
    pub lane: Lane,
    pub emit: Recorder<'a>,
}

/// The outcome of a comparison.
#[derive(Clone, Copy)]
pub struct Mask<'a>(Word<'a>);

/// A word, a number, or bits.
pub trait Operand<'a> {
    fn id(self, beside: Word<'a>) -> Id;
}

impl<'a> Operand<'a> for Word<'a> {
    fn id(self, _: Word<'a>) -> Id {
        self.id
    }
}

impl<'a> Operand<'a> for u64 {
    fn id(self, beside: Word<'a>) -> Id {
        beside.emit.borrow_mut().constant(beside.integer_lane(), self)
    }
}

impl<'a> Operand<'a> for f64 {
    fn id(self, beside: Word<'a>) -> Id {
        beside.bits_of(self).id(beside)
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $kind:ident $op:ident;)*) => {$(
        impl<'a, T: Operand<'a>> ops::$name<T> for Word<'a> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.$kind($op, other)
            }
        }
    )*};
}

operators! {
    Add add float Add; Sub sub float Sub; Mul mul float Mul; Div div float Div;
    BitAnd bitand integer And; BitOr bitor integer Or; BitXor bitxor integer Xor;
}

impl ops::Neg for Word<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self ^ -0.0
    }
}

impl<'a> Word<'a> {
    /// The first for `f32`, and the second for `f64`.
    pub fn by_precision<T>(self, single: T, double: T) -> T {
        if self.lane == Lane::F32 { single } else { double }
    }

    pub fn mantissa_bits(self) -> u8 {
        self.by_precision(23, 52)
    }

    pub fn exponent_bias(self) -> f64 {
        self.by_precision(127.0, 1023.0)
    }

    /// The least number whose last bit is worth 1.
    pub fn first_whole(self) -> f64 {
        (1u64 << self.mantissa_bits()) as f64
    }

    /// Adding this rounds a small float to a whole number, which is then in the low bits of the sum.
    pub fn rounder(self) -> f64 {
        1.5 * self.first_whole()
    }

    /// A constant that is given as a sum of `f64`s, as a sum of as many numbers of this precision.
    pub fn parts<const N: usize>(self, mut exact: [f64; N]) -> [f64; N] {
        if self.lane == Lane::F64 {
            return exact;
        }
        [(); N].map(|()| {
            let part = f64::from(exact.iter().sum::<f64>() as f32);
            exact[0] -= part;
            part
        })
    }

    pub fn bits_of(self, value: f64) -> u64 {
        Number::Float(value).to_bits(self.lane.dtype())
    }

    fn integer_lane(self) -> Lane {
        self.by_precision(Lane::I32, Lane::I64)
    }

    fn apply(self, op: LaneOp, lane: Lane, operands: &[Id]) -> Self {
        Self { id: self.emit.borrow_mut().apply(op, lane, operands), ..self }
    }

    pub fn literal(self, value: f64) -> Self {
        Self { id: value.id(self), ..self }
    }

    fn float(self, op: LaneOp, other: impl Operand<'a>) -> Self {
        self.apply(op, self.lane, &[self.id, other.id(self)])
    }

    pub fn integer(self, op: LaneOp, other: impl Operand<'a>) -> Self {
        self.apply(op, self.integer_lane(), &[self.id, other.id(self)])
    }

    pub fn shift_left(self, by: u8) -> Self {
        self.apply(ShiftLeft(by), self.integer_lane(), &[self.id])
    }

    pub fn shift_right(self, by: u8) -> Self {
        self.apply(ShiftRight(by), self.integer_lane(), &[self.id])
    }

    /// The lowest bit, moved to where the sign is.
    pub fn parity_as_sign(self) -> Self {
        self.shift_left(self.by_precision(31, 63))
    }

    /// 2 to the power of the biased exponent in the low bits.
    pub fn as_exponent(self) -> Self {
        self.shift_left(self.mantissa_bits())
    }

    pub fn convert(self, lane: Lane) -> Self {
        Self { lane, ..self.apply(Convert(lane), self.lane, &[self.id]) }
    }

    pub fn mul_add(self, factor: impl Operand<'a>, term: impl Operand<'a>) -> Self {
        self.apply(MulAdd, self.lane, &[self.id, factor.id(self), term.id(self)])
    }

    pub fn sqrt(self) -> Self {
        self.apply(Sqrt, self.lane, &[self.id])
    }

    pub fn round(self, rounding: Rounding) -> Self {
        self.apply(Round(rounding), self.lane, &[self.id])
    }

    pub fn abs(self) -> Self {
        self & (self.bits_of(-0.0) - 1)
    }

    /// The sign bit alone.
    pub fn sign(self) -> Self {
        self & -0.0
    }

    /// Keeps NaN.
    pub fn at_most(self, limit: f64) -> Self {
        self.literal(limit).float(Min, self)
    }

    /// Keeps NaN.
    pub fn at_least(self, limit: f64) -> Self {
        self.literal(limit).float(Max, self)
    }

    pub fn lt(self, other: impl Operand<'a>) -> Mask<'a> {
        Mask(self.float(Lt, other))
    }

    pub fn eq(self, other: impl Operand<'a>) -> Mask<'a> {
        Mask(self.float(Eq, other))
    }

    pub fn ne(self, other: impl Operand<'a>) -> Mask<'a> {
        Mask(self.float(Ne, other))
    }

    /// True of -0 too.
    pub fn has_sign(self) -> Mask<'a> {
        Mask(self.integer(Lt, 0))
    }

    pub fn polynomial(self, Polynomial { single, double }: &Polynomial) -> Self {
        let coefficients = self.by_precision(single.iter().map(|&it| it.into()).collect(), double.to_vec());
        let highest = self.literal(coefficients[coefficients.len() - 1]);
        coefficients.iter().rev().skip(1).fold(highest, |sum, &coefficient| sum.mul_add(self, coefficient))
    }

    /// `x + x³ p(x²)`.
    pub fn odd_series(self, polynomial: &Polynomial) -> Self {
        let square = self * self;
        (square.polynomial(polynomial) * square).mul_add(self, self)
    }

    /// This, except in the `rare` lanes, where `op` is done one at a time.
    pub fn or_call(self, rare: Mask<'a>, op: ScalarOp, operands: &[Self]) -> Self {
        let dtype = self.lane.dtype();
        let routine = Routine { op, is_binary: operands.len() == 2, from: dtype, to: dtype };
        self.apply(Call(routine), self.lane, &[rare.0.id, self.id, operands[0].id, operands[operands.len() - 1].id])
    }
}

impl<'a> Mask<'a> {
    pub fn select(self, inside: impl Operand<'a>, outside: impl Operand<'a>) -> Word<'a> {
        self.0.apply(Select, self.0.lane, &[self.0.id, inside.id(self.0), outside.id(self.0)])
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0.apply(And, Lane::I32, &[self.0.id, other.0.id]))
    }

    pub fn or(self, other: Self) -> Self {
        Self(self.0.apply(Or, Lane::I32, &[self.0.id, other.0.id]))
    }

    pub fn not(self) -> Self {
        let ones = self.0.emit.borrow_mut().constant(Lane::I32, u32::MAX.into());
        Self(self.0.apply(Xor, Lane::I32, &[self.0.id, ones]))
    }
}
