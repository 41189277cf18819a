//! Assigns the values of a [`Sequence`] to vector registers as it emits them.
//!
//! When none is free, the value whose next use is furthest away leaves. That is optimal for straight-line code.

use frit_ir::DType;
use smallvec::SmallVec;

use super::assembler::{Address, Assembler, Vector, Width};
use super::sequence::{Action, Base, Memory, Sequence, Source, Step};
use crate::program::Id;

/// Turns a place in memory into an address, perhaps by emitting code that loads its base.
pub type Locate<'a, A> = &'a dyn Fn(&mut A, Memory) -> Address;

/// Emits `sequence`, leaving the first `pinned` registers alone. Spills go in the frame from the word `spill_start`,
/// and the word after the last is returned.
pub fn emit<A: Assembler>(
    assembler: &mut A,
    sequence: &Sequence,
    pinned: usize,
    spill_start: usize,
    locate: Locate<'_, A>,
) -> usize {
    let mut values: Vec<Value> = sequence.steps.iter().map(|_| Value::default()).collect();
    let mut is_dead = vec![false; values.len()];
    for (time, step) in sequence.steps.iter().enumerate().rev() {
        is_dead[time] = matches!(step.action, Action::Apply(..)) && values[time].uses.is_empty();
        step.operands.iter().filter(|_| !is_dead[time]).for_each(|&operand| values[operand].uses.push(time));
    }
    let holders = vec![None; A::VECTORS];
    let mut allocator = Allocator { assembler, locate, values, holders, pinned, spill_end: spill_start };
    for (id, step) in sequence.steps.iter().enumerate().filter(|(id, _)| !is_dead[*id]) {
        // A result that goes straight to an accumulator is made there, which keeps a move out of the chain of sums.
        let destination = match (sequence.steps.get(id + 1), &allocator.values[id].uses[..]) {
            (Some(&Step { action: Action::SetPinned(register), .. }), &[only_use]) if only_use == id + 1 => {
                Some(register)
            }
            _ => None,
        };
        allocator.emit(id, step.action, &step.operands, destination);
    }
    allocator.spill_end
}

#[derive(Default)]
struct Value {
    /// The steps that have yet to use it, latest first.
    uses: SmallVec<[usize; 2]>,
    register: Option<Vector>,
    /// Where it can be had from when it is not in a register.
    source: Option<Source>,
}

struct Allocator<'a, A> {
    assembler: &'a mut A,
    locate: Locate<'a, A>,
    values: Vec<Value>,
    /// The value in each register.
    holders: Vec<Option<Id>>,
    pinned: usize,
    spill_end: usize,
}

impl<A: Assembler> Allocator<'_, A> {
    fn emit(&mut self, id: Id, action: Action, operands: &[Id], destination: Option<Vector>) {
        let mut registers: SmallVec<[Vector; 4]> = operands.iter().map(|&operand| self.load(operand)).collect();
        let overwritten = if let Action::Apply(op, _) = action { A::overwritten_operand(op) } else { None };
        let required = overwritten.map(|position| self.expendable(operands[position], id));
        for (&operand, &register) in operands.iter().zip(&registers) {
            self.values[operand].uses.pop();
            if self.values[operand].uses.is_empty() {
                self.holders[register] = None;
            }
        }
        // Overwriting an operand that is done with saves a move where an instruction has no separate result.
        let dead_operand = registers.iter().copied().find(|&it| it >= self.pinned && self.holders[it].is_none());
        let mut result = || {
            let register = required.or(destination).or(dead_operand).unwrap_or_else(|| self.vacate());
            self.values[id].register = Some(register);
            self.holders[register] = (!self.values[id].uses.is_empty()).then_some(id);
            register
        };
        match action {
            Action::Fetch(source) => self.values[id].source = Some(source),
            Action::Pinned(register) => self.values[id].register = Some(register),
            Action::SetPinned(register) => self.assembler.copy(register, registers[0]),
            Action::SetPinnedMasked(register, lane) => self.assembler.copy_masked(register, registers[0], lane),
            Action::Store(memory) => {
                let address = (self.locate)(self.assembler, memory);
                self.assembler.store(address, registers[0], memory.width);
            }
            Action::Prefetch(memory) => {
                let address = (self.locate)(self.assembler, memory);
                self.assembler.prefetch(address);
            }
            Action::Elements(width) => {
                let target = result();
                self.assembler.elements(target, width);
            }
            Action::Copy => {
                let target = result();
                self.assembler.copy(target, registers[0]);
            }
            Action::Exchange(lane, distance) => {
                let target = result();
                self.assembler.exchange(target, registers[0], lane, distance);
            }
            Action::ApplyPacked(op, bytes) => {
                let target = result();
                self.assembler.apply_packed(op, bytes, target, &registers);
            }
            Action::Apply(op, lane) => {
                let target = result();
                overwritten.into_iter().for_each(|position| registers[position] = target);
                self.assembler.apply(op, lane, target, &registers);
            }
        }
    }

    /// The operands of the current step are safe from being evicted here, since their next use is the nearest.
    fn load(&mut self, id: Id) -> Vector {
        if let Some(register) = self.values[id].register {
            return register;
        }
        let register = self.vacate();
        match self.values[id].source.expect("a value outside the registers was fetched or spilled") {
            Source::Constant(lane, bits) => self.assembler.constant(register, lane, bits),
            Source::Memory(memory) => {
                let address = (self.locate)(self.assembler, memory);
                self.assembler.load(register, address, memory.width);
            }
        }
        (self.values[id].register, self.holders[register]) = (Some(register), Some(id));
        register
    }

    /// A register that holds a loaded value, and that the step `now` may overwrite.
    fn expendable(&mut self, id: Id, now: usize) -> Vector {
        let register = self.load(id);
        if register >= self.pinned && self.values[id].uses.first() == Some(&now) {
            return register;
        }
        let copy = self.vacate();
        match self.values[id].source {
            // A polynomial needs one of these for each multiplication, and a load does not compete with that.
            Some(Source::Constant(lane, bits)) => self.assembler.constant(copy, lane, bits),
            _ => self.assembler.copy(copy, register),
        }
        copy
    }

    fn vacate(&mut self) -> Vector {
        let next_use =
            |&register: &Vector| self.holders[register].map_or(Some(&usize::MAX), |id| self.values[id].uses.last());
        let register = (self.pinned..A::VECTORS).rev().max_by_key(next_use).expect("some registers are not pinned");
        let Some(evicted) = self.holders[register].take() else { return register };
        self.values[evicted].register = None;
        if self.values[evicted].source.is_none() {
            let base = Base::Word(self.spill_end);
            let memory =
                Memory { base, ahead: 0, dtype: DType::I64, moves: false, width: Width::Lanes(A::VECTOR_BYTES / 8) };
            self.spill_end += A::VECTOR_BYTES / 8;
            self.values[evicted].source = Some(Source::Memory(memory));
            let address = (self.locate)(self.assembler, memory);
            self.assembler.store(address, register, memory.width);
        }
        register
    }
}
