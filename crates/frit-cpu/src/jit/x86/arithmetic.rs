//! The lane operations that AVX2 and AVX-512 do alike.

use iced_x86::Code::{self, *};
use iced_x86::{Instruction, Register};

use super::X86;
use crate::jit::assembler::{Assembler, Vector};
use crate::program::{Lane, LaneOp};

impl<const BYTES: usize> X86<BYTES> {
    pub(super) const TO_HALVES: Code =
        Self::pick(VEX_Vcvtps2ph_xmmm128_ymm_imm8, EVEX_Vcvtps2ph_ymmm256_k1z_zmm_imm8_sae);

    /// The instruction for an operation that has a single one.
    pub(super) fn instruction(op: LaneOp, lane: Lane) -> Code {
        let codes = if Self::IS_AVX512 { super::avx512::instructions(op) } else { super::avx2::instructions(op) };
        codes[lane as usize]
    }

    /// The same for elements of one or two bytes.
    pub(super) fn packed_instruction(op: LaneOp, bytes: usize) -> Code {
        match (op, bytes) {
            (LaneOp::Add, 1) => Self::pick(VEX_Vpaddb_ymm_ymm_ymmm256, EVEX_Vpaddb_zmm_k1z_zmm_zmmm512),
            (LaneOp::Add, _) => Self::pick(VEX_Vpaddw_ymm_ymm_ymmm256, EVEX_Vpaddw_zmm_k1z_zmm_zmmm512),
            (LaneOp::Sub, 1) => Self::pick(VEX_Vpsubb_ymm_ymm_ymmm256, EVEX_Vpsubb_zmm_k1z_zmm_zmmm512),
            (LaneOp::Sub, _) => Self::pick(VEX_Vpsubw_ymm_ymm_ymmm256, EVEX_Vpsubw_zmm_k1z_zmm_zmmm512),
            (LaneOp::Mul, _) => Self::pick(VEX_Vpmullw_ymm_ymm_ymmm256, EVEX_Vpmullw_zmm_k1z_zmm_zmmm512),
            _ => Self::instruction(op, Lane::I32),
        }
    }

    pub(super) fn operate(&mut self, op: LaneOp, lane: Lane, target: Vector, operands: &[Vector]) {
        let [result, x, y] = [target, operands[0], operands[operands.len() - 1]].map(Self::whole);
        let code = Self::instruction(op, lane);
        match op {
            LaneOp::MulAdd => self.multiply_add(lane, target, [operands[0], operands[1], operands[2]]),
            LaneOp::Sqrt => put!(self, code, result, x),
            // The modes are declared in the order in which the instruction numbers them.
            LaneOp::Round(rounding) => put!(self, code, result, x, 0b1000 | rounding as i32),
            LaneOp::ShiftLeft(by) | LaneOp::ShiftRight(by) | LaneOp::ShiftRightSigned(by) => {
                put!(self, code, result, x, i32::from(by));
            }
            LaneOp::Convert(to) if to.bytes() > lane.bytes() => put!(self, code, result, Self::half(operands[0])),
            LaneOp::Convert(to) if to.bytes() < lane.bytes() => put!(self, code, Self::half(target), x),
            LaneOp::Convert(_) => put!(self, code, result, x),
            LaneOp::ToHalf => {
                let extend = Self::pick(VEX_Vpmovzxwd_ymm_xmmm128, EVEX_Vpmovzxwd_zmm_k1z_ymmm256);
                put!(self, Self::TO_HALVES, Self::half(Self::SCRATCH), x, 0);
                put!(self, extend, result, Self::half(Self::SCRATCH));
            }
            LaneOp::Call(routine) => self.call(routine, target, operands),
            _ => put!(self, code, result, x, y),
        }
    }

    /// Into a vector or a mask register, as the instruction set has it.
    pub(super) fn compare(&mut self, op: LaneOp, lane: Lane, result: Register, operands: &[Vector]) {
        let (code, x, y) = (Self::instruction(op, lane), Self::whole(operands[0]), Self::whole(operands[1]));
        match (op, lane.is_float()) {
            (LaneOp::Eq, false) => put!(self, code, result, x, y),
            (_, false) => put!(self, code, result, y, x),
            (LaneOp::Eq, _) => put!(self, code, result, x, y, 0),
            (LaneOp::Lt, _) => put!(self, code, result, x, y, 1),
            (LaneOp::Le, _) => put!(self, code, result, x, y, 2),
            _ => put!(self, code, result, x, y, 4),
        }
    }

    /// The table has the form that overwrites the term.
    fn multiply_add(&mut self, lane: Lane, target: Vector, [x, y, z]: [Vector; 3]) {
        if target == x || target == y {
            let code = match lane {
                Lane::F32 => Self::pick(VEX_Vfmadd213ps_ymm_ymm_ymmm256, EVEX_Vfmadd213ps_zmm_k1z_zmm_zmmm512b32_er),
                _ => Self::pick(VEX_Vfmadd213pd_ymm_ymm_ymmm256, EVEX_Vfmadd213pd_zmm_k1z_zmm_zmmm512b64_er),
            };
            let other = if target == x { y } else { x };
            return put!(self, code, Self::whole(target), Self::whole(other), Self::whole(z));
        }
        self.copy(target, z);
        put!(self, Self::instruction(LaneOp::MulAdd, lane), Self::whole(target), Self::whole(x), Self::whole(y));
    }
}
