//! Checking derivatives against finite differences.

use frit_ir::{DType, Result};

use super::sealed::Outputs as _;
use super::{Outputs, grad, jvp, on_lists, tensors};
use crate::record::{named, require};
use crate::{Operand, Tensor};

/// These three are PyTorch's defaults.
const STEP: f64 = 1e-6;
const ABSOLUTE_TOLERANCE: f64 = 1e-5;
const RELATIVE_TOLERANCE: f64 = 1e-3;

/// Checks the derivatives of `function` at `inputs`, in reverse and in forward mode, against finite differences.
///
/// The inputs are cast to `f64`, which the function should keep. It is called twice for each of their elements, so they
/// should be small, and away from any corner or jump. The error names the first derivative that differs. To check second
/// derivatives, pass a function that calls [`grad`].
///
/// ```
/// use frit::prelude::*;
///
/// let x = tensor![0.5, -1.5];
/// frit::gradcheck(|[x]| Ok(x.sin() * &x), [&x])?;
/// assert!(frit::gradcheck(|[x]| Ok(x.sin() * x.detach()), [&x]).is_err());
/// # frit::Result::Ok(())
/// ```
#[track_caller]
pub fn gradcheck<const N: usize, O: Outputs>(
    function: impl Fn([Tensor; N]) -> Result<O>,
    inputs: [impl Operand; N],
) -> Result<()> {
    named("gradcheck", || {
        let inputs = <[Tensor; N]>::from_list(tensors(inputs)?).map(|input| input.detach().to_dtype(DType::F64));
        crate::eval(&inputs)?;
        // One number, in which no two elements of the results have the same weight.
        let score = |inputs: [Tensor; N]| {
            let outputs = on_lists(&function)(inputs.into())?.into_iter().enumerate();
            let weighted = |(number, output): (usize, Tensor)| (uneven(&output, number) * output).sum(..);
            Ok(outputs.map(weighted).fold(Tensor::zeros(()).to_dtype(DType::F64), |total, term| total + term))
        };
        let slope = |directions: &[Tensor; N]| -> Result<f64> {
            let moved =
                |step: f64| score(std::array::from_fn(|at| &inputs[at] + &directions[at] * step))?.item::<f64>();
            Ok((moved(STEP)? - moved(-STEP)?) / (2.0 * STEP))
        };
        let compare = |what: std::fmt::Arguments, found: f64, expected: f64| {
            let agree = (found - expected).abs() <= ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * expected.abs();
            require!(agree, Other, "{what} is {found}, but finite differences give {expected}");
            Ok(())
        };

        for (number, gradient) in grad(score, inputs.each_ref())?.iter().enumerate() {
            let (elements, shape) = (gradient.to_vec::<f64>()?, gradient.shape()?);
            for (position, &found) in elements.iter().enumerate() {
                let mut directions = inputs.each_ref().map(Tensor::zeros_like);
                directions[number] = Tensor::arange(elements.len()).eq(position).to_dtype(DType::F64).reshape(&shape);
                compare(
                    format_args!("the gradient of element {position} of input {number}"),
                    found,
                    slope(&directions)?,
                )?;
            }
        }
        let directions = std::array::from_fn(|number| uneven(&inputs[number], number));
        let (_, change) = jvp(score, inputs.each_ref(), directions.each_ref())?;
        compare(format_args!("the derivative in forward mode"), change.item()?, slope(&directions)?)
    })
}

/// `f64` values between 0.5 and 1.5 in the shape of `like`. They draw nothing from the generator.
fn uneven(like: &Tensor, salt: usize) -> Tensor {
    crate::attempt(|| {
        let positions = Tensor::arange(like.numel()?).to_dtype(DType::F64).reshape(like.shape()?);
        Ok(((positions + 1).square() * 0.7 + salt).sin() * 0.5 + 1)
    })
}
