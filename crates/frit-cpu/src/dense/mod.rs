//! Matrix products, convolution and attention over f32, f16 and bf16 operands, accumulated in f32.
//!
//! Two kernels do the arithmetic. `tile` multiplies by packed panels, which pays when each panel meets many rows.
//! `stream` reads its large operand once, where it lies, which is best for a few rows. For `matmul`, `plan`
//! chooses between them and divides the output into tasks, and `block` runs one task. `attention` uses both too,
//! and `convolution` feeds `tile` from its own copies of the input.
//!
//! Products of `f64` have a kernel of their own, in `double`, as those of two `bf16`s do in `pairs`. Those with quantized
//! weights are in `quantized`.
//!
//! A constant weight is packed once where that pays, and the form is kept on its buffer.
//!
//! The order of every sum depends on shapes and strides alone, so the number of threads never changes a bit.

mod attention;
mod block;
mod convolution;
mod double;
mod matmul;
mod matrix;
mod pack;
#[cfg(target_arch = "x86_64")]
mod pairs;
mod panels;
mod plan;
mod product;
pub(crate) mod quantized;
mod stream;
#[cfg(test)]
pub(crate) mod tests;
mod tile;

pub use attention::{Attention, AttentionGradient, attention, attention_gradient};
pub use convolution::convolution;
pub use matmul::matmul;
pub use matrix::{Matrix, Shape, Target};
pub use plan::FEW;
pub use product::Product;
