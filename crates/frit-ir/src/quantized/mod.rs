//! Block formats for weights, and how their bytes are kept.
//!
//! A row is a run of *blocks*, laid out as in a GGUF file. In a graph, every [`PANEL_ROWS`] rows are interleaved into a
//! *panel*, so that a vector register holds the same field of several rows.

mod decode;
mod encode;
mod panels;

use std::fmt;
use std::str::FromStr;

pub use self::decode::{decode, decode_panel};
pub use self::encode::{can_encode, encode};
pub use self::panels::{PANEL_ROWS, deinterleave, interleave};
use crate::{Error, ErrorKind, Result};

/// How many neighbouring elements of a product's other operand share a scale, if a back end rounds them to 8 bits.
pub const ROUNDED_GROUP: usize = 32;

/// A way to store a row of weights in blocks, each of small integers and their scales. The formats are GGUF's.
///
/// It prints and parses in lower case, as `q8_0`.
// Users can cast a variant to a number, so new ones go last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(non_camel_case_types, reason = "everyone knows them by these names")]
pub enum Quantization {
    /// 32 weights of 8 bits, and a scale: 8.5 bits a weight.
    Q8_0,
    /// 32 weights of 4 bits, and a scale: 4.5 bits a weight.
    Q4_0,
    /// 32 weights of 4 bits, a scale and a minimum: 5 bits a weight.
    Q4_1,
    /// 32 weights of 5 bits, and a scale: 5.5 bits a weight.
    Q5_0,
    /// 32 weights of 5 bits, a scale and a minimum: 6 bits a weight.
    Q5_1,
    /// 256 weights of 4 bits, with a scale and a minimum for every 32: 4.5 bits a weight.
    Q4_K,
    /// 256 weights of 5 bits, with a scale and a minimum for every 32: 5.5 bits a weight.
    Q5_K,
    /// 256 weights of 6 bits, with a scale for every 16: 6.56 bits a weight.
    Q6_K,
}

/// Every format.
pub const ALL: [Quantization; 8] = {
    use Quantization::*;
    [Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K, Q6_K]
};

impl Quantization {
    /// The weights in a block. A row must be a whole number of blocks.
    pub const fn block_length(self) -> usize {
        self.facts().1
    }

    /// The bytes that a block takes.
    pub const fn block_bytes(self) -> usize {
        self.facts().2
    }

    const fn facts(self) -> (&'static str, usize, usize) {
        match self {
            Self::Q8_0 => ("q8_0", 32, 34),
            Self::Q4_0 => ("q4_0", 32, 18),
            Self::Q4_1 => ("q4_1", 32, 20),
            Self::Q5_0 => ("q5_0", 32, 22),
            Self::Q5_1 => ("q5_1", 32, 24),
            Self::Q4_K => ("q4_k", 256, 144),
            Self::Q5_K => ("q5_k", 256, 176),
            Self::Q6_K => ("q6_k", 256, 210),
        }
    }
}

impl fmt::Display for Quantization {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.facts().0)
    }
}

impl FromStr for Quantization {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        ALL.into_iter().find(|format| format.facts().0.eq_ignore_ascii_case(name)).ok_or_else(|| {
            let known = ALL.map(|format| format.facts().0).join(", ");
            Error::new(ErrorKind::Format, format!("{name:?} is not a quantized format: there are {known}"))
        })
    }
}

/// A quantized matrix as the right side of a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Weight {
    /// The format of its panels.
    pub format: Quantization,
    /// Whether its rows are the product's columns, as in a linear layer.
    pub is_transposed: bool,
}

/// A quantized matrix whose rows are looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Table {
    /// The format of its panels.
    pub format: Quantization,
    /// How many rows it has, without those that fill its last panel.
    pub rows: i64,
}
