//! The kernels that work by Gaussian elimination and substitution.

use faer::dyn_stack::MemStack;
use faer::linalg::cholesky::llt::factor::{LltError, cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::lu::partial_pivoting::factor::{lu_in_place, lu_in_place_scratch};
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_unit_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::{Mat, MatMut, MatRef, Par};
use frit_ir::Result;
use frit_ir::host::Item;

use super::{
    Operands, Results, complaint, copy, divide, elements, lower_triangle, magnitude, matrix, read, scratch, sizes,
    values, write,
};

pub fn cholesky(operands: Operands, results: Results) -> Result<()> {
    let mut lower = lower_triangle(&operands[0])?;
    let mut memory = scratch(cholesky_in_place_scratch::<f64>(lower.nrows(), Par::Seq, Default::default()))?;
    let stack = MemStack::new(&mut memory);
    let outcome = cholesky_in_place(lower.as_mut(), Default::default(), Par::Seq, stack, Default::default());
    if let Err(LltError::NonPositivePivot { index }) = outcome {
        let fault = format_args!("is not positive definite: its leading minor of order {} is not positive", index + 1);
        return Err(complaint(&operands[0], fault));
    }
    write(&mut results[0], &|row, column| if column <= row { lower[(row, column)] } else { 0.0 });
    Ok(())
}

/// Gives the determinant, its sign and the logarithm of its magnitude.
pub fn determinant(operands: Operands, results: Results) -> Result<()> {
    let Determinant { value, sign, logarithm } = Lu::new(&operands[0])?.determinant;
    results.iter_mut().zip([value, sign, logarithm]).for_each(|(result, value)| elements(result)[0] = value);
    Ok(())
}

pub fn solve(operands: Operands, results: Results) -> Result<()> {
    let right = read(&operands[1]);
    solve_for(&operands[0], &|row, column| right[(row, column)], &mut results[0])
}

pub fn inverse(operands: Operands, results: Results) -> Result<()> {
    solve_for(&operands[0], &|row, column| f64::from(row == column), &mut results[0])
}

pub fn solve_lower(operands: Operands, results: Results) -> Result<()> {
    substitute(operands, results, |triangle, x| solve_lower_triangular_in_place(triangle, x, Par::Seq))
}

pub fn solve_upper(operands: Operands, results: Results) -> Result<()> {
    substitute(operands, results, |triangle, x| solve_upper_triangular_in_place(triangle, x, Par::Seq))
}

fn substitute(operands: Operands, results: Results, solve: fn(MatRef<f64>, MatMut<f64>)) -> Result<()> {
    let triangle = read(&operands[0]);
    if let Some(row) = (0..triangle.nrows()).find(|&row| triangle[(row, row)] == 0.0) {
        return Err(complaint(&operands[0], format_args!("is singular: element {row} of its diagonal is 0")));
    }
    let mut x = copy(&operands[1])?;
    solve(triangle, x.as_mut());
    write(&mut results[0], &|row, column| x[(row, column)]);
    Ok(())
}

fn solve_for(left: &Item<&[u8]>, right: &dyn Fn(usize, usize) -> f64, result: &mut Item<&mut [u8]>) -> Result<()> {
    let Lu { factors, order, scale, determinant } = Lu::new(left)?;
    if determinant.sign == 0.0 {
        return Err(complaint(left, "is singular"));
    }
    let mut x = matrix(sizes(result.shape), &|row, column| right(order[row], column) / scale)?;
    solve_unit_lower_triangular_in_place(factors.as_ref(), x.as_mut(), Par::Seq);
    solve_upper_triangular_in_place(factors.as_ref(), x.as_mut(), Par::Seq);
    write(result, &|row, column| x[(row, column)]);
    Ok(())
}

/// The rows of a matrix in `order`, as `scale` times a lower and an upper triangle.
struct Lu {
    /// Both triangles. The lower one's diagonal is ones, and is not stored.
    factors: Mat<f64>,
    order: Vec<usize>,
    scale: f64,
    determinant: Determinant,
}

impl Lu {
    fn new(operand: &Item<&[u8]>) -> Result<Self> {
        let mut factors = copy(operand)?;
        let (size, magnitude) = (factors.nrows(), magnitude(&factors));
        let is_whole = values(&factors).all(|value| value.fract() == 0.0);
        // A tiny pivot has no reciprocal. A huge matrix stays as it is, since its small elements may all matter.
        let scale = magnitude.min(1.0);
        divide(factors.as_mut(), scale);

        let (mut order, mut places) = (vec![0usize; size], vec![0; size]);
        let mut memory = scratch(lu_in_place_scratch::<usize, f64>(size, size, Par::Seq, Default::default()))?;
        let stack = MemStack::new(&mut memory);
        let (outcome, _) = lu_in_place(factors.as_mut(), &mut order, &mut places, Par::Seq, stack, Default::default());

        let pivots = (0..size).map(|row| factors[(row, row)]);
        // Past a zero pivot, `faer` leaves NaN.
        let determinant = if magnitude.is_finite() && pivots.clone().any(|pivot| pivot == 0.0) {
            Determinant::exactly(0.0)
        } else {
            let parity = if outcome.transposition_count % 2 == 0 { 1.0 } else { -1.0 };
            Determinant::product(pivots.flat_map(|pivot| [pivot, scale]).chain([parity]))
        };
        // Whole numbers have a whole determinant, so any fraction is the rounding of the divisions.
        let is_rounded = is_whole && determinant.value.is_finite();
        let determinant = if is_rounded { Determinant::exactly(determinant.value.round()) } else { determinant };
        Ok(Self { factors, order, scale, determinant })
    }
}

struct Determinant {
    value: f64,
    sign: f64,
    /// Of the magnitude.
    logarithm: f64,
}

impl Determinant {
    fn exactly(value: f64) -> Self {
        let sign = if value == 0.0 { 0.0 } else { value.signum() };
        Self { value: sign * value.abs(), sign, logarithm: value.abs().ln() }
    }

    fn product(mut factors: impl Iterator<Item = f64> + Clone) -> Self {
        let sign: f64 = factors.clone().map(f64::signum).product();
        let logarithms = factors.clone().map(|factor| factor.abs().ln());
        match factors.try_fold(1.0, |product, factor| Some(product * factor).filter(|product| product.is_normal())) {
            Some(value) => Self::exactly(value),
            // The product left the range of `f64` on the way, and may yet end inside it.
            None => {
                let logarithm: f64 = logarithms.sum();
                Self { value: sign * logarithm.exp(), sign, logarithm }
            }
        }
    }
}
