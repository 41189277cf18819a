//! Rewrites a kernel's values, of any dtype, as lane operations.
//!
//! Halves are computed as `F32` and small integers as `I32`, each rounded or wrapped after every operation. Positions
//! are `i64` to users, but stay in 32-bit lanes for as long as they are only compared, selected and cast.

mod cast;
mod map;

use frit_ir::kernel::{self, Axis, Kernel};
use frit_ir::{DType, Number, ReduceOp, ScalarOp};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::lanes::LaneOp::*;
use super::{Emit, Id, Instruction, Lane, LaneOp, Location, Operation, Routine, Slot, lane_bits};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Value {
    Plain(Instruction),
    /// Takes a value and perhaps its position, in `lanes`, and gives the last of them.
    Reduce {
        op: ReduceOp,
        axis: Axis,
        operands: SmallVec<[Id; 4]>,
        lanes: SmallVec<[Lane; 2]>,
    },
}

impl Value {
    pub fn lane(&self) -> Lane {
        match self {
            Self::Plain(instruction) => instruction.lane,
            Self::Reduce { lanes, .. } => lanes[lanes.len() - 1],
        }
    }

    pub fn operands(&self) -> &[Id] {
        let (Self::Plain(Instruction { operands, .. }) | Self::Reduce { operands, .. }) = self;
        operands
    }
}

#[derive(Default)]
pub(super) struct LaneKernel {
    pub values: Vec<Value>,
    pub stores: Vec<(usize, DType, Id)>,
    pub scalar_count: usize,
    known: FxHashMap<Value, Id>,
}

pub(super) fn legalize(kernel: &Kernel, narrow_positions: bool) -> LaneKernel {
    let mut legal = LaneKernel::default();
    let mut renamed: Vec<Id> = Vec::with_capacity(kernel.values.len());
    for &kernel::Value { operation, ref operands, dtype } in &kernel.values {
        let ids: SmallVec<[Id; 3]> = operands.iter().map(|&operand| renamed[operand]).collect();
        let dtype_of = |operand: Option<&usize>| operand.map_or(dtype, |&operand| kernel.values[operand].dtype);
        renamed.push(match operation {
            kernel::Operation::Load(access) => legal.load(access, dtype),
            kernel::Operation::Index(access) => {
                legal.leaf(Operation::Position(access), if narrow_positions { Lane::I32 } else { Lane::I64 })
            }
            kernel::Operation::Scalar(slot) => {
                legal.scalar_count = legal.scalar_count.max(slot + 1);
                legal.leaf(Operation::Read(Location::Slot(Slot::Cell(slot))), Lane::of(dtype))
            }
            kernel::Operation::Constant(bits) => legal.constant(Lane::of(dtype), lane_bits(bits, dtype)),
            kernel::Operation::Map(ScalarOp::Cast) => legal.cast(ids[0], dtype_of(operands.first()), dtype),
            kernel::Operation::Map(op) => legal.map(op, ids, dtype_of(operands.last())),
            kernel::Operation::Reduce(op, axis) => legal.reduce(op, axis, &ids, dtype_of(operands.first())),
        });
    }
    for store in &kernel.stores {
        let dtype = kernel.values[store.value].dtype;
        let bits = legal.stored_bits(renamed[store.value], dtype);
        legal.stores.push((store.access, dtype, bits));
    }
    legal
}

impl Emit for LaneKernel {
    fn constant(&mut self, lane: Lane, bits: u64) -> Id {
        self.leaf(Operation::Constant(bits), lane)
    }

    fn apply(&mut self, op: LaneOp, lane: Lane, operands: &[Id]) -> Id {
        let operation = Operation::Apply(op, lane);
        self.add(Value::Plain(Instruction { operation, operands: operands.into(), lane: op.result(lane) }))
    }
}

impl LaneKernel {
    fn add(&mut self, value: Value) -> Id {
        *self.known.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() - 1
        })
    }

    fn leaf(&mut self, operation: Operation, lane: Lane) -> Id {
        self.add(Value::Plain(Instruction { operation, operands: SmallVec::new(), lane }))
    }

    /// An operation whose second operand is a whole number.
    fn with_number(&mut self, op: LaneOp, lane: Lane, value: Id, number: i128) -> Id {
        let number = self.constant(lane, Number::Integer(number).to_bits(lane.dtype()));
        self.apply(op, lane, &[value, number])
    }

    fn with_sign_bit(&mut self, op: LaneOp, lane: Lane, value: Id, inverted: bool) -> Id {
        let sign = 1u64 << (8 * lane.bytes() - 1);
        let mask = self.constant(lane, if inverted { sign - 1 } else { sign });
        self.apply(op, lane, &[value, mask])
    }

    fn not(&mut self, mask: Id) -> Id {
        self.with_number(Xor, Lane::I32, mask, -1)
    }

    fn is_not_zero(&mut self, value: Id, lane: Lane) -> Id {
        if lane.is_float() {
            return self.with_number(Ne, lane, value, 0);
        }
        let is_zero = self.with_number(Eq, lane, value, 0);
        self.not(is_zero)
    }

    /// To and from a lane whose signed order is the order of `dtype`.
    fn toggle_order(&mut self, value: Id, dtype: DType) -> Id {
        match dtype {
            DType::Bool => self.not(value),
            DType::U32 | DType::U64 => self.with_sign_bit(Xor, Lane::of(dtype), value, false),
            _ => value,
        }
    }

    fn call(&mut self, op: ScalarOp, operands: &[Id], from: DType, to: DType) -> Id {
        let (everywhere, unused) = (self.constant(Lane::I32, u32::MAX.into()), self.constant(Lane::of(to), 0));
        self.call_where(everywhere, unused, op, operands, [from, to])
    }

    /// Does `op` one lane at a time in the `rare` ones, and gives `usual` in the rest.
    fn call_where(&mut self, rare: Id, usual: Id, op: ScalarOp, operands: &[Id], [from, to]: [DType; 2]) -> Id {
        let routine = Routine { op, is_binary: operands.len() == 2, from, to };
        self.apply(Call(routine), Lane::of(from), &[rare, usual, operands[0], operands[operands.len() - 1]])
    }

    /// `dtype` is that of the values that are reduced.
    fn reduce(&mut self, op: ReduceOp, axis: Axis, inputs: &[Id], dtype: DType) -> Id {
        let mut operands = SmallVec::from_slice(inputs);
        let mut lane = self.lane(inputs[0], dtype);
        if matches!(op, ReduceOp::Sum | ReduceOp::Prod) {
            (operands[0], lane) = (self.convert(inputs[0], lane, Lane::of(dtype)), Lane::of(dtype));
        } else {
            operands[0] = self.toggle_order(inputs[0], dtype);
        }
        let lanes = [lane].into_iter().chain(inputs.get(1).map(|&position| self.lane(position, DType::I64))).collect();
        let result = self.add(Value::Reduce { op, axis, operands, lanes });
        match op {
            ReduceOp::Sum | ReduceOp::Prod => self.fit(result, dtype),
            ReduceOp::Max | ReduceOp::Min => self.toggle_order(result, dtype),
            ReduceOp::ArgMax | ReduceOp::ArgMin => result,
        }
    }
}
