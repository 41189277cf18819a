//! Transcendental functions of `f32`, its remainder, and random bits, written out as lane operations.
//!
//! Each function is within 4 ULP over the whole range. `scripts/fit_polynomials.py` makes the coefficients, which are
//! listed from the lowest power up.

use std::cell::RefCell;
use std::f32::consts::{FRAC_1_PI, LN_2, LOG2_E, PI};
use std::ops;

use frit_ir::scalar::{THREEFRY_PARITY, THREEFRY_ROTATIONS};
use frit_ir::{DType, ScalarOp};

use super::lanes::LaneOp::*;
use super::{Emit, Id, Lane, LaneOp, Routine};

/// `(exp(x) - 1 - x) / x²` within half of `ln 2` from 0.
const EXP: [f32; 5] = [4.9999994e-1, 1.6666521e-1, 4.1668255e-2, 8.368662e-3, 1.3821452e-3];
/// `(ln(1 + x) - x) / x²` from `√½ - 1` to `√2 - 1`.
const LOG: [f32; 8] =
    [-4.999999e-1, 3.3333948e-1, -2.500178e-1, 1.996214e-1, -1.6570202e-1, 1.4917232e-1, -1.4308698e-1, 8.7374546e-2];
/// `(sin(x) - x) / x³` in powers of `x²`, up to a little over `π/2`.
const SIN: [f32; 4] = [-1.6666658e-1, 8.33303e-3, -1.9806842e-4, 2.5994661e-6];
/// `(2^x - 1) / x` within a half from 0.
const EXP2: [f32; 6] = [LN_2, 2.4022649e-1, 5.5503674e-2, 9.618311e-3, 1.3387377e-3, 1.5382232e-4];
/// `log2(1 - erf(x)) / x` up to 4, beyond which `erf` rounds to 1.
const ERF: [f32; 9] = [
    -1.627907,
    -9.1844743e-1,
    -1.4827919e-1,
    2.7640268e-2,
    2.1737601e-4,
    -2.3939116e-3,
    9.093008e-4,
    -1.6950414e-4,
    1.3429592e-5,
];

/// What `LN_2` and `PI` leave over.
const LN_2_REST: f32 = -1.9046542e-9;
const PI_REST: [f32; 2] = [-8.742278e-8, -3.430249e-15];

/// Adding this rounds a small float to a whole number, which is then in the low bits of the sum.
const ROUNDER: f32 = 12_582_912.0;

const SIGN: u32 = 1 << 31;
const MANTISSA_BITS: u8 = 23;

/// A 32-bit value that records the arithmetic done on it, so that the formulas below can be written as formulas.
#[derive(Clone, Copy)]
struct Word<'a> {
    id: Id,
    emit: &'a RefCell<&'a mut dyn Emit>,
}

trait Operand<'a> {
    fn id(self, beside: Word<'a>) -> Id;
}

impl<'a> Operand<'a> for Word<'a> {
    fn id(self, _: Word<'a>) -> Id {
        self.id
    }
}

impl<'a> Operand<'a> for u32 {
    fn id(self, beside: Word<'a>) -> Id {
        beside.emit.borrow_mut().constant(Lane::I32, self.into())
    }
}

impl<'a> Operand<'a> for f32 {
    fn id(self, beside: Word<'a>) -> Id {
        self.to_bits().id(beside)
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident $lane:ident;)*) => {$(
        impl<'a, T: Operand<'a>> ops::$name<T> for Word<'a> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.binary($op, Lane::$lane, other)
            }
        }
    )*};
}

operators! {
    Add add Add F32; Sub sub Sub F32; Mul mul Mul F32; Div div Div F32;
    BitAnd bitand And I32; BitOr bitor Or I32; BitXor bitxor Xor I32;
}

impl<'a> Word<'a> {
    fn apply(self, op: LaneOp, lane: Lane, operands: &[Id]) -> Self {
        Self { id: self.emit.borrow_mut().apply(op, lane, operands), ..self }
    }

    fn literal(self, value: f32) -> Self {
        Self { id: value.id(self), ..self }
    }

    fn binary(self, op: LaneOp, lane: Lane, other: impl Operand<'a>) -> Self {
        self.apply(op, lane, &[self.id, other.id(self)])
    }

    fn float(self, op: LaneOp, other: impl Operand<'a>) -> Self {
        self.binary(op, Lane::F32, other)
    }

    fn integer(self, op: LaneOp, other: impl Operand<'a>) -> Self {
        self.binary(op, Lane::I32, other)
    }

    /// An operation on this value's bits as an integer.
    fn unary(self, op: LaneOp) -> Self {
        self.apply(op, Lane::I32, &[self.id])
    }

    fn mul_add(self, factor: impl Operand<'a>, term: impl Operand<'a>) -> Self {
        self.apply(MulAdd, Lane::F32, &[self.id, factor.id(self), term.id(self)])
    }

    fn select(self, inside: impl Operand<'a>, outside: impl Operand<'a>) -> Self {
        self.apply(Select, Lane::F32, &[self.id, inside.id(self), outside.id(self)])
    }

    /// Keeps NaN.
    fn at_most(self, limit: f32) -> Self {
        self.literal(limit).float(Min, self)
    }

    fn polynomial(self, coefficients: &[f32]) -> Self {
        let highest = self.literal(coefficients[coefficients.len() - 1]);
        coefficients.iter().rev().skip(1).fold(highest, |sum, &coefficient| sum.mul_add(self, coefficient))
    }
}

pub(super) fn expand(emit: &mut dyn Emit, op: ScalarOp, x: Id) -> Id {
    let x = Word { id: x, emit: &RefCell::new(emit) };
    match op {
        ScalarOp::Exp => exp(x).id,
        ScalarOp::Log => log(x).id,
        ScalarOp::Tanh => tanh(x).id,
        ScalarOp::Erf => erf(x).id,
        _ => sine_or_cosine(x, op).id,
    }
}

fn exp(x: Word<'_>) -> Word<'_> {
    let x = x.literal(-104.0).float(Max, x.at_most(89.0));
    // The power of two, plus the bias of two exponents.
    let biased = x.mul_add(LOG2_E, ROUNDER + 254.0);
    let power = biased - (ROUNDER + 254.0);
    let rest = power.mul_add(-LN_2_REST, power.mul_add(-LN_2, x));
    let factor = rest.polynomial(&EXP).mul_add(rest, 1.0).mul_add(rest, 1.0);
    // Two scalings reach the subnormals and infinity, which one power of two cannot.
    let half = biased.unary(ShiftRight(1));
    factor * half.unary(ShiftLeft(MANTISSA_BITS)) * biased.integer(Sub, half).unary(ShiftLeft(MANTISSA_BITS))
}

/// `2^(x * y) - 1`, without cancellation near 0, for a product well within the range of exponents.
fn exp2_minus_one<'a>(x: Word<'a>, y: Word<'a>) -> Word<'a> {
    let biased = x.mul_add(y, ROUNDER + 127.0);
    let rest = x.mul_add(y, x.literal(ROUNDER + 127.0) - biased);
    let fraction = rest.polynomial(&EXP2) * rest;
    let scale = biased.unary(ShiftLeft(MANTISSA_BITS));
    fraction.mul_add(scale, scale - 1.0)
}

fn log(x: Word<'_>) -> Word<'_> {
    let is_subnormal = x.float(Lt, f32::MIN_POSITIVE);
    let normal = is_subnormal.select(x * (1 << MANTISSA_BITS) as f32, x);
    // Counting from √½ makes the exponent the nearest power of two.
    let power = normal.integer(Sub, std::f32::consts::FRAC_1_SQRT_2).unary(ShiftRightSigned(MANTISSA_BITS));
    let rest = normal.integer(Sub, power.unary(ShiftLeft(MANTISSA_BITS))) - 1.0;
    let power = power.integer(Sub, is_subnormal & u32::from(MANTISSA_BITS)).unary(Convert(Lane::F32));
    let result = power.mul_add(LN_2, (rest.polynomial(&LOG) * rest).mul_add(rest, rest));
    let result = x.float(Lt, f32::INFINITY).select(result, x);
    x.float(Eq, 0.0).select(f32::NEG_INFINITY, result | x.float(Lt, 0.0))
}

fn tanh(x: Word<'_>) -> Word<'_> {
    let grown = exp2_minus_one((x & !SIGN).at_most(10.0), x.literal(2.0 * LOG2_E));
    (grown / (grown + 2.0)) | (x & SIGN)
}

fn erf(x: Word<'_>) -> Word<'_> {
    let size = (x & !SIGN).at_most(4.0);
    (exp2_minus_one(size, size.polynomial(&ERF)) & !SIGN) | (x & SIGN)
}

fn sine_or_cosine(x: Word<'_>, op: ScalarOp) -> Word<'_> {
    let size = x & !SIGN;
    // The distance to the nearest zero of the function: a multiple of π for sine, and halfway between for cosine.
    let (rounded, turns, sign) = if op == ScalarOp::Sin {
        let rounded = size.mul_add(FRAC_1_PI, ROUNDER);
        (rounded, rounded - ROUNDER, x & SIGN)
    } else {
        let rounded = size.mul_add(FRAC_1_PI, 0.5) + ROUNDER;
        (rounded, rounded - ROUNDER - 0.5, x.literal(0.0))
    };
    let rest = [PI, PI_REST[0], PI_REST[1]].into_iter().fold(size, |rest, part| turns.mul_add(-part, rest));
    let square = rest * rest;
    let result = (square.polynomial(&SIN) * square).mul_add(rest, rest) ^ rounded.unary(ShiftLeft(31)) ^ sign;
    // Beyond this, three parts of π are too few.
    let is_large = x.literal(100_000.0).float(Lt, size);
    let routine = Routine { op, is_binary: false, from: DType::F32, to: DType::F32 };
    x.apply(Call(routine), Lane::F32, &[is_large.id, result.id, x.id, x.id])
}

/// Exact, as `fmod` is, and then moved to the divisor's sign.
pub(super) fn remainder(emit: &mut dyn Emit, dividend: Id, divisor: Id) -> Id {
    let emit: &RefCell<&mut dyn Emit> = &RefCell::new(emit);
    let [x, y] = [dividend, divisor].map(|id| Word { id, emit });
    let (size, period) = (x & !SIGN, y & !SIGN);
    let quotient = x.apply(Floor, Lane::F32, &[(size / period).id]);
    // The quotient may have been rounded up to a whole number.
    let rest = (quotient ^ SIGN).mul_add(period, size);
    let rest = rest.float(Lt, 0.0).select(rest + period, rest);
    let must_move = (x ^ y).integer(Lt, 0u32) & rest.float(Ne, 0.0);
    let signed = rest | (x & SIGN);
    let result = must_move.select(signed + y, signed);
    let is_usual = quotient.float(Lt, (1 << MANTISSA_BITS) as f32) & period.float(Lt, f32::INFINITY);
    let routine = Routine { op: ScalarOp::Rem, is_binary: true, from: DType::F32, to: DType::F32 };
    x.apply(Call(routine), Lane::F32, &[(is_usual ^ u32::MAX).id, result.id, x.id, y.id]).id
}

/// The first word of [`frit_ir::scalar::threefry`] for the counter `[counter, 0]`.
pub(super) fn random(emit: &mut dyn Emit, counter: Id, key: [Id; 2]) -> Id {
    let emit: &RefCell<&mut dyn Emit> = &RefCell::new(emit);
    let [counter, low, high] = [counter, key[0], key[1]].map(|id| Word { id, emit });
    let key = [low, high, low ^ high ^ THREEFRY_PARITY];
    let (mut x, mut y) = (counter.integer(Add, low), high);
    for group in 1..=5 {
        for &rotation in &THREEFRY_ROTATIONS[(group - 1) % 2 * 4..][..4] {
            x = x.integer(Add, y);
            y = (y.unary(ShiftLeft(rotation as u8)) | y.unary(ShiftRight(32 - rotation as u8))) ^ x;
        }
        x = x.integer(Add, key[group % 3]);
        y = y.integer(Add, key[(group + 1) % 3].integer(Add, group as u32));
    }
    x.id
}
