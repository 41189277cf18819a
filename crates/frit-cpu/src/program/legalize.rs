//! Rewrites a kernel's values, of any dtype, as lane operations.
//!
//! Halves are computed as `F32` and small integers as `I32`, each rounded or wrapped after every operation. Positions
//! are `i64` to users, but stay in 32-bit lanes for as long as they are only compared, selected and cast.

use frit_ir::dtype::integer_range;
use frit_ir::kernel::{self, Axis, Kernel};
use frit_ir::{DType, Number, ReduceOp, ScalarOp};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::lanes::LaneOp::*;
use super::{Emit, Id, Instruction, Lane, LaneOp, Location, Operation, Routine, Slot, lane_bits, math};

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

    fn load(&mut self, access: usize, dtype: DType) -> Id {
        let lane = if dtype.size_in_bytes() < 4 { Lane::I32 } else { Lane::of(dtype) };
        let bits = self.leaf(Operation::Read(Location::Memory(access, dtype)), lane);
        self.value_of_bits(bits, dtype)
    }

    fn value_of_bits(&mut self, bits: Id, dtype: DType) -> Id {
        match dtype {
            DType::Bool => self.is_not_zero(bits, Lane::I32),
            DType::F16 => self.apply(FromHalf, Lane::I32, &[bits]),
            DType::BF16 => self.apply(ShiftLeft(16), Lane::I32, &[bits]),
            _ => bits,
        }
    }

    fn stored_bits(&mut self, value: Id, dtype: DType) -> Id {
        match (dtype, &self.values[value]) {
            (DType::Bool, _) => self.with_number(And, Lane::I32, value, 1),
            (DType::I64, _) => self.convert(value, self.lane(value, dtype), Lane::I64),
            (DType::BF16, _) => self.apply(ShiftRight(16), Lane::I32, &[value]),
            (DType::F16, Value::Plain(rounded)) if rounded.operation == Operation::Apply(FromHalf, Lane::I32) => {
                rounded.operands[0]
            }
            (DType::F16, _) => self.apply(ToHalf, Lane::F32, &[value]),
            _ => value,
        }
    }

    /// Rounds or wraps a lane to a value that `dtype` can hold.
    fn fit(&mut self, value: Id, dtype: DType) -> Id {
        let spare = 32u8.saturating_sub(8 * dtype.size_in_bytes() as u8);
        match dtype {
            DType::U8 | DType::U16 => self.with_number(And, Lane::I32, value, integer_range(dtype).1),
            DType::I8 | DType::I16 => {
                let raised = self.apply(ShiftLeft(spare), Lane::I32, &[value]);
                self.apply(ShiftRightSigned(spare), Lane::I32, &[raised])
            }
            DType::F16 => {
                let bits = self.apply(ToHalf, Lane::F32, &[value]);
                self.value_of_bits(bits, dtype)
            }
            DType::BF16 => {
                // To nearest, ties to even. The carry could turn a NaN into a number.
                let kept = self.apply(ShiftRight(16), Lane::I32, &[value]);
                let odd = self.with_number(And, Lane::I32, kept, 1);
                let nudge = self.with_number(Add, Lane::I32, odd, 0x7fff);
                let nudged = self.apply(Add, Lane::I32, &[value, nudge]);
                let is_nan = self.apply(Ne, Lane::F32, &[value, value]);
                let rounded = self.apply(Or, Lane::I32, &[nudged, is_nan]);
                self.with_number(And, Lane::I32, rounded, -0x1_0000)
            }
            _ => value,
        }
    }

    /// The lane that a value of `dtype` is in, which is the narrow one for a position.
    fn lane(&self, value: Id, dtype: DType) -> Lane {
        if dtype == DType::I64 && self.values[value].lane().bytes() == 4 { Lane::I32 } else { Lane::of(dtype) }
    }

    fn convert(&mut self, value: Id, from: Lane, to: Lane) -> Id {
        if (from, to) != (Lane::I64, Lane::F32) {
            return if from == to { value } else { self.apply(Convert(to), from, &[value]) };
        }
        // Going through `f64` would round twice, but only for numbers that it cannot hold.
        let double = self.convert(value, from, Lane::F64);
        let size = self.with_sign_bit(And, Lane::F64, double, true);
        let is_exact = self.with_number(Lt, Lane::F64, size, 1 << f64::MANTISSA_DIGITS);
        let operands = [self.not(is_exact), self.convert(double, Lane::F64, to), value, value];
        self.apply(
            Call(Routine { op: ScalarOp::Cast, is_binary: false, from: DType::I64, to: DType::F32 }),
            from,
            &operands,
        )
    }

    fn cast(&mut self, mut value: Id, from: DType, to: DType) -> Id {
        let (mut lane, target) = (self.lane(value, from), Lane::of(to));
        if to == DType::Bool {
            return self.is_not_zero(value, lane);
        } else if (from == DType::U64 && to.is_float()) || (from.is_float() && to == DType::U64) {
            return self.call(ScalarOp::Cast, &[value], from, to);
        } else if from == DType::Bool {
            value = self.with_number(And, lane, value, 1);
        } else if from == DType::U32 && target != Lane::I32 {
            let widened = self.convert(value, lane, Lane::I64);
            (value, lane) = (self.with_number(And, Lane::I64, widened, u32::MAX.into()), Lane::I64);
        } else if from.is_float() && to.is_integer() {
            (value, lane) = self.saturate(value, lane, to);
        }
        // What fits a narrow lane can stay in one.
        if to == DType::I64 && lane == Lane::I32 {
            return value;
        }
        let converted = self.convert(value, lane, target);
        self.fit(converted, to)
    }

    /// From a float to an integer within the range of `to`, with NaN as 0.
    fn saturate(&mut self, value: Id, from: Lane, to: DType) -> (Id, Lane) {
        let lane = if to == DType::U32 { Lane::I64 } else { Lane::of(to) };
        let mut whole = self.convert(value, from, lane);
        if lane == Lane::I32 {
            let (greatest, is_number) = (self.constant(lane, i32::MAX as u64), self.apply(Eq, from, &[value, value]));
            let fits = self.with_number(Lt, from, value, 1 << 31);
            let capped = self.apply(Select, lane, &[fits, whole, greatest]);
            whole = self.apply(And, lane, &[capped, is_number]);
        }
        if to != lane.dtype() {
            let (least, greatest) = integer_range(to);
            let raised = self.with_number(Max, lane, whole, least);
            whole = self.with_number(Min, lane, raised, greatest);
        }
        (whole, lane)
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
        let routine = Routine { op, is_binary: operands.len() == 2, from, to };
        self.apply(Call(routine), Lane::of(from), &[everywhere, unused, operands[0], operands[operands.len() - 1]])
    }

    /// `dtype` is that of the last operand.
    fn map(&mut self, op: ScalarOp, mut operands: SmallVec<[Id; 3]>, dtype: DType) -> Id {
        use ScalarOp as Op;
        let values = &mut operands[usize::from(op == Op::Select)..];
        let keeps_range = matches!(op, Op::Select | Op::Max | Op::Min | Op::Lt | Op::Le | Op::Eq | Op::Ne);
        let all_narrow = values.iter().all(|&value| self.lane(value, dtype) == Lane::I32);
        let lane = if keeps_range && all_narrow { Lane::I32 } else { Lane::of(dtype) };
        for value in values {
            *value = self.convert(*value, self.lane(*value, dtype), lane);
            if matches!(op, Op::Max | Op::Min | Op::Lt | Op::Le) {
                *value = self.toggle_order(*value, dtype);
            }
        }
        let (x, y) = (operands[0], operands[operands.len() - 1]);
        let unrounded = match op {
            Op::Select => return self.apply(Select, lane, &operands),
            Op::Lt => return self.apply(Lt, lane, &operands),
            Op::Eq => return self.apply(Eq, lane, &operands),
            Op::Le | Op::Ne if lane.is_float() => {
                return self.apply(if op == Op::Le { Le } else { Ne }, lane, &operands);
            }
            Op::Le | Op::Ne => {
                let opposite = self.apply(if op == Op::Le { Lt } else { Eq }, lane, &[y, x]);
                return self.not(opposite);
            }
            Op::Max | Op::Min => {
                let chosen = self.extreme(if op == Op::Max { Max } else { Min }, lane, x, y);
                return self.toggle_order(chosen, dtype);
            }
            Op::Neg | Op::Abs if lane.is_float() => {
                return self.with_sign_bit(if op == Op::Neg { Xor } else { And }, lane, x, op == Op::Abs);
            }
            Op::Abs if !dtype.is_signed() => return x,
            Op::Floor if !lane.is_float() => return x,
            Op::Neg | Op::Abs => {
                let zero = self.constant(lane, 0);
                let negated = self.apply(Sub, lane, &[zero, x]);
                if op == Op::Neg { negated } else { self.apply(Max, lane, &[x, negated]) }
            }
            Op::Add if dtype == DType::Bool => self.apply(Or, lane, &operands),
            Op::Mul if dtype == DType::Bool => self.apply(And, lane, &operands),
            Op::Add => self.apply(Add, lane, &operands),
            Op::Sub => self.apply(Sub, lane, &operands),
            Op::Mul => self.apply(Mul, lane, &operands),
            Op::Div => self.apply(Div, lane, &operands),
            Op::MulAdd => self.apply(MulAdd, lane, &operands),
            Op::Sqrt => self.apply(Sqrt, lane, &operands),
            Op::Floor => self.apply(Floor, lane, &operands),
            Op::And => self.apply(And, lane, &operands),
            Op::Or => self.apply(Or, lane, &operands),
            Op::Xor => self.apply(Xor, lane, &operands),
            Op::Random => math::random(self, x, [operands[1], y]),
            Op::Rem if lane == Lane::F32 => math::remainder(self, x, y),
            Op::Exp | Op::Log | Op::Sin | Op::Cos | Op::Tanh | Op::Erf if lane == Lane::F32 => {
                math::expand(self, op, x)
            }
            _ => return self.call(op, &operands, dtype, dtype),
        };
        self.fit(unrounded, dtype)
    }

    /// `dtype` is that of the values that are reduced.
    fn reduce(&mut self, op: ReduceOp, axis: Axis, inputs: &[Id], dtype: DType) -> Id {
        let mut operands = SmallVec::from_slice(inputs);
        let mut lane = self.lane(inputs[0], dtype);
        if op == ReduceOp::Sum {
            (operands[0], lane) = (self.convert(inputs[0], lane, Lane::of(dtype)), Lane::of(dtype));
        } else {
            operands[0] = self.toggle_order(inputs[0], dtype);
        }
        let lanes = [lane].into_iter().chain(inputs.get(1).map(|&position| self.lane(position, DType::I64))).collect();
        let result = self.add(Value::Reduce { op, axis, operands, lanes });
        match op {
            ReduceOp::Sum => self.fit(result, dtype),
            ReduceOp::Max | ReduceOp::Min => self.toggle_order(result, dtype),
            ReduceOp::ArgMax | ReduceOp::ArgMin => result,
        }
    }
}
