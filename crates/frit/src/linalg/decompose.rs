//! Matrices as products of simpler ones.

use frit_ir::Dim;

use super::batch::Matrices;
use super::{derivatives, kernels};
use crate::record::{record, record_all};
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
        let [lower] = a.apply(kernels::cholesky, [&[a.rows, a.rows]])?;
        lower.with_gradient([&a.tensor], |_, lower, gradient| Ok([derivatives::cholesky(lower, gradient)]))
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
        let [q, r] = a.apply(kernels::qr, [&[a.rows, a.diagonal()], &[a.diagonal(), a.columns]])?;
        let q = a.derived(q, |a, gradient| derivatives::factors(a, Some(gradient), None));
        Ok([q, a.derived(r, |a, gradient| derivatives::factors(a, None, Some(gradient)))])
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
        let [values, vectors] = a.apply(kernels::eigh, [&[a.rows], &[a.rows, a.rows]])?;
        Ok([a.derived(values, derivatives::eigenvalues), a.derived(vectors, derivatives::eigenvectors)])
    });
    parts.into()
}

/// The eigenvalues that [`eigh`] gives, without the cost of the vectors.
#[track_caller]
pub fn eigvalsh(a: impl Operand) -> Tensor {
    record("eigvalsh", || {
        let a = Matrices::square("eigvalsh", a.tensor())?;
        a.apply(kernels::eigh, [&[a.rows]]).map(|[values]| a.derived(values, derivatives::eigenvalues))
    })
}

/// The singular value decomposition `(U, S, Vh)`, with `S` in falling order.
///
/// For `A` of `[m, n]`, `U` and `Vh` are orthogonal matrices of `[m, m]` and `[n, n]`, and `S` has the lesser of `m`
/// and `n` elements. The sign of each pair of vectors is arbitrary. [`svd_reduced`] is far cheaper for a tall or wide
/// matrix.
#[track_caller]
pub fn svd(a: impl Operand) -> (Tensor, Tensor, Tensor) {
    singular("svd", a, |a| [a.rows, a.columns])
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
    singular("svd_reduced", a, |a| [a.diagonal(); 2])
}

/// `counts` says how many vectors each side has.
#[track_caller]
fn singular(name: &'static str, a: impl Operand, counts: fn(&Matrices) -> [Dim; 2]) -> (Tensor, Tensor, Tensor) {
    let factors = record_all(name, || {
        let a = Matrices::new(name, a.tensor())?;
        let [left, right] = counts(&a);
        let [s, u, vh] = a.apply(kernels::svd, [&[a.diagonal()], &[a.rows, left], &[right, a.columns]])?;
        let (u, vh) = (a.derived(u, derivatives::left_vectors), a.derived(vh, derivatives::right_vectors));
        Ok([u, a.derived(s, derivatives::singular_values), vh])
    });
    factors.into()
}

/// The singular values that [`svd`] gives, without the cost of the vectors.
#[track_caller]
pub fn svdvals(a: impl Operand) -> Tensor {
    record("svdvals", || {
        let a = Matrices::new("svdvals", a.tensor())?;
        a.apply(kernels::svd, [&[a.diagonal()]]).map(|[values]| a.derived(values, derivatives::singular_values))
    })
}
