//! The few types and operations that processors have, in which all the others are written.

use frit_ir::dtype::is_half;
use frit_ir::{DType, Number, ReduceOp, ScalarOp};
use smallvec::{SmallVec, smallvec};

use super::Id;

/// How the bits of a lane are read. A mask is an `I32` of all zeros or all ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    I32,
    I64,
    F32,
    F64,
}

impl Lane {
    /// The lane in which `dtype` is computed. Booleans are masks.
    pub fn of(dtype: DType) -> Self {
        match (dtype.is_float(), dtype.size_in_bytes()) {
            (true, 8) => Self::F64,
            (true, _) => Self::F32,
            (false, 8) => Self::I64,
            (false, _) => Self::I32,
        }
    }

    pub fn dtype(self) -> DType {
        match self {
            Self::I32 => DType::I32,
            Self::I64 => DType::I64,
            Self::F32 => DType::F32,
            Self::F64 => DType::F64,
        }
    }

    pub fn is_float(self) -> bool {
        self.dtype().is_float()
    }

    pub fn bytes(self) -> usize {
        self.dtype().size_in_bytes()
    }

    /// The bits from which a reduction starts: of its value if `part` is 0, and of its position if it is 1.
    pub fn identity(self, op: ReduceOp, part: usize) -> u64 {
        if part == 0 { op.identity(self.dtype()).to_bits(self.dtype()) } else { 0 }
    }
}

/// The bits of an element of `dtype` once it is in its lane.
#[inline]
pub fn lane_bits(bits: u64, dtype: DType) -> u64 {
    match dtype {
        DType::Bool => u64::from(u32::MAX) * u64::from(bits != 0),
        _ if dtype.size_in_bytes() >= 4 => bits,
        _ => Number::from_bits(bits, dtype).to_bits(Lane::of(dtype).dtype()),
    }
}

/// Integers wrap, and are compared as signed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LaneOp {
    Add,
    Sub,
    Mul,
    Div,
    MulAdd,
    Sqrt,
    Round(Rounding),
    /// The first if it is less, and otherwise the second, so that a NaN survives only as the second.
    Min,
    /// The first if it is greater, and otherwise the second.
    Max,
    And,
    Or,
    Xor,
    ShiftLeft(u8),
    ShiftRight(u8),
    ShiftRightSigned(u8),
    /// By the second operand, read as unsigned. A count of the width or more gives 0.
    ShiftLeftBy,
    /// As `ShiftLeftBy`, with zeros shifted in.
    ShiftRightBy,
    Lt,
    Eq,
    /// Floats only.
    Le,
    /// Floats only. True of NaN.
    Ne,
    /// Takes a mask and two values.
    Select,
    /// As Rust's `as`, except that a float to `I32` is unspecified for NaN and above the range. Never from a float to
    /// `I64`.
    Convert(Lane),
    /// From the bits of an `f16` to `F32`.
    FromHalf,
    /// From `F32` to the bits of an `f16`.
    ToHalf,
    /// Takes a mask, a value for the lanes outside it, and two operands for the routine to use inside it.
    Call(Routine),
}

/// Which whole number a float goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rounding {
    NearestEven,
    Down,
    Up,
    TowardZero,
}

impl LaneOp {
    /// The lane of the result, given that of the operands.
    pub fn result(self, operands: Lane) -> Lane {
        match self {
            Self::Lt | Self::Le | Self::Eq | Self::Ne | Self::ToHalf => Lane::I32,
            Self::FromHalf => Lane::F32,
            Self::Convert(lane) => lane,
            Self::Call(routine) => Lane::of(routine.to),
            _ => operands,
        }
    }
}

/// An operation that is done one lane at a time, because it is rare or has no short vector form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Routine {
    pub op: ScalarOp,
    pub is_binary: bool,
    pub from: DType,
    pub to: DType,
}

impl Routine {
    /// Takes and gives the bits of lanes.
    #[inline]
    pub fn call(self, operands: [u64; 2]) -> u64 {
        let apply = |operands: [Number; 2]| self.op.formula(&operands[..1 + usize::from(self.is_binary)]);
        match (self.from, self.to) {
            (DType::F32, DType::F32) => {
                let operands = operands.map(|bits| Number::Float(f32::from_bits(bits as u32).into()));
                (apply(operands).float() as f32).to_bits().into()
            }
            (DType::F64, DType::F64) => {
                apply(operands.map(|bits| Number::Float(f64::from_bits(bits)))).float().to_bits()
            }
            (from, to) => {
                let from = if is_half(from) { DType::F32 } else { from };
                lane_bits(apply(operands.map(|bits| Number::from_bits(bits, from))).to_bits(to), to)
            }
        }
    }
}

/// Something that lane operations can be appended to.
pub trait Emit {
    fn constant(&mut self, lane: Lane, bits: u64) -> Id;

    fn apply(&mut self, op: LaneOp, lane: Lane, operands: &[Id]) -> Id;

    /// The greater or lesser of two, and NaN if either is.
    fn extreme(&mut self, op: LaneOp, lane: Lane, first: Id, second: Id) -> Id {
        let chosen = self.apply(op, lane, &[first, second]);
        if !lane.is_float() {
            return chosen;
        }
        let is_nan = self.apply(LaneOp::Ne, lane, &[first, first]);
        // A mask of all ones is itself a NaN of 32 bits.
        match lane {
            Lane::F32 => self.apply(LaneOp::Or, lane, &[chosen, is_nan]),
            _ => self.apply(LaneOp::Select, lane, &[is_nan, first, chosen]),
        }
    }
}

/// Whether the right side of a combination is known to come later along the axis, which settles ties.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    RightIsLater,
    Unknown,
}

/// Joins two partial results of a reduction. Each is a value, and for some reductions its position, in `lanes`.
pub fn combine(
    emit: &mut impl Emit,
    op: ReduceOp,
    lanes: &[Lane],
    [left, right]: [&[Id]; 2],
    order: Order,
) -> SmallVec<[Id; 2]> {
    let lane = lanes[0];
    let [lesser, greater] = match op {
        ReduceOp::Sum => return smallvec![emit.apply(LaneOp::Add, lane, &[left[0], right[0]])],
        ReduceOp::Prod => return smallvec![emit.apply(LaneOp::Mul, lane, &[left[0], right[0]])],
        ReduceOp::Max => return smallvec![emit.extreme(LaneOp::Max, lane, left[0], right[0])],
        ReduceOp::Min => return smallvec![emit.extreme(LaneOp::Min, lane, left[0], right[0])],
        ReduceOp::ArgMax => [left[0], right[0]],
        ReduceOp::ArgMin => [right[0], left[0]],
    };
    let mut wins = emit.apply(LaneOp::Lt, lane, &[lesser, greater]);
    let right_is_nan = lane.is_float().then(|| emit.apply(LaneOp::Ne, lane, &[right[0], right[0]]));
    if let Some(right_is_nan) = right_is_nan {
        let left_is_number = emit.apply(LaneOp::Eq, lane, &[left[0], left[0]]);
        let first_nan = emit.apply(LaneOp::And, Lane::I32, &[right_is_nan, left_is_number]);
        wins = emit.apply(LaneOp::Or, Lane::I32, &[wins, first_nan]);
    }
    if order == Order::Unknown {
        let equal = emit.apply(LaneOp::Eq, lane, &[lesser, greater]);
        let ties = right_is_nan.map_or(equal, |is_nan| emit.apply(LaneOp::Or, Lane::I32, &[equal, is_nan]));
        let earlier = emit.apply(LaneOp::Lt, lanes[1], &[right[1], left[1]]);
        let wins_tie = emit.apply(LaneOp::And, Lane::I32, &[ties, earlier]);
        wins = emit.apply(LaneOp::Or, Lane::I32, &[wins, wins_tie]);
    }
    (0..2).map(|part| emit.apply(LaneOp::Select, lanes[part], &[wins, right[part], left[part]])).collect()
}
