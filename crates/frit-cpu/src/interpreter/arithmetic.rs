//! Each lane operation as a loop that the Rust compiler vectorizes.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use frit_ir::DType;
use half::f16;

use crate::program::{Lane, LaneOp, Rounding};
use crate::vector::vectorized;

/// Sets each lane of `$out` from the same lane of each operand.
macro_rules! each {
    ($out:ident, $operands:ident, |$($name:ident: $type:ty),*| -> $result:ty $body:block) => {{
        let (out, count) = $out;
        let out = &mut cast_slice_mut::<u64, $result>(out)[..count];
        let mut operands = $operands.iter();
        $(let $name = &cast_slice::<u64, $type>(operands.next().unwrap_or(&&[][..]))[..count];)*
        for (lane, out) in out.iter_mut().enumerate() {
            $(let $name = $name[lane];)*
            *out = $body;
        }
    }};
}

/// What integers and floats have in common. `$bits` is the unsigned integer of the same width.
macro_rules! common {
    ($op:ident, $out:ident, $operands:ident, $type:ty, $bits:ty) => {
        match $op {
            LaneOp::Min => each!($out, $operands, |x: $type, y: $type| -> $type { if x < y { x } else { y } }),
            LaneOp::Max => each!($out, $operands, |x: $type, y: $type| -> $type { if x > y { x } else { y } }),
            LaneOp::Lt => each!($out, $operands, |x: $type, y: $type| -> i32 { -i32::from(x < y) }),
            LaneOp::Le => each!($out, $operands, |x: $type, y: $type| -> i32 { -i32::from(x <= y) }),
            LaneOp::Eq => each!($out, $operands, |x: $type, y: $type| -> i32 { -i32::from(x == y) }),
            LaneOp::Ne => each!($out, $operands, |x: $type, y: $type| -> i32 { -i32::from(x != y) }),
            LaneOp::And => each!($out, $operands, |x: $bits, y: $bits| -> $bits { x & y }),
            LaneOp::Or => each!($out, $operands, |x: $bits, y: $bits| -> $bits { x | y }),
            LaneOp::Xor => each!($out, $operands, |x: $bits, y: $bits| -> $bits { x ^ y }),
            LaneOp::Select => {
                each!($out, $operands, |mask: i32, x: $bits, y: $bits| -> $bits { if mask < 0 { x } else { y } })
            }
            LaneOp::Convert(Lane::I32) => each!($out, $operands, |x: $type| -> i32 { x as i32 }),
            LaneOp::Convert(Lane::I64) => each!($out, $operands, |x: $type| -> i64 { x as i64 }),
            LaneOp::Convert(Lane::F32) => each!($out, $operands, |x: $type| -> f32 { x as f32 }),
            LaneOp::Convert(Lane::F64) => each!($out, $operands, |x: $type| -> f64 { x as f64 }),
            LaneOp::Call(routine) if Lane::of(routine.to).bytes() == 4 => {
                each!($out, $operands, |mask: i32, usual: u32, x: $bits, y: $bits| -> u32 {
                    if mask < 0 { routine.call([x.into(), y.into()]) as u32 } else { usual }
                })
            }
            LaneOp::Call(routine) => each!($out, $operands, |mask: i32, usual: u64, x: $bits, y: $bits| -> u64 {
                if mask < 0 { routine.call([x.into(), y.into()]) } else { usual }
            }),
            other => unreachable!("{other:?} is not an operation on {}", stringify!($type)),
        }
    };
}

macro_rules! integer {
    ($op:ident, $out:ident, $operands:ident, $type:ty, $bits:ty) => {
        match $op {
            LaneOp::Add => each!($out, $operands, |x: $type, y: $type| -> $type { x.wrapping_add(y) }),
            LaneOp::Sub => each!($out, $operands, |x: $type, y: $type| -> $type { x.wrapping_sub(y) }),
            LaneOp::Mul => each!($out, $operands, |x: $type, y: $type| -> $type { x.wrapping_mul(y) }),
            LaneOp::ShiftLeft(by) => each!($out, $operands, |x: $bits| -> $bits { x.wrapping_shl(by.into()) }),
            LaneOp::ShiftRight(by) => each!($out, $operands, |x: $bits| -> $bits { x.wrapping_shr(by.into()) }),
            LaneOp::ShiftRightSigned(by) => each!($out, $operands, |x: $type| -> $type { x.wrapping_shr(by.into()) }),
            LaneOp::ShiftLeftBy => {
                each!($out, $operands, |x: $bits, by: $bits| -> $bits { x.unbounded_shl(by.min(64) as u32) })
            }
            LaneOp::ShiftRightBy => {
                each!($out, $operands, |x: $bits, by: $bits| -> $bits { x.unbounded_shr(by.min(64) as u32) })
            }
            _ => common!($op, $out, $operands, $type, $bits),
        }
    };
}

macro_rules! float {
    ($op:ident, $out:ident, $operands:ident, $type:ty, $bits:ty) => {
        match $op {
            LaneOp::Add => each!($out, $operands, |x: $type, y: $type| -> $type { x + y }),
            LaneOp::Sub => each!($out, $operands, |x: $type, y: $type| -> $type { x - y }),
            LaneOp::Mul => each!($out, $operands, |x: $type, y: $type| -> $type { x * y }),
            LaneOp::Div => each!($out, $operands, |x: $type, y: $type| -> $type { x / y }),
            LaneOp::MulAdd => each!($out, $operands, |x: $type, y: $type, z: $type| -> $type { x.mul_add(y, z) }),
            LaneOp::Sqrt => each!($out, $operands, |x: $type| -> $type { x.sqrt() }),
            LaneOp::Round(Rounding::NearestEven) => each!($out, $operands, |x: $type| -> $type { x.round_ties_even() }),
            LaneOp::Round(Rounding::Down) => each!($out, $operands, |x: $type| -> $type { x.floor() }),
            LaneOp::Round(Rounding::Up) => each!($out, $operands, |x: $type| -> $type { x.ceil() }),
            LaneOp::Round(Rounding::TowardZero) => each!($out, $operands, |x: $type| -> $type { x.trunc() }),
            _ => common!($op, $out, $operands, $type, $bits),
        }
    };
}

/// Applies `op` to the first `count` lanes of each operand.
#[allow(clippy::unnecessary_cast, clippy::useless_conversion, reason = "the macros serve every lane type")]
pub fn apply(op: LaneOp, lane: Lane, operands: &[&[u64]], out: &mut [u64], count: usize) {
    let out = (out, count);
    vectorized!(_simd => match (op, lane) {
        (LaneOp::FromHalf, _) => each!(out, operands, |x: u32| -> f32 { f16::from_bits(x as u16).to_f32_const() }),
        (LaneOp::ToHalf, _) => each!(out, operands, |x: f32| -> u32 { f16::from_f32_const(x).to_bits().into() }),
        (_, Lane::I32) => integer!(op, out, operands, i32, u32),
        (_, Lane::I64) => integer!(op, out, operands, i64, u64),
        (_, Lane::F32) => float!(op, out, operands, f32, u32),
        (_, Lane::F64) => float!(op, out, operands, f64, u64),
    })
}

fn convert<From: Pod, To: Pod>(from: &[u8], to: &mut [u8], convert: impl Fn(From) -> To) {
    cast_slice_mut(to).iter_mut().zip(cast_slice(from)).for_each(|(to, &from)| *to = convert(from));
}

/// Puts the bits of each element in a lane.
pub fn extend(elements: &[u8], dtype: DType, lanes: &mut [u64]) {
    let lanes = cast_slice_mut(lanes);
    match (dtype, dtype.size_in_bytes()) {
        (DType::I8, _) => convert::<i8, i32>(elements, lanes, i32::from),
        (DType::I16, _) => convert::<i16, i32>(elements, lanes, i32::from),
        (_, 1) => convert::<u8, u32>(elements, lanes, u32::from),
        (_, 2) => convert::<u16, u32>(elements, lanes, u32::from),
        _ => lanes[..elements.len()].copy_from_slice(elements),
    }
}

/// Takes the bits of each element from a lane.
pub fn truncate(lanes: &[u64], elements: &mut [u8], dtype: DType) {
    let lanes = cast_slice(lanes);
    match dtype.size_in_bytes() {
        1 => convert(lanes, elements, |bits: u32| bits as u8),
        2 => convert(lanes, elements, |bits: u32| bits as u16),
        _ => elements.copy_from_slice(&lanes[..elements.len()]),
    }
}
