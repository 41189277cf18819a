//! Straight-line vector code in single-assignment form: one iteration of a loop over a tile.

use frit_ir::DType;
use smallvec::SmallVec;

use super::assembler::{Vector, Width};
use super::packed;
use crate::program::{Block, Emit, Fold, Id, Lane, LaneOp, Location, Operation, Order, Program, Slot, combine};
use crate::scratch::LINE_BYTES;

/// Where a load or store goes, before it is known which register holds the address.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub base: Base,
    /// How many elements past the current one.
    pub ahead: usize,
    pub dtype: DType,
    /// Whether it follows the position in the tile.
    pub moves: bool,
    pub width: Width,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Base {
    /// This word of the frame.
    Word(usize),
    /// The word that holds this access's position.
    PositionOf(usize),
    /// The buffer of this access.
    Buffer(usize),
    /// Where this access will be in the next round of the loop around the tile.
    NextRow(usize),
}

/// A value that is put in a register only when it is needed, and again if it had to leave.
#[derive(Clone, Copy, Debug)]
pub enum Source {
    Constant(Lane, u64),
    Memory(Memory),
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Fetch(Source),
    /// What is in a register that the allocator was told to leave alone.
    Pinned(Vector),
    Elements(Width),
    Copy,
    Exchange(Lane, usize),
    Apply(LaneOp, Lane),
    /// To elements of this many bytes.
    ApplyPacked(LaneOp, usize),
    SetPinned(Vector),
    /// Sets only the lanes that [`Width::Masked`] has.
    SetPinnedMasked(Vector, Lane),
    Store(Memory),
    Prefetch(Memory),
}

pub struct Step {
    pub action: Action,
    pub operands: SmallVec<[Id; 4]>,
}

#[derive(Default)]
pub struct Sequence {
    pub steps: Vec<Step>,
}

impl Emit for Sequence {
    fn constant(&mut self, lane: Lane, bits: u64) -> Id {
        self.push(Action::Fetch(Source::Constant(lane, bits)), &[])
    }

    fn apply(&mut self, op: LaneOp, lane: Lane, operands: &[Id]) -> Id {
        self.push(Action::Apply(op, lane), operands)
    }
}

/// How one iteration covers the tile.
#[derive(Clone, Copy)]
pub struct Pace {
    /// The vectors that go through the block side by side, to hide the latency of each instruction.
    pub copies: usize,
    pub width: Width,
    pub lanes: usize,
    pub small: Small,
}

/// How elements of under four bytes get to and from their registers.
#[derive(Clone, Copy, PartialEq)]
pub enum Small {
    /// Each is extended to a lane.
    Extended,
    /// The same, but an `f16` is converted as it moves.
    Converted,
    /// They stay side by side, and are all as large as this.
    Packed(DType),
}

impl Pace {
    pub const ONE_LANE: Self = Self { copies: 1, width: Width::One, lanes: 1, small: Small::Extended };
}

/// The registers that hold the accumulators of a block's folds, from register 0 up.
pub fn accumulators(block: &Block, fold: usize, copy: usize) -> std::ops::Range<Vector> {
    let parts = |folds: &[Fold]| folds.iter().map(|fold| fold.cells.len()).sum::<usize>();
    let first = copy * parts(&block.folds) + parts(&block.folds[..fold]);
    first..first + block.folds[fold].cells.len()
}

fn word(base: Base, lane: Lane) -> Memory {
    Memory { base, ahead: 0, dtype: lane.dtype(), moves: false, width: Width::One }
}

impl Sequence {
    fn push(&mut self, action: Action, operands: &[Id]) -> Id {
        self.steps.push(Step { action, operands: operands.into() });
        self.steps.len() - 1
    }

    fn fetch(&mut self, memory: Memory) -> Id {
        self.push(Action::Fetch(Source::Memory(memory)), &[])
    }

    fn pinned(&mut self, registers: impl Iterator<Item = Vector>) -> SmallVec<[Id; 2]> {
        registers.map(|register| self.push(Action::Pinned(register), &[])).collect()
    }

    fn set_pinned(&mut self, registers: impl Iterator<Item = Vector>, values: &[Id]) {
        for (register, &value) in registers.zip(values) {
            self.push(Action::SetPinned(register), &[value]);
        }
    }

    /// One iteration of `block`.
    pub fn iteration(program: &Program, block: &Block, pace: Pace) -> Self {
        let mut sequence = Self::default();
        let memory = |location, lane: Lane, copy: usize| {
            let (base, dtype, moves) = match location {
                Location::Slot(slot) => {
                    (Base::Word(program.frame.slot(slot)), lane.dtype(), matches!(slot, Slot::Row(_)))
                }
                Location::Memory(access, dtype) => (Base::Buffer(access), dtype, program.varies(access)),
            };
            let (dtype, width) = match (pace.small, pace.width) {
                (Small::Packed(dtype), _) => (dtype, if moves { Width::Packed } else { Width::Repeated }),
                _ if !moves => (dtype, Width::One),
                (_, Width::Streamed) => (dtype, Width::Lanes(pace.lanes)),
                (_, width) => (dtype, width),
            };
            Memory { base, ahead: copy * pace.lanes, dtype, moves, width }
        };
        let converts = |memory: Memory| pace.small == Small::Converted && memory.moves && memory.dtype == DType::F16;
        let mut values: Vec<SmallVec<[Id; 4]>> = Vec::with_capacity(block.instructions.len());
        for instruction in &block.instructions {
            let copies = 0..pace.copies;
            let shared = |id| SmallVec::from_elem(id, pace.copies);
            values.push(match instruction.operation {
                Operation::Constant(bits) => shared(match pace.small {
                    Small::Packed(dtype) => sequence.constant(instruction.lane, packed::repeated(bits, dtype)),
                    _ => sequence.constant(instruction.lane, bits),
                }),
                Operation::Read(location) if !memory(location, instruction.lane, 0).moves => {
                    shared(sequence.fetch(memory(location, instruction.lane, 0)))
                }
                Operation::Read(location) => {
                    copies.map(|copy| sequence.fetch(memory(location, instruction.lane, copy))).collect()
                }
                Operation::Position(access) => sequence.positions(program, access, instruction.lane, pace),
                Operation::Apply(op, lane) => {
                    let operands =
                        |copy: usize| instruction.operands.iter().map(|&id| values[id][copy]).collect::<Vec<_>>();
                    let apply = |operands: Vec<Id>| match (op, pace.small, sequence.steps[operands[0]].action) {
                        (LaneOp::ShiftLeft(_) | LaneOp::ShiftRightSigned(_), Small::Packed(_), _) => operands[0],
                        (_, Small::Packed(dtype), _) => {
                            sequence.push(Action::ApplyPacked(op, dtype.size_in_bytes()), &operands)
                        }
                        (LaneOp::FromHalf, _, Action::Fetch(Source::Memory(halves))) if converts(halves) => {
                            sequence.fetch(Memory { width: Width::Halves, ..halves })
                        }
                        _ => sequence.apply(op, lane, &operands),
                    };
                    copies.map(operands).map(apply).collect()
                }
            });
        }
        for (number, fold) in block.folds.iter().enumerate() {
            let inputs = |copy: usize| fold.inputs.iter().map(|&input| values[input][copy]).collect::<Vec<Id>>();
            for (copy, inputs) in (0..pace.copies).map(inputs).enumerate() {
                let totals = sequence.pinned(accumulators(block, number, copy));
                let next = combine(&mut sequence, fold.op, &fold.lanes, [&totals, &inputs], Order::RightIsLater);
                for ((register, &lane), next) in accumulators(block, number, copy).zip(&fold.lanes).zip(next) {
                    let is_masked = matches!(pace.width, Width::Masked(_));
                    let set =
                        if is_masked { Action::SetPinnedMasked(register, lane) } else { Action::SetPinned(register) };
                    sequence.push(set, &[next]);
                }
            }
        }
        let mut stores = Vec::new();
        for (number, &(location, id)) in block.writes.iter().enumerate() {
            for (copy, mut value) in values[id].iter().copied().enumerate() {
                let mut target = memory(location, block.instructions[id].lane, copy);
                if pace.width == Width::Streamed && matches!(location, Location::Memory(..)) {
                    target.width = Width::Streamed;
                } else if converts(target) && matches!(sequence.steps[value].action, Action::Apply(LaneOp::ToHalf, _)) {
                    (target.width, value) = (Width::Halves, sequence.steps[value].operands[0]);
                }
                // A value that is only fetched must be read before an earlier store can overwrite it.
                if number > 0 && matches!(sequence.steps[value].action, Action::Fetch(_)) {
                    value = sequence.push(Action::Copy, &[value]);
                }
                stores.push((target, value));
            }
        }
        for (target, value) in stores {
            sequence.push(Action::Store(target), &[value]);
        }
        sequence
    }

    /// Asks for the part of an access's next row that matches one iteration.
    pub fn prefetch(&mut self, access: usize, dtype: DType, pace: Pace) {
        for ahead in (0..pace.copies * pace.lanes).step_by(LINE_BYTES / dtype.size_in_bytes()) {
            self.push(
                Action::Prefetch(Memory { base: Base::NextRow(access), ahead, dtype, moves: true, width: pace.width }),
                &[],
            );
        }
    }

    fn positions(&mut self, program: &Program, access: usize, lane: Lane, pace: Pace) -> SmallVec<[Id; 4]> {
        let origin = self.fetch(word(Base::PositionOf(access), lane));
        let Some(axis) = program.variant.vector_axis.filter(|_| program.varies(access)) else {
            return SmallVec::from_elem(origin, pace.copies);
        };
        let stride = self.fetch(word(Base::Word(program.frame.stride(access, axis)), lane));
        let mut elements = self.push(Action::Elements(pace.width), &[]);
        if lane != Lane::I32 {
            elements = self.apply(LaneOp::Convert(lane), Lane::I32, &[elements]);
        }
        let position = |copy: usize| {
            let ahead = self.constant(lane, (copy * pace.lanes) as u64);
            let elements = self.apply(LaneOp::Add, lane, &[elements, ahead]);
            let moved = self.apply(LaneOp::Mul, lane, &[elements, stride]);
            self.apply(LaneOp::Add, lane, &[origin, moved])
        };
        (0..pace.copies).map(position).collect()
    }

    /// Sets every accumulator to its identity.
    pub fn start_folds(block: &Block, copies: usize) -> Self {
        let mut sequence = Self::default();
        for (number, fold) in block.folds.iter().enumerate() {
            let parts = fold.lanes.iter().enumerate();
            let identity: Vec<Id> =
                parts.map(|(part, &lane)| sequence.constant(lane, lane.identity(fold.op, part))).collect();
            (0..copies).for_each(|copy| sequence.set_pinned(accumulators(block, number, copy), &identity));
        }
        sequence
    }

    /// Combines all the copies and lanes of each fold, into every lane of the first copy.
    pub fn merge_lanes(block: &Block, pace: Pace) -> Self {
        let mut sequence = Self::default();
        for (number, fold) in block.folds.iter().enumerate() {
            let mut totals = sequence.pinned(accumulators(block, number, 0));
            for copy in 1..pace.copies {
                let other = sequence.pinned(accumulators(block, number, copy));
                totals = combine(&mut sequence, fold.op, &fold.lanes, [&totals, &other], Order::Unknown);
            }
            for distance in (0..pace.lanes.ilog2()).rev().map(|bit| 1 << bit) {
                let other: Vec<Id> = totals
                    .iter()
                    .zip(&fold.lanes)
                    .map(|(&part, &lane)| sequence.push(Action::Exchange(lane, distance), &[part]))
                    .collect();
                totals = combine(&mut sequence, fold.op, &fold.lanes, [&totals, &other], Order::Unknown);
            }
            sequence.set_pinned(accumulators(block, number, 0), &totals);
        }
        sequence
    }

    /// Combines the first copy of each fold into its cells.
    pub fn finish_folds(program: &Program, block: &Block) -> Self {
        let mut sequence = Self::default();
        for (number, fold) in block.folds.iter().enumerate() {
            let cell = |(&cell, &lane)| word(Base::Word(program.frame.slot(Slot::Cell(cell))), lane);
            let cells = || fold.cells.iter().zip(&fold.lanes).map(cell);
            let earlier: Vec<Id> = cells().map(|cell| sequence.fetch(cell)).collect();
            let totals = sequence.pinned(accumulators(block, number, 0));
            let totals = combine(&mut sequence, fold.op, &fold.lanes, [&earlier, &totals], Order::RightIsLater);
            for (cell, total) in cells().zip(totals) {
                sequence.push(Action::Store(cell), &[total]);
            }
        }
        sequence
    }
}
