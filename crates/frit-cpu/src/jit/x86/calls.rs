//! The way from generated code to a [`Routine`].

use iced_x86::Code::*;
use iced_x86::Instruction;
use iced_x86::Register::{self, *};

use super::avx512::{PART, SCRATCH_MASK};
use super::{X86, at, ymm, zmm};
use crate::jit::assembler::{Assembler, Vector};
use crate::jit::call::{Call, UNPROBED_STACK_BYTES};
use crate::program::{Lane, Routine};

const CALLER_SAVED: [Register; 8] = [RDI, RSI, RDX, RCX, R8, R9, R10, R11];

extern "sysv64" fn call_routine<const WORDS: usize, const VECTORS: usize>(
    saved: &mut [[u64; WORDS]; VECTORS],
    call: &Call,
) {
    call.run(saved);
}

impl<const BYTES: usize> X86<BYTES> {
    pub(super) fn call(&mut self, routine: Routine, target: Vector, operands: &[Vector]) {
        let (call, usual, end) = (self.pooled(Call::constant(routine, target, operands)), self.label(), self.label());
        let trampoline = self.trampoline.unwrap_or_else(|| self.label());
        self.trampoline = Some(trampoline);

        if Self::IS_AVX512 {
            // The upper half of a mask for 64-bit lanes has no meaning.
            if [routine.from, routine.to].iter().any(|&dtype| Lane::of(dtype).bytes() == 8) {
                put!(self, EVEX_Vpmovd2m_kr_ymm, SCRATCH_MASK, ymm(operands[0]));
            } else {
                put!(self, EVEX_Vpmovd2m_kr_zmm, SCRATCH_MASK, zmm(operands[0]));
            }
            put!(self, VEX_Kortestw_kr_kr, SCRATCH_MASK, SCRATCH_MASK);
        } else {
            put!(self, VEX_Vtestps_ymm_ymmm256, ymm(operands[0]), ymm(operands[0]));
        }
        self.jump(Je_rel32_64, usual);
        put!(self, Lea_r64_m, RAX, call);
        self.jump(Call_rel32_64, trampoline);
        self.jump(Jmp_rel32_64, end);
        self.bind(usual);
        self.copy(target, operands[1]);
        self.bind(end);
    }

    /// The pushes before this leave the stack aligned to 16 bytes, as the call needs.
    pub(super) fn write_trampoline(&mut self) {
        let (vectors, saved) = (0..=Self::SCRATCH, |vector: Vector| at(RSP, BYTES * vector));
        let (part, room) = (saved(Self::SCRATCH + 1), (BYTES * (Self::SCRATCH + 1) + Self::pick(0, 16)) as i32);
        const { assert!(2 * BYTES * Self::SCRATCH < UNPROBED_STACK_BYTES) };
        let store = Self::pick(VEX_Vmovups_ymmm256_ymm, EVEX_Vmovups_zmmm512_k1z_zmm);
        let routine = Self::pick(call_routine::<4, 16> as *const (), call_routine::<8, 32> as *const ());

        CALLER_SAVED.into_iter().for_each(|register| put!(self, Push_r64, register));
        put!(self, Sub_rm64_imm32, RSP, room);
        vectors.clone().for_each(|vector| put!(self, store, saved(vector), Self::whole(vector)));
        if Self::IS_AVX512 {
            put!(self, VEX_Kmovw_m16_kr, part, PART);
        }
        put!(self, VEX_Vzeroupper);
        put!(self, Mov_r64_rm64, RDI, RSP);
        put!(self, Mov_r64_rm64, RSI, RAX);
        put!(self, Mov_r64_imm64, RAX, routine as u64);
        put!(self, Call_rm64, RAX);
        if Self::IS_AVX512 {
            put!(self, VEX_Kmovw_kr_km16, PART, part);
        }
        vectors.for_each(|vector| put!(self, Self::LOAD, Self::whole(vector), saved(vector)));
        put!(self, Add_rm64_imm32, RSP, room);
        CALLER_SAVED.into_iter().rev().for_each(|register| put!(self, Pop_r64, register));
        put!(self, Retnq);
    }
}
