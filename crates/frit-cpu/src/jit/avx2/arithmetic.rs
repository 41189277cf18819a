//! Each lane operation in AVX2 instructions.

use iced_x86::Code::{self, *};
use iced_x86::Instruction;

use super::{Avx2, SCRATCH, xmm, ymm};
use crate::jit::assembler::{Assembler, Vector};
use crate::program::{Lane, LaneOp};

/// The instruction for each lane that has a single one, in the order `I32`, `I64`, `F32`, `F64`.
#[rustfmt::skip]
fn instruction(op: LaneOp, lane: Lane) -> Code {
    const NONE: Code = INVALID;
    let codes = match op {
        LaneOp::Add => [VEX_Vpaddd_ymm_ymm_ymmm256, VEX_Vpaddq_ymm_ymm_ymmm256,
                        VEX_Vaddps_ymm_ymm_ymmm256, VEX_Vaddpd_ymm_ymm_ymmm256],
        LaneOp::Sub => [VEX_Vpsubd_ymm_ymm_ymmm256, VEX_Vpsubq_ymm_ymm_ymmm256,
                        VEX_Vsubps_ymm_ymm_ymmm256, VEX_Vsubpd_ymm_ymm_ymmm256],
        LaneOp::Mul => [VEX_Vpmulld_ymm_ymm_ymmm256, NONE, VEX_Vmulps_ymm_ymm_ymmm256, VEX_Vmulpd_ymm_ymm_ymmm256],
        LaneOp::Min => [VEX_Vpminsd_ymm_ymm_ymmm256, NONE, VEX_Vminps_ymm_ymm_ymmm256, VEX_Vminpd_ymm_ymm_ymmm256],
        LaneOp::Max => [VEX_Vpmaxsd_ymm_ymm_ymmm256, NONE, VEX_Vmaxps_ymm_ymm_ymmm256, VEX_Vmaxpd_ymm_ymm_ymmm256],
        LaneOp::Div => [NONE, NONE, VEX_Vdivps_ymm_ymm_ymmm256, VEX_Vdivpd_ymm_ymm_ymmm256],
        LaneOp::Sqrt => [NONE, NONE, VEX_Vsqrtps_ymm_ymmm256, VEX_Vsqrtpd_ymm_ymmm256],
        LaneOp::Round(_) => [NONE, NONE, VEX_Vroundps_ymm_ymmm256_imm8, VEX_Vroundpd_ymm_ymmm256_imm8],
        LaneOp::Eq => [VEX_Vpcmpeqd_ymm_ymm_ymmm256, VEX_Vpcmpeqq_ymm_ymm_ymmm256,
                       VEX_Vcmpps_ymm_ymm_ymmm256_imm8, VEX_Vcmppd_ymm_ymm_ymmm256_imm8],
        LaneOp::Lt | LaneOp::Le | LaneOp::Ne => [VEX_Vpcmpgtd_ymm_ymm_ymmm256, VEX_Vpcmpgtq_ymm_ymm_ymmm256,
                                                 VEX_Vcmpps_ymm_ymm_ymmm256_imm8, VEX_Vcmppd_ymm_ymm_ymmm256_imm8],
        LaneOp::And => [VEX_Vpand_ymm_ymm_ymmm256; 4],
        LaneOp::Or => [VEX_Vpor_ymm_ymm_ymmm256; 4],
        LaneOp::Xor => [VEX_Vpxor_ymm_ymm_ymmm256; 4],
        LaneOp::ShiftLeft(_) => [VEX_Vpslld_ymm_ymm_imm8, VEX_Vpsllq_ymm_ymm_imm8, NONE, NONE],
        LaneOp::ShiftRight(_) => [VEX_Vpsrld_ymm_ymm_imm8, VEX_Vpsrlq_ymm_ymm_imm8, NONE, NONE],
        LaneOp::ShiftRightSigned(_) => [VEX_Vpsrad_ymm_ymm_imm8, NONE, NONE, NONE],
        LaneOp::ShiftLeftBy => [VEX_Vpsllvd_ymm_ymm_ymmm256, VEX_Vpsllvq_ymm_ymm_ymmm256, NONE, NONE],
        LaneOp::ShiftRightBy => [VEX_Vpsrlvd_ymm_ymm_ymmm256, VEX_Vpsrlvq_ymm_ymm_ymmm256, NONE, NONE],
        _ => [NONE; 4],
    };
    codes[lane as usize]
}

impl Avx2 {
    pub(super) fn operate(&mut self, op: LaneOp, lane: Lane, target: Vector, operands: &[Vector]) {
        let (result, x, y) = (ymm(target), ymm(operands[0]), ymm(operands[operands.len() - 1]));
        let code = instruction(op, lane);
        match op {
            LaneOp::Mul if lane == Lane::I64 => self.multiply_wide(target, operands[0], operands[1]),
            LaneOp::Min | LaneOp::Max if lane == Lane::I64 => {
                let (if_greater, otherwise) = if op == LaneOp::Max { (x, y) } else { (y, x) };
                put!(self, VEX_Vpcmpgtq_ymm_ymm_ymmm256, ymm(SCRATCH), x, y);
                put!(self, VEX_Vblendvpd_ymm_ymm_ymmm256_ymm, result, otherwise, if_greater, ymm(SCRATCH));
            }
            LaneOp::Eq | LaneOp::Lt | LaneOp::Le | LaneOp::Ne => {
                match (op, lane.is_float()) {
                    (LaneOp::Eq, false) => put!(self, code, result, x, y),
                    (_, false) => put!(self, code, result, y, x),
                    (LaneOp::Eq, _) => put!(self, code, result, x, y, 0),
                    (LaneOp::Lt, _) => put!(self, code, result, x, y, 1),
                    (LaneOp::Le, _) => put!(self, code, result, x, y, 2),
                    _ => put!(self, code, result, x, y, 4),
                }
                if lane.bytes() == 8 {
                    self.take_halves(target, target, false);
                }
            }
            LaneOp::Select if lane.bytes() == 8 => {
                put!(self, VEX_Vpmovsxdq_ymm_xmmm128, ymm(SCRATCH), xmm(operands[0]));
                put!(self, VEX_Vblendvpd_ymm_ymm_ymmm256_ymm, result, y, ymm(operands[1]), ymm(SCRATCH));
            }
            LaneOp::Select => put!(self, VEX_Vblendvps_ymm_ymm_ymmm256_ymm, result, y, ymm(operands[1]), x),
            LaneOp::MulAdd => self.multiply_add(lane, target, [operands[0], operands[1], operands[2]]),
            LaneOp::Sqrt => put!(self, code, result, x),
            // The modes are declared in the order in which the instruction numbers them.
            LaneOp::Round(rounding) => put!(self, code, result, x, 0b1000 | rounding as i32),
            LaneOp::ShiftLeft(by) | LaneOp::ShiftRight(by) | LaneOp::ShiftRightSigned(by) => {
                put!(self, code, result, x, i32::from(by));
            }
            LaneOp::Convert(to) => self.convert(lane, to, target, operands[0]),
            LaneOp::FromHalf => {
                put!(self, VEX_Vextracti128_xmmm128_ymm_imm8, xmm(SCRATCH), x, 1);
                put!(self, VEX_Vpackusdw_xmm_xmm_xmmm128, xmm(SCRATCH), xmm(operands[0]), xmm(SCRATCH));
                put!(self, VEX_Vcvtph2ps_ymm_xmmm128, result, xmm(SCRATCH));
            }
            LaneOp::ToHalf => {
                put!(self, VEX_Vcvtps2ph_xmmm128_ymm_imm8, xmm(SCRATCH), x, 0);
                put!(self, VEX_Vpmovzxwd_ymm_xmmm128, result, xmm(SCRATCH));
            }
            LaneOp::Call(routine) => self.call(routine, target, operands),
            _ => put!(self, code, result, x, y),
        }
    }

    /// The low or the high half of each 64-bit lane, as 32-bit lanes.
    fn take_halves(&mut self, target: Vector, source: Vector, high: bool) {
        put!(self, VEX_Vpshufd_ymm_ymmm256_imm8, ymm(target), ymm(source), if high { 0b1101 } else { 0b1000 });
        put!(self, VEX_Vpermq_ymm_ymmm256_imm8, ymm(target), ymm(target), 0b1000);
    }

    fn multiply_add(&mut self, lane: Lane, target: Vector, [x, y, z]: [Vector; 3]) {
        let [over_factor, over_term] = match lane {
            Lane::F32 => [VEX_Vfmadd213ps_ymm_ymm_ymmm256, VEX_Vfmadd231ps_ymm_ymm_ymmm256],
            _ => [VEX_Vfmadd213pd_ymm_ymm_ymmm256, VEX_Vfmadd231pd_ymm_ymm_ymmm256],
        };
        if target == x || target == y {
            return put!(self, over_factor, ymm(target), ymm(if target == x { y } else { x }), ymm(z));
        }
        self.copy(target, z);
        put!(self, over_term, ymm(target), ymm(x), ymm(y));
    }

    /// The product of the low halves, plus the two cross products in the high half.
    fn multiply_wide(&mut self, target: Vector, x: Vector, y: Vector) {
        const ZERO: u8 = 0x80;
        let (cross, raise) =
            (ymm(SCRATCH), |at: usize| if at % 8 < 4 { ZERO } else { (at % 16 / 8 * 4 + at % 4) as u8 });
        let raise = self.pooled(std::array::from_fn(raise));
        put!(self, VEX_Vpshufd_ymm_ymmm256_imm8, cross, ymm(y), 0b10_11_00_01);
        put!(self, VEX_Vpmulld_ymm_ymm_ymmm256, cross, cross, ymm(x));
        put!(self, VEX_Vphaddd_ymm_ymm_ymmm256, cross, cross, cross);
        put!(self, VEX_Vpshufb_ymm_ymm_ymmm256, cross, cross, raise);
        put!(self, VEX_Vpmuludq_ymm_ymm_ymmm256, ymm(target), ymm(x), ymm(y));
        put!(self, VEX_Vpaddq_ymm_ymm_ymmm256, ymm(target), ymm(target), cross);
    }

    fn convert(&mut self, from: Lane, to: Lane, target: Vector, source: Vector) {
        match (from, to) {
            (Lane::I32, Lane::I64) => put!(self, VEX_Vpmovsxdq_ymm_xmmm128, ymm(target), xmm(source)),
            (Lane::I32, Lane::F32) => put!(self, VEX_Vcvtdq2ps_ymm_ymmm256, ymm(target), ymm(source)),
            (Lane::I32, _) => put!(self, VEX_Vcvtdq2pd_ymm_xmmm128, ymm(target), xmm(source)),
            (Lane::F32, Lane::I32) => put!(self, VEX_Vcvttps2dq_ymm_ymmm256, ymm(target), ymm(source)),
            (Lane::F32, _) => put!(self, VEX_Vcvtps2pd_ymm_xmmm128, ymm(target), xmm(source)),
            (Lane::F64, Lane::I32) => put!(self, VEX_Vcvttpd2dq_xmm_ymmm256, xmm(target), ymm(source)),
            (Lane::F64, _) => put!(self, VEX_Vcvtpd2ps_xmm_ymmm256, xmm(target), ymm(source)),
            (Lane::I64, Lane::I32) => self.take_halves(target, source, false),
            (Lane::I64, _) => {
                // Under the exponent of 2^52, the low half reads as that power plus itself.
                let [bias, scale] = [52, 32].map(|power| self.repeated(2f64.powi(power).to_bits()));
                put!(self, VEX_Vpblendd_ymm_ymm_ymmm256_imm8, ymm(SCRATCH), ymm(source), bias, 0b1010_1010);
                put!(self, VEX_Vsubpd_ymm_ymm_ymmm256, ymm(SCRATCH), ymm(SCRATCH), bias);
                self.take_halves(target, source, true);
                self.convert(Lane::I32, Lane::F64, target, target);
                put!(self, VEX_Vfmadd132pd_ymm_ymm_ymmm256, ymm(target), ymm(SCRATCH), scale);
            }
        }
    }
}
