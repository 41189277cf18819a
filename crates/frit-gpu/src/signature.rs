//! The arguments of a kernel: their types, which are part of it, and their values, which are not.

use std::fmt::Display;

use frit_ir::DType;

use crate::operand::{Location, Operand, coalesced, fault};

/// Positions up to this leave room in an `i32` for the sum of two.
const NARROW: i64 = 1 << 30;

/// A tensor as a kernel sees it.
#[derive(Clone, Copy, Hash)]
pub struct Array {
    pub binding: usize,
    pub dtype: DType,
    /// How many elements each load or store moves. Its positions are multiples of this.
    pub lanes: usize,
    pub is_written: bool,
    /// Whether threads race for its first word.
    pub is_contended: bool,
}

impl Array {
    pub fn bytes(&self) -> usize {
        self.lanes * self.dtype.size_in_bytes()
    }

    pub fn words(&self) -> usize {
        self.bytes().div_ceil(4)
    }
}

/// A buffer, in which several arrays may lie.
#[derive(Clone, Copy, Hash)]
pub struct Binding {
    pub is_written: bool,
    pub pieces: u32,
}

#[derive(Clone, Default, Hash)]
pub struct Signature {
    pub threads: usize,
    /// Whether positions need 64 bits.
    pub is_wide: bool,
    /// Whether it does nothing once an index has been found out of range.
    pub is_guarded: bool,
    pub bindings: Vec<Binding>,
    pub arrays: Vec<Array>,
    /// The rank of each walk.
    pub walks: Vec<usize>,
    pub scalars: usize,
}

/// What the source calls the arguments.
#[derive(Default)]
pub struct Names {
    pub arrays: Vec<String>,
    pub walks: Vec<String>,
    pub numbers: Vec<String>,
}

/// Collects the arguments of a launch. Names are written out only if the kernel has to be made.
#[derive(Default)]
pub struct Arguments {
    pub signature: Signature,
    pub names: Option<Names>,
    /// For each binding.
    pub locations: Vec<Location>,
    pub numbers: Vec<i64>,
    /// The slot of each scalar among the plan's.
    pub scalars: Vec<usize>,
    pub piece_bytes: u64,
}

impl Arguments {
    pub fn number(&mut self, name: impl Display, value: i64) {
        self.names.iter_mut().for_each(|names| names.numbers.push(name.to_string()));
        self.numbers.push(value);
        self.reach(value);
    }

    /// Says that the kernel works out a position as large as this.
    pub fn reach(&mut self, position: i64) {
        self.signature.is_wide |= position.unsigned_abs() > NARROW as u64;
    }

    /// Has the kernel do nothing once an index has been found out of range.
    pub fn guard(&mut self) {
        if !std::mem::replace(&mut self.signature.is_guarded, true) {
            self.read("guard", &fault());
        }
    }

    pub fn scalars(&mut self, slots: &[usize]) {
        self.scalars.extend_from_slice(slots);
        self.signature.scalars = self.scalars.len();
    }

    pub fn read(&mut self, name: impl Display, operand: &Operand) {
        self.vectors(name, operand, 1, false);
    }

    pub fn write(&mut self, name: impl Display, operand: &Operand) {
        self.vectors(name, operand, 1, true);
    }

    pub fn vectors(&mut self, name: impl Display, operand: &Operand, lanes: usize, is_written: bool) {
        let binding = self.locations.iter().position(|&known| known == operand.location).unwrap_or_else(|| {
            self.locations.push(operand.location);
            self.signature.bindings.push(Binding { is_written, pieces: 1 });
            self.locations.len() - 1
        });
        let (dtype, last, whole) = (operand.dtype, operand.last(), &mut self.signature.bindings[binding]);
        whole.is_written |= is_written;
        whole.pieces = whole.pieces.max((last as u64 * dtype.size_in_bytes() as u64 / self.piece_bytes) as u32 + 1);
        let is_contended = operand.location == Location::Fault;
        self.signature.arrays.push(Array { binding, dtype, lanes, is_written, is_contended });
        self.names.iter_mut().for_each(|names| names.arrays.push(name.to_string()));
        self.number(format_args!("{name}_offset"), operand.offset);
        self.reach(last);
    }

    /// Gives the kernel `place_NAME`, for a tensor of these sizes and strides.
    pub fn walk(&mut self, name: &str, sizes: &[i64], strides: &[i64]) {
        let axes = coalesced(sizes, strides);
        self.signature.walks.push(axes.len());
        self.names.iter_mut().for_each(|names| names.walks.push(name.to_owned()));
        for (axis, (size, step)) in axes.into_iter().enumerate() {
            self.number(format_args!("{name}_size{axis}"), size);
            self.number(format_args!("{name}_step{axis}"), step);
        }
    }

    /// Gives the kernel `NAME_stride0` and so on.
    pub fn strides(&mut self, name: impl Display, strides: &[i64]) {
        for (axis, &stride) in strides.iter().enumerate() {
            self.number(format_args!("{name}_stride{axis}"), stride);
        }
    }
}
