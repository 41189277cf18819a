//! The Rust types that tensors hold.

use frit_ir::DType;
use half::{bf16, f16};

/// A Rust type that a tensor can hold: `bool`, the integers of 8 to 64 bits, `f16`, `bf16`, `f32` or `f64`.
#[expect(private_bounds, reason = "that is what hides its methods")]
pub trait Element: sealed::Element {
    /// The dtype of a tensor of these.
    const DTYPE: DType;
}

pub(crate) mod sealed {
    pub(crate) trait Element: bytemuck::NoUninit + bytemuck::CheckedBitPattern + Send + Sync {
        /// A type of the same size for which any bits are valid.
        type Raw: bytemuck::Pod;

        fn from_raw(raw: Vec<Self::Raw>) -> Vec<Self>;
    }
}

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

impl sealed::Element for bool {
    type Raw = u8;

    fn from_raw(raw: Vec<u8>) -> Vec<bool> {
        raw.into_iter().map(|byte| byte != 0).collect()
    }
}

macro_rules! elements {
    ($($type:ident $dtype:ident),*) => {$(
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Element for $type {
            type Raw = Self;

            fn from_raw(raw: Vec<Self>) -> Vec<Self> {
                raw
            }
        }
    )*};
}

elements!(u8 U8, u16 U16, u32 U32, u64 U64, i8 I8, i16 I16, i32 I32, i64 I64, f16 F16, bf16 BF16, f32 F32, f64 F64);
