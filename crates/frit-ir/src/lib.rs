//! The vocabulary that frit's crates share: dtypes, sizes, graphs, kernels, plans and the back-end trait.
//!
//! This crate is internal to frit and may change in any release. Use the `frit` crate.

#![forbid(unsafe_code)]

#[cfg(any(target_endian = "big", not(target_pointer_width = "64")))]
compile_error!("frit supports 64-bit, little-endian processors only");

pub mod backend;
pub mod cache;
pub mod check;
pub mod diagnostics;
pub mod dim;
pub mod dtype;
pub mod error;
pub mod graph;
pub mod host;
pub mod kernel;
pub mod notes;
mod number;
pub mod plan;
pub mod polynomials;
pub mod quantized;
pub mod reference;
pub mod scalar;
pub mod scoped;
pub mod symbols;
pub mod view;

pub use dim::{Dim, PerAxis, Shape};
pub use dtype::DType;
pub use error::{Error, ErrorKind, Result};
pub use number::Number;
pub use quantized::Quantization;
pub use scalar::{ReduceOp, ScalarOp};
pub use view::{Layout, View};
