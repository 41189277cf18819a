//! Determinants and their logarithms.

use super::batch::Matrices;
use super::derivatives::flipped;
use super::{inverse, kernels};
use crate::record::{named, record_all};
use crate::{Operand, Tensor};

/// The determinant. That of a matrix of whole numbers is a whole number, and is exact if they are few and small.
///
/// ```
/// use frit::{linalg, prelude::*};
///
/// assert_eq!(linalg::det(tensor![[1.0, 2.0], [3.0, 4.0]]).item::<f32>()?, -2.0);
/// assert_eq!(linalg::det(Tensor::linspace(1, 9, 9).reshape([3, 3])).item::<f32>()?, 0.0);
/// # frit::Result::Ok(())
/// ```
#[track_caller]
pub fn det(a: impl Operand) -> Tensor {
    let [value, _, _] = determinant("det", a);
    value
}

/// The sign of the determinant and the logarithm of its magnitude, which is finite where [`det`] would overflow.
///
/// A singular matrix gives 0 and minus infinity.
#[track_caller]
pub fn slogdet(a: impl Operand) -> (Tensor, Tensor) {
    let [_, sign, logarithm] = determinant("slogdet", a);
    (sign, logarithm)
}

/// The logarithm of the determinant: minus infinity for a singular matrix, and NaN for a negative determinant.
#[track_caller]
pub fn logdet(a: impl Operand) -> Tensor {
    named("logdet", || {
        let [_, sign, logarithm] = determinant("logdet", a);
        sign.log() + logarithm
    })
}

/// The determinant, its sign and the logarithm of its magnitude.
#[track_caller]
fn determinant(name: &'static str, a: impl Operand) -> [Tensor; 3] {
    fn of_logarithm(a: &Tensor, gradient: &Tensor) -> Tensor {
        flipped(&inverse(a)) * gradient.unsqueeze(-1).unsqueeze(-1)
    }
    record_all(name, || {
        let a = Matrices::square(name, a.tensor())?;
        let [value, sign, logarithm] = a.apply(kernels::determinant, [&[], &[], &[]])?;
        let value =
            value.with_gradient([&a.tensor], |[a], value, gradient| Ok([of_logarithm(a, &(gradient * value))]))?;
        Ok([value, sign.detach(), a.derived(logarithm, of_logarithm)])
    })
}
