//! The IR of a fused loop nest.
//!
//! A kernel is a set of values in single-assignment form, each a function of some loop axes. It says which axes nest
//! inside which, and leaves lanes, tiles and threads to the back end. Sizes, strides and scalars are not part of it,
//! so one kernel serves them all.

use std::{fmt, ops};

use smallvec::SmallVec;

use crate::{DType, Number, ReduceOp, ScalarOp};

/// A loop variable.
pub type Axis = usize;

/// The position of a value in its [`Kernel`].
pub type ValueId = usize;

/// A set of loop variables.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct AxisSet(u64);

impl AxisSet {
    /// One more than the greatest axis that a set can hold.
    pub const CAPACITY: usize = 64;
    /// The set with no axes.
    pub const EMPTY: Self = Self(0);

    /// The set of one axis.
    pub fn of(axis: Axis) -> Self {
        Self(1 << axis)
    }

    /// Whether `axis` is in the set.
    pub fn contains(self, axis: Axis) -> bool {
        self.0 >> axis & 1 == 1
    }

    /// Whether every axis of this set is in `other`.
    pub fn is_within(self, other: Self) -> bool {
        (self - other).is_empty()
    }

    /// Whether the set has no axes.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The axes in increasing order.
    pub fn iter(self) -> impl DoubleEndedIterator<Item = Axis> + Clone {
        (0..(u64::BITS - self.0.leading_zeros()) as usize).filter(move |&axis| self.contains(axis))
    }
}

impl ops::BitOr for AxisSet {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl ops::Sub for AxisSet {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl FromIterator<Axis> for AxisSet {
    fn from_iter<I: IntoIterator<Item = Axis>>(axes: I) -> Self {
        axes.into_iter().fold(Self::EMPTY, |set, axis| set | Self::of(axis))
    }
}

impl fmt::Debug for AxisSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "({})", self.iter().map(|axis| format!("i{axis}")).collect::<Vec<_>>().join(", "))
    }
}

/// How a value is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    /// Reads a buffer through this access.
    Load(usize),
    /// The `i64` position that this access stands at.
    Index(usize),
    /// The scalar argument in this slot.
    Scalar(usize),
    /// A value given by its bits.
    Constant(u64),
    /// An operation on the operands.
    Map(ScalarOp),
    /// Reduces the first operand over an axis. One that gives a position takes the position as a second operand.
    ///
    /// The axis is bound here. It may share its name with a loop that this value is outside of, which tells a back
    /// end that the two loops have the same extent and may share values.
    Reduce(ReduceOp, Axis),
}

/// One value of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    /// How it is made.
    pub operation: Operation,
    /// Earlier values.
    pub operands: SmallVec<[ValueId; 3]>,
    /// Its type.
    pub dtype: DType,
}

/// Writes a value through an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Store {
    /// The access, which no other store or load shares.
    pub access: usize,
    /// The value.
    pub value: ValueId,
}

/// A loop nest with any number of outputs.
///
/// A store may overwrite what a load reads through an equal access, so stores come after the loads in their loop.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// The output axes in groups, outermost first, in any order within a group. The first group, which may be empty,
    /// is parallel. Each reduction belongs just inside a group or another reduction, so that none is repeated.
    pub levels: Vec<AxisSet>,
    /// The axes along which each access moves.
    pub accesses: Vec<AxisSet>,
    /// The values, each after its operands.
    pub values: Vec<Value>,
    /// The outputs.
    pub stores: Vec<Store>,
}

impl Kernel {
    /// The axes that each value varies with.
    pub fn free_axes(&self) -> Vec<AxisSet> {
        let mut free: Vec<AxisSet> = Vec::with_capacity(self.values.len());
        for value in &self.values {
            let inherited = value.operands.iter().fold(AxisSet::EMPTY, |axes, &operand| axes | free[operand]);
            free.push(match value.operation {
                Operation::Load(access) | Operation::Index(access) => self.accesses[access],
                Operation::Reduce(_, axis) => inherited - AxisSet::of(axis),
                _ => inherited,
            });
        }
        free
    }

    /// All the output axes.
    pub fn output_axes(&self) -> AxisSet {
        self.levels.iter().fold(AxisSet::EMPTY, |axes, &level| axes | level)
    }

    /// The axes that reductions bind.
    pub fn reduced_axes(&self) -> AxisSet {
        let axis = |value: &Value| if let Operation::Reduce(_, axis) = value.operation { Some(axis) } else { None };
        self.values.iter().filter_map(axis).collect()
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "    for {:?}", self.levels)?;
        for (id, Value { operation, operands, dtype }) in self.values.iter().enumerate() {
            let operation = match *operation {
                Operation::Load(access) => format!("a{access}{:?}", self.accesses[access]),
                Operation::Index(access) => format!("position of a{access}{:?}", self.accesses[access]),
                Operation::Scalar(slot) => format!("s{slot}"),
                Operation::Constant(bits) => format!("{:?}", Number::from_bits(bits, *dtype)),
                Operation::Map(op) => op.name().to_string(),
                Operation::Reduce(op, axis) => format!("{op:?} over i{axis} of").to_lowercase(),
            };
            let operands: String = operands.iter().map(|operand| format!(" v{operand}")).collect();
            writeln!(formatter, "      v{id}: {dtype} = {operation}{operands}")?;
        }
        let mut stores = self.stores.iter();
        stores.try_for_each(|&Store { access, value }| {
            writeln!(formatter, "      a{access}{:?} = v{value}", self.accesses[access])
        })
    }
}
