//! One element on the host.

use frit::{DType, Dim, Result, Tensor, bf16, f16};

use super::{is_failed, pinned};
use crate::error::refuse;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    /// An integer, a boolean, or a size that has been cast to a float and not yet read.
    Whole(Dim),
    Real(f64),
}

impl From<i64> for Number {
    fn from(integer: i64) -> Self {
        Self::Whole(integer.into())
    }
}

impl Number {
    pub fn whole(self) -> Result<Dim> {
        match self {
            Self::Whole(size) => Ok(size),
            Self::Real(real) if real.fract() == 0.0 => Ok((real as i64).into()),
            Self::Real(real) => refuse!(DType, "{real} is not a whole number"),
        }
    }

    pub fn real(self) -> Result<f64> {
        match self {
            Self::Whole(size) => Ok(pinned(size)? as f64),
            Self::Real(real) => Ok(real),
        }
    }

    /// What `dtype` makes of it. One that is out of its range is left to a tensor to wrap or saturate.
    pub fn cast(self, dtype: DType) -> Option<Self> {
        let is_within = |size: Dim, range: [i64; 2]| size >= range[0] && size <= range[1];
        Some(match (self, dtype) {
            (Self::Whole(size), _) if is_failed(size) => return None,
            (Self::Whole(size), DType::Bool) => i64::from(size != 0).into(),
            (Self::Real(real), DType::Bool) => i64::from(real != 0.0).into(),
            (Self::Whole(_), DType::I64) => self,
            (Self::Whole(size), DType::F32 | DType::F64) if is_within(size, [-1 << 24, 1 << 24]) => self,
            (_, DType::F64) => Self::Real(self.real().ok()?),
            (_, DType::F32) => Self::Real((self.real().ok()? as f32).into()),
            (_, DType::F16) => Self::Real(f16::from_f64(self.real().ok()?).into()),
            (_, DType::BF16) => Self::Real(bf16::from_f64(self.real().ok()?).into()),
            (Self::Whole(size), _) => is_within(size, integer_range(dtype)).then_some(self)?,
            (Self::Real(real), _) if real.abs() < i64::MAX as f64 => Self::from(real as i64).cast(dtype)?,
            (Self::Real(_), _) => return None,
        })
    }

    /// A tensor that holds it everywhere, and stores nothing.
    pub fn fill(self, shape: &[Dim], dtype: DType) -> Tensor {
        match self {
            Self::Whole(size) => Tensor::full(shape, size).to_dtype(dtype),
            Self::Real(real) if dtype == DType::F32 => Tensor::full(shape, real),
            Self::Real(real) => Tensor::zeros(shape).to_dtype(dtype).full_like(real),
        }
    }
}

/// Unlike `f64::min`, this and `greater` pass a NaN on.
pub fn lesser(x: f64, y: f64) -> f64 {
    if x < y || x.is_nan() { x } else { y }
}

pub fn greater(x: f64, y: f64) -> f64 {
    if x > y || x.is_nan() { x } else { y }
}

/// The least and the greatest value of an integer dtype, as far as `i64` holds them.
pub fn integer_range(dtype: DType) -> [i64; 2] {
    let unused = 64 - 8 * dtype.size_in_bytes();
    if dtype.is_signed() { [i64::MIN >> unused, i64::MAX >> unused] } else { [0, i64::MAX >> unused.saturating_sub(1)] }
}
