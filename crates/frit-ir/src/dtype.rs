//! Element types and the rules for mixing them.

use std::fmt;

/// The type of a tensor's elements.
// Users can cast a variant to a number, so new ones go last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// True or false, one byte each.
    Bool,
    /// An unsigned 8-bit integer.
    U8,
    /// An unsigned 16-bit integer.
    U16,
    /// An unsigned 32-bit integer.
    U32,
    /// An unsigned 64-bit integer.
    U64,
    /// A signed 8-bit integer.
    I8,
    /// A signed 16-bit integer.
    I16,
    /// A signed 32-bit integer.
    I32,
    /// A signed 64-bit integer.
    I64,
    /// An IEEE half-precision float.
    F16,
    /// A float with the range of `f32` and 8 bits of precision.
    BF16,
    /// An IEEE single-precision float.
    F32,
    /// An IEEE double-precision float.
    F64,
}

impl DType {
    /// The size of one element in bytes.
    #[inline]
    pub const fn size_in_bytes(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether this is an integer type. `Bool` is not.
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool)
    }

    /// Whether this type holds negative numbers.
    pub const fn is_signed(self) -> bool {
        !matches!(self, Self::Bool | Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Every dtype.
pub const ALL: [DType; 13] = {
    use DType::*;
    [Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64]
};

/// Booleans, integers and floats, in the order in which promotion prefers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// `Bool`.
    Bool,
    /// Signed and unsigned integers.
    Integer,
    /// Floats.
    Float,
}

/// The kind that `dtype` belongs to.
pub fn kind(dtype: DType) -> Kind {
    match dtype {
        DType::Bool => Kind::Bool,
        _ if dtype.is_float() => Kind::Float,
        _ => Kind::Integer,
    }
}

/// Whether `dtype` is one of the two 16-bit floats.
pub fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

/// The dtype in which two tensors meet, or `None` for `u64` with a signed integer, since no integer holds both.
pub fn promote(left: DType, right: DType) -> Option<DType> {
    if left == right {
        return Some(left);
    }
    if kind(left) != kind(right) {
        return Some(if kind(left) > kind(right) { left } else { right });
    }
    if is_half(left) && is_half(right) {
        return Some(DType::F32);
    }
    if left.is_signed() == right.is_signed() {
        return Some(if left.size_in_bytes() > right.size_in_bytes() { left } else { right });
    }
    let (signed, unsigned) = if left.is_signed() { (left, right) } else { (right, left) };
    let bytes = signed.size_in_bytes().max(2 * unsigned.size_in_bytes());
    [DType::I16, DType::I32, DType::I64].into_iter().find(|dtype| dtype.size_in_bytes() == bytes)
}

/// The least and greatest values of an integer dtype or `Bool`.
pub fn integer_range(dtype: DType) -> (i128, i128) {
    let bits = if dtype == DType::Bool { 1 } else { 8 * dtype.size_in_bytes() };
    if dtype.is_signed() { (-(1 << (bits - 1)), (1 << (bits - 1)) - 1) } else { (0, (1 << bits) - 1) }
}
