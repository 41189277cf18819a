//! Single values of any dtype.

use half::{bf16, f16};

use crate::DType;
use crate::dtype::integer_range;

/// A value wide enough for any dtype. Booleans are the integers 0 and 1.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Number {
    /// An integer or a boolean.
    Integer(i128),
    /// A float.
    Float(f64),
}

impl Number {
    /// Decodes an element of `dtype` from the low end of `bits`.
    pub fn from_bits(bits: u64, dtype: DType) -> Self {
        let unused = 64 - 8 * dtype.size_in_bytes();
        match dtype {
            DType::F16 => Self::Float(f16::from_bits(bits as u16).into()),
            DType::BF16 => Self::Float(bf16::from_bits(bits as u16).into()),
            DType::F32 => Self::Float(f32::from_bits(bits as u32).into()),
            DType::F64 => Self::Float(f64::from_bits(bits)),
            DType::Bool => (bits as u8 != 0).into(),
            _ if dtype.is_signed() => Self::Integer(((bits << unused) as i64 >> unused).into()),
            _ => Self::Integer((bits << unused >> unused).into()),
        }
    }

    /// Encodes the value as an element of `dtype`.
    ///
    /// Integers wrap. Floats saturate on the way to an integer, with NaN as 0, and reach a half through `f32`.
    #[inline]
    pub fn to_bits(self, dtype: DType) -> u64 {
        let single = || match self {
            Self::Integer(value) => i64::try_from(value).map_or_else(|_| wide(value).1, |value| value as f32),
            Self::Float(value) => value as f32,
        };
        match dtype {
            DType::F16 => f16::from_f32(single()).to_bits().into(),
            DType::BF16 => bf16::from_f32(single()).to_bits().into(),
            DType::F32 => single().to_bits().into(),
            DType::F64 => self.float().to_bits(),
            DType::Bool => (self.float() != 0.0).into(),
            _ => {
                let (least, greatest) = integer_range(dtype);
                let value = match self {
                    Self::Integer(value) => value,
                    Self::Float(value) => (value as i128).clamp(least, greatest),
                };
                value as u64 & (u64::MAX >> (64 - 8 * dtype.size_in_bytes()))
            }
        }
    }

    /// Decodes an element of `dtype` from its bytes.
    pub fn from_bytes(bytes: &[u8], dtype: DType) -> Self {
        let mut word = [0; 8];
        word[..bytes.len()].copy_from_slice(bytes);
        Self::from_bits(u64::from_le_bytes(word), dtype)
    }

    /// The value after a cast to `dtype`.
    pub fn cast(self, dtype: DType) -> Self {
        Self::from_bits(self.to_bits(dtype), dtype)
    }

    /// The nearest `f64`.
    #[inline]
    pub fn float(self) -> f64 {
        match self {
            Self::Integer(value) => i64::try_from(value).map_or_else(|_| wide(value).0, |value| value as f64),
            Self::Float(value) => value,
        }
    }

    /// The integer part.
    pub fn integer(self) -> i128 {
        match self {
            Self::Integer(value) => value,
            Self::Float(value) => value as i128,
        }
    }

    /// Whether this is a float that is not a number.
    pub fn is_nan(self) -> bool {
        self.float().is_nan()
    }
}

/// Kept out of line, or the optimizer would make these slow calls for every number, just in case.
#[cold]
#[inline(never)]
fn wide(value: i128) -> (f64, f32) {
    (value as f64, value as f32)
}

impl From<bool> for Number {
    fn from(value: bool) -> Self {
        Self::Integer(value.into())
    }
}
