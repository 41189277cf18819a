//! The types of tensors, by their numbers in a file.

use std::io;

use crate::files::failure::unsupported;
use crate::{DType, Quantization};

/// How a tensor's values are stored.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encoding {
    Elements(DType),
    Blocks(Quantization),
}

const SUPPORTED: [(u32, Encoding); 16] = {
    use Encoding::{Blocks, Elements};
    [
        (0, Elements(DType::F32)),
        (1, Elements(DType::F16)),
        (2, Blocks(Quantization::Q4_0)),
        (3, Blocks(Quantization::Q4_1)),
        (6, Blocks(Quantization::Q5_0)),
        (7, Blocks(Quantization::Q5_1)),
        (8, Blocks(Quantization::Q8_0)),
        (12, Blocks(Quantization::Q4_K)),
        (13, Blocks(Quantization::Q5_K)),
        (14, Blocks(Quantization::Q6_K)),
        (24, Elements(DType::I8)),
        (25, Elements(DType::I16)),
        (26, Elements(DType::I32)),
        (27, Elements(DType::I64)),
        (28, Elements(DType::F64)),
        (30, Elements(DType::BF16)),
    ]
};

const LACKING: [(u32, &str); 26] = [
    (9, "Q8_1"),
    (10, "Q2_K"),
    (11, "Q3_K"),
    (15, "Q8_K"),
    (16, "IQ2_XXS"),
    (17, "IQ2_XS"),
    (18, "IQ3_XXS"),
    (19, "IQ1_S"),
    (20, "IQ4_NL"),
    (21, "IQ3_S"),
    (22, "IQ2_S"),
    (23, "IQ4_XS"),
    (29, "IQ1_M"),
    (31, "Q4_0_4_4"),
    (32, "Q4_0_4_8"),
    (33, "Q4_0_8_8"),
    (34, "TQ1_0"),
    (35, "TQ2_0"),
    (36, "IQ4_NL_4_4"),
    (37, "IQ4_NL_4_8"),
    (38, "IQ4_NL_8_8"),
    (39, "MXFP4"),
    (40, "NVFP4"),
    (41, "Q1_0"),
    (42, "Q2_0"),
    (43, "F8_E4M3"),
];

impl Encoding {
    pub fn from_code(code: u32) -> io::Result<Self> {
        let lacking = || match LACKING.iter().find(|entry| entry.0 == code) {
            Some((_, name)) => unsupported(format!("has the type {name}, which frit does not have")),
            None => unsupported(format!("has the type number {code}, which frit does not know")),
        };
        SUPPORTED.iter().find(|entry| entry.0 == code).map(|entry| entry.1).ok_or_else(lacking)
    }

    /// `None` for a dtype that GGUF lacks.
    pub fn code(self) -> Option<u32> {
        SUPPORTED.iter().find(|entry| entry.1 == self).map(|entry| entry.0)
    }
}
