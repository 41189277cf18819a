//! Matrix products and attention over f32, f16 and bf16 operands, accumulated in f32.
//!
//! Two kernels do the arithmetic. `tile` multiplies by packed panels, which pays when each panel meets many rows.
//! `stream` reads its large operand once, where it lies, which is best for a few rows. `matmul` and `attention`
//! choose between them by shape, and split the work into tasks.
//!
//! The order of every sum depends on shapes and strides alone, so the number of threads never changes a bit.

mod attention;
mod matmul;
mod matrix;
mod pack;
mod scratch;
pub(crate) mod simd;
mod stream;
#[cfg(test)]
pub(crate) mod tests;
mod tile;
pub(crate) mod transpose;

pub use attention::{Attention, Heads, attention};
pub use matmul::{Product, matmul};
pub use matrix::Matrix;
