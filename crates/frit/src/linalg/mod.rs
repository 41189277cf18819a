//! Decompositions, determinants and solvers, behind the `linalg` feature.
//!
//! Each function takes the last two axes as a matrix and any before them as a batch. It computes in `f64`, and rounds
//! its results to the dtype of its operands, which must be floats. Like every operation it only records, so a matrix
//! that is singular or not positive definite is an error from the evaluation.
//!
//! ```
//! use frit::{linalg, prelude::*};
//!
//! let a = tensor![[4.0, 2.0], [2.0, 10.0]];
//! assert_eq!(linalg::solve(&a, tensor![8.0, 22.0]).to_vec::<f32>()?, [1.0, 2.0]);
//! assert_eq!(linalg::det(&a).item::<f32>()?, 36.0);
//!
//! let singular = linalg::inverse(Tensor::ones([2, 2]));
//! assert!(singular.check().is_ok() && frit::eval([&singular]).is_err());
//! # frit::Result::Ok(())
//! ```

mod batch;
mod decompose;
mod derivatives;
mod determinant;
mod kernels;
mod solve;

pub use self::decompose::{cholesky, eigh, eigvalsh, qr, svd, svd_reduced, svdvals};
pub use self::determinant::{det, logdet, slogdet};
pub use self::solve::{Triangle, inverse, solve, solve_triangular};
