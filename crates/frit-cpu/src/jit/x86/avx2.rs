//! The instructions of AVX2, and the sequences that stand for those it lacks.

use iced_x86::Code::{self, *};
use iced_x86::Instruction;

use super::{X86, memory, xmm, ymm};
use crate::jit::assembler::{Address, Vector, Width};
use crate::program::{Lane, LaneOp};

/// The instruction for each lane that has a single one, in the order `I32`, `I64`, `F32`, `F64`.
#[rustfmt::skip]
pub fn instructions(op: LaneOp) -> [Code; 4] {
    const NONE: Code = INVALID;
    match op {
        LaneOp::Add => [VEX_Vpaddd_ymm_ymm_ymmm256, VEX_Vpaddq_ymm_ymm_ymmm256,
                        VEX_Vaddps_ymm_ymm_ymmm256, VEX_Vaddpd_ymm_ymm_ymmm256],
        LaneOp::Sub => [VEX_Vpsubd_ymm_ymm_ymmm256, VEX_Vpsubq_ymm_ymm_ymmm256,
                        VEX_Vsubps_ymm_ymm_ymmm256, VEX_Vsubpd_ymm_ymm_ymmm256],
        LaneOp::Mul => [VEX_Vpmulld_ymm_ymm_ymmm256, NONE, VEX_Vmulps_ymm_ymm_ymmm256, VEX_Vmulpd_ymm_ymm_ymmm256],
        LaneOp::Min => [VEX_Vpminsd_ymm_ymm_ymmm256, NONE, VEX_Vminps_ymm_ymm_ymmm256, VEX_Vminpd_ymm_ymm_ymmm256],
        LaneOp::Max => [VEX_Vpmaxsd_ymm_ymm_ymmm256, NONE, VEX_Vmaxps_ymm_ymm_ymmm256, VEX_Vmaxpd_ymm_ymm_ymmm256],
        LaneOp::Div => [NONE, NONE, VEX_Vdivps_ymm_ymm_ymmm256, VEX_Vdivpd_ymm_ymm_ymmm256],
        LaneOp::MulAdd => [NONE, NONE, VEX_Vfmadd231ps_ymm_ymm_ymmm256, VEX_Vfmadd231pd_ymm_ymm_ymmm256],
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
        LaneOp::Convert(Lane::I32) => [NONE, NONE, VEX_Vcvttps2dq_ymm_ymmm256, VEX_Vcvttpd2dq_xmm_ymmm256],
        LaneOp::Convert(Lane::I64) => [VEX_Vpmovsxdq_ymm_xmmm128, NONE, NONE, NONE],
        LaneOp::Convert(Lane::F32) => [VEX_Vcvtdq2ps_ymm_ymmm256, NONE, NONE, VEX_Vcvtpd2ps_xmm_ymmm256],
        LaneOp::Convert(Lane::F64) => [VEX_Vcvtdq2pd_ymm_xmmm128, NONE, VEX_Vcvtps2pd_ymm_xmmm128, NONE],
        _ => [NONE; 4],
    }
}

impl<const BYTES: usize> X86<BYTES> {
    pub(super) fn operate_avx2(&mut self, op: LaneOp, lane: Lane, target: Vector, operands: &[Vector]) {
        let [result, x, y, scratch] = [target, operands[0], operands[operands.len() - 1], Self::SCRATCH].map(ymm);
        match op {
            LaneOp::Mul if lane == Lane::I64 => self.multiply_wide(target, operands[0], operands[1]),
            LaneOp::Min | LaneOp::Max if lane == Lane::I64 => {
                let (if_greater, otherwise) = if op == LaneOp::Max { (x, y) } else { (y, x) };
                put!(self, VEX_Vpcmpgtq_ymm_ymm_ymmm256, scratch, x, y);
                put!(self, VEX_Vblendvpd_ymm_ymm_ymmm256_ymm, result, otherwise, if_greater, scratch);
            }
            LaneOp::Eq | LaneOp::Lt | LaneOp::Le | LaneOp::Ne => {
                self.compare(op, lane, result, operands);
                if lane.bytes() == 8 {
                    self.take_halves(target, target, false);
                }
            }
            LaneOp::Select if lane.bytes() == 8 => {
                put!(self, VEX_Vpmovsxdq_ymm_xmmm128, scratch, xmm(operands[0]));
                put!(self, VEX_Vblendvpd_ymm_ymm_ymmm256_ymm, result, y, ymm(operands[1]), scratch);
            }
            LaneOp::Select => put!(self, VEX_Vblendvps_ymm_ymm_ymmm256_ymm, result, y, ymm(operands[1]), x),
            LaneOp::Convert(Lane::I32) if lane == Lane::I64 => self.take_halves(target, operands[0], false),
            LaneOp::Convert(_) if lane == Lane::I64 => self.convert_wide(target, operands[0]),
            LaneOp::FromHalf => {
                let halves = xmm(Self::SCRATCH);
                put!(self, VEX_Vextracti128_xmmm128_ymm_imm8, halves, x, 1);
                put!(self, VEX_Vpackusdw_xmm_xmm_xmmm128, halves, xmm(operands[0]), halves);
                put!(self, VEX_Vcvtph2ps_ymm_xmmm128, result, halves);
            }
            _ => self.operate(op, lane, target, operands),
        }
    }

    /// The low or the high half of each 64-bit lane, as 32-bit lanes.
    fn take_halves(&mut self, target: Vector, source: Vector, high: bool) {
        put!(self, VEX_Vpshufd_ymm_ymmm256_imm8, ymm(target), ymm(source), if high { 0b1101 } else { 0b1000 });
        put!(self, VEX_Vpermq_ymm_ymmm256_imm8, ymm(target), ymm(target), 0b1000);
    }

    /// The product of the low halves, plus the two cross products in the high half. One of those is made in the low half,
    /// and moved from there with shifts, since adding across a register is several times slower on AMD's processors.
    fn multiply_wide(&mut self, target: Vector, x: Vector, y: Vector) {
        let [result, x, y, cross] = [target, x, y, Self::SCRATCH].map(ymm);
        put!(self, VEX_Vpshufd_ymm_ymmm256_imm8, cross, y, 0b10_11_00_01);
        put!(self, VEX_Vpmulld_ymm_ymm_ymmm256, cross, cross, x);
        put!(self, VEX_Vpmuludq_ymm_ymm_ymmm256, result, x, y);
        put!(self, VEX_Vpaddd_ymm_ymm_ymmm256, result, result, cross);
        put!(self, VEX_Vpsllq_ymm_ymm_imm8, cross, cross, 32);
        put!(self, VEX_Vpaddd_ymm_ymm_ymmm256, result, result, cross);
        put!(self, VEX_Vpsrlq_ymm_ymm_imm8, cross, cross, 32);
        put!(self, VEX_Vpsubd_ymm_ymm_ymmm256, result, result, cross);
    }

    /// From `I64` to `F64`. Under the exponent of 2^52, the low half reads as that power plus itself.
    fn convert_wide(&mut self, target: Vector, source: Vector) {
        let (low, [bias, scale]) =
            (ymm(Self::SCRATCH), [52, 32].map(|power| self.repeated(2f64.powi(power).to_bits())));
        put!(self, VEX_Vpblendd_ymm_ymm_ymmm256_imm8, low, ymm(source), bias, 0b1010_1010);
        put!(self, VEX_Vsubpd_ymm_ymm_ymmm256, low, low, bias);
        self.take_halves(target, source, true);
        self.operate(LaneOp::Convert(Lane::F64), Lane::I32, target, &[target]);
        put!(self, VEX_Vfmadd132pd_ymm_ymm_ymmm256, ymm(target), low, scale);
    }

    pub(super) fn store_avx2(&mut self, address: Address, mut source: Vector, width: Width) {
        let (size, target) = (address.dtype.size_in_bytes(), memory(address, 0));
        let lanes = if let Width::Lanes(lanes) = width { lanes } else { 1 };
        if size < 4 && lanes > 1 {
            // The low bytes of the lanes go side by side at the start of each half of the register.
            let order = self.pooled(std::array::from_fn(|at| (at % 16 / size % 4 * 4 + at % size) as u8));
            put!(self, VEX_Vpshufb_ymm_ymm_ymmm256, ymm(Self::SCRATCH), ymm(source), order);
            source = Self::SCRATCH;
        }
        match (size * lanes, size) {
            (1, _) => put!(self, VEX_Vpextrb_r32m8_xmm_imm8, target, xmm(source), 0),
            (2, _) => put!(self, VEX_Vpextrw_r32m16_xmm_imm8, target, xmm(source), 0),
            (4, _) => put!(self, VEX_Vmovss_m32_xmm, target, xmm(source)),
            (8, 1) => {
                put!(self, VEX_Vmovss_m32_xmm, target, xmm(source));
                put!(self, VEX_Vextracti128_xmmm128_ymm_imm8, xmm(Self::SCRATCH), ymm(source), 1);
                put!(self, VEX_Vmovss_m32_xmm, memory(address, 4), xmm(Self::SCRATCH));
            }
            (8, _) => put!(self, VEX_Vmovq_xmmm64_xmm, target, xmm(source)),
            (16, 2) => {
                put!(self, VEX_Vpermq_ymm_ymmm256_imm8, ymm(Self::SCRATCH), ymm(source), 0b1000);
                put!(self, VEX_Vmovups_xmmm128_xmm, target, xmm(Self::SCRATCH));
            }
            (16, _) => put!(self, VEX_Vmovups_xmmm128_xmm, target, xmm(source)),
            _ => put!(self, VEX_Vmovups_ymmm256_ymm, target, ymm(source)),
        }
    }
}
