//! Calls from generated code to a [`Routine`], for the few lanes that need one.

use bytemuck::{cast, cast_mut};
use iced_x86::Code::*;
use iced_x86::Instruction;
use iced_x86::Register::{self, *};

use super::{Avx2, Bytes, at, ymm};
use crate::jit::assembler::{Assembler, Vector};
use crate::program::{Lane, Routine};

const CALLER_SAVED: [Register; 8] = [RDI, RSI, RDX, RCX, R8, R9, R10, R11];

/// Lies among the constants.
#[derive(Clone, Copy)]
#[repr(C)]
struct Call {
    routine: Routine,
    /// The result, and then the operands of `LaneOp::Call`.
    registers: [u8; 5],
}

/// Works on the saved vector registers.
extern "sysv64" fn call_routine(saved: &mut [[u64; 4]; 16], &Call { routine, registers }: &Call) {
    let [_, mask, mut result, x, y] = registers.map(|register| saved[usize::from(register)]);
    let [from_wide, to_wide] = [routine.from, routine.to].map(|dtype| Lane::of(dtype).bytes() == 8);
    let narrow = cast::<[u64; 4], [u32; 8]>;
    for lane in (0..if from_wide || to_wide { 4 } else { 8 }).filter(|&lane| narrow(mask)[lane] != 0) {
        let bits =
            routine.call([x, y].map(|operand| if from_wide { operand[lane] } else { narrow(operand)[lane].into() }));
        if to_wide { result[lane] = bits } else { cast_mut::<_, [u32; 8]>(&mut result)[lane] = bits as u32 }
    }
    saved[usize::from(registers[0])] = result;
}

impl Avx2 {
    pub(super) fn call(&mut self, routine: Routine, target: Vector, operands: &[Vector]) {
        let registers = [target, operands[0], operands[1], operands[2], operands[3]].map(|register| register as u8);
        const { assert!(size_of::<Call>() == size_of::<Routine>() + 5 && align_of::<Call>() == 1) };
        let mut bytes = Bytes::default();
        // SAFETY: a `Call` is a few single bytes with no padding, and is read back only by this process.
        unsafe { bytes.as_mut_ptr().cast::<Call>().write(Call { routine, registers }) };
        let (call, usual, end) = (self.pooled(bytes), self.label(), self.label());
        let trampoline = self.trampoline.unwrap_or_else(|| self.label());
        self.trampoline = Some(trampoline);

        put!(self, VEX_Vtestps_ymm_ymmm256, ymm(operands[0]), ymm(operands[0]));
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
        let saved = |vector: Vector| at(RSP, size_of::<Bytes>() * vector);
        CALLER_SAVED.into_iter().for_each(|register| put!(self, Push_r64, register));
        put!(self, Sub_rm64_imm32, RSP, 512);
        (0..16).for_each(|vector| put!(self, VEX_Vmovups_ymmm256_ymm, saved(vector), ymm(vector)));
        put!(self, VEX_Vzeroupper);
        put!(self, Mov_r64_rm64, RDI, RSP);
        put!(self, Mov_r64_rm64, RSI, RAX);
        put!(self, Mov_r64_imm64, RAX, call_routine as *const () as u64);
        put!(self, Call_rm64, RAX);
        (0..16).for_each(|vector| put!(self, VEX_Vmovups_ymm_ymmm256, ymm(vector), saved(vector)));
        put!(self, Add_rm64_imm32, RSP, 512);
        CALLER_SAVED.into_iter().rev().for_each(|register| put!(self, Pop_r64, register));
        put!(self, Retnq);
    }
}
