//! Internal to frit: dtypes, graphs, kernels, plans and the back-end trait.

pub mod dtype;
pub mod error;

pub use dtype::DType;
pub use error::{Error, ErrorKind, Result};
