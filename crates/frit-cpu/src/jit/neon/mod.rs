//! The assembler for 64-bit Arm.
//!
//! Generated code follows the standard convention, in the ways that Linux, macOS and Windows agree on.
//!
//! | Register | Holds |
//! | --- | --- |
//! | `x0` | the frame, which is the argument |
//! | `x1`, `x2` | the position in the tile, and where its loop ends |
//! | `x3`, `x16`, `x17` | scratch |
//! | `x4` to `x15` | addresses of buffers |
//! | `x18` | never touched: macOS and Windows keep it for themselves |
//! | `x19` to `x26` | cursors |
//! | `v0` to `v29` | values |
//! | `v30`, `v31` | scratch |
//!
//! An access can add either an index or an offset to its base, but not both. So a *cursor* holds the sum of a base and
//! the position, and serves every access from it in one iteration.
//!
//! Constants lie just before the code, and are addressed from the instruction that loads them.

mod arithmetic;
mod calls;
mod encoder;
mod operations;

use std::ops::Range;

use frit_ir::DType;

use self::calls::CALLEE_SAVED;
use self::encoder::{Bytes, Data, Direction, Encoder, MOST_IMMEDIATE, Place, X};
use self::operations::{SWAP_HALVES, SWAP_LANES, extend, operation, truncate};
use crate::jit::assembler::{
    Address, Assembled, Assembler, Condition, General, Integer, IntegerOp, Label, Vector, Width,
};
use crate::program::{Lane, LaneOp};

const POINTERS: Range<u32> = 4..16;
const CURSORS: Range<u32> = 19..27;
const CURSOR_COUNT: usize = (CURSORS.end - CURSORS.start) as usize;
const TEMPORARY: X = X(16);
const SCRATCH: [Vector; 2] = [30, 31];

fn general(register: General) -> X {
    X(match register {
        General::Frame => 0,
        General::Element => 1,
        General::Limit => 2,
        General::Scratch => 3,
        General::Pointer(number) => POINTERS.start + number as u32,
    })
}

/// `base + offset`, plus [`General::Element`] times `scale`.
#[derive(Clone, Copy, PartialEq)]
struct Cursor {
    base: General,
    offset: usize,
    scale: Option<usize>,
}

#[derive(Default)]
pub struct Neon {
    code: Encoder,
    /// What each of [`CURSORS`] is known to hold.
    cursors: [Option<Cursor>; CURSOR_COUNT],
    /// How many have been set. They are reused in turn.
    cursors_set: usize,
    /// The code that saves every register around a routine, if anything needs it.
    trampoline: Option<Label>,
}

impl Neon {
    /// Where an access of `bytes` finds `address`.
    fn place(&mut self, Address { base, offset, dtype, moves }: Address, bytes: usize) -> Place {
        let offset = offset as usize;
        let near = if offset / bytes <= MOST_IMMEDIATE { offset } else { offset & MOST_IMMEDIATE };
        if near == offset && !moves {
            return Place(general(base), near);
        }
        let cursor = Cursor { base, offset: offset - near, scale: moves.then(|| dtype.size_in_bytes()) };
        let known = self.cursors.iter().position(|&held| held == Some(cursor));
        let number = known.unwrap_or(self.cursors_set % CURSOR_COUNT);
        let (register, mut sum) = (X(CURSORS.start + number as u32), general(base));
        if known.is_none() {
            (self.cursors[number], self.cursors_set) = (Some(cursor), self.cursors_set + 1);
            if let Some(scale) = cursor.scale {
                self.code.add_scaled(register, sum, general(General::Element), scale);
                sum = register;
            }
            self.code.add_number(register, sum, cursor.offset as isize);
        }
        Place(register, near)
    }

    fn transfer(&mut self, direction: Direction, data: Data, address: Address) {
        let place = self.place(address, data.bytes());
        self.code.transfer(direction, data, place);
    }

    fn transfer_word(&mut self, direction: Direction, register: X, word: usize) {
        let address = Address { base: General::Frame, offset: 8 * word as i32, dtype: DType::I64, moves: false };
        self.transfer(direction, Data::General(register), address);
    }

    /// The register that holds `operand`, which is `spare` unless it was in one already.
    fn in_register(&mut self, operand: Integer, spare: X) -> X {
        match operand {
            Integer::Register(register) => return general(register),
            Integer::Number(number) => self.code.number(spare, number),
            Integer::Word(word) => self.transfer_word(Direction::Load, spare, word),
        }
        spare
    }
}

impl Assembler for Neon {
    const VECTOR_BYTES: usize = size_of::<Bytes>();
    const VECTORS: usize = SCRATCH[0];
    const POINTERS: usize = (POINTERS.end - POINTERS.start) as usize;
    // Arm's cores notice a run of whole lines being written, and pass the caches by themselves.
    const STREAMS: bool = false;
    const MASKS: bool = false;
    const PACKS: bool = false;

    fn new(with_listing: bool) -> Self {
        let mut this = Self { code: Encoder::new(with_listing), ..Self::default() };
        this.enter(&CALLEE_SAVED);
        this
    }

    fn label(&mut self) -> Label {
        self.code.label()
    }

    fn bind(&mut self, label: Label) {
        self.code.bind(label);
        self.cursors.fill(None);
    }

    fn branch(&mut self, left: General, condition: Condition, right: Integer, target: Label) {
        let right = self.in_register(right, TEMPORARY);
        self.code.branch(general(left), condition, right, target);
    }

    fn integer(&mut self, op: IntegerOp, target: General, operand: Integer) {
        let result = general(target);
        match (op, operand) {
            (IntegerOp::Add, Integer::Number(number)) => self.code.add_number(result, result, number as isize),
            (IntegerOp::Sub, Integer::Number(number)) => self.code.add_number(result, result, -(number as isize)),
            (IntegerOp::Move, Integer::Number(_) | Integer::Word(_)) => _ = self.in_register(operand, result),
            _ => {
                let source = self.in_register(operand, TEMPORARY);
                self.code.integer(op, result, source);
            }
        }
        for cursor in &mut self.cursors {
            cursor.take_if(|cursor| cursor.base == target || target == General::Element);
        }
    }

    fn store_word(&mut self, word: usize, source: General) {
        self.transfer_word(Direction::Store, general(source), word);
    }

    fn constant(&mut self, target: Vector, lane: Lane, bits: u64) {
        let bytes = std::array::from_fn(|at| bits.to_le_bytes()[at % lane.bytes()]);
        self.code.load_constant(Data::Vector(target, Self::VECTOR_BYTES), bytes);
    }

    fn elements(&mut self, target: Vector, width: Width) {
        self.code.repeat(target, general(General::Element));
        if width != Width::One {
            self.code.load_constant(Data::Vector(SCRATCH[0], Self::VECTOR_BYTES), bytemuck::cast([0u32, 1, 2, 3]));
            self.apply(LaneOp::Add, Lane::I32, target, &[target, SCRATCH[0]]);
        }
    }

    fn load(&mut self, target: Vector, address: Address, width: Width) {
        let size = address.dtype.size_in_bytes();
        if let Width::Lanes(lanes) = width {
            self.transfer(Direction::Load, Data::Vector(target, size * lanes), address);
        } else {
            let Place(mut base, offset) = self.place(address, size);
            if offset > 0 {
                self.code.add_number(TEMPORARY, base, offset as isize);
                base = TEMPORARY;
            }
            self.code.load_repeated(target, size, base);
        }
        for bytes in [1, 2].into_iter().filter(|&bytes| bytes >= size) {
            self.code.vector(extend(bytes, matches!(address.dtype, DType::I8 | DType::I16)), target, &[target]);
        }
    }

    fn store(&mut self, address: Address, mut source: Vector, width: Width) {
        let (size, lanes) = (address.dtype.size_in_bytes(), if let Width::Lanes(lanes) = width { lanes } else { 1 });
        for bytes in [2, 1].into_iter().filter(|&bytes| bytes >= size && lanes > 1) {
            self.code.vector(truncate(bytes), SCRATCH[0], &[source]);
            source = SCRATCH[0];
        }
        self.transfer(Direction::Store, Data::Vector(source, size * lanes), address);
    }

    fn prefetch(&mut self, address: Address) {
        let place = self.place(address, 8);
        self.code.prefetch(place);
    }

    fn copy(&mut self, target: Vector, source: Vector) {
        if target != source {
            self.code.vector(operation(LaneOp::Or, Lane::I32), target, &[source, source]);
        }
    }

    fn exchange(&mut self, target: Vector, source: Vector, lane: Lane, distance: usize) {
        match distance * lane.bytes() {
            4 => self.code.vector(SWAP_HALVES, target, &[source]),
            _ => self.code.vector(SWAP_LANES, target, &[source, source]),
        }
    }

    fn overwritten_operand(op: LaneOp) -> Option<usize> {
        match op {
            LaneOp::MulAdd => Some(2),
            LaneOp::Call(_) => Some(1),
            _ => None,
        }
    }

    fn apply(&mut self, op: LaneOp, lane: Lane, target: Vector, operands: &[Vector]) {
        self.operate(op, lane, target, operands);
    }

    fn finish(mut self) -> Option<Assembled> {
        self.leave(&CALLEE_SAVED);
        if let Some(trampoline) = self.trampoline {
            self.bind(trampoline);
            self.write_trampoline();
        }
        self.code.finish()
    }
}
