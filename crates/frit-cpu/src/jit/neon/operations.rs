//! The NEON instructions that work on registers alone.

use crate::program::{Lane, LaneOp, Rounding};

/// An instruction without its registers, which go in the bits from 0, 5 and 16 up.
#[derive(Clone, Copy)]
pub struct Operation {
    pub bits: u32,
    pub name: &'static str,
    /// How the result is divided into elements, and how the operands are, as assembly writes it.
    pub shapes: [&'static str; 2],
    /// The last operand, which is in `bits` already.
    pub number: Option<u32>,
}

/// The shapes of a whole register and of its low half, for elements of 1, 2, 4 and 8 bytes.
pub const WHOLE: [&str; 4] = ["16b", "8h", "4s", "2d"];
const HALF: [&str; 3] = ["8b", "4h", "2s"];

const fn new(name: &'static str, bits: u32, shapes: [&'static str; 2]) -> Operation {
    Operation { bits, name, shapes, number: None }
}

const fn bitwise(name: &'static str, bits: u32) -> Operation {
    new(name, bits, [WHOLE[0]; 2])
}

const fn integer(name: &'static str, bits: u32, bytes: usize) -> Operation {
    new(name, bits | bytes.ilog2() << 22, [WHOLE[bytes.ilog2() as usize]; 2])
}

const fn float(name: &'static str, bits: u32, bytes: usize) -> Operation {
    new(name, bits | (bytes as u32 / 8) << 22, [WHOLE[bytes.ilog2() as usize]; 2])
}

/// From a whole register to half of one, whose elements have `bytes`.
const fn narrowing(name: &'static str, bits: u32, bytes: usize) -> Operation {
    new(name, bits, [HALF[bytes.ilog2() as usize], WHOLE[bytes.ilog2() as usize + 1]])
}

/// From half a register, whose elements have `bytes`, to a whole one.
const fn widening(name: &'static str, bits: u32, bytes: usize) -> Operation {
    new(name, bits, [WHOLE[bytes.ilog2() as usize + 1], HALF[bytes.ilog2() as usize]])
}

pub const NOT: Operation = bitwise("mvn", 0x6e20_5800);
/// The result holds a mask, and gets the first operand inside it and the second outside.
pub const SELECT: Operation = bitwise("bsl", 0x6e60_1c00);
/// The result gets the first operand inside the mask that is the second, or outside it.
pub const INSERT_INSIDE: Operation = bitwise("bit", 0x6ea0_1c00);
pub const INSERT_OUTSIDE: Operation = bitwise("bif", 0x6ee0_1c00);

/// The low halves of the 64-bit lanes of both operands.
pub const LOW_HALVES: Operation = integer("uzp1", 0x4e00_1800, 4);
/// Exchanges the halves of each 64-bit lane.
pub const SWAP_HALVES: Operation = integer("rev64", 0x4e20_0800, 4);
/// Adds the halves of each 64-bit lane.
pub const ADD_HALVES: Operation = new("uaddlp", 0x6ea0_2800, ["2d", "4s"]);
/// Exchanges the 64-bit lanes, given the same operand twice.
pub const SWAP_LANES: Operation = Operation { number: Some(8), ..bitwise("ext", 0x6e00_4000) };

pub const UNSIGNED_MIN: Operation = integer("umin", 0x6e20_6c00, 4);
/// Adds the 64-bit products of unsigned 32-bit lanes to the result.
pub const ADD_WIDE_PRODUCTS: Operation = widening("umlal", 0x2ea0_8000, 4);
/// From 64 bits to the nearest that 32 can hold.
pub const SATURATE_SIGNED: Operation = narrowing("sqxtn", 0x0ea1_4800, 4);
pub const SATURATE_UNSIGNED: Operation = narrowing("uqxtn", 0x2ea1_4800, 4);

/// Doubles the width of elements of `bytes`.
pub fn extend(bytes: usize, is_signed: bool) -> Operation {
    let (name, bits) = if is_signed { ("sshll", 0x0f00_a400) } else { ("ushll", 0x2f00_a400) };
    Operation { number: Some(0), ..widening(name, bits | (8 * bytes as u32) << 16, bytes) }
}

/// Halves the width of elements, to `bytes`.
pub fn truncate(bytes: usize) -> Operation {
    narrowing("xtn", 0x0e21_2800 | bytes.ilog2() << 22, bytes)
}

/// Doubles the width of floats of `bytes`.
pub fn widen_float(bytes: usize) -> Operation {
    widening("fcvtl", 0x0e21_7800 | (bytes as u32 / 4) << 22, bytes)
}

/// Rounds floats to half their width, which is `bytes`.
pub fn narrow_float(bytes: usize) -> Operation {
    narrowing("fcvtn", 0x0e21_6800 | (bytes as u32 / 4) << 22, bytes)
}

pub fn negate(lane: Lane) -> Operation {
    integer("neg", 0x6e20_b800, lane.bytes())
}

/// The instruction at the heart of `op`.
///
/// `Lt` and `Le` take their operands the other way round, and comparisons give masks as wide as their operands.
/// `ShiftLeftBy` reads the low byte of its count, as signed. `Convert` keeps the width of the lane.
pub fn operation(op: LaneOp, lane: Lane) -> Operation {
    let (bytes, width) = (lane.bytes(), 8 * lane.bytes() as u32);
    let shift = |name, bits: u32, by: u8, field: u32| Operation {
        number: Some(by.into()),
        ..new(name, bits | field << 16, [WHOLE[bytes.ilog2() as usize]; 2])
    };
    match (op, lane.is_float()) {
        (LaneOp::And, _) => bitwise("and", 0x4e20_1c00),
        (LaneOp::Or, _) => bitwise("orr", 0x4ea0_1c00),
        (LaneOp::Xor, _) => bitwise("eor", 0x6e20_1c00),

        (LaneOp::Add, false) => integer("add", 0x4e20_8400, bytes),
        (LaneOp::Sub, false) => integer("sub", 0x6e20_8400, bytes),
        (LaneOp::Mul, false) => integer("mul", 0x4e20_9c00, bytes),
        (LaneOp::Min, false) => integer("smin", 0x4e20_6c00, bytes),
        (LaneOp::Max, false) => integer("smax", 0x4e20_6400, bytes),
        (LaneOp::Eq, false) => integer("cmeq", 0x6e20_8c00, bytes),
        (LaneOp::Lt, false) => integer("cmgt", 0x4e20_3400, bytes),
        (LaneOp::ShiftLeftBy, false) => integer("ushl", 0x6e20_4400, bytes),
        (LaneOp::ShiftLeft(by), false) => shift("shl", 0x4f00_5400, by, width + u32::from(by)),
        (LaneOp::ShiftRight(by), false) => shift("ushr", 0x6f00_0400, by, 2 * width - u32::from(by)),
        (LaneOp::ShiftRightSigned(by), false) => shift("sshr", 0x4f00_0400, by, 2 * width - u32::from(by)),
        (LaneOp::Convert(_), false) => float("scvtf", 0x4e21_d800, bytes),

        (LaneOp::Add, true) => float("fadd", 0x4e20_d400, bytes),
        (LaneOp::Sub, true) => float("fsub", 0x4ea0_d400, bytes),
        (LaneOp::Mul, true) => float("fmul", 0x6e20_dc00, bytes),
        (LaneOp::Div, true) => float("fdiv", 0x6e20_fc00, bytes),
        (LaneOp::MulAdd, true) => float("fmla", 0x4e20_cc00, bytes),
        (LaneOp::Sqrt, true) => float("fsqrt", 0x6ea1_f800, bytes),
        (LaneOp::Eq, true) => float("fcmeq", 0x4e20_e400, bytes),
        (LaneOp::Lt, true) => float("fcmgt", 0x6ea0_e400, bytes),
        (LaneOp::Le, true) => float("fcmge", 0x6e20_e400, bytes),
        (LaneOp::Round(Rounding::NearestEven), true) => float("frintn", 0x4e21_8800, bytes),
        (LaneOp::Round(Rounding::Down), true) => float("frintm", 0x4e21_9800, bytes),
        (LaneOp::Round(Rounding::Up), true) => float("frintp", 0x4ea1_8800, bytes),
        (LaneOp::Round(Rounding::TowardZero), true) => float("frintz", 0x4ea1_9800, bytes),
        (LaneOp::Convert(_), true) => float("fcvtzs", 0x4ea1_b800, bytes),
        _ => unreachable!("NEON has no one instruction for {op:?} on {lane:?}"),
    }
}
