//! Systems of linear equations.

use frit_ir::dim::element_count;
use frit_ir::host::Function;
use frit_ir::{Dim, Result, Shape};

use super::batch::Matrices;
use super::derivatives::flipped;
use super::kernels;
use crate::arguments::Argument;
use crate::record::{record, require, values};
use crate::{Operand, Tensor};

/// The part of a matrix that [`solve_triangular`] reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Triangle {
    /// The diagonal and what is below it.
    Lower,
    /// The diagonal and what is above it.
    Upper,
}

/// The `X` with `A X = B`. Evaluation fails if `A` is singular.
///
/// `B` is taken as vectors if it has one axis, or the shape of `A` without its last axis. Otherwise it is matrices,
/// whose batch axes broadcast with those of `A`. Each matrix of `A` is factored once, however many it meets.
///
/// ```
/// use frit::{linalg, prelude::*};
///
/// let a = tensor![[2.0, 0.0], [1.0, 4.0]];
/// assert_eq!(linalg::solve(&a, tensor![2.0, 9.0]).to_vec::<f32>()?, [1.0, 2.0]);
/// assert_eq!(linalg::solve(&a, Tensor::ones([7, 2, 3])).shape()?, [7, 2, 3]);
/// # frit::Result::Ok(())
/// ```
#[track_caller]
pub fn solve(a: impl Operand, b: impl Operand) -> Tensor {
    record("solve", || {
        let (a, b) = (a.tensor(), b.tensor());
        let [left, right] = values([&a, &b])?.map(|value| value.shape());
        let is_vectors = right.len() == 1 || (right.len() + 1 == left.len() && left.starts_with(right));
        solved("solve", None, a, b, is_vectors)
    })
}

/// The `X` with `A X = B`, where `A` is taken to be zero outside `triangle`. Far cheaper than [`solve`].
///
/// `B` is one vector, or matrices whose batch axes broadcast with those of `A`. Evaluation fails if the diagonal of `A`
/// holds a zero.
///
/// ```
/// use frit::linalg::{self, Triangle};
/// use frit::prelude::*;
///
/// let lower = linalg::cholesky(tensor![[4.0, 2.0], [2.0, 5.0]]);
/// let halfway = linalg::solve_triangular(&lower, tensor![8.0, 12.0], Triangle::Lower);
/// assert_eq!(linalg::solve_triangular(lower.t(), halfway, Triangle::Upper).to_vec::<f32>()?, [1.0, 2.0]);
/// # frit::Result::Ok(())
/// ```
#[track_caller]
pub fn solve_triangular(a: impl Operand, b: impl Operand, triangle: Triangle) -> Tensor {
    record("solve_triangular", || {
        let (a, b) = (a.tensor(), b.tensor());
        let is_vector = values([&a, &b])?[1].rank() == 1;
        solved("solve_triangular", Some(triangle), a, b, is_vector)
    })
}

/// The inverse. Evaluation fails if the matrix is singular.
///
/// [`solve`] is faster and more accurate than multiplying by it.
#[track_caller]
pub fn inverse(a: impl Operand) -> Tensor {
    record("inverse", || {
        let a = Matrices::square("inverse", a.tensor())?;
        let [inverse] = a.apply(kernels::inverse, [&[a.rows, a.rows]])?;
        inverse.with_gradient([&a.tensor], |_, x, gradient| Ok([-flipped(x).matmul(gradient).matmul(flipped(x))]))
    })
}

fn solved(name: &'static str, triangle: Option<Triangle>, a: Tensor, b: Tensor, is_vectors: bool) -> Result<Tensor> {
    let [left, right] = values([&a, &b])?.map(|value| value.shape().clone());
    let refusal = format_args!("cannot solve {left:?} for {right:?}");
    let a = Matrices::square(name, a)?;
    let b = Matrices::new(name, if is_vectors { b.unsqueeze(-1) } else { b })?;
    require!(a.rows == b.rows, Shape, "{refusal}: the sides have {} and {} rows", a.rows, b.rows);
    let dtype = Argument::common_dtype(&[&a, &b].map(|side| Argument::Tensor(side.tensor.clone())))?;

    let rank = a.batch.len().max(b.batch.len());
    let [a_batch, b_batch] = [&a, &b].map(|side| [&vec![Dim::ONE; rank - side.batch.len()], &side.batch[..]].concat());
    let mut shape = Shape::new();
    for (&own, &other) in a_batch.iter().zip(&b_batch) {
        let agree = own == other || own == 1 || other == 1;
        require!(agree, Shape, "{refusal}: the batches {:?} and {:?} do not broadcast", a.batch, b.batch);
        shape.push(if own == 1 { other } else { own });
    }
    shape.extend([b.rows, b.columns]);

    // The batch axes along which `A` repeats become more columns of `B`, so that it is not factored again for each.
    let (own, shared): (Vec<usize>, Vec<usize>) = (0..rank).partition(|&axis| a_batch[axis] == shape[axis]);
    let order = [&own[..], &[rank], &shared, &[rank + 1]].concat();
    let permuted: Shape = order.iter().map(|&axis| shape[axis]).collect();
    let (batch, columns) = (&permuted[..own.len()], element_count(&permuted[own.len() + 1..]));
    let with_columns = |columns| Shape::from([batch, &[a.rows, columns]].concat());
    let b = b.tensor.broadcast_to(&shape)?.permute(&order).reshaped(with_columns(columns))?;
    let x = solved_in_pairs(name, triangle, a.tensor.reshaped(with_columns(a.rows))?, &b)?;

    let mut restored: Vec<usize> = (0..order.len()).collect();
    restored.sort_by_key(|&axis| order[axis]);
    let x = x.reshaped(permuted)?.permute(restored).to_dtype(dtype);
    Ok(if is_vectors { x.squeeze(-1) } else { x })
}

/// Each matrix of `a` with its own matrix of `b`, in `f64`.
fn solved_in_pairs(name: &'static str, triangle: Option<Triangle>, a: Tensor, b: &Tensor) -> Result<Tensor> {
    let (kernel, opposite, read): (Function, _, fn(&Tensor) -> Tensor) = match triangle {
        None => (kernels::solve, None, Tensor::clone),
        Some(Triangle::Lower) => (kernels::solve_lower, Some(Triangle::Upper), Tensor::tril),
        Some(Triangle::Upper) => (kernels::solve_upper, Some(Triangle::Lower), Tensor::triu),
    };
    let (a, shape) = (Matrices::new(name, a)?, b.value()?.shape());
    let [x] = a.apply_with(kernel, Some(b), [&shape[shape.len() - 2..]])?;
    x.with_gradient([&a.tensor, b], move |[a, _], x, gradient| {
        let of_b = solved_in_pairs(name, opposite, flipped(a), gradient)?;
        Ok([read(&-of_b.matmul(flipped(x))), of_b])
    })
}
