//! What a batch of matrix products is given.

use std::ops::Range;

use super::matrix::Matrix;

/// A batch of products of a `[rows, depth]` matrix by a `[depth, columns]` one.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    /// The rows of `left` and of the output.
    pub rows: usize,
    /// The columns of `right` and of the output.
    pub columns: usize,
    /// The columns of `left` and the rows of `right`.
    pub depth: usize,
    /// The first operand.
    pub left: Matrix,
    /// The second operand.
    pub right: Matrix,
    /// Dense `[batches, rows, columns]`, of `f64` if the operands are. It need not be initialised.
    pub out: *mut f32,
    /// The number of products.
    pub batches: usize,
    /// How many elements past `left.data` and `right.data` the operands of a batch start.
    pub batch_offsets: &'a (dyn Fn(usize) -> [isize; 2] + Sync),
}

// SAFETY: `out` is only an address, through which each task writes its own block.
unsafe impl Sync for Product<'_> {}

/// Takes the batch, rows and columns of a block of the output.
pub(super) type Finished<'a> = &'a (dyn Fn(usize, Range<usize>, Range<usize>) + Sync);
