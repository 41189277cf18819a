//! Each operation on elements as lane operations.

use frit_ir::{DType, ScalarOp};
use smallvec::SmallVec;

use super::LaneKernel;
use crate::program::LaneOp::*;
use crate::program::{Emit, Id, Lane, Rounding, math};

impl LaneKernel {
    /// `dtype` is that of the last operand.
    pub(super) fn map(&mut self, op: ScalarOp, mut operands: SmallVec<[Id; 3]>, dtype: DType) -> Id {
        use ScalarOp as Op;
        let values = &mut operands[usize::from(op == Op::Select)..];
        let keeps_range = matches!(op, Op::Select | Op::Max | Op::Min | Op::Lt | Op::Le | Op::Eq | Op::Ne);
        let all_narrow = values.iter().all(|&value| self.lane(value, dtype) == Lane::I32);
        let lane = if keeps_range && all_narrow { Lane::I32 } else { Lane::of(dtype) };
        for value in values {
            *value = self.convert(*value, self.lane(*value, dtype), lane);
            if matches!(op, Op::Max | Op::Min | Op::Lt | Op::Le) {
                *value = self.toggle_order(*value, dtype);
            }
        }
        let (x, y) = (operands[0], operands[operands.len() - 1]);
        let unrounded = match op {
            Op::Select => return self.apply(Select, lane, &operands),
            Op::Lt => return self.apply(Lt, lane, &operands),
            Op::Eq => return self.apply(Eq, lane, &operands),
            Op::Le | Op::Ne if lane.is_float() => {
                return self.apply(if op == Op::Le { Le } else { Ne }, lane, &operands);
            }
            Op::Le | Op::Ne => {
                let opposite = self.apply(if op == Op::Le { Lt } else { Eq }, lane, &[y, x]);
                return self.not(opposite);
            }
            Op::Max | Op::Min => {
                let chosen = self.extreme(if op == Op::Max { Max } else { Min }, lane, x, y);
                return self.toggle_order(chosen, dtype);
            }
            Op::Neg | Op::Abs if lane.is_float() => {
                return self.with_sign_bit(if op == Op::Neg { Xor } else { And }, lane, x, op == Op::Abs);
            }
            Op::Abs | Op::Relu if !dtype.is_signed() => return x,
            Op::Relu => {
                let zero = self.constant(lane, 0);
                return self.apply(Max, lane, &[zero, x]);
            }
            Op::Floor | Op::Ceil | Op::Trunc | Op::Round if !lane.is_float() => return x,
            Op::Neg | Op::Abs => {
                let zero = self.constant(lane, 0);
                let negated = self.apply(Sub, lane, &[zero, x]);
                if op == Op::Neg { negated } else { self.apply(Max, lane, &[x, negated]) }
            }
            Op::Add if dtype == DType::Bool => self.apply(Or, lane, &operands),
            Op::Mul if dtype == DType::Bool => self.apply(And, lane, &operands),
            Op::Add => self.apply(Add, lane, &operands),
            Op::Sub => self.apply(Sub, lane, &operands),
            Op::Mul => self.apply(Mul, lane, &operands),
            Op::Div => self.apply(Div, lane, &operands),
            Op::MulAdd => self.apply(MulAdd, lane, &operands),
            Op::Sqrt => self.apply(Sqrt, lane, &operands),
            Op::Floor => self.apply(Round(Rounding::Down), lane, &operands),
            Op::Ceil => self.apply(Round(Rounding::Up), lane, &operands),
            Op::Trunc => self.apply(Round(Rounding::TowardZero), lane, &operands),
            Op::Round => self.apply(Round(Rounding::NearestEven), lane, &operands),
            Op::ShiftLeft => self.apply(ShiftLeftBy, lane, &operands),
            Op::ShiftRight => self.shift_right(x, y, dtype),
            Op::And => self.apply(And, lane, &operands),
            Op::Or => self.apply(Or, lane, &operands),
            Op::Xor => self.apply(Xor, lane, &operands),
            Op::Random => math::random(self, x, [operands[1], y]),
            Op::Rem | Op::Fmod | Op::FloorDiv if !lane.is_float() && dtype != DType::U64 => {
                self.divide_integers(op, [x, y], dtype)
            }
            _ => match lane.is_float().then(|| math::expand(self, op, lane, [x, y])).flatten() {
                Some(expanded) => expanded,
                None => return self.call(op, &operands, dtype, dtype),
            },
        };
        self.fit(unrounded, dtype)
    }

    /// Integers are divided as `f64`, in which all but the largest are exact.
    fn divide_integers(&mut self, op: ScalarOp, operands: [Id; 2], dtype: DType) -> Id {
        let [x, y] = operands.map(|operand| self.cast(operand, dtype, DType::F64));
        let ratio = self.apply(Div, Lane::F64, &[x, y]);
        let rounding = if op == ScalarOp::Fmod { Rounding::TowardZero } else { Rounding::Down };
        let mut result = self.apply(Round(rounding), Lane::F64, &[ratio]);
        if op != ScalarOp::FloorDiv {
            let negated = self.with_sign_bit(Xor, Lane::F64, result, false);
            result = self.apply(MulAdd, Lane::F64, &[negated, y, x]);
        }
        let (by_zero, zero) = (self.with_number(Eq, Lane::F64, y, 0), self.constant(Lane::F64, 0));
        let result = self.apply(Select, Lane::F64, &[by_zero, zero, result]);
        let whole = self.whole_to_integer(result);
        if dtype != DType::I64 {
            return self.convert(whole, Lane::I64, Lane::I32);
        }
        let large = [x, y].map(|operand| self.is_large(operand));
        let rare = self.apply(Or, Lane::I32, &large);
        self.call_where(rare, whole, op, &operands, [dtype, dtype])
    }

    /// A negative number is inverted on the way in and out, so that the zeros shifted in become ones.
    fn shift_right(&mut self, x: Id, count: Id, dtype: DType) -> Id {
        let lane = Lane::of(dtype);
        if !dtype.is_signed() {
            return self.apply(ShiftRightBy, lane, &[x, count]);
        }
        let is_negative = self.with_number(Lt, lane, x, 0);
        let ones = self.convert(is_negative, Lane::I32, lane);
        let positive = self.apply(Xor, lane, &[x, ones]);
        let shifted = self.apply(ShiftRightBy, lane, &[positive, count]);
        self.apply(Xor, lane, &[shifted, ones])
    }
}
