//! The gradient of a matrix, from that of one of its factors.
//!
//! A rule that needs the other factors records the decomposition again, and the compiler merges the two. As in PyTorch,
//! the gradient of a matrix that is taken to be symmetric is symmetric.

use frit_ir::Result;

use super::{Triangle, eigh, qr, solve_triangular, svd_reduced};
use crate::Tensor;
use crate::ops::verify::verified;

pub(super) fn flipped(matrices: &Tensor) -> Tensor {
    matrices.transpose(-1, -2)
}

/// `left diag(values) right`.
fn spectral(left: &Tensor, values: &Tensor, right: &Tensor) -> Tensor {
    (left * values.unsqueeze(-2)).matmul(right)
}

/// `matrix - matrixᵀ`, with each element divided by the value of its column less that of its row.
fn over_gaps(matrix: &Tensor, values: &Tensor) -> Tensor {
    let gaps = values.unsqueeze(-2) - values.unsqueeze(-1);
    (matrix - flipped(matrix)) / (gaps + Tensor::eye(values.size(-1)).to_dtype(frit_ir::DType::Bool))
}

pub(super) fn cholesky(lower: &Tensor, gradient: &Tensor) -> Tensor {
    let projected = flipped(lower).matmul(gradient);
    let halved = (projected.tril() + flipped(&projected.tril_offset(-1))) * 0.5;
    let divided = |matrix: &Tensor| flipped(&solve_triangular(flipped(lower), matrix, Triangle::Upper));
    divided(&divided(&halved))
}

pub(super) fn eigenvalues(a: &Tensor, gradient: &Tensor) -> Tensor {
    let (_, vectors) = eigh(a);
    spectral(&vectors, gradient, &flipped(&vectors))
}

pub(super) fn eigenvectors(a: &Tensor, gradient: &Tensor) -> Tensor {
    let (values, vectors) = eigh(a);
    vectors.matmul(over_gaps(&flipped(&vectors).matmul(gradient), &values) * 0.5).matmul(flipped(&vectors))
}

/// From the gradient of `Q` or of `R`. The columns of a wide matrix past its square only pass theirs through `Q`.
pub(super) fn factors(a: &Tensor, of_q: Option<&Tensor>, of_r: Option<&Tensor>) -> Tensor {
    let (q, r) = qr(a);
    let (of_q, of_r) =
        (of_q.map_or_else(|| q.zeros_like(), Tensor::clone), of_r.map_or_else(|| r.zeros_like(), Tensor::triu));
    let (side, extra) = (r.size(-2), r.size(-1) - r.size(-2));
    let (square, of_square, of_rest) = (r.narrow(-1, 0, side), of_r.narrow(-1, 0, side), of_r.narrow(-1, side, extra));
    let of_q = of_q + a.narrow(-1, side, extra).matmul(flipped(&of_rest));
    let mixed = square.matmul(flipped(&of_square)) - flipped(&of_q).matmul(&q);
    let scaled = of_q + q.matmul(mixed.tril() + flipped(&mixed.tril_offset(-1)));
    Tensor::cat([flipped(&solve_triangular(square, flipped(&scaled), Triangle::Upper)), q.matmul(of_rest)], -1)
}

pub(super) fn singular_values(a: &Tensor, gradient: &Tensor) -> Tensor {
    let (u, _, vh) = svd_reduced(a);
    spectral(&u, gradient, &vh)
}

pub(super) fn left_vectors(a: &Tensor, gradient: &Tensor) -> Tensor {
    let (u, s, vh) = svd_reduced(a);
    singular_vectors(&u, &s, &vh, gradient).into()
}

pub(super) fn right_vectors(a: &Tensor, gradient: &Tensor) -> Tensor {
    let (u, s, vh) = svd_reduced(a);
    flipped(&singular_vectors(&flipped(&vh), &s, &flipped(&u), &flipped(gradient)).into())
}

/// From the gradient of `u`, which may have more columns than `u`.
fn singular_vectors(u: &Tensor, s: &Tensor, vh: &Tensor, gradient: &Tensor) -> Result<Tensor> {
    let (count, extra) = (s.size(-1), gradient.size(-1) - s.size(-1));
    let is_unused = gradient.narrow(-1, count, extra).eq(0);
    let defined = verified!("svd", is_unused, Other, "the vectors that have no singular value have no derivative");
    let gradient = defined.select(gradient.narrow(-1, 0, count), 0);
    let projected = flipped(u).matmul(&gradient);
    let mut total = u.matmul(over_gaps(&projected, &s.square()) * s.unsqueeze(-2));
    if u.size(-2) != count {
        total += (gradient - u.matmul(projected)) / s.unsqueeze(-2);
    }
    Ok(total.matmul(vh))
}
