//! Small programs that between them use every instruction that an assembler can write.

use frit_ir::dtype::{ALL, is_half};
use frit_ir::kernel::AxisSet;
use frit_ir::{DType, ReduceOp, ScalarOp};
use smallvec::SmallVec;

use crate::program::Lane::{F32, F64, I32, I64};
use crate::program::LaneOp::*;
use crate::program::{
    Block, Emit, Fold, Frame, Id, Instruction, Lane, LaneOp, Location, Operation, Program, Rounding, Routine, Slot,
    Statement, Variant,
};

/// A case has a few rows, along which its vectors run.
pub const ROWS: usize = 0;
pub const COLUMNS: usize = 1;

const LANES: [Lane; 4] = [I32, I64, F32, F64];

/// What lies behind an access.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The edge cases of its dtype, in an order that gives every pair of them with the input before.
    Input(DType),
    /// Small powers of two, whose sums and products are the same in any order.
    Powers(DType),
    Output(DType),
    Position,
}

pub struct Case {
    pub name: String,
    pub program: Program,
    pub roles: Vec<Role>,
    /// What each cell starts as.
    pub cells: Vec<u64>,
}

impl Case {
    /// If it `is_wide`, the block has 64-bit lanes, and so half as many.
    fn new(name: String, is_wide: bool) -> Self {
        let (vector_axis, single_tile, narrow_positions) = (Some(COLUMNS), false, true);
        let variant = Variant { vector_axis, single_tile, narrow_positions, streaming: true, prefetching: true };
        let body = vec![Statement::Tiles(COLUMNS, vec![Statement::Block(0)])];
        let program = Program {
            variant,
            accesses: Vec::new(),
            blocks: vec![Block { over_tile: true, ..Block::default() }],
            statements: vec![Statement::Loop { axis: ROWS, body, flush: Vec::new() }],
            frame: Frame { axes: 2, ..Frame::default() },
        };
        let mut case = Self { name: format!("{name}, wide: {is_wide}"), program, roles: Vec::new(), cells: Vec::new() };
        if is_wide {
            case.constant(I64, 0);
        }
        case
    }

    fn block(&mut self) -> &mut Block {
        &mut self.program.blocks[0]
    }

    fn access(&mut self, role: Role, moves: bool) -> usize {
        self.program.accesses.push(AxisSet::of(ROWS) | if moves { AxisSet::of(COLUMNS) } else { AxisSet::EMPTY });
        self.program.frame.accesses += 1;
        self.roles.push(role);
        self.roles.len() - 1
    }

    fn leaf(&mut self, operation: Operation, lane: Lane) -> Id {
        self.block().instructions.push(Instruction { operation, operands: SmallVec::new(), lane });
        self.block().instructions.len() - 1
    }

    fn read(&mut self, role: fn(DType) -> Role, dtype: DType, moves: bool) -> Id {
        let location = Location::Memory(self.access(role(dtype), moves), dtype);
        self.leaf(Operation::Read(location), if is_half(dtype) { I32 } else { Lane::of(dtype) })
    }

    fn position(&mut self, lane: Lane) -> Id {
        let access = self.access(Role::Position, true);
        self.leaf(Operation::Position(access), lane)
    }

    fn input(&mut self, lane: Lane) -> Id {
        self.read(Role::Input, lane.dtype(), true)
    }

    fn mask(&mut self) -> Id {
        let operands = [self.input(I32), self.constant(I32, 1)];
        self.apply(Lt, I32, &operands)
    }

    fn write_as(&mut self, value: Id, dtype: DType) {
        let location = Location::Memory(self.access(Role::Output(dtype), true), dtype);
        self.block().writes.push((location, value));
    }

    fn write(&mut self, value: Id) {
        let dtype = self.block().instructions[value].lane.dtype();
        self.write_as(value, dtype);
    }

    fn operands(&mut self, op: LaneOp, lane: Lane) -> Vec<Id> {
        match op {
            // What lies above the range converts to nothing in particular.
            Convert(I32) if lane.is_float() => {
                let most = frit_ir::Number::Float(2e9).to_bits(lane.dtype());
                let operands = [self.input(lane), self.constant(lane, most)];
                vec![self.apply(Min, lane, &operands)]
            }
            FromHalf => vec![self.read(Role::Input, DType::F16, true)],
            Sqrt | Round(_) | ShiftLeft(_) | ShiftRight(_) | ShiftRightSigned(_) | Convert(_) | ToHalf => {
                vec![self.input(lane)]
            }
            MulAdd => vec![self.input(lane), self.input(lane), self.input(lane)],
            Select => vec![self.mask(), self.input(lane), self.input(lane)],
            Call(routine) => vec![self.mask(), self.input(Lane::of(routine.to)), self.input(lane), self.input(lane)],
            _ => vec![self.input(lane), self.input(lane)],
        }
    }
}

impl Emit for Case {
    fn constant(&mut self, lane: Lane, bits: u64) -> Id {
        self.block().constant(lane, bits)
    }

    fn apply(&mut self, op: LaneOp, lane: Lane, operands: &[Id]) -> Id {
        self.block().apply(op, lane, operands)
    }
}

fn operations_on(lane: Lane) -> Vec<LaneOp> {
    let (from, last_bit) = (lane.dtype(), 8 * lane.bytes() as u8 - 1);
    let mut all = vec![Add, Sub, Mul, Min, Max, And, Or, Xor, Lt, Eq, Select];
    all.push(Call(Routine { op: ScalarOp::Fmod, is_binary: true, from, to: from }));
    all.push(Call(Routine { op: ScalarOp::Cast, is_binary: false, from, to: LANES[3 - lane as usize].dtype() }));
    if lane.is_float() {
        all.extend([Div, MulAdd, Sqrt, Le, Ne]);
        all.extend([Rounding::NearestEven, Rounding::Down, Rounding::Up, Rounding::TowardZero].map(Round));
    } else {
        all.extend([ShiftLeftBy, ShiftRightBy]);
        all.extend([0, 7, last_bit].into_iter().flat_map(|by| [ShiftLeft(by), ShiftRight(by)]));
    }
    all.extend(match lane {
        I32 => vec![Convert(I64), Convert(F32), Convert(F64), FromHalf, ShiftRightSigned(0), ShiftRightSigned(24)],
        I64 => vec![Convert(I32), Convert(F64)],
        F32 => vec![Convert(I32), Convert(F64), ToHalf],
        F64 => vec![Convert(I32), Convert(F32)],
    });
    all
}

/// Every operation, with each choice of the operands that outlive it, and so of the register that its result takes.
/// Other values crowd some into the high registers, or out of them all.
pub fn operations() -> Vec<Case> {
    let mut cases = Vec::new();
    for (op, lane) in LANES.into_iter().flat_map(|lane| operations_on(lane).into_iter().map(move |op| (op, lane))) {
        let choices = 1 << Case::new(String::new(), false).operands(op, lane).len();
        // The last two have one value as two operands.
        for (choice, is_wide) in (0..choices + 2).flat_map(|choice| [(choice, false), (choice, true)]) {
            let mut case = Case::new(format!("{op:?} on {lane:?}, choice {choice}"), is_wide);
            let mut operands = case.operands(op, lane);
            if let ([.., earlier, last], true) = (&mut operands[..], choice >= choices) {
                *earlier = *last;
            }
            let crowd = [0, 20, 40][cases.len() % 3];
            let first = case.input(I32);
            let others: Vec<Id> = (0..crowd).map(|by| case.apply(ShiftLeft(by % 32), I32, &[first])).collect();
            let result = case.apply(op, lane, &operands);
            case.write(result);
            if let Some(total) = others.into_iter().reduce(|total, other| case.apply(Add, I32, &[total, other])) {
                case.write(total);
            }
            let kept = operands.iter().enumerate().filter(|(position, _)| choice >> position & 1 == 1);
            kept.for_each(|(_, &operand)| case.write(operand));
            cases.push(case);
        }
    }
    cases
}

/// Every kind of load, store and reduction, which are what the end of a row concerns.
pub fn accesses() -> Vec<Case> {
    let mut cases = Vec::new();
    for is_wide in [false, true] {
        for (dtype, moves) in ALL.into_iter().flat_map(|dtype| [(dtype, true), (dtype, false)]) {
            let mut case = Case::new(format!("{dtype}, moving: {moves}"), is_wide);
            let value = case.read(Role::Input, dtype, moves);
            case.write_as(value, dtype);
            // A lone output is streamed.
            if dtype.size_in_bytes() < 4 {
                case.write(value);
            }
            cases.push(case);
        }
        for lane in LANES {
            use ReduceOp as Op;
            for op in [Op::Sum, Op::Prod, Op::Max, Op::Min, Op::ArgMax, Op::ArgMin] {
                let mut case = Case::new(format!("{op:?} of {lane:?}"), is_wide);
                let mut inputs = SmallVec::<[Id; 2]>::from_elem(case.read(Role::Powers, lane.dtype(), true), 1);
                inputs.extend(op.gives_position().then(|| case.position(if is_wide { I64 } else { I32 })));
                let lanes: SmallVec<[Lane; 2]> = inputs.iter().map(|&id| case.block().instructions[id].lane).collect();
                case.cells = lanes.iter().enumerate().map(|(part, lane)| lane.identity(op, part)).collect();
                case.program.frame.cells = lanes.len();
                case.block().folds.push(Fold { op, cells: (0..lanes.len()).collect(), lanes, inputs });
                cases.push(case);
            }
        }
    }
    cases
}

/// What may go through registers without being extended, and near misses that may not.
pub fn small_elements() -> Vec<Case> {
    let mut cases = Vec::new();
    for dtype in [DType::U8, DType::I8, DType::U16, DType::I16] {
        let wrap = 32 - 8 * dtype.size_in_bytes() as u8;
        let shifts = [[wrap, wrap], [wrap, 3], [3, wrap]];
        for (op, [up, down]) in [Add, Sub, Mul, And, Or, Xor, Max].into_iter().flat_map(|op| shifts.map(|it| (op, it)))
        {
            let mut case = Case::new(format!("{op:?} of {dtype}, shifted by {up} and {down}"), false);
            (case.program.frame.cells, case.cells) = (1, vec![0x1234_5679]);
            let mut value = case.read(Role::Input, dtype, true);
            for other in [
                case.read(Role::Input, dtype, true),
                case.read(Role::Input, dtype, false),
                case.leaf(Operation::Read(Location::Slot(Slot::Cell(0))), I32),
                case.constant(I32, 0xfedc_ba9b),
            ] {
                value = case.apply(op, I32, &[value, other]);
                value = case.apply(ShiftLeft(up), I32, &[value]);
                value = case.apply(ShiftRightSigned(down), I32, &[value]);
                case.write_as(value, dtype);
            }
            cases.push(case);
        }
    }
    for is_wide in [false, true] {
        let mut case = Case::new("a sum of halves".into(), is_wide);
        let halves = [true, true, false].map(|moves| case.read(Role::Input, DType::F16, moves));
        let terms = halves.map(|half| case.apply(FromHalf, I32, &[half]));
        let sum = terms.into_iter().reduce(|sum, term| case.apply(Add, F32, &[sum, term])).unwrap();
        for value in [sum, terms[0]] {
            let rounded = case.apply(ToHalf, F32, &[value]);
            case.write_as(rounded, DType::F16);
        }
        cases.push(case);
    }
    cases
}

/// More buffers than there are registers for, and rows further into the frame than any instruction can reach.
pub fn distant_memory() -> Case {
    let (mut case, rows) = (Case::new("distant memory".into(), false), [0, 1, 2, 3, 50, 600]);
    case.program.frame.rows = 601;
    case.program.blocks.insert(0, Block { over_tile: true, ..Block::default() });
    for row in rows {
        let terms: Vec<Id> = (0..5).map(|term| case.read(Role::Input, DType::I32, term != 3)).collect();
        let sum = terms.into_iter().reduce(|sum, term| case.apply(Add, I32, &[sum, term])).unwrap();
        case.block().writes.push((Location::Slot(Slot::Row(row)), sum));
    }
    case.program.blocks.swap(0, 1);
    for row in rows {
        let value = case.leaf(Operation::Read(Location::Slot(Slot::Row(row))), I32);
        case.write(value);
    }
    let body = vec![Statement::Tiles(COLUMNS, vec![Statement::Block(1), Statement::Block(0)])];
    case.program.statements = vec![Statement::Loop { axis: ROWS, body, flush: vec![Statement::Block(0)] }];
    case
}

/// A chain of this many additions.
pub fn chain(length: usize) -> Case {
    let mut case = Case::new(format!("a chain of {length}"), false);
    let first = case.input(I32);
    let last = (0..length).fold(first, |sum, _| case.apply(Add, I32, &[sum, first]));
    let one = case.constant(I32, 1);
    let result = case.apply(Add, I32, &[last, one]);
    case.write(result);
    case
}
