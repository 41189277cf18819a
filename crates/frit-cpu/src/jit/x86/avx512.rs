//! The instructions of AVX-512, and what its mask registers do: comparisons, and parts of vectors.

use iced_x86::Code::{self, *};
use iced_x86::{Instruction, Register};

use super::{X86, memory, xmm, ymm, zmm};
use crate::jit::assembler::{Address, Assembler, Vector, Width};
use crate::program::{Lane, LaneOp};

/// The lanes that [`Width::Masked`] touches.
pub const PART: Register = Register::K1;

pub const SCRATCH_MASK: Register = Register::K2;

/// The instruction for each lane that has a single one, in the order `I32`, `I64`, `F32`, `F64`.
#[rustfmt::skip]
pub fn instructions(op: LaneOp) -> [Code; 4] {
    const NONE: Code = INVALID;
    match op {
        LaneOp::Add => [EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpaddq_zmm_k1z_zmm_zmmm512b64,
                        EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vaddpd_zmm_k1z_zmm_zmmm512b64_er],
        LaneOp::Sub => [EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpsubq_zmm_k1z_zmm_zmmm512b64,
                        EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vsubpd_zmm_k1z_zmm_zmmm512b64_er],
        LaneOp::Mul => [EVEX_Vpmulld_zmm_k1z_zmm_zmmm512b32, EVEX_Vpmullq_zmm_k1z_zmm_zmmm512b64,
                        EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vmulpd_zmm_k1z_zmm_zmmm512b64_er],
        LaneOp::Min => [EVEX_Vpminsd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpminsq_zmm_k1z_zmm_zmmm512b64,
                        EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae, EVEX_Vminpd_zmm_k1z_zmm_zmmm512b64_sae],
        LaneOp::Max => [EVEX_Vpmaxsd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpmaxsq_zmm_k1z_zmm_zmmm512b64,
                        EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae, EVEX_Vmaxpd_zmm_k1z_zmm_zmmm512b64_sae],
        LaneOp::Div => [NONE, NONE, EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vdivpd_zmm_k1z_zmm_zmmm512b64_er],
        LaneOp::MulAdd => [NONE, NONE,
                           EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vfmadd231pd_zmm_k1z_zmm_zmmm512b64_er],
        LaneOp::Sqrt => [NONE, NONE, EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er, EVEX_Vsqrtpd_zmm_k1z_zmmm512b64_er],
        LaneOp::Round(_) => [NONE, NONE,
                             EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae, EVEX_Vrndscalepd_zmm_k1z_zmmm512b64_imm8_sae],
        LaneOp::Eq => [EVEX_Vpcmpeqd_kr_k1_zmm_zmmm512b32, EVEX_Vpcmpeqq_kr_k1_zmm_zmmm512b64,
                       EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae, EVEX_Vcmppd_kr_k1_zmm_zmmm512b64_imm8_sae],
        LaneOp::Lt | LaneOp::Le | LaneOp::Ne => [
            EVEX_Vpcmpgtd_kr_k1_zmm_zmmm512b32, EVEX_Vpcmpgtq_kr_k1_zmm_zmmm512b64,
            EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae, EVEX_Vcmppd_kr_k1_zmm_zmmm512b64_imm8_sae],
        LaneOp::And => [EVEX_Vpandd_zmm_k1z_zmm_zmmm512b32; 4],
        LaneOp::Or => [EVEX_Vpord_zmm_k1z_zmm_zmmm512b32; 4],
        LaneOp::Xor => [EVEX_Vpxord_zmm_k1z_zmm_zmmm512b32; 4],
        LaneOp::ShiftLeft(_) => [EVEX_Vpslld_zmm_k1z_zmmm512b32_imm8, EVEX_Vpsllq_zmm_k1z_zmmm512b64_imm8, NONE, NONE],
        LaneOp::ShiftRight(_) => [EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8, EVEX_Vpsrlq_zmm_k1z_zmmm512b64_imm8, NONE, NONE],
        LaneOp::ShiftRightSigned(_) => [EVEX_Vpsrad_zmm_k1z_zmmm512b32_imm8, NONE, NONE, NONE],
        LaneOp::ShiftLeftBy => [EVEX_Vpsllvd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpsllvq_zmm_k1z_zmm_zmmm512b64, NONE, NONE],
        LaneOp::ShiftRightBy => [EVEX_Vpsrlvd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpsrlvq_zmm_k1z_zmm_zmmm512b64, NONE, NONE],
        LaneOp::Convert(Lane::I32) => [NONE, EVEX_Vpmovqd_ymmm256_k1z_zmm,
                                       EVEX_Vcvttps2dq_zmm_k1z_zmmm512b32_sae, EVEX_Vcvttpd2dq_ymm_k1z_zmmm512b64_sae],
        LaneOp::Convert(Lane::I64) => [EVEX_Vpmovsxdq_zmm_k1z_ymmm256, NONE, NONE, NONE],
        LaneOp::Convert(Lane::F32) => [EVEX_Vcvtdq2ps_zmm_k1z_zmmm512b32_er, NONE,
                                       NONE, EVEX_Vcvtpd2ps_ymm_k1z_zmmm512b64_er],
        LaneOp::Convert(Lane::F64) => [EVEX_Vcvtdq2pd_zmm_k1z_ymmm256b32_er, EVEX_Vcvtqq2pd_zmm_k1z_zmmm512b64_er,
                                       EVEX_Vcvtps2pd_zmm_k1z_ymmm256b32_sae, NONE],
        _ => [NONE; 4],
    }
}

impl<const BYTES: usize> X86<BYTES> {
    pub(super) fn operate_avx512(&mut self, op: LaneOp, lane: Lane, target: Vector, operands: &[Vector]) {
        match (op, operands) {
            (LaneOp::Eq | LaneOp::Lt | LaneOp::Le | LaneOp::Ne, _) => {
                self.compare(op, lane, SCRATCH_MASK, operands);
                put!(self, EVEX_Vpmovm2d_zmm_kr, zmm(target), SCRATCH_MASK);
            }
            (LaneOp::Select, &[mask, inside, outside]) if lane.bytes() == 8 => {
                put!(self, EVEX_Vpmovd2m_kr_ymm, SCRATCH_MASK, ymm(mask));
                put!(self, EVEX_Vblendmpd_zmm_k1z_zmm_zmmm512b64, zmm(target), zmm(outside), zmm(inside));
                self.last().set_op_mask(SCRATCH_MASK);
            }
            (LaneOp::Select, &[mask, inside, outside]) => self.select(target, [mask, inside, outside]),
            (LaneOp::FromHalf, _) => {
                put!(self, EVEX_Vpmovdw_ymmm256_k1z_zmm, ymm(Self::SCRATCH), zmm(operands[0]));
                put!(self, EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae, zmm(target), ymm(Self::SCRATCH));
            }
            _ => self.operate(op, lane, target, operands),
        }
    }

    /// By the instruction that takes the truth table of a function of three bits, and overwrites the first.
    fn select(&mut self, target: Vector, mut operands: [Vector; 3]) {
        let first = operands.iter().position(|&operand| operand == target).unwrap_or(0);
        self.copy(target, operands[first]);
        let mut columns = [0xf0, 0xcc, 0xaa];
        operands.swap(0, first);
        columns.swap(0, first);
        let [mask, inside, outside]: [i32; 3] = columns;
        let (code, table) = (EVEX_Vpternlogd_zmm_k1z_zmm_zmmm512b32_imm8, mask & inside | !mask & outside);
        put!(self, code, zmm(target), zmm(operands[1]), zmm(operands[2]), table);
    }

    fn last(&mut self) -> &mut Instruction {
        self.instructions.last_mut().expect("the function has begun")
    }

    /// Makes the last instruction touch only the lanes of [`PART`]. It cannot fault on the others.
    pub(super) fn restrict_to_part(&mut self) -> &mut Instruction {
        self.last().set_op_mask(PART);
        self.last()
    }

    pub(super) fn set_part(&mut self) {
        let ones = self.repeated(u64::MAX);
        put!(self, VEX_Bzhi_r32_rm32_r32, Register::EAX, ones, Register::EAX);
        put!(self, VEX_Kmovw_kr_r32, PART, Register::EAX);
    }

    pub(super) fn copy_part(&mut self, target: Vector, source: Vector, lane: Lane) {
        let code = if lane.bytes() == 8 { EVEX_Vmovapd_zmm_k1z_zmmm512 } else { EVEX_Vmovaps_zmm_k1z_zmmm512 };
        put!(self, code, zmm(target), zmm(source));
        self.restrict_to_part();
    }

    pub(super) fn store_avx512(&mut self, address: Address, source: Vector, width: Width) {
        let target = memory(address, 0);
        let lanes = if let Width::Lanes(lanes) | Width::Masked(lanes) = width { lanes } else { 1 };
        match (address.dtype.size_in_bytes(), lanes) {
            (1, 1) => put!(self, EVEX_Vpextrb_r32m8_xmm_imm8, target, xmm(source), 0),
            (1, 8) => put!(self, EVEX_Vpmovdb_xmmm64_k1z_ymm, target, ymm(source)),
            (1, _) => put!(self, EVEX_Vpmovdb_xmmm128_k1z_zmm, target, zmm(source)),
            (2, 1) => put!(self, EVEX_Vpextrw_r32m16_xmm_imm8, target, xmm(source), 0),
            (2, 8) => put!(self, EVEX_Vpmovdw_xmmm128_k1z_ymm, target, ymm(source)),
            (2, _) => put!(self, EVEX_Vpmovdw_ymmm256_k1z_zmm, target, zmm(source)),
            (4, 1) => put!(self, EVEX_Vmovss_m32_k1_xmm, target, xmm(source)),
            (4, 8) => put!(self, EVEX_Vmovups_ymmm256_k1z_ymm, target, ymm(source)),
            (4, _) => put!(self, EVEX_Vmovups_zmmm512_k1z_zmm, target, zmm(source)),
            (_, 1) => put!(self, EVEX_Vmovq_xmmm64_xmm, target, xmm(source)),
            _ => put!(self, EVEX_Vmovupd_zmmm512_k1z_zmm, target, zmm(source)),
        }
        if let Width::Masked(_) = width {
            self.restrict_to_part();
        }
    }
}
