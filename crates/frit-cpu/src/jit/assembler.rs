//! What an instruction set must provide.

use frit_ir::DType;

use crate::program::{Lane, LaneOp};

/// A vector register, counted from 0.
pub type Vector = usize;

/// A general register, by its role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum General {
    /// The address of the frame. Never changed.
    Frame,
    /// The position in the current tile.
    Element,
    /// Where the current loop over the tile ends.
    Limit,
    /// Holds nothing from one use to the next.
    Scratch,
    /// The address of a buffer, counted from 0.
    Pointer(usize),
}

#[derive(Clone, Copy, Debug)]
pub enum Integer {
    Register(General),
    Number(u16),
    /// This word of the frame.
    Word(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IntegerOp {
    Move,
    Add,
    Sub,
    Mul,
    And,
    /// By a number.
    ShiftRight,
}

/// A signed comparison.
#[derive(Clone, Copy, Debug)]
pub enum Condition {
    Less,
    NotLess,
}

#[derive(Clone, Copy, Debug)]
pub struct Label(pub usize);

/// `base + offset`, plus [`General::Element`] elements of `dtype` if it `moves`.
#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub base: General,
    pub offset: i32,
    pub dtype: DType,
    pub moves: bool,
}

/// How much memory a load or store touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    /// One element, which a load puts in every lane and a store takes from the first.
    One,
    /// This many elements.
    Lanes(usize),
    /// Those of this many elements that [`Assembler::mask_first_lanes`] chose. A load sets the other lanes to zero.
    Masked(usize),
    /// A whole aligned register, stored past the caches.
    Streamed,
    /// An `f16` for each lane of a register, in which it is an `f32`.
    Halves,
    /// A whole register of small elements, which are not extended.
    Packed,
    /// One small element, which a load puts wherever [`Self::Packed`] has one.
    Repeated,
}

pub struct Assembled {
    pub bytes: Vec<u8>,
    /// Where the function starts in `bytes`.
    pub entry: usize,
    pub listing: String,
}

/// Every value takes one vector register, and any result register may also be an operand.
///
/// A block with 64-bit lanes uses half as many lanes, so its 32-bit values fill only the low half of a register.
pub trait Assembler {
    /// The size of a vector register.
    const VECTOR_BYTES: usize;
    /// The vector registers that the allocator may use.
    const VECTORS: usize;
    /// The registers that [`General::Pointer`] may name.
    const POINTERS: usize;
    /// Whether it has [`Width::Streamed`].
    const STREAMS: bool;
    /// Whether it has [`Width::Masked`], and the two methods that go with it.
    const MASKS: bool;
    /// Whether it has [`Width::Halves`], the two widths after that, and [`Self::apply_packed`].
    const PACKS: bool;

    /// Starts a function. Its listing is empty unless it is asked for.
    fn new(with_listing: bool) -> Self;

    fn label(&mut self) -> Label;
    fn bind(&mut self, label: Label);
    fn branch(&mut self, left: General, condition: Condition, right: Integer, target: Label);
    /// `target = target op operand`.
    fn integer(&mut self, op: IntegerOp, target: General, operand: Integer);
    fn store_word(&mut self, word: usize, source: General);

    fn constant(&mut self, target: Vector, lane: Lane, bits: u64);
    /// Sets each 32-bit lane to [`General::Element`] plus the lane's number, or to `Element` alone for [`Width::One`].
    fn elements(&mut self, target: Vector, width: Width);
    /// Extends small elements to fill their lanes.
    fn load(&mut self, target: Vector, address: Address, width: Width);
    /// Truncates lanes to small elements.
    fn store(&mut self, address: Address, source: Vector, width: Width);
    /// A hint, which never faults.
    fn prefetch(&mut self, address: Address);
    fn copy(&mut self, target: Vector, source: Vector);
    /// Exchanges each lane with the one whose number differs in the bit `distance`.
    fn exchange(&mut self, target: Vector, source: Vector, lane: Lane, distance: usize);
    fn apply(&mut self, op: LaneOp, lane: Lane, target: Vector, operands: &[Vector]);

    /// The operand that must be in the register of the result, if the instruction for `op` has no other form.
    fn overwritten_operand(_op: LaneOp) -> Option<usize> {
        None
    }

    /// Adds, subtracts, multiplies or combines the bits of each two elements of this many bytes. Single bytes are not
    /// multiplied.
    fn apply_packed(&mut self, _op: LaneOp, _bytes: usize, _target: Vector, _operands: &[Vector]) {
        unreachable!("this instruction set packs nothing");
    }

    /// Chooses the first [`General::Scratch`] lanes, which are fewer than a register has.
    fn mask_first_lanes(&mut self) {
        unreachable!("this instruction set has no masks");
    }

    /// Copies only the chosen lanes.
    fn copy_masked(&mut self, _target: Vector, _source: Vector, _lane: Lane) {
        unreachable!("this instruction set has no masks");
    }

    /// Ends the function. `None` if it is too long for the instruction set.
    fn finish(self) -> Option<Assembled>;
}
