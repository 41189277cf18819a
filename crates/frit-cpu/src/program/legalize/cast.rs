//! Moves values between memory, dtypes and lanes.

use frit_ir::dtype::integer_range;
use frit_ir::{DType, ScalarOp};

use super::{LaneKernel, Value};
use crate::program::LaneOp::*;
use crate::program::{Emit, Id, Lane, Location, Operation, Rounding};

impl LaneKernel {
    pub(super) fn load(&mut self, access: usize, dtype: DType) -> Id {
        let lane = if dtype.size_in_bytes() < 4 { Lane::I32 } else { Lane::of(dtype) };
        let bits = self.leaf(Operation::Read(Location::Memory(access, dtype)), lane);
        self.value_of_bits(bits, dtype)
    }

    fn value_of_bits(&mut self, bits: Id, dtype: DType) -> Id {
        match dtype {
            DType::Bool => self.is_not_zero(bits, Lane::I32),
            DType::F16 => self.apply(FromHalf, Lane::I32, &[bits]),
            DType::BF16 => self.apply(ShiftLeft(16), Lane::I32, &[bits]),
            _ => bits,
        }
    }

    pub(super) fn stored_bits(&mut self, value: Id, dtype: DType) -> Id {
        match (dtype, &self.values[value]) {
            (DType::Bool, _) => self.with_number(And, Lane::I32, value, 1),
            (DType::I64, _) => self.convert(value, self.lane(value, dtype), Lane::I64),
            (DType::BF16, _) => self.apply(ShiftRight(16), Lane::I32, &[self.before_fitting(value, dtype)]),
            (DType::F16, Value::Plain(rounded)) if rounded.operation == Operation::Apply(FromHalf, Lane::I32) => {
                rounded.operands[0]
            }
            (DType::F16, _) => self.apply(ToHalf, Lane::F32, &[value]),
            _ => self.before_fitting(value, dtype),
        }
    }

    /// Undoes the last step of [`Self::fit`], where it only set bits that a store leaves out.
    fn before_fitting(&self, value: Id, dtype: DType) -> Id {
        let operands = |id: Id, op| match &self.values[id] {
            Value::Plain(it) if it.operation == Operation::Apply(op, Lane::I32) => Some(&it.operands[..]),
            _ => None,
        };
        let unmasked = |mask: u64| {
            let &[unmasked, found] = operands(value, And)? else { return None };
            matches!(&self.values[found], Value::Plain(it) if it.operation == Operation::Constant(mask))
                .then_some(unmasked)
        };
        let spare = 32u8.saturating_sub(8 * dtype.size_in_bytes() as u8);
        let before = match dtype {
            DType::U8 | DType::U16 => unmasked(integer_range(dtype).1 as u64),
            DType::I8 | DType::I16 => {
                let raised = operands(value, ShiftRightSigned(spare));
                raised.and_then(|raised| Some(operands(raised[0], ShiftLeft(spare))?[0]))
            }
            DType::BF16 => unmasked(0xffff_0000),
            _ => None,
        };
        before.unwrap_or(value)
    }

    /// Rounds or wraps a lane to a value that `dtype` can hold.
    pub(super) fn fit(&mut self, value: Id, dtype: DType) -> Id {
        let spare = 32u8.saturating_sub(8 * dtype.size_in_bytes() as u8);
        match dtype {
            DType::U8 | DType::U16 => self.with_number(And, Lane::I32, value, integer_range(dtype).1),
            DType::I8 | DType::I16 => {
                let raised = self.apply(ShiftLeft(spare), Lane::I32, &[value]);
                self.apply(ShiftRightSigned(spare), Lane::I32, &[raised])
            }
            DType::F16 => {
                let bits = self.apply(ToHalf, Lane::F32, &[value]);
                self.value_of_bits(bits, dtype)
            }
            DType::BF16 => {
                // To nearest, ties to even. The carry could turn a NaN into a number.
                let kept = self.apply(ShiftRight(16), Lane::I32, &[value]);
                let odd = self.with_number(And, Lane::I32, kept, 1);
                let nudge = self.with_number(Add, Lane::I32, odd, 0x7fff);
                let nudged = self.apply(Add, Lane::I32, &[value, nudge]);
                let is_nan = self.apply(Ne, Lane::F32, &[value, value]);
                let quiet = self.with_number(Or, Lane::I32, value, 0x40_0000);
                let rounded = self.apply(Select, Lane::I32, &[is_nan, quiet, nudged]);
                self.with_number(And, Lane::I32, rounded, -0x1_0000)
            }
            _ => value,
        }
    }

    /// The lane that a value of `dtype` is in, which is the narrow one for a position.
    pub(super) fn lane(&self, value: Id, dtype: DType) -> Lane {
        if dtype == DType::I64 && self.values[value].lane().bytes() == 4 { Lane::I32 } else { Lane::of(dtype) }
    }

    pub(super) fn convert(&mut self, value: Id, from: Lane, to: Lane) -> Id {
        match (from, to) {
            _ if from == to => value,
            // Going through `f64` would round twice, but only for numbers that it cannot hold.
            (Lane::I64, Lane::F32) => {
                let double = self.convert(value, from, Lane::F64);
                let (rare, usual) = (self.is_large(double), self.convert(double, Lane::F64, to));
                self.call_where(rare, usual, ScalarOp::Cast, &[value], [DType::I64, DType::F32])
            }
            (Lane::F32 | Lane::F64, Lane::I64) => {
                let double = self.convert(value, from, Lane::F64);
                let whole = self.apply(Round(Rounding::TowardZero), Lane::F64, &[double]);
                let (rare, usual) = (self.is_large(double), self.whole_to_integer(whole));
                self.call_where(rare, usual, ScalarOp::Cast, &[double], [DType::F64, DType::I64])
            }
            _ => self.apply(Convert(to), from, &[value]),
        }
    }

    /// Where an `f64` is NaN, or too large for [`Self::whole_to_integer`].
    pub(super) fn is_large(&mut self, value: Id) -> Id {
        let size = self.with_sign_bit(And, Lane::F64, value, true);
        let is_small = self.with_number(Lt, Lane::F64, size, 1 << 51);
        self.not(is_small)
    }

    /// Adding `3 * 2^51` leaves a whole `f64` in the low bits of the sum.
    pub(super) fn whole_to_integer(&mut self, whole: Id) -> Id {
        let offset = self.constant(Lane::F64, ((3u64 << 51) as f64).to_bits());
        let sum = self.apply(Add, Lane::F64, &[whole, offset]);
        self.apply(Sub, Lane::I64, &[sum, offset])
    }

    pub(super) fn cast(&mut self, mut value: Id, from: DType, to: DType) -> Id {
        let (mut lane, target) = (self.lane(value, from), Lane::of(to));
        if to == DType::Bool {
            return self.is_not_zero(value, lane);
        } else if (from == DType::U64 && to.is_float()) || (from.is_float() && to == DType::U64) {
            return self.call(ScalarOp::Cast, &[value], from, to);
        } else if from == DType::Bool {
            value = self.with_number(And, lane, value, 1);
        } else if from == DType::U32 && target != Lane::I32 {
            let widened = self.convert(value, lane, Lane::I64);
            (value, lane) = (self.with_number(And, Lane::I64, widened, u32::MAX.into()), Lane::I64);
        } else if from.is_float() && to.is_integer() {
            (value, lane) = self.saturate(value, lane, to);
        }
        // What fits a narrow lane can stay in one.
        if to == DType::I64 && lane == Lane::I32 {
            return value;
        }
        let converted = self.convert(value, lane, target);
        self.fit(converted, to)
    }

    /// From a float to an integer within the range of `to`, with NaN as 0.
    fn saturate(&mut self, value: Id, from: Lane, to: DType) -> (Id, Lane) {
        let lane = if to == DType::U32 { Lane::I64 } else { Lane::of(to) };
        let mut whole = self.convert(value, from, lane);
        if lane == Lane::I32 {
            let (greatest, is_number) = (self.constant(lane, i32::MAX as u64), self.apply(Eq, from, &[value, value]));
            let fits = self.with_number(Lt, from, value, 1 << 31);
            let capped = self.apply(Select, lane, &[fits, whole, greatest]);
            whole = self.apply(And, lane, &[capped, is_number]);
        }
        if to != lane.dtype() {
            let (least, greatest) = integer_range(to);
            let raised = self.with_number(Max, lane, whole, least);
            whole = self.with_number(Min, lane, raised, greatest);
        }
        (whole, lane)
    }
}
