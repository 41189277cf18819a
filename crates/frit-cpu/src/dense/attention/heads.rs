//! The tensors of attention, as raw pointers and strides. Strides count elements, and may be negative.

use frit_ir::DType;

use crate::dense::matrix::{Matrix, Target};
use crate::operand::Operand;
use crate::strided;

/// A `[batches, heads, positions, channels]` tensor to read, of `F32`, `F16` or `BF16`.
#[derive(Clone, Copy, Debug)]
pub struct Heads {
    first: Matrix,
    batch_stride: isize,
    head_stride: isize,
}

impl Heads {
    /// An operand of three axes counts as having one channel.
    pub fn of(operand: &Operand) -> Self {
        let stride = |axis| operand.strides.get(axis).copied().unwrap_or(1);
        let [batch_stride, head_stride, row_stride, column_stride] = std::array::from_fn(stride);
        let first = Matrix { data: operand.address, dtype: operand.dtype, row_stride, column_stride };
        Self { first, batch_stride, head_stride }
    }

    /// One head, with a row for each position.
    pub fn head(self, batch: usize, head: usize) -> Matrix {
        self.first.offset(batch as isize * self.batch_stride + head as isize * self.head_stride)
    }
}

/// Like [`Heads`], but of f32, and to write.
#[derive(Clone, Copy, Debug)]
pub struct HeadsMut(Heads);

impl HeadsMut {
    pub fn of(operand: &Operand) -> Self {
        assert_eq!(operand.dtype, DType::F32, "the results of attention are f32");
        Self(Heads::of(operand))
    }

    pub fn head(self, batch: usize, head: usize) -> MatrixMut {
        let Matrix { data, row_stride, column_stride, .. } = self.0.head(batch, head);
        MatrixMut { data: data.cast_mut().cast(), row_stride, column_stride }
    }
}

/// An f32 matrix to write. Unlike a [`Target`], it may have any strides.
#[derive(Clone, Copy)]
pub struct MatrixMut {
    pub data: *mut f32,
    row_stride: isize,
    column_stride: isize,
}

impl MatrixMut {
    /// The part that starts at `row` and `column`.
    pub fn at(self, row: usize, column: usize) -> Self {
        let offset = row as isize * self.row_stride + column as isize * self.column_stride;
        Self { data: self.data.wrapping_offset(offset), ..self }
    }

    pub fn as_matrix(self) -> Matrix {
        let Self { data, row_stride, column_stride } = self;
        Matrix { data: data.cast(), dtype: DType::F32, row_stride, column_stride }
    }

    /// The same matrix, if the register tile can write it.
    pub fn as_target(self) -> Option<Target> {
        let row_stride = self.row_stride.try_into().ok()?;
        (self.column_stride == 1).then_some(Target { data: self.data, row_stride })
    }

    /// # Safety
    /// The block must be readable as f32 in `source` and writable here, and the two must not overlap.
    pub unsafe fn copy_from(self, source: Matrix, rows: usize, columns: usize) {
        let (from, to) = ([source.row_stride, source.column_stride], [self.row_stride, self.column_stride]);
        // SAFETY: the caller's promise.
        unsafe { strided::copy(size_of::<f32>(), &[rows, columns], source.data, &from, self.data.cast(), &to) }
    }
}
