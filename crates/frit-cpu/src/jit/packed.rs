//! Blocks whose small integers need no lanes of 32 bits, and can go through a register as they lie in memory.

use frit_ir::DType;

use crate::program::{Block, Id, Instruction, Lane, LaneOp, Location, Operation, Slot};

/// The dtype that stands for all of a block's elements, if they have one size under four bytes, and no bit of a result
/// depends on any above it.
pub fn packed_dtype(block: &Block) -> Option<DType> {
    let Some(&(Location::Memory(_, dtype), _)) = block.writes.first() else { return None };
    let size = dtype.size_in_bytes();
    let is_alike = |location| matches!(location, Location::Memory(_, other) if other.size_in_bytes() == size);
    // A signed element wraps by a shift to the top of its lane and back, which here is nothing to do.
    let wrap = (32 - 8 * size.min(4)) as u8;
    let is_raised = |&id: &Id| matches!(block.instructions[id].operation, Operation::Apply(LaneOp::ShiftLeft(_), _));
    let suits = |Instruction { operation, operands, lane }: &Instruction| {
        let is_closed = match *operation {
            Operation::Constant(_) | Operation::Read(Location::Slot(Slot::Cell(_))) => true,
            Operation::Read(location) => is_alike(location),
            Operation::Apply(LaneOp::ShiftRightSigned(by), _) => return by == wrap && is_raised(&operands[0]),
            Operation::Apply(LaneOp::ShiftLeft(by), _) => by == wrap,
            Operation::Apply(LaneOp::Add | LaneOp::Sub | LaneOp::And | LaneOp::Or | LaneOp::Xor, _) => true,
            Operation::Apply(LaneOp::Mul, _) => size == 2,
            _ => false,
        };
        is_closed && *lane == Lane::I32 && !operands.iter().any(is_raised)
    };
    let is_written_alike = block.writes.iter().all(|(location, id)| is_alike(*location) && !is_raised(id));
    (size < 4 && block.folds.is_empty() && is_written_alike && block.instructions.iter().all(suits)).then_some(dtype)
}

/// The low bits of a constant, in each element of a lane.
pub fn repeated(bits: u64, dtype: DType) -> u64 {
    if dtype.size_in_bytes() == 1 { (bits & 0xff) * 0x0101_0101 } else { (bits & 0xffff) * 0x1_0001 }
}
