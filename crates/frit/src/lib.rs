//! A tensor library in which plain tensor code is the fast code.

pub use frit_ir::{DType, Error, ErrorKind, Result};
