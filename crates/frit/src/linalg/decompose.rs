//! Matrices as products of simpler ones.

use super::batch::{Matrices, record_all};
use super::kernels;
use crate::record::record;
use crate::{Operand, Tensor};

/// The lower triangular `L` with `A = L Lᵀ`, for a symmetric `A` of which only the lower triangle is read.
///
/// Evaluation fails if `A` is not positive definite.
///
/// ```
/// use frit::{linalg, prelude::*};
///
/// let lower = linalg::cholesky(tensor![[4.0, 2.0], [2.0, 10.0]]);
/// assert_eq!(lower.to_vec::<f32>()?, [2.0, 0.0, 1.0, 3.0]);
/// # frit::Result::Ok(())
/// ```
#[track_caller]
pub fn cholesky(a: impl Operand) -> Tensor {
    record("cholesky", || {
        let a = Matrices::square("cholesky", a.tensor())?;
        a.apply(kernels::cholesky, [&[a.rows, a.rows]]).map(|[lower]| lower)
    })
}

/// `(Q, R)` with `A = Q R`, where the columns of `Q` are orthonormal and `R` is upper triangular.
///
/// For `A` of `[m, n]` they are `[m, k]` and `[k, n]`, where `k` is the lesser of `m` and `n`. The diagonal of `R` may
/// be negative.
#[track_caller]
pub fn qr(a: impl Operand) -> (Tensor, Tensor) {
    let factors = record_all("qr", || {
        let a = Matrices::new("qr", a.tensor())?;
        a.apply(kernels::qr, [&[a.rows, a.diagonal()], &[a.diagonal(), a.columns]])
    });
    factors.into()
}

/// The eigenvalues of a symmetric matrix in rising order, and a matrix whose columns are their unit eigenvectors.
///
/// Only the lower triangle is read. The sign of each vector is arbitrary.
///
/// ```
/// use frit::{linalg, prelude::*};
///
/// let a = tensor![[2.0, 1.0], [1.0, 2.0]];
/// let (values, vectors) = linalg::eigh(&a);
/// assert_eq!(values.to_vec::<f32>()?, [1.0, 3.0]);
/// assert!((a.matmul(&vectors) - vectors * values).abs().max(..).item::<f32>()? < 1e-6);
/// # frit::Result::Ok(())
/// ```
#[track_caller]
pub fn eigh(a: impl Operand) -> (Tensor, Tensor) {
    let parts = record_all("eigh", || {
        let a = Matrices::square("eigh", a.tensor())?;
        a.apply(kernels::eigh, [&[a.rows], &[a.rows, a.rows]])
    });
    parts.into()
}

/// The eigenvalues that [`eigh`] gives, without the cost of the vectors.
#[track_caller]
pub fn eigvalsh(a: impl Operand) -> Tensor {
    record("eigvalsh", || {
        let a = Matrices::square("eigvalsh", a.tensor())?;
        a.apply(kernels::eigh, [&[a.rows]]).map(|[values]| values)
    })
}

/// The singular value decomposition `(U, S, Vh)`, with `S` in falling order.
///
/// For `A` of `[m, n]`, `U` and `Vh` are orthogonal matrices of `[m, m]` and `[n, n]`, and `S` has the lesser of `m`
/// and `n` elements. The sign of each pair of vectors is arbitrary. [`svd_reduced`] is far cheaper for a tall or wide
/// matrix.
#[track_caller]
pub fn svd(a: impl Operand) -> (Tensor, Tensor, Tensor) {
    let [s, u, vh] = record_all("svd", || {
        let a = Matrices::new("svd", a.tensor())?;
        a.apply(kernels::svd, [&[a.diagonal()], &[a.rows, a.rows], &[a.columns, a.columns]])
    });
    (u, s, vh)
}

/// As [`svd`], with only the columns of `U` and rows of `Vh` that have a singular value, so that `A = U diag(S) Vh`.
///
/// ```
/// use frit::{linalg, prelude::*};
///
/// let a = Tensor::randn([5, 3]);
/// let (u, s, vh) = linalg::svd_reduced(&a);
/// assert_eq!((u.shape()?, s.shape()?, vh.shape()?), (vec![5, 3], vec![3], vec![3, 3]));
/// assert!(((u * s).matmul(vh) - a).abs().max(..).item::<f32>()? < 1e-5);
/// # frit::Result::Ok(())
/// ```
#[track_caller]
pub fn svd_reduced(a: impl Operand) -> (Tensor, Tensor, Tensor) {
    let [s, u, vh] = record_all("svd_reduced", || {
        let a = Matrices::new("svd_reduced", a.tensor())?;
        a.apply(kernels::svd, [&[a.diagonal()], &[a.rows, a.diagonal()], &[a.diagonal(), a.columns]])
    });
    (u, s, vh)
}

/// The singular values that [`svd`] gives, without the cost of the vectors.
#[track_caller]
pub fn svdvals(a: impl Operand) -> Tensor {
    record("svdvals", || {
        let a = Matrices::new("svdvals", a.tensor())?;
        a.apply(kernels::svd, [&[a.diagonal()]]).map(|[values]| values)
    })
}
