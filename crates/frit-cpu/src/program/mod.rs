//! A kernel as the two executors run it: loops around straight-line blocks of lane operations.
//!
//! One axis is the *vector axis*. Wherever its loop sits in the nest, it goes a tile at a time, and the loop over the
//! elements of the tile is innermost. Values that pass between blocks go through the frame: a *row* holds one for each
//! element of the tile, and a *cell* holds one for all of them. Nothing but a reduction's accumulators lives in a
//! register from one iteration to the next, which keeps both executors simple.
//!
//! Along the vector axis, every access to memory has a stride of 0 or 1. The caller copies those that do not.

mod lanes;
mod legalize;
mod math;
mod schedule;

use std::fmt;

use frit_ir::kernel::{Axis, AxisSet, Kernel};
use frit_ir::{DType, ReduceOp};
use smallvec::SmallVec;

pub use self::lanes::{Emit, Lane, LaneOp, Order, Rounding, Routine, combine, lane_bits};

/// The longest tile. Rows of up to this length stay in the first-level cache between the loops of a softmax.
pub const LONGEST_TILE: usize = 4096;

/// How many terms a sum takes one after another before it adds them to its total and starts afresh.
pub const SUM_BLOCK: usize = 128;

/// The choices that make one kernel into different programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variant {
    pub vector_axis: Option<Axis>,
    /// Whether the vector axis fits one tile, so that a row outlives its loop and later loops can use it.
    pub single_tile: bool,
    /// Whether every position fits 32 bits.
    pub narrow_positions: bool,
    /// Whether the output is too large to be worth keeping in cache.
    pub streaming: bool,
    /// Whether an input is too large to be in cache already.
    pub prefetching: bool,
}

/// The position of an instruction in its block.
pub type Id = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Slot {
    Cell(usize),
    Row(usize),
}

/// Something that holds values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    Slot(Slot),
    /// Memory behind an access. Lanes hold the elements' bits, extended with the sign for signed integers.
    Memory(usize, DType),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    Constant(u64),
    Read(Location),
    /// The position that an access stands at.
    Position(usize),
    /// An operation on operands that are read as the given lane.
    Apply(LaneOp, Lane),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    pub operation: Operation,
    pub operands: SmallVec<[Id; 4]>,
    pub lane: Lane,
}

/// Reduces the elements of a tile into cells: a value, and for some reductions its position.
#[derive(Debug)]
pub struct Fold {
    pub op: ReduceOp,
    pub lanes: SmallVec<[Lane; 2]>,
    pub inputs: SmallVec<[Id; 2]>,
    pub cells: SmallVec<[usize; 2]>,
}

/// Straight-line code. All its reads come before any of its writes.
#[derive(Debug, Default)]
pub struct Block {
    /// Whether it runs for each element of the tile, and not just once.
    pub over_tile: bool,
    pub instructions: Vec<Instruction>,
    pub folds: Vec<Fold>,
    pub writes: Vec<(Location, Id)>,
}

impl Block {
    /// The accesses that it uses, perhaps more than once each.
    pub fn accesses(&self) -> impl Iterator<Item = usize> {
        let access = |location| if let Location::Memory(access, _) = location { Some(access) } else { None };
        let reads = self.instructions.iter().filter_map(move |instruction| match instruction.operation {
            Operation::Read(location) => access(location),
            Operation::Position(access) => Some(access),
            _ => None,
        });
        reads.chain(self.writes.iter().filter_map(move |write| access(write.0)))
    }

    /// For each instruction, the last one that uses it, or the length of the block if a fold or a write does.
    pub fn last_uses(&self) -> Vec<usize> {
        let mut last: Vec<usize> = (0..self.instructions.len()).collect();
        for (id, instruction) in self.instructions.iter().enumerate() {
            instruction.operands.iter().for_each(|&operand| last[operand] = id);
        }
        let results = self.folds.iter().flat_map(|fold| &fold.inputs).chain(self.writes.iter().map(|write| &write.1));
        results.for_each(|&result| last[result] = self.instructions.len());
        last
    }
}

impl Emit for Block {
    fn constant(&mut self, lane: Lane, bits: u64) -> Id {
        self.instructions.push(Instruction { operation: Operation::Constant(bits), operands: SmallVec::new(), lane });
        self.instructions.len() - 1
    }

    fn apply(&mut self, op: LaneOp, lane: Lane, operands: &[Id]) -> Id {
        let operation = Operation::Apply(op, lane);
        self.instructions.push(Instruction { operation, operands: operands.into(), lane: op.result(lane) });
        self.instructions.len() - 1
    }
}

#[derive(Debug)]
pub enum Statement {
    /// Runs the block with this number.
    Block(usize),
    /// Runs `body` for each value of an axis, and `flush` after every [`SUM_BLOCK`] of them.
    Loop { axis: Axis, body: Vec<Statement>, flush: Vec<Statement> },
    /// Runs the body for each tile of the vector axis.
    Tiles(Axis, Vec<Statement>),
}

#[derive(Debug)]
pub struct Program {
    pub variant: Variant,
    /// The axes along which each access moves.
    pub accesses: Vec<AxisSet>,
    pub blocks: Vec<Block>,
    pub statements: Vec<Statement>,
    pub frame: Frame,
}

impl Program {
    pub fn new(kernel: &Kernel, variant: Variant) -> Self {
        schedule::schedule(kernel, &legalize::legalize(kernel, variant.narrow_positions), variant)
    }

    /// Whether an access moves along the vector axis.
    pub fn varies(&self, access: usize) -> bool {
        self.variant.vector_axis.is_some_and(|axis| self.accesses[access].contains(axis))
    }

    fn describe(&self, statements: &[Statement], depth: usize, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for statement in statements {
            match statement {
                Statement::Block(id) => {
                    let Block { over_tile, instructions, folds, writes } = &self.blocks[*id];
                    writeln!(formatter, "{indent}{}", if *over_tile { "for each element" } else { "once" })?;
                    for (id, Instruction { operation, operands, .. }) in instructions.iter().enumerate() {
                        writeln!(formatter, "{indent}  {id} = {operation:x?} {operands:?}")?;
                    }
                    folds.iter().try_for_each(|fold| writeln!(formatter, "{indent}  {fold:?}"))?;
                    writes
                        .iter()
                        .try_for_each(|(location, id)| writeln!(formatter, "{indent}  {location:?} = {id}"))?;
                }
                Statement::Loop { axis, body, flush } => {
                    writeln!(formatter, "{indent}for i{axis}")?;
                    self.describe(body, depth + 1, formatter)?;
                    if !flush.is_empty() {
                        writeln!(formatter, "{indent}  every {SUM_BLOCK} times")?;
                        self.describe(flush, depth + 2, formatter)?;
                    }
                }
                Statement::Tiles(axis, body) => {
                    writeln!(formatter, "{indent}for each tile of i{axis}")?;
                    self.describe(body, depth + 1, formatter)?;
                }
            }
        }
        Ok(())
    }
}

impl fmt::Display for Program {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "program for {:?}", self.variant)?;
        self.describe(&self.statements, 1, formatter)
    }
}

/// Where things lie in a program's working memory, counted in 8-byte words from a 64-byte boundary.
///
/// | Words | Hold | Set by |
/// | --- | --- | --- |
/// | 1 | the length of a tile | the caller |
/// | 1 for each axis | its extent | the caller |
/// | for each access, 1 and then 1 for each axis | its address and strides in bytes, or its position | the caller |
/// | 1 for each cell | a lane's bits, the kernel's scalars first | the caller, then the program |
/// | [`Frame::ROW_WORDS`] for each row | one lane for each element of a tile | the program |
/// | the rest | whatever the executor needs | the executor |
#[derive(Clone, Copy, Debug, Default)]
pub struct Frame {
    pub axes: usize,
    pub accesses: usize,
    pub cells: usize,
    pub rows: usize,
}

impl Frame {
    pub const TILE: usize = 0;

    /// Nine cache lines over a power of two, so that short rows do not compete for the same cache sets.
    pub const ROW_WORDS: usize = LONGEST_TILE + 9 * 8;

    pub fn extent(self, axis: Axis) -> usize {
        1 + axis
    }

    pub fn origin(self, access: usize) -> usize {
        (1 + self.axes) * (1 + access)
    }

    pub fn stride(self, access: usize, axis: Axis) -> usize {
        self.origin(access) + 1 + axis
    }

    pub fn slot(self, slot: Slot) -> usize {
        match slot {
            Slot::Cell(cell) => self.origin(self.accesses) + cell,
            Slot::Row(row) => self.slot(Slot::Cell(self.cells)).next_multiple_of(8) + row * Self::ROW_WORDS,
        }
    }

    /// The first word that is the executor's own.
    pub fn end(self) -> usize {
        self.slot(Slot::Row(self.rows))
    }
}
