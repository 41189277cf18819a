//! A Rust closure as a node of the graph.

use std::sync::Arc;

use bytemuck::checked::{cast_slice, cast_slice_mut};
use frit_ir::graph::Op;
use frit_ir::host::{Closure, Host};

use crate::host_call::guarded;
use crate::record::{node, record, require, values};
use crate::{Element, IntoShape, Operand, Result, Tensor};

/// A tensor of `shape` whose elements a Rust closure computes from those of `inputs`.
///
/// The closure is given each input's elements in row-major order, and a slice of zeros to fill. Like any operation it
/// runs when its result is needed, perhaps on another thread, and not at all for an empty result. So it should depend
/// on nothing that changes, and may use no `Var`. Its error or panic becomes the error of the evaluation, under `name`.
///
/// It works under [`vmap`](crate::vmap), where it is called for each item. For a gradient, wrap it in
/// [`custom_vjp`](crate::custom_vjp).
///
/// ```
/// use frit::prelude::*;
///
/// let histogram = frit::host_op("histogram", [tensor![0, 2, 2]], [3], |[classes]: [&[i64]; 1], counts: &mut [f32]| {
///     for &class in classes {
///         *counts.get_mut(class as usize).ok_or_else(|| frit::Error::msg("no such class"))? += 1.0;
///     }
///     Ok(())
/// });
/// assert_eq!((histogram * 2).to_vec::<f32>()?, [2.0, 0.0, 4.0]);
/// # frit::Result::Ok(())
/// ```
#[track_caller]
pub fn host_op<const N: usize, T: Element, U: Element>(
    name: &'static str,
    inputs: [impl Operand; N],
    shape: impl IntoShape,
    function: impl Fn([&[T]; N], &mut [U]) -> Result<()> + Send + Sync + 'static,
) -> Tensor {
    record(name, || {
        let inputs = inputs.map(|input| input.tensor());
        let inputs = values(inputs.each_ref())?;
        for (number, dtype) in inputs.iter().map(|input| input.dtype()).enumerate() {
            require!(dtype == T::DTYPE, DType, "the closure takes {}, but input {number} is {dtype}", T::DTYPE);
        }
        let closure: Closure = Arc::new(move |operands, results| {
            let operands = std::array::from_fn(|number| cast_slice(operands[number].bytes));
            guarded(|| function(operands, cast_slice_mut(results[0].bytes)))
        });
        node(Op::Host(Box::new(Host::new(name, closure))), inputs, U::DTYPE, shape.sizes()?)
    })
}
