//! Borrowed matrices, as raw pointers and strides.

use frit_ir::DType;

/// A matrix to read. Strides count elements, and may be negative or zero.
#[derive(Clone, Copy, Debug)]
pub struct Matrix {
    /// The element in row 0 and column 0, aligned for its type.
    pub data: *const u8,
    /// `F32`, `F16` or `BF16`, or for a product of `f64`, `F64`.
    pub dtype: DType,
    /// From one row to the next.
    pub row_stride: isize,
    /// From one column to the next.
    pub column_stride: isize,
}

// SAFETY: a `Matrix` is only an address. Whoever reads through it answers for the access.
unsafe impl Sync for Matrix {}

impl Matrix {
    pub(super) fn offset(self, elements: isize) -> Self {
        Self { data: self.data.wrapping_offset(elements * self.dtype.size_in_bytes() as isize), ..self }
    }

    /// The part that starts at `row` and `column`.
    pub(super) fn at(self, row: usize, column: usize) -> Self {
        self.offset(row as isize * self.row_stride + column as isize * self.column_stride)
    }

    pub(super) fn transposed(self) -> Self {
        Self { row_stride: self.column_stride, column_stride: self.row_stride, ..self }
    }
}

/// An f32 matrix to write, whose rows are contiguous.
#[derive(Clone, Copy)]
pub struct Target {
    pub data: *mut f32,
    pub row_stride: usize,
}

// SAFETY: a `Target` is only an address. Whoever writes through it answers for the access.
unsafe impl Sync for Target {}

impl Target {
    /// The part that starts at `row` and `column`.
    pub fn at(self, row: usize, column: usize) -> Self {
        Self { data: self.data.wrapping_add(row * self.row_stride + column), ..self }
    }

    pub fn as_matrix(self) -> Matrix {
        Matrix { data: self.data.cast(), dtype: DType::F32, row_stride: self.row_stride as isize, column_stride: 1 }
    }

    /// # Safety
    /// The block must be writable.
    pub unsafe fn clear(self, rows: usize, columns: usize) {
        let (runs, length) = if columns == self.row_stride { (1, rows * columns) } else { (rows, columns) };
        for run in 0..runs {
            // SAFETY: the run is part of the block.
            unsafe { self.at(run, 0).data.write_bytes(0, length) };
        }
    }

    /// Sets `total` to the sum of the first `rows` rows, of which there is at least one, added in order.
    ///
    /// # Safety
    /// The block must be readable, and `total` writable for `columns` elements outside it.
    pub unsafe fn add_rows(self, rows: usize, columns: usize, total: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe {
            total.copy_from_nonoverlapping(self.data, columns);
            (1..rows).for_each(|row| self.at(row, 0).add_row(columns, total));
        }
    }

    /// Adds the first row to `total`.
    ///
    /// # Safety
    /// As for [`Self::add_rows`], and `total` must be initialised.
    pub unsafe fn add_row(self, columns: usize, total: *mut f32) {
        // SAFETY: the caller's promise.
        (0..columns).for_each(|column| unsafe { *total.add(column) += *self.data.add(column) });
    }
}

/// The sizes of a product: `[rows, depth]` by `[depth, columns]`.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
}

/// Cuts `0..length` into pieces of `step` and a remainder, each as its start and its length.
#[inline(always)]
pub fn pieces(length: usize, step: usize) -> impl Iterator<Item = (usize, usize)> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let start = next;
        next += step;
        (start < length).then(|| (start, step.min(length - start)))
    })
}

/// The step that cuts `length` into about `count` even pieces, rounded up to a multiple of `grain`.
pub fn even_step(length: usize, count: usize, grain: usize) -> usize {
    length.div_ceil(count.max(1)).max(1).next_multiple_of(grain)
}
