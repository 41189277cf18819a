//! The calling convention: what the generated function saves for its caller, and what it saves from a routine.

use std::ops::Range;

use super::encoder::{Bytes, Data, Direction, Place, SP, X};
use super::{CURSORS, Neon, POINTERS, SCRATCH, TEMPORARY};
use crate::jit::assembler::{Assembler, IntegerOp, Vector};
use crate::jit::call::{Call, UNPROBED_STACK_BYTES};
use crate::program::Routine;

/// With the return address after it, this makes the record that debuggers and profilers follow.
const FRAME_POINTER: X = X(29);

/// Tells the trampoline where the [`Call`] is.
const CALL_ADDRESS: X = X(17);

/// Registers that go on the stack, after a frame record. There is an even number of each kind.
pub struct Saved {
    generals: Range<u32>,
    vectors: Range<Vector>,
    /// How much of each vector.
    vector_bytes: usize,
}

pub const CALLEE_SAVED: Saved = Saved { generals: CURSORS, vectors: 8..16, vector_bytes: 8 };
const CALLER_SAVED: Saved = Saved { generals: 0..POINTERS.end, vectors: 0..32, vector_bytes: size_of::<Bytes>() };
const _: () = assert!(CALLEE_SAVED.bytes() + CALLER_SAVED.bytes() < UNPROBED_STACK_BYTES);

impl Saved {
    const fn vectors_start(&self) -> usize {
        8 * (2 + self.generals.end - self.generals.start) as usize
    }

    const fn bytes(&self) -> usize {
        self.vectors_start() + (self.vectors.end - self.vectors.start) * self.vector_bytes
    }

    fn pairs(&self) -> impl Iterator<Item = [Data; 2]> {
        let generals = [FRAME_POINTER.0].into_iter().chain(self.generals.clone().step_by(2));
        let vectors = self.vectors.clone().step_by(2);
        let vectors = vectors.map(|first| [first, first + 1].map(|register| Data::Vector(register, self.vector_bytes)));
        generals.map(|first| [first, first + 1].map(|register| Data::General(X(register)))).chain(vectors)
    }
}

extern "C" fn call_routine(saved: &mut [[u64; 2]; 32], call: &Call) {
    call.run(saved);
}

impl Neon {
    pub(super) fn enter(&mut self, saved: &Saved) {
        self.code.add_number(SP, SP, -(saved.bytes() as isize));
        self.transfer_all(Direction::Store, saved);
        self.code.add_number(FRAME_POINTER, SP, 0);
    }

    pub(super) fn leave(&mut self, saved: &Saved) {
        self.transfer_all(Direction::Load, saved);
        self.code.add_number(SP, SP, saved.bytes() as isize);
        self.code.leave();
    }

    fn transfer_all(&mut self, direction: Direction, saved: &Saved) {
        let mut offset = 0;
        for pair in saved.pairs() {
            self.code.transfer_pair(direction, pair, Place(SP, offset));
            offset += 2 * pair[0].bytes();
        }
    }

    /// `target` holds the usual value already.
    pub(super) fn call(&mut self, routine: Routine, target: Vector, operands: &[Vector]) {
        let (end, trampoline) = (self.label(), *self.trampoline.get_or_insert_with(|| self.code.label()));
        self.code.greatest_lane(TEMPORARY, operands[0], SCRATCH[0]);
        self.code.branch_if_zero(TEMPORARY, end);
        self.code.address_of(CALL_ADDRESS, Call::constant(routine, target, operands));
        self.code.call(trampoline);
        // The cursors are the same either way, since a routine saves them.
        self.code.bind(end);
    }

    pub(super) fn write_trampoline(&mut self) {
        self.enter(&CALLER_SAVED);
        self.code.add_number(X(0), SP, CALLER_SAVED.vectors_start() as isize);
        self.code.integer(IntegerOp::Move, X(1), CALL_ADDRESS);
        self.code.load_constant(Data::General(TEMPORARY), (call_routine as *const () as u128).to_le_bytes());
        self.code.call_address(TEMPORARY);
        self.leave(&CALLER_SAVED);
    }
}
