//! Functions of floats, and random bits, written out as lane operations.
//!
//! Each function is within 4 ULP over the whole range of `f32` and of `f64`.

mod division;
mod exponential;
mod logarithm;
mod trigonometric;
mod word;

use std::cell::RefCell;

use frit_ir::ScalarOp::{self, *};
use frit_ir::scalar::{THREEFRY_PARITY, THREEFRY_ROTATIONS};

use self::word::{Recorder, Word};
use super::{Emit, Id, Lane, LaneOp};

/// `op` on floats in `lane`, unless it has no vector form. The second operand of a unary one is ignored.
pub(super) fn expand(emit: &mut dyn Emit, op: ScalarOp, lane: Lane, operands: [Id; 2]) -> Option<Id> {
    let emit: Recorder = &RefCell::new(emit);
    let [x, y] = operands.map(|id| Word { id, lane, emit });
    let result = match op {
        Exp => exponential::exp(x),
        Exp2 => exponential::exp2(x),
        Expm1 => exponential::expm1(x),
        Sinh => exponential::sinh(x),
        Cosh => exponential::cosh(x),
        Tanh => exponential::tanh(x),
        Erf => exponential::erf(x),
        Sigmoid => exponential::sigmoid(x),
        Pow => exponential::pow(x, y),
        Log => logarithm::log(x),
        Log2 => logarithm::log2(x),
        Log10 => logarithm::log10(x),
        Log1p => logarithm::log1p(x),
        Asinh => logarithm::asinh(x),
        Acosh => logarithm::acosh(x),
        Atanh => logarithm::atanh(x),
        Sin => trigonometric::sin(x),
        Cos => trigonometric::cos(x),
        Tan => trigonometric::tan(x),
        Asin => trigonometric::asin(x),
        Acos => trigonometric::acos(x),
        Atan => trigonometric::atan(x),
        Atan2 => trigonometric::atan2(x, y),
        Fmod | Rem | FloorDiv => division::divide(op, x, y),
        CopySign => x.abs() | y.sign(),
        _ => return None,
    };
    Some(result.id)
}

/// The first word of [`frit_ir::scalar::threefry`] for the counter `[counter, 0]`.
pub(super) fn random(emit: &mut dyn Emit, counter: Id, key: [Id; 2]) -> Id {
    let emit: Recorder = &RefCell::new(emit);
    let [counter, low, high] = [counter, key[0], key[1]].map(|id| Word { id, lane: Lane::F32, emit });
    let key = [low, high, low ^ high ^ u64::from(THREEFRY_PARITY)];
    let (mut x, mut y) = (counter.integer(LaneOp::Add, low), high);
    for group in 1..=5 {
        for &rotation in &THREEFRY_ROTATIONS[(group - 1) % 2 * 4..][..4] {
            x = x.integer(LaneOp::Add, y);
            y = (y.shift_left(rotation as u8) | y.shift_right(32 - rotation as u8)) ^ x;
        }
        x = x.integer(LaneOp::Add, key[group % 3]);
        y = y.integer(LaneOp::Add, key[(group + 1) % 3].integer(LaneOp::Add, group as u64));
    }
    x.id
}
