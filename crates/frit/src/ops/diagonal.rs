//! Diagonals and triangles of the last two axes.

use frit_ir::{Dim, Result};

use crate::record::{check_shape, record, require};
use crate::{IntoDim, Tensor, s};

/// # Diagonals and triangles
///
/// These work on the last two axes. An offset counts diagonals above the main one, and below it if negative.
impl Tensor {
    /// The lower triangle, with zeros above the main diagonal.
    ///
    /// ```
    /// use frit::prelude::*;
    ///
    /// let x = tensor![[1, 2], [3, 4]];
    /// assert_eq!(x.tril().to_vec::<i64>()?, [1, 0, 3, 4]);
    /// assert_eq!(x.triu_offset(1).to_vec::<i64>()?, [0, 2, 0, 0]);
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn tril(&self) -> Self {
        record("tril", || Ok(self.tril_offset(0)))
    }

    /// The lower triangle, with zeros above the diagonal at `offset`.
    #[track_caller]
    pub fn tril_offset(&self, offset: impl IntoDim) -> Self {
        record("tril", || self.triangle(offset.dim()?, |row, column| column.le(row)))
    }

    /// The upper triangle, with zeros below the main diagonal.
    #[track_caller]
    pub fn triu(&self) -> Self {
        record("triu", || Ok(self.triu_offset(0)))
    }

    /// The upper triangle, with zeros below the diagonal at `offset`.
    #[track_caller]
    pub fn triu_offset(&self, offset: impl IntoDim) -> Self {
        record("triu", || self.triangle(offset.dim()?, |row, column| column.ge(row)))
    }

    /// The main diagonal of each matrix. PyTorch's default is the *first* two axes, and `linalg.diagonal`'s the last.
    #[track_caller]
    pub fn diagonal(&self) -> Self {
        record("diagonal", || Ok(self.diagonal_offset(0)))
    }

    /// The diagonal at `offset` of each matrix.
    #[track_caller]
    pub fn diagonal_offset(&self, offset: impl IntoDim) -> Self {
        record("diagonal", || {
            let [rows, columns] = self.matrix_sizes()?;
            let [down, across] = skipped(offset.dim()?, [rows, columns]);
            let length = if rows - down < columns - across { rows - down } else { columns - across };
            let span = (length * (columns + 1) - columns).greater(Dim::ZERO);
            let start = if length == 0 { Dim::ZERO } else { down * columns + across };
            let flat = self.flatten_axes(-2, -1).narrow(-1, start, span);
            Ok(flat.movedim(-1, 0).slice(s![..;columns + 1]).movedim(0, -1))
        })
    }

    /// Square matrices with the last axis as their main diagonal, and zeros elsewhere.
    #[track_caller]
    pub fn diag_embed(&self) -> Self {
        record("diag_embed", || {
            let positions = Self::arange(self.length(-1)?);
            Ok(self.unsqueeze(-2).masked_fill(positions.unsqueeze(1).ne(positions), 0))
        })
    }

    /// The matrix with a vector on its main diagonal, or the main diagonal of a matrix.
    #[track_caller]
    pub fn diag(&self) -> Self {
        record("diag", || Ok(self.diag_offset(0)))
    }

    /// As [`diag`](Self::diag), for the diagonal at `offset`.
    #[track_caller]
    pub fn diag_offset(&self, offset: impl IntoDim) -> Self {
        record("diag", || {
            let (shape, offset) = (self.value()?.shape(), offset.dim()?);
            require!(matches!(shape.len(), 1 | 2), Shape, "takes a vector or a matrix, not {shape:?}");
            if shape.len() == 2 {
                return Ok(self.diagonal_offset(offset));
            }
            check_shape(&[offset.hint().saturating_abs().into()])?;
            let [down, across] = [offset * -1, offset].map(|it| it.greater(Dim::ZERO));
            Ok(self.diag_embed().pad([across, down, down, across]))
        })
    }

    /// The sum of the main diagonal of each matrix.
    #[track_caller]
    pub fn trace(&self) -> Self {
        record("trace", || Ok(self.diagonal().sum(-1)))
    }

    fn matrix_sizes(&self) -> Result<[Dim; 2]> {
        let shape = self.value()?.shape();
        require!(shape.len() >= 2, Shape, "takes two axes or more, not {shape:?}");
        Ok([shape[shape.len() - 2], shape[shape.len() - 1]])
    }

    /// `keeps` is given row and column numbers, which are equal on the diagonal at `offset`.
    fn triangle(&self, offset: Dim, keeps: fn(Self, Self) -> Self) -> Result<Self> {
        let [rows, columns] = self.matrix_sizes()?;
        let [down, across] = skipped(offset, [rows, columns]);
        // Slicing a range costs nothing, where adding to one would need 64-bit lanes.
        let numbers = |first: Dim, count: Dim| Self::arange(first + count).narrow(0, first, count);
        Ok(self.masked_fill(!keeps(numbers(across, rows).unsqueeze(1), numbers(down, columns)), 0))
    }
}

/// The row and the column at which the diagonal at `offset` starts, or the edge that it lies beyond.
fn skipped(offset: Dim, [rows, columns]: [Dim; 2]) -> [Dim; 2] {
    let offset = if offset > columns { columns } else { offset.greater(rows * -1) };
    [offset * -1, offset].map(|it| it.greater(Dim::ZERO))
}
