//! Runs a [`Program`] without generating code: for every dtype, on every host.
//!
//! Each instruction is a small loop over a few hundred lanes, which spreads the cost of choosing it.

mod arithmetic;

use std::cell::Cell;
use std::{mem, ptr};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use frit_ir::DType;
use frit_ir::kernel::Axis;
use smallvec::SmallVec;

use crate::loan::with_kept;
use crate::program::{
    Block, Emit, Fold, Frame, Id, Instruction, Lane, LaneOp, Location, Operation, Order, Program, SUM_BLOCK, Slot,
    Statement, combine,
};

/// The lanes in a register. Sixteen registers of this length fit the first-level cache in any dtype.
const LANES: usize = 256;

pub struct Interpreter {
    /// For each block, the register of each instruction.
    registers: Vec<Vec<usize>>,
}

impl Interpreter {
    pub fn new(program: &Program) -> Self {
        Self { registers: program.blocks.iter().map(|block| assign_registers(program, block)).collect() }
    }

    /// # Safety
    /// `frame` must be filled in as [`Frame`] says, with accesses that stay inside their buffers.
    pub unsafe fn run(&self, program: &Program, frame: &mut [u64]) {
        thread_local!(static REGISTERS: Cell<Registers> = Cell::default());
        with_kept(&REGISTERS, |registers| {
            let mut machine = Machine { program, assigned: &self.registers, frame, registers, tile: 1 };
            machine.run(&program.statements);
        });
    }
}

/// Whether an instruction gives the same for the whole tile, so that its register is filled just once.
fn is_fixed(program: &Program, instruction: &Instruction) -> bool {
    match instruction.operation {
        Operation::Constant(_) | Operation::Read(Location::Slot(Slot::Cell(_))) => true,
        Operation::Read(Location::Memory(access, _)) | Operation::Position(access) => !program.varies(access),
        Operation::Read(Location::Slot(Slot::Row(_))) | Operation::Apply(..) => false,
    }
}

/// Reuses the register of a dead value, but never an operand's for its own result.
fn assign_registers(program: &Program, block: &Block) -> Vec<usize> {
    let last_uses = block.last_uses();
    let mut busy_until: Vec<usize> = Vec::new();
    let assign = |(id, last_use): (usize, usize)| {
        if is_fixed(program, &block.instructions[id]) {
            busy_until.push(usize::MAX);
            return busy_until.len() - 1;
        }
        let register = busy_until.iter().position(|&until| until < id).unwrap_or(busy_until.len());
        busy_until.resize(busy_until.len().max(register + 1), 0);
        busy_until[register] = last_use;
        register
    };
    last_uses.into_iter().enumerate().map(assign).collect()
}

/// Rows of lanes. As an [`Emit`] it runs each operation at once, into a fresh register.
#[derive(Default)]
struct Registers {
    lanes: Vec<Vec<u64>>,
    in_use: usize,
    /// How many lanes an operation works on.
    active: usize,
}

impl Registers {
    fn reserve(&mut self, count: usize) {
        self.in_use = count;
        self.lanes.resize_with(self.lanes.len().max(count), || vec![0; LANES]);
    }

    fn fresh(&mut self) -> usize {
        self.reserve(self.in_use + 1);
        self.in_use - 1
    }

    fn view<T: Pod>(&mut self, register: usize) -> &mut [T] {
        &mut cast_slice_mut(&mut self.lanes[register])[..self.active]
    }

    fn fill(&mut self, register: usize, lane: Lane, bits: u64) {
        if lane.bytes() == 4 { self.view(register).fill(bits as u32) } else { self.view(register).fill(bits) }
    }

    fn first(&self, register: usize, lane: Lane) -> u64 {
        if lane.bytes() == 4 { self.lanes[register][0] & u64::from(u32::MAX) } else { self.lanes[register][0] }
    }

    fn compute(&mut self, register: usize, op: LaneOp, lane: Lane, operands: impl Iterator<Item = usize>) {
        let mut result = mem::take(&mut self.lanes[register]);
        let operands: SmallVec<[&[u64]; 4]> = operands.map(|operand| &self.lanes[operand][..]).collect();
        arithmetic::apply(op, lane, &operands, &mut result, self.active);
        drop(operands);
        self.lanes[register] = result;
    }

    /// Copies the active number of lanes from `source`, starting at `start`, to the start of `target`.
    fn copy(&mut self, target: usize, source: usize, start: usize, lane: Lane) {
        let mut result = mem::take(&mut self.lanes[target]);
        let bytes = &cast_slice::<_, u8>(&self.lanes[source])[start * lane.bytes()..][..self.active * lane.bytes()];
        cast_slice_mut(&mut result)[..bytes.len()].copy_from_slice(bytes);
        self.lanes[target] = result;
    }

    /// Combines the active lanes of `right` into `totals`.
    fn accumulate(&mut self, fold: &Fold, totals: &[usize], right: &[usize], order: Order) {
        let in_use = self.in_use;
        let next = combine(self, fold.op, &fold.lanes, [totals, right], order);
        (0..totals.len()).for_each(|part| self.copy(totals[part], next[part], 0, fold.lanes[part]));
        self.in_use = in_use;
    }
}

impl Emit for Registers {
    fn constant(&mut self, lane: Lane, bits: u64) -> Id {
        let register = self.fresh();
        self.fill(register, lane, bits);
        register
    }

    fn apply(&mut self, op: LaneOp, lane: Lane, operands: &[Id]) -> Id {
        let register = self.fresh();
        self.compute(register, op, lane, operands.iter().copied());
        register
    }
}

/// Made only by [`Interpreter::run`], whose caller vouches for the addresses in `frame`.
struct Machine<'a> {
    program: &'a Program,
    assigned: &'a [Vec<usize>],
    frame: &'a mut [u64],
    registers: &'a mut Registers,
    /// The length of the current tile.
    tile: usize,
}

impl Machine<'_> {
    fn run(&mut self, statements: &[Statement]) {
        for statement in statements {
            match statement {
                Statement::Block(block) => self.run_block(&self.program.blocks[*block], &self.assigned[*block]),
                Statement::Loop { axis, body, flush } => self.step_through(*axis, 1, |machine, start, _| {
                    machine.run(body);
                    if (start + 1) % SUM_BLOCK == 0 {
                        machine.run(flush);
                    }
                }),
                Statement::Tiles(axis, body) => {
                    self.step_through(*axis, self.frame[Frame::TILE] as usize, |machine, _, length| {
                        machine.tile = length;
                        machine.run(body);
                    });
                }
            }
        }
    }

    fn step_through(&mut self, axis: Axis, step: usize, mut body: impl FnMut(&mut Self, usize, usize)) {
        let extent = self.frame[self.program.frame.extent(axis)] as usize;
        for start in (0..extent).step_by(step) {
            let length = step.min(extent - start);
            body(self, start, length);
            self.advance(axis, length as u64);
        }
        self.advance(axis, (extent as u64).wrapping_neg());
    }

    fn advance(&mut self, axis: Axis, distance: u64) {
        let layout = self.program.frame;
        for access in 0..layout.accesses {
            let moved = self.frame[layout.stride(access, axis)].wrapping_mul(distance);
            self.frame[layout.origin(access)] = self.frame[layout.origin(access)].wrapping_add(moved);
        }
    }

    fn run_block(&mut self, block: &Block, assigned: &[usize]) {
        let length = if block.over_tile { self.tile } else { 1 };
        self.registers.reserve(assigned.iter().max().map_or(0, |last| last + 1));
        self.registers.active = length.min(LANES);
        let mut start_totals = |fold: &Fold| -> SmallVec<[usize; 2]> {
            let parts = fold.lanes.iter().enumerate();
            parts.map(|(part, &lane)| self.registers.constant(lane, lane.identity(fold.op, part))).collect()
        };
        let totals: SmallVec<[_; 2]> = block.folds.iter().map(&mut start_totals).collect();

        for start in (0..length).step_by(LANES) {
            self.registers.active = LANES.min(length - start);
            for (instruction, &register) in block.instructions.iter().zip(assigned) {
                let Instruction { operation, operands, lane } = instruction;
                match *operation {
                    _ if start > 0 && is_fixed(self.program, instruction) => {}
                    Operation::Constant(bits) => self.registers.fill(register, *lane, bits),
                    Operation::Read(location) => self.read(register, location, *lane, start),
                    Operation::Position(access) => self.position(register, access, *lane, start),
                    Operation::Apply(op, lane) => {
                        self.registers.compute(register, op, lane, operands.iter().map(|&operand| assigned[operand]));
                    }
                }
            }
            for (fold, totals) in block.folds.iter().zip(&totals) {
                let inputs: SmallVec<[_; 2]> = fold.inputs.iter().map(|&input| assigned[input]).collect();
                self.registers.accumulate(fold, totals, &inputs, Order::RightIsLater);
            }
            for &(location, value) in &block.writes {
                self.write(location, assigned[value], block.instructions[value].lane, start);
            }
        }
        block.folds.iter().zip(&totals).for_each(|(fold, totals)| self.finish_fold(fold, totals, length.min(LANES)));
    }

    /// Combines the lanes of `totals` in pairs, and the last one with the fold's cells.
    fn finish_fold(&mut self, fold: &Fold, totals: &[usize], mut remaining: usize) {
        let (parts, registers) = (0..totals.len(), &mut *self.registers);
        let other: SmallVec<[usize; 2]> = parts.clone().map(|_| registers.fresh()).collect();
        while remaining > 1 {
            registers.active = remaining / 2;
            remaining -= registers.active;
            parts.clone().for_each(|part| registers.copy(other[part], totals[part], remaining, fold.lanes[part]));
            registers.accumulate(fold, totals, &other, Order::Unknown);
        }
        registers.active = 1;
        let word = |part: usize| self.program.frame.slot(Slot::Cell(fold.cells[part]));
        parts.clone().for_each(|part| registers.fill(other[part], fold.lanes[part], self.frame[word(part)]));
        registers.accumulate(fold, &other, totals, Order::RightIsLater);
        parts.for_each(|part| self.frame[word(part)] = registers.first(other[part], fold.lanes[part]));
    }

    /// The address of element `start`, the type of what is there, and whether other elements follow it.
    fn locate(&mut self, location: Location, lane: Lane, start: usize) -> (*mut u8, DType, bool) {
        let (base, dtype, varies) = match location {
            Location::Slot(slot) => {
                let word = self.frame[self.program.frame.slot(slot)..].as_mut_ptr();
                (word.cast(), lane.dtype(), matches!(slot, Slot::Row(_)))
            }
            Location::Memory(access, dtype) => {
                let address = self.frame[self.program.frame.origin(access)] as usize;
                (ptr::with_exposed_provenance_mut::<u8>(address), dtype, self.program.varies(access))
            }
        };
        (base.wrapping_add(if varies { start * dtype.size_in_bytes() } else { 0 }), dtype, varies)
    }

    fn read(&mut self, register: usize, location: Location, lane: Lane, start: usize) {
        let (address, dtype, varies) = self.locate(location, lane, start);
        let bytes = dtype.size_in_bytes() * if varies { self.registers.active } else { 1 };
        // SAFETY: these are elements of the current tile, which lies inside its row or buffer.
        let elements = unsafe { std::slice::from_raw_parts(address, bytes) };
        arithmetic::extend(elements, dtype, &mut self.registers.lanes[register]);
        if !varies {
            self.registers.fill(register, lane, self.registers.first(register, lane));
        }
    }

    fn write(&mut self, location: Location, register: usize, lane: Lane, start: usize) {
        let (address, dtype, _) = self.locate(location, lane, start);
        // SAFETY: as for a read, and no other thread has these elements. What does not vary is written by one lane.
        let elements =
            unsafe { std::slice::from_raw_parts_mut(address, dtype.size_in_bytes() * self.registers.active) };
        arithmetic::truncate(&self.registers.lanes[register], elements, dtype);
    }

    fn position(&mut self, register: usize, access: usize, lane: Lane, start: usize) {
        let layout = self.program.frame;
        let stride = self.program.variant.vector_axis.map_or(0, |axis| self.frame[layout.stride(access, axis)] as i64);
        let positions = (start as i64..).map(|element| self.frame[layout.origin(access)] as i64 + element * stride);
        match lane {
            Lane::I32 => self.registers.view(register).iter_mut().zip(positions).for_each(|(to, at)| *to = at as i32),
            _ => self.registers.view(register).iter_mut().zip(positions).for_each(|(to, at)| *to = at),
        }
    }
}
