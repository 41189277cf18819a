//! Turns AArch64 instructions into words.
//!
//! Each is written twice, as bits and as the text of the listing. The tests have a decoder check that the two agree.

use std::fmt::{self, Display, Formatter};

use super::operations::{Operation, WHOLE};
use crate::jit::assembler::{Assembled, Condition, IntegerOp, Label, Vector};

pub type Bytes = [u8; 16];

/// A general register.
#[derive(Clone, Copy, PartialEq)]
pub struct X(pub u32);

/// Only in an address, or where a number is added.
pub const SP: X = X(31);

/// The greatest number that an instruction can add, and the most elements that an access can lie past its base.
pub const MOST_IMMEDIATE: usize = 0xfff;

impl Display for X {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        if *self == SP { formatter.write_str("sp") } else { write!(formatter, "x{}", self.0) }
    }
}

/// A register and a number of bytes past it, which must be a multiple of the size of the access.
#[derive(Clone, Copy)]
pub struct Place(pub X, pub usize);

impl Display for Place {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        if self.1 == 0 { write!(formatter, "[{}]", self.0) } else { write!(formatter, "[{}, #{:#x}]", self.0, self.1) }
    }
}

/// What a load or store moves.
#[derive(Clone, Copy)]
pub enum Data {
    General(X),
    /// This many bytes from the start of a vector register.
    Vector(Vector, usize),
}

impl Data {
    pub fn bytes(self) -> usize {
        if let Self::Vector(_, bytes) = self { bytes } else { 8 }
    }

    fn number(self) -> u32 {
        match self {
            Self::General(register) => register.0,
            Self::Vector(register, _) => register as u32,
        }
    }
}

impl Display for Data {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::General(register) => register.fmt(formatter),
            Self::Vector(register, bytes) => {
                write!(formatter, "{}{register}", ["b", "h", "s", "d", "q"][bytes.ilog2() as usize])
            }
        }
    }
}

#[derive(Clone, Copy)]
pub enum Direction {
    Store,
    Load,
}

/// What an instruction gives the distance to.
enum Target {
    Label(Label),
    Constant(usize),
}

#[derive(Default)]
pub struct Encoder {
    words: Vec<u32>,
    /// The text of each word, if a listing is wanted.
    lines: Option<Vec<String>>,
    /// The word that each label stands before.
    labels: Vec<usize>,
    /// Nearest to the code first.
    constants: Vec<Bytes>,
    /// The words that lack a distance.
    references: Vec<(usize, Target)>,
}

/// Appends a word, with its text.
macro_rules! put {
    ($self:ident, $word:expr, $($text:tt)*) => {{
        $self.words.push($word);
        $self.lines.iter_mut().for_each(|lines| lines.push(format!($($text)*)));
    }};
}

/// The greatest distance, in words, that a conditional branch or the load of a constant can cover.
const REACH: usize = 1 << 18;

impl Encoder {
    pub fn new(with_listing: bool) -> Self {
        Self { lines: with_listing.then(Vec::new), ..Self::default() }
    }

    pub fn label(&mut self) -> Label {
        self.labels.push(0);
        Label(self.labels.len() - 1)
    }

    pub fn bind(&mut self, label: Label) {
        self.labels[label.0] = self.words.len();
    }

    pub fn vector(&mut self, Operation { bits, name, shapes, number }: Operation, result: Vector, operands: &[Vector]) {
        let fields = operands.iter().zip([5, 16]).fold(result, |fields, (operand, start)| fields | operand << start);
        let (name, operands) = match (name, operands) {
            ("orr", [first, second]) if first == second => ("mov", &operands[..1]),
            written => written,
        };
        let rest = fmt::from_fn(|formatter| {
            operands.iter().try_for_each(|operand| write!(formatter, ", v{operand}.{}", shapes[1]))?;
            number.map_or(Ok(()), |number| write!(formatter, ", #{number:#x}"))
        });
        put!(self, bits | fields as u32, "{name} v{result}.{}{rest}", shapes[0]);
    }

    /// Sets every 32-bit lane to the low half of `source`.
    pub fn repeat(&mut self, target: Vector, source: X) {
        put!(self, 0x4e04_0c00 | source.0 << 5 | target as u32, "dup v{target}.4s, w{}", source.0);
    }

    /// Sets `target` to the greatest unsigned 32-bit lane of `source`.
    pub fn greatest_lane(&mut self, target: X, source: Vector, scratch: Vector) {
        put!(self, 0x6eb0_a800 | (source << 5 | scratch) as u32, "umaxv s{scratch}, v{source}.4s");
        put!(self, 0x1e26_0000 | (scratch as u32) << 5 | target.0, "fmov w{}, s{scratch}", target.0);
    }

    pub fn number(&mut self, target: X, number: u16) {
        put!(self, 0xd280_0000 | u32::from(number) << 5 | target.0, "mov {target}, #{number:#x}");
    }

    /// `target = target op source`.
    pub fn integer(&mut self, op: IntegerOp, target: X, source: X) {
        let (name, bits) = match op {
            IntegerOp::Move => return put!(self, 0xaa00_03e0 | source.0 << 16 | target.0, "mov {target}, {source}"),
            IntegerOp::Add => ("add", 0x8b00_0000),
            IntegerOp::Sub => ("sub", 0xcb00_0000),
            IntegerOp::Mul => ("mul", 0x9b00_7c00),
            IntegerOp::And => ("and", 0x8a00_0000),
            IntegerOp::ShiftRight => ("lsr", 0x9ac0_2400),
        };
        put!(self, bits | source.0 << 16 | target.0 << 5 | target.0, "{name} {target}, {target}, {source}");
    }

    /// `target = base + index * scale`, where the scale is a power of two.
    pub fn add_scaled(&mut self, target: X, base: X, index: X, scale: usize) {
        let shift = scale.ilog2();
        let scaled = fmt::from_fn(|formatter| if shift > 0 { write!(formatter, ", lsl #{shift}") } else { Ok(()) });
        let word = 0x8b00_0000 | index.0 << 16 | shift << 10 | base.0 << 5 | target.0;
        put!(self, word, "add {target}, {base}, {index}{scaled}");
    }

    /// `target = source + number`, in as many steps as that takes.
    pub fn add_number(&mut self, target: X, mut source: X, number: isize) {
        let (name, bits) = if number < 0 { ("sub", 0xd100_0000) } else { ("add", 0x9100_0000) };
        let (mut pages, bytes) = (number.unsigned_abs() >> 12, (number.unsigned_abs() & MOST_IMMEDIATE) as u32);
        while pages > 0 {
            let step = pages.min(MOST_IMMEDIATE);
            let word = bits | 1 << 22 | (step as u32) << 10 | source.0 << 5 | target.0;
            put!(self, word, "{name} {target}, {source}, #{step:#x}, lsl #12");
            (pages, source) = (pages - step, target);
        }
        if bytes > 0 {
            put!(self, bits | bytes << 10 | source.0 << 5 | target.0, "{name} {target}, {source}, #{bytes:#x}");
        } else if source != target {
            put!(self, bits | source.0 << 5 | target.0, "mov {target}, {source}");
        }
    }

    pub fn transfer(&mut self, direction: Direction, data: Data, place: Place) {
        let bits = match data {
            Data::General(_) => 0xf900_0000,
            Data::Vector(_, 16) => 0x3d80_0000,
            Data::Vector(_, bytes) => 0x3d00_0000 | bytes.ilog2() << 30,
        };
        let fields = (direction as u32) << 22 | ((place.1 / data.bytes()) as u32) << 10 | place.0.0 << 5;
        put!(self, bits | fields | data.number(), "{} {data}, {place}", ["str", "ldr"][direction as usize]);
    }

    /// Two registers of one kind, with at least 8 bytes each, that lie side by side within 63 of their size.
    pub fn transfer_pair(&mut self, direction: Direction, [first, second]: [Data; 2], place: Place) {
        let bits = match first {
            Data::General(_) => 0xa900_0000,
            Data::Vector(_, bytes) => 0x2d00_0000 | (bytes.ilog2() - 2) << 30,
        };
        let fields = (direction as u32) << 22 | ((place.1 / first.bytes()) as u32) << 15 | place.0.0 << 5;
        let word = bits | fields | second.number() << 10 | first.number();
        put!(self, word, "{} {first}, {second}, {place}", ["stp", "ldp"][direction as usize]);
    }

    /// Fills `target` with copies of the element of `bytes` at `address`.
    pub fn load_repeated(&mut self, target: Vector, bytes: usize, address: X) {
        let word = 0x4d40_c000 | bytes.ilog2() << 10 | address.0 << 5 | target as u32;
        put!(self, word, "ld1r {{v{target}.{}}}, [{address}]", WHOLE[bytes.ilog2() as usize]);
    }

    /// The place counts as an access of 8 bytes.
    pub fn prefetch(&mut self, place: Place) {
        put!(self, 0xf980_0000 | (place.1 as u32 / 8) << 10 | place.0.0 << 5, "prfm pldl1keep, {place}");
    }

    /// Makes the next word refer to a constant.
    fn refer_to(&mut self, bytes: Bytes) {
        let number = self.constants.iter().position(|constant| *constant == bytes).unwrap_or(self.constants.len());
        self.constants.extend((number == self.constants.len()).then_some(bytes));
        self.references.push((self.words.len(), Target::Constant(number)));
    }

    /// A general register takes the first 8 bytes.
    pub fn load_constant(&mut self, target: Data, bytes: Bytes) {
        self.refer_to(bytes);
        let bits = if let Data::General(_) = target { 0x5800_0000 } else { 0x9c00_0000 };
        put!(self, bits | target.number(), "ldr {target},");
    }

    pub fn address_of(&mut self, target: X, bytes: Bytes) {
        self.refer_to(bytes);
        put!(self, 0x1000_0000 | target.0, "adr {target},");
    }

    pub fn branch(&mut self, left: X, condition: Condition, right: X, target: Label) {
        put!(self, 0xeb00_001f | right.0 << 16 | left.0 << 5, "cmp {left}, {right}");
        self.references.push((self.words.len(), Target::Label(target)));
        match condition {
            Condition::Less => put!(self, 0x5400_000b, "b.lt"),
            Condition::NotLess => put!(self, 0x5400_000a, "b.ge"),
        }
    }

    pub fn branch_if_zero(&mut self, register: X, target: Label) {
        self.references.push((self.words.len(), Target::Label(target)));
        put!(self, 0xb400_0000 | register.0, "cbz {register},");
    }

    pub fn call(&mut self, target: Label) {
        self.references.push((self.words.len(), Target::Label(target)));
        put!(self, CALL, "bl");
    }

    pub fn call_address(&mut self, address: X) {
        put!(self, 0xd63f_0000 | address.0 << 5, "blr {address}");
    }

    pub fn leave(&mut self) {
        put!(self, 0xd65f_03c0, "ret");
    }

    /// `None` if one end of the function is out of reach of the other, which takes a megabyte.
    pub fn finish(mut self) -> Option<Assembled> {
        const CONSTANT_WORDS: usize = size_of::<Bytes>() / 4;
        if self.words.len() + CONSTANT_WORDS * self.constants.len() >= REACH {
            return None;
        }
        for (word, target) in self.references {
            let distance = match target {
                Target::Label(label) => self.labels[label.0] as i32 - word as i32,
                Target::Constant(number) => -((CONSTANT_WORDS * (number + 1) + word) as i32),
            };
            let (width, start) = if self.words[word] == CALL { (26, 0) } else { (19, 5) };
            self.words[word] |= (distance as u32 & ((1 << width) - 1)) << start;
            if let Some(lines) = &mut self.lines {
                lines[word] += &format!(" ${}{:#x}", if distance < 0 { '-' } else { '+' }, 4 * distance.abs());
            }
        }
        let lines = self.lines.into_iter().flatten().enumerate();
        let listing = lines.map(|(word, line)| format!("  {:04X}  {line}\n", 4 * word)).collect();
        let constants = self.constants.iter().rev().flatten().copied();
        let bytes = constants.chain(self.words.into_iter().flat_map(u32::to_le_bytes)).collect();
        Some(Assembled { bytes, entry: size_of_val(&self.constants[..]), listing })
    }
}

/// The one instruction here whose distance is in other bits.
const CALL: u32 = 0x9400_0000;
