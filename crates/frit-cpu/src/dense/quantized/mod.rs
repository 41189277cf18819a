//! Kernels that read quantized weights where they lie, as [panels](frit_ir::quantized).
//!
//! A vector holds four neighbouring weights of each of a panel's rows, so no kernel ever sums across lanes. `formats` is all
//! that knows one format from another.
//!
//! A linear layer's product is `rounded`: its activations become bytes too, and integers are multiplied, which is two to
//! three times as fast as floats. Everything else is `widened`, and takes the weights as `f32` a piece at a time.

mod activations;
mod bytes;
mod formats;
mod rounded;
mod tile;
mod widened;

use std::ops::Range;

use frit_ir::quantized::{PANEL_ROWS, Quantization};

pub use self::widened::{dequantize, gather};
use super::matrix::{Matrix, Shape, Target};
use crate::pool::Pool;

/// The panels of a quantized matrix.
#[derive(Clone, Copy)]
pub struct Weights {
    /// They need no alignment.
    pub data: *const u8,
    pub format: Quantization,
    /// The weights in each row.
    pub length: usize,
}

// SAFETY: `Weights` is only an address. Whoever reads through it answers for the access.
unsafe impl Sync for Weights {}

impl Weights {
    /// The bytes that this many weights of each row take in a panel. They must be whole blocks.
    fn panel_bytes(self, length: usize) -> usize {
        length / self.format.block_length() * self.format.block_bytes() * PANEL_ROWS
    }

    /// The address of the block at `column`, in the panel that holds `row`.
    fn at(self, row: usize, column: usize) -> *const u8 {
        self.data.wrapping_add(row / PANEL_ROWS * self.panel_bytes(self.length) + self.panel_bytes(column))
    }
}

/// A product of `f32` rows by quantized weights.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub shape: Shape,
    pub left: Matrix,
    pub weights: Weights,
    /// Whether each row of the weights gives a column of the output.
    pub is_transposed: bool,
    /// It need not be initialised.
    pub out: Target,
    /// Takes the rows and columns of each block of the output as it becomes final, and may overwrite it.
    pub finished: &'a (dyn Fn(Range<usize>, Range<usize>) + Sync),
}

/// Computes `product`. Unless it `is_exact`, the left side may be rounded to 8 bits.
///
/// # Safety
/// The operands must be readable for its shape, which has no size of 0. `out` must be writable, and overlap neither.
pub unsafe fn matmul(pool: &Pool, product: &Product, is_exact: bool) {
    // SAFETY: the caller's promise.
    unsafe {
        if product.is_transposed && !is_exact && bytes::are_multiplied_here() {
            rounded::matmul(pool, product)
        } else {
            widened::matmul(pool, product)
        }
    }
}
