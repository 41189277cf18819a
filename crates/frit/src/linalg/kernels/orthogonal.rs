//! The kernels that work by reflections and rotations.
//!
//! These square their elements, and only finite ones are sure to converge. So each matrix is first brought near 1.

use faer::dyn_stack::MemStack;
use faer::linalg::evd::{ComputeEigenvectors, self_adjoint_evd, self_adjoint_evd_scratch};
use faer::linalg::householder::{
    apply_block_householder_sequence_on_the_left_in_place_scratch as reflect_scratch,
    apply_block_householder_sequence_on_the_left_in_place_with_conj as reflect,
};
use faer::linalg::qr::no_pivoting::factor::{qr_in_place, qr_in_place_scratch, recommended_block_size};
use faer::linalg::svd::{self as singular, ComputeSvdVectors};
use faer::{ColMut, Conj, Mat, Par};
use frit_ir::Result;

use super::{
    Operands, Results, complaint, copy, divide, elements, identity, lower_triangle, magnitude, matrix, scratch, sizes,
    write,
};

/// Gives `Q` and `R`.
pub fn qr(operands: Operands, results: Results) -> Result<()> {
    let mut a = copy(&operands[0])?;
    let scale = magnitude(&a);
    if !scale.is_finite() {
        return undefined(results);
    }
    divide(a.as_mut(), scale);
    let (rows, columns) = a.shape();
    let (diagonal, block) = (rows.min(columns), recommended_block_size::<f64>(rows, columns));
    let mut coefficients = matrix([block, diagonal], &|_, _| 0.0)?;
    let needed = qr_in_place_scratch::<f64>(rows, columns, block, Par::Seq, Default::default());
    let mut memory = scratch(needed.or(reflect_scratch::<f64>(rows, block, diagonal)))?;
    let stack = MemStack::new(&mut memory);
    qr_in_place(a.as_mut(), coefficients.as_mut(), Par::Seq, stack, Default::default());

    let mut q = identity([rows, diagonal])?;
    reflect(a.subcols(0, diagonal), coefficients.as_ref(), Conj::No, q.as_mut(), Par::Seq, stack);
    write(&mut results[0], &|row, column| q[(row, column)]);
    write(&mut results[1], &|row, column| if row <= column { a[(row, column)] * scale } else { 0.0 });
    Ok(())
}

/// Gives the eigenvalues, and the eigenvectors if there is a result for them.
pub fn eigh(operands: Operands, results: Results) -> Result<()> {
    spectrum(lower_triangle(&operands[0])?, operands, results, |a, results| {
        let mut vectors = results.get(1).map(|result| identity(sizes(result.shape))).transpose()?;
        let wanted = if vectors.is_some() { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No };
        let mut memory = scratch(self_adjoint_evd_scratch::<f64>(a.nrows(), wanted, Par::Seq, Default::default()))?;
        let outcome = self_adjoint_evd(
            a.as_ref(),
            ColMut::from_slice_mut(elements(&mut results[0])).as_diagonal_mut(),
            vectors.as_mut().map(Mat::as_mut),
            Par::Seq,
            MemStack::new(&mut memory),
            Default::default(),
        );
        if let Some(vectors) = vectors {
            write(&mut results[1], &|row, column| vectors[(row, column)]);
        }
        Ok(outcome.is_ok())
    })
}

/// Gives the singular values, and as much of `U` and `Vh` as there are results for.
pub fn svd(operands: Operands, results: Results) -> Result<()> {
    spectrum(copy(&operands[0])?, operands, results, |a, results| {
        let (rows, columns) = a.shape();
        let mut u = results.get(1).map(|u| identity([rows, u.shape[1]])).transpose()?;
        let mut v = results.get(2).map(|vh| identity([columns, vh.shape[0]])).transpose()?;
        let [left, right] = [&u, &v].map(|vectors| match vectors {
            None => ComputeSvdVectors::No,
            Some(vectors) if vectors.ncols() < vectors.nrows() => ComputeSvdVectors::Thin,
            Some(_) => ComputeSvdVectors::Full,
        });
        let needed = singular::svd_scratch::<f64>(rows, columns, left, right, Par::Seq, Default::default());
        let outcome = singular::svd(
            a.as_ref(),
            ColMut::from_slice_mut(elements(&mut results[0])).as_diagonal_mut(),
            u.as_mut().map(Mat::as_mut),
            v.as_mut().map(Mat::as_mut),
            Par::Seq,
            MemStack::new(&mut scratch(needed)?),
            Default::default(),
        );
        if let Some((u, v)) = u.zip(v) {
            write(&mut results[1], &|row, column| u[(row, column)]);
            write(&mut results[2], &|row, column| v[(column, row)]);
        }
        Ok(outcome.is_ok())
    })
}

/// Runs `iterate`, which says whether it converged, on `a` brought near 1. The first result is scaled back.
fn spectrum(
    mut a: Mat<f64>,
    operands: Operands,
    results: Results,
    iterate: fn(&Mat<f64>, Results) -> Result<bool>,
) -> Result<()> {
    let scale = magnitude(&a);
    if scale.is_nan() {
        return Err(complaint(&operands[0], "holds NaN"));
    } else if scale.is_infinite() {
        return undefined(results);
    }
    divide(a.as_mut(), scale);
    if !iterate(&a, results)? {
        return Err(complaint(&operands[0], "did not converge"));
    }
    elements(&mut results[0]).iter_mut().for_each(|value| *value *= scale);
    Ok(())
}

fn undefined(results: Results) -> Result<()> {
    results.iter_mut().for_each(|result| elements(result).fill(f64::NAN));
    Ok(())
}
