//! Each lane operation in NEON instructions.

use super::operations::*;
use super::{Neon, SCRATCH};
use crate::jit::assembler::{Assembler, Vector};
use crate::program::{Lane, LaneOp};

impl Neon {
    pub(super) fn operate(&mut self, op: LaneOp, lane: Lane, target: Vector, operands: &[Vector]) {
        let (x, y) = (operands[0], operands[operands.len() - 1]);
        match op {
            LaneOp::Mul if lane == Lane::I64 => self.multiply_wide(target, x, y),
            // `fmin` and `fmax` have other rules for NaN and for the sign of zero.
            LaneOp::Min | LaneOp::Max if lane != Lane::I32 => {
                let (mask, ordered) = (mask_register(target, [x, y]), if op == LaneOp::Max { [x, y] } else { [y, x] });
                self.code.vector(operation(LaneOp::Lt, lane), mask, &ordered);
                self.select(target, mask, [x, y]);
            }
            LaneOp::Eq | LaneOp::Ne | LaneOp::Lt | LaneOp::Le => {
                self.code.vector(operation(if op == LaneOp::Ne { LaneOp::Eq } else { op }, lane), target, &[y, x]);
                if op == LaneOp::Ne {
                    self.code.vector(NOT, target, &[target]);
                }
                // Twice over, so that the unused lanes never ask for a routine when the others do not.
                if lane.bytes() == 8 {
                    self.code.vector(LOW_HALVES, target, &[target, target]);
                }
            }
            LaneOp::Select if lane.bytes() == 8 => {
                let mask = mask_register(target, [operands[1], y]);
                self.code.vector(extend(4, true), mask, &[x]);
                self.select(target, mask, [operands[1], y]);
            }
            LaneOp::Select => self.select(target, x, [operands[1], y]),
            LaneOp::MulAdd => self.code.vector(operation(op, lane), target, &operands[..2]),
            LaneOp::ShiftRight(0) | LaneOp::ShiftRightSigned(0) => self.copy(target, x),
            LaneOp::ShiftLeftBy | LaneOp::ShiftRightBy => self.shift_by(op, lane, target, [x, y]),
            LaneOp::Convert(to) => self.convert(lane, to, target, x),
            LaneOp::FromHalf => self.chain(&[truncate(2), widen_float(2)], target, x),
            LaneOp::ToHalf => self.chain(&[narrow_float(2), extend(2, false)], target, x),
            LaneOp::Call(routine) => self.call(routine, target, operands),
            _ => self.code.vector(operation(op, lane), target, operands),
        }
    }

    /// Takes `source` through operations of one operand each.
    pub(super) fn chain(&mut self, operations: &[Operation], target: Vector, mut source: Vector) {
        for &operation in operations {
            self.code.vector(operation, target, &[source]);
            source = target;
        }
    }

    /// There is a form that overwrites each of the three.
    fn select(&mut self, target: Vector, mask: Vector, [inside, outside]: [Vector; 2]) {
        if target == inside {
            self.code.vector(INSERT_OUTSIDE, target, &[outside, mask]);
        } else if target == outside {
            self.code.vector(INSERT_INSIDE, target, &[inside, mask]);
        } else {
            self.copy(target, mask);
            self.code.vector(SELECT, target, &[inside, outside]);
        }
    }

    /// The product of the low halves, plus the two cross products in the high half.
    fn multiply_wide(&mut self, target: Vector, x: Vector, y: Vector) {
        let [sum, low] = SCRATCH;
        self.code.vector(SWAP_HALVES, sum, &[y]);
        self.code.vector(operation(LaneOp::Mul, Lane::I32), sum, &[sum, x]);
        self.chain(&[ADD_HALVES, operation(LaneOp::ShiftLeft(32), Lane::I64)], sum, sum);
        self.code.vector(truncate(4), low, &[x]);
        self.code.vector(truncate(4), target, &[y]);
        self.code.vector(ADD_WIDE_PRODUCTS, sum, &[low, target]);
        self.copy(target, sum);
    }

    /// The instruction reads one byte of the count, so larger ones are first lowered to 64.
    fn shift_by(&mut self, op: LaneOp, lane: Lane, target: Vector, [x, mut count]: [Vector; 2]) {
        let [lowered, most] = SCRATCH;
        if lane == Lane::I64 {
            self.chain(&[SATURATE_UNSIGNED, extend(4, false)], lowered, count);
            count = lowered;
        }
        self.constant(most, Lane::I32, 64);
        self.code.vector(UNSIGNED_MIN, lowered, &[count, most]);
        if op == LaneOp::ShiftRightBy {
            self.code.vector(negate(lane), lowered, &[lowered]);
        }
        self.code.vector(operation(LaneOp::ShiftLeftBy, lane), target, &[x, lowered]);
    }

    fn convert(&mut self, from: Lane, to: Lane, target: Vector, source: Vector) {
        let at_same_width = |lane| operation(LaneOp::Convert(to), lane);
        let operations: &[Operation] = match (from, to) {
            (Lane::I32, Lane::I64) => &[extend(4, true)],
            (Lane::I32, Lane::F64) => &[extend(4, true), at_same_width(Lane::I64)],
            (Lane::I64, Lane::I32) => &[truncate(4)],
            (Lane::F32, Lane::F64) => &[widen_float(4)],
            (Lane::F64, Lane::F32) => &[narrow_float(4)],
            (Lane::F64, Lane::I32) => &[at_same_width(from), SATURATE_SIGNED],
            _ => &[at_same_width(from)],
        };
        self.chain(operations, target, source);
    }
}

/// Where to make a mask that chooses between `values`, so that choosing takes one instruction.
fn mask_register(target: Vector, values: [Vector; 2]) -> Vector {
    if values.contains(&target) { SCRATCH[0] } else { target }
}
