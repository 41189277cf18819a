//! What runs on one matrix, by way of `faer`.
//!
//! All of it is in `f64`, so that `faer` is compiled once. Its QR also drops what is left of a column once that is
//! under `16 * rows * epsilon` of the whole, which in `f32` would be 2% at 10,000 rows.
//!
//! Its low-level functions let a lack of memory be an error, and ignore its global setting for threads.

mod elimination;
mod orthogonal;

use faer::dyn_stack::{MemBuffer, StackReq};
use faer::{Mat, MatMut, MatRef};
use frit_ir::host::Item;
use frit_ir::{Error, ErrorKind, Result};

pub(super) use self::elimination::{cholesky, determinant, inverse, solve, solve_lower, solve_upper};
pub(super) use self::orthogonal::{eigh, qr, svd};

type Operands<'a, 'shape, 'bytes> = &'a [Item<'shape, &'bytes [u8]>];
type Results<'a, 'shape, 'bytes> = &'a mut [Item<'shape, &'bytes mut [u8]>];

/// The rows and columns of an item. A vector is one column.
fn sizes(shape: &[usize]) -> [usize; 2] {
    [0, 1].map(|axis| shape.get(axis).copied().unwrap_or(1))
}

fn read<'a>(operand: &Item<&'a [u8]>) -> MatRef<'a, f64> {
    let [rows, columns] = sizes(operand.shape);
    MatRef::from_row_major_slice(bytemuck::cast_slice(operand.bytes), rows, columns)
}

fn elements<'a>(result: &'a mut Item<&mut [u8]>) -> &'a mut [f64] {
    bytemuck::cast_slice_mut(result.bytes)
}

fn write(result: &mut Item<&mut [u8]>, element: &dyn Fn(usize, usize) -> f64) {
    let [_, columns] = sizes(result.shape);
    for (row, targets) in elements(result).chunks_mut(columns.max(1)).enumerate() {
        targets.iter_mut().enumerate().for_each(|(column, target)| *target = element(row, column));
    }
}

/// A column-major matrix to work in, which is the layout that `faer` is fast on.
fn matrix([rows, columns]: [usize; 2], element: &dyn Fn(usize, usize) -> f64) -> Result<Mat<f64>> {
    let mut matrix = Mat::new();
    matrix.try_reserve(rows, columns).map_err(|_| out_of_memory())?;
    matrix.resize_with(rows, columns, element);
    Ok(matrix)
}

fn copy(operand: &Item<&[u8]>) -> Result<Mat<f64>> {
    let source = read(operand);
    matrix(sizes(operand.shape), &|row, column| source[(row, column)])
}

/// A copy with zeros above the diagonal.
fn lower_triangle(operand: &Item<&[u8]>) -> Result<Mat<f64>> {
    let source = read(operand);
    matrix(sizes(operand.shape), &|row, column| if column <= row { source[(row, column)] } else { 0.0 })
}

fn identity(sizes: [usize; 2]) -> Result<Mat<f64>> {
    matrix(sizes, &|row, column| f64::from(row == column))
}

fn scratch(needed: StackReq) -> Result<MemBuffer> {
    MemBuffer::try_new(needed).map_err(|_| out_of_memory())
}

fn out_of_memory() -> Error {
    Error::new(ErrorKind::OutOfMemory, "out of memory for the working copy of a matrix")
}

fn values(matrix: &Mat<f64>) -> impl Iterator<Item = f64> {
    (0..matrix.ncols()).flat_map(|column| matrix.col_as_slice(column)).copied()
}

/// The power of two next below the greatest magnitude, so dividing by it rounds nothing that matters and leaves room
/// for squares. It is infinite or NaN if an element is.
fn magnitude(matrix: &Mat<f64>) -> f64 {
    // Without their signs floats are ordered as their bits are, with NaN last.
    let greatest = values(matrix).map(|value| value.abs().to_bits()).fold(f64::MIN_POSITIVE.to_bits(), u64::max);
    let exponent = greatest & f64::INFINITY.to_bits();
    f64::from_bits(if exponent == f64::INFINITY.to_bits() { greatest } else { exponent })
}

fn divide(matrix: MatMut<'_, f64>, divisor: f64) {
    if divisor != 1.0 {
        faer::zip!(matrix).for_each(|faer::unzip!(element)| *element /= divisor);
    }
}

/// What is wrong with the matrix that a kernel was given.
fn complaint(operand: &Item<&[u8]>, fault: impl std::fmt::Display) -> Error {
    Error::msg(format_args!("the {:?} matrix {fault}", operand.shape))
}
