//! Derivatives of closures, in reverse and in forward mode.

use frit_ir::Result;
use frit_ir::dim::element_count;

use super::sealed::Outputs as _;
use super::{Outputs, on_lists, tensors};
use crate::autograd::{Marked, gradients_of};
use crate::node::{Role, Rule};
use crate::record::{named, record, require};
use crate::{Operand, Tensor, tracer};

/// `given`, in the dtypes of the tensors that they go with.
fn matched(given: Vec<Tensor>, with: &[Tensor], what: &str) -> Result<Vec<Tensor>> {
    require!(given.len() == with.len(), Shape, "there must be {} {what}s, not {}", with.len(), given.len());
    let fit = |(number, (given, with)): (usize, (Tensor, &Tensor))| {
        let (found, wanted) = (given.value()?.shape(), with.value()?.shape());
        require!(found == wanted, Shape, "{what} {number} must be {wanted:?}, not {found:?}");
        Ok(given.to_dtype(with.dtype()?))
    };
    given.into_iter().zip(with).enumerate().map(fit).collect()
}

/// The gradient of `function` with respect to each of `inputs`. Its result, or the first of them, has one element.
///
/// The gradients can be differentiated again, by another transform or by [`backward`](Tensor::backward).
///
/// ```
/// use frit::prelude::*;
///
/// let slope = |x: &Tensor| frit::grad(|[x]| Ok(x.pow(3)), [x]).map(|[slope]| slope);
/// let x = tensor![2.0];
/// let [curvature] = frit::grad(|[x]| slope(&x), [&x])?;
/// assert_eq!((slope(&x)?.item::<f32>()?, curvature.item::<f32>()?), (12.0, 12.0));
/// # frit::Result::Ok(())
/// ```
#[track_caller]
pub fn grad<const N: usize, O: Outputs>(
    function: impl FnOnce([Tensor; N]) -> Result<O>,
    inputs: [impl Operand; N],
) -> Result<[Tensor; N]> {
    named("grad", || Ok(value_and_grad(function, inputs)?.1))
}

/// What `function` returns, and what [`grad`] would.
#[track_caller]
pub fn value_and_grad<const N: usize, O: Outputs>(
    function: impl FnOnce([Tensor; N]) -> Result<O>,
    inputs: [impl Operand; N],
) -> Result<(O, [Tensor; N])> {
    named("value_and_grad", || {
        let trace = Marked::new(on_lists(function), &tensors(inputs)?)?;
        require!(!trace.outputs.is_empty(), Shape, "the function returned no tensors");
        let (shape, dtype) = (trace.outputs[0].value()?.shape(), trace.outputs[0].dtype()?);
        require!(element_count(shape) == 1, Shape, "the result must have one element, but its shape is {shape:?}");
        require!(dtype.is_float(), DType, "the result must be a float, not {dtype}");
        let gradients = trace.gradients(&[trace.outputs[0].ones_like()])?;
        Ok((O::from_list(trace.values()?), <[Tensor; N]>::from_list(gradients)))
    })
}

/// The second result of [`vjp`].
#[derive(Clone, Debug)]
pub struct Pullback<const N: usize>(Marked);

impl<const N: usize> Pullback<N> {
    /// The gradient of each input, given a gradient for each result.
    #[track_caller]
    pub fn call(&self, cotangents: impl IntoIterator<Item = impl Operand>) -> Result<[Tensor; N]> {
        let cotangents: Vec<_> = cotangents.into_iter().collect();
        named("vjp", || {
            let cotangents = matched(tensors(cotangents)?, &self.0.outputs, "cotangent")?;
            self.0.gradients(&cotangents).map(<[Tensor; N]>::from_list)
        })
    }
}

/// What `function` returns, and a [`Pullback`], which multiplies vectors by its Jacobian from the left.
///
/// ```
/// use frit::prelude::*;
///
/// let (squares, pullback) = frit::vjp(|[x]| Ok(x.square()), [tensor![1.0, 2.0]])?;
/// let [gradient] = pullback.call([tensor![1.0, 10.0]])?;
/// assert_eq!((squares.to_vec::<f32>()?, gradient.to_vec::<f32>()?), (vec![1.0, 4.0], vec![2.0, 40.0]));
/// # frit::Result::Ok(())
/// ```
#[track_caller]
pub fn vjp<const N: usize, O: Outputs>(
    function: impl FnOnce([Tensor; N]) -> Result<O>,
    inputs: [impl Operand; N],
) -> Result<(O, Pullback<N>)> {
    named("vjp", || {
        let trace = Marked::new(on_lists(function), &tensors(inputs)?)?;
        Ok((O::from_list(trace.values()?), Pullback(trace)))
    })
}

/// What `function` returns, and how fast each result changes as `inputs` move along `tangents`.
///
/// ```
/// use frit::prelude::*;
///
/// let (_, change) = frit::jvp(|[x]| Ok(x.square()), [tensor![1.0, 2.0]], [tensor![1.0, 10.0]])?;
/// assert_eq!(change.to_vec::<f32>()?, [2.0, 40.0]);
/// # frit::Result::Ok(())
/// ```
#[track_caller]
pub fn jvp<const N: usize, O: Outputs>(
    function: impl FnOnce([Tensor; N]) -> Result<O>,
    inputs: [impl Operand; N],
    tangents: [impl Operand; N],
) -> Result<(O, O)> {
    named("jvp", || {
        let trace = Marked::new(on_lists(function), &tensors(inputs)?)?;
        let tangents = matched(tensors(tangents)?, &trace.inputs, "tangent")?;
        // The backward pass is linear in the outputs' gradients, so its own backward pass is the Jacobian itself. What
        // depends on these zeros is never computed.
        let is_float = |output: &Tensor| output.dtype().is_ok_and(|dtype| dtype.is_float());
        let zeros = |output: &Tensor| if is_float(output) { output.zeros_like() } else { Tensor::zeros(()) };
        let zeros: Vec<Tensor> = trace.outputs.iter().map(zeros).collect();
        let changes = gradients_of(|zeros| trace.gradients(&zeros), &zeros, &tangents)?;
        let change = |(output, change)| if is_float(output) { trace.released(change) } else { Ok(output.zeros_like()) };
        let changes = trace.outputs.iter().zip(&changes).map(change).collect::<Result<Vec<_>>>()?;
        Ok((O::from_list(trace.values()?), O::from_list(changes)))
    })
}

/// What `function` gives for `inputs`, with a gradient of your own.
///
/// `gradient` takes the inputs, the result and the gradient of the result, and gives that of each input. It is ordinary
/// tensor code, so it is fused, and serves forward mode and higher derivatives if it is linear in its last argument.
/// A trainable [`Var`](crate::Var) that `function` reads by itself gets its usual gradient.
///
/// ```
/// use frit::prelude::*;
///
/// // Rounds, but lets the gradient straight through.
/// let quantize = |x: Tensor| frit::custom_vjp(|[x]| Ok(x.round()), |_, _, gradient| Ok([gradient.clone()]), [x]);
/// let [gradient] = frit::grad(|[x]| Ok(quantize(x).square().sum(..)), [tensor![0.3, 1.8]])?;
/// assert_eq!(gradient.to_vec::<f32>()?, [0.0, 4.0]);
/// # frit::Result::Ok(())
/// ```
#[track_caller]
pub fn custom_vjp<const N: usize>(
    function: impl FnOnce([Tensor; N]) -> Result<Tensor>,
    gradient: impl Fn(&[Tensor; N], &Tensor, &Tensor) -> Result<[Tensor; N]> + Send + Sync + 'static,
    inputs: [impl Operand; N],
) -> Tensor {
    record("custom_vjp", || {
        let inputs = tensors(inputs)?;
        let result = Tensor::from_list(on_lists(function)(inputs.iter().map(Tensor::detach).collect())?);
        let captures = size_of_val(&gradient) > 0;
        let result = result.in_role(Role::Custom(Rule::of_arrays(gradient)), &inputs.iter().collect::<Vec<_>>())?;
        if captures {
            tracer::note_capturing_rule(result.value()?);
        }
        Ok(result)
    })
}
