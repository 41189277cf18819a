//! Calls from generated code to a [`Routine`], for the few lanes that need one.
//!
//! If any lane does, the code goes through a trampoline, which saves every register on the stack and hands them over.

use bytemuck::{cast_slice, cast_slice_mut};

use super::assembler::Vector;
use crate::program::{Lane, Routine};

/// Windows wants each page of a stack touched in order, so a function that takes less than one needs no probe.
pub const UNPROBED_STACK_BYTES: usize = 4096;

/// Lies among the constants.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Call {
    routine: Routine,
    /// The result, and then the operands of `LaneOp::Call`.
    registers: [u8; 5],
}

impl Call {
    /// The bytes of a call, padded to a vector.
    pub fn constant<const BYTES: usize>(routine: Routine, target: Vector, operands: &[Vector]) -> [u8; BYTES] {
        const { assert!(size_of::<Self>() == size_of::<Routine>() + 5 && align_of::<Self>() == 1) };
        const { assert!(size_of::<Self>() <= BYTES) };
        let registers = [target, operands[0], operands[1], operands[2], operands[3]].map(|register| register as u8);
        let mut bytes = [0; BYTES];
        // SAFETY: a `Call` is a few single bytes with no padding, and is read back only by this process.
        unsafe { bytes.as_mut_ptr().cast::<Self>().write(Self { routine, registers }) };
        bytes
    }

    /// Works on the saved vector registers.
    pub fn run<const WORDS: usize>(self, saved: &mut [[u64; WORDS]]) {
        let [_, mask, mut result, x, y] = self.registers.map(|register| saved[usize::from(register)]);
        let [from_wide, to_wide] = [self.routine.from, self.routine.to].map(|dtype| Lane::of(dtype).bytes() == 8);
        let narrow = |vector: &[u64; WORDS], lane: usize| cast_slice::<_, u32>(vector)[lane];
        for lane in (0..if from_wide || to_wide { WORDS } else { 2 * WORDS }).filter(|&lane| narrow(&mask, lane) != 0) {
            let operands = [&x, &y].map(|operand| if from_wide { operand[lane] } else { narrow(operand, lane).into() });
            let bits = self.routine.call(operands);
            if to_wide { result[lane] = bits } else { cast_slice_mut(&mut result)[lane] = bits as u32 }
        }
        saved[usize::from(self.registers[0])] = result;
    }
}
