//! A Rust closure as a node of the graph.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytemuck::checked::{cast_slice, cast_slice_mut};
use frit_ir::graph::Op;
use frit_ir::host::{Closure, Host};

use crate::record::{in_name_of, node, record, require, values};
use crate::{Element, Error, IntoShape, Operand, Result, Tensor};

thread_local! {
    static IS_IN_CLOSURE: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is running a user's closure in the middle of a plan.
pub(crate) fn is_in_host_op() -> bool {
    IS_IN_CLOSURE.get()
}

/// A tensor of `shape` whose elements a Rust closure computes from those of `inputs`.
///
/// The closure is given each input's elements in row-major order, and a slice of zeros to fill. Like any operation it
/// runs when its result is needed, perhaps on another thread, and not at all for an empty result. So it should depend
/// on nothing that changes. Its error or panic becomes the error of the evaluation, under `name`.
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

fn guarded(call: impl FnOnce() -> Result<()>) -> Result<()> {
    let outer = IS_IN_CLOSURE.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(|| in_name_of(None, call)));
    IS_IN_CLOSURE.set(outer);
    outcome.unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(Error::msg(format_args!("the closure panicked: {}", message.unwrap_or("no message"))))
    })
}
