//! Joining tensors.

use frit_ir::graph::Op;
use frit_ir::{Dim, Result};

use crate::arguments::Argument;
use crate::evaluate::with_values;
use crate::node::Value;
use crate::record::{node, require};
use crate::{Axis, Operand, Tensor};

/// # Joining
impl Tensor {
    /// Joins tensors along an axis that they have. Their other sizes must agree.
    ///
    /// ```
    /// use frit::prelude::*;
    ///
    /// let (a, b) = (tensor![1, 2], tensor![3, 4]);
    /// assert_eq!(Tensor::cat([&a, &b], 0).to_vec::<i64>()?, [1, 2, 3, 4]);
    /// assert_eq!(Tensor::stack([&a, &b], 1).to_vec::<i64>()?, [1, 3, 2, 4]);
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn cat(tensors: impl IntoIterator<Item = impl Operand>, axis: impl Axis) -> Self {
        with_values("cat", tensors, |parts| concatenate(parts, axis)).into()
    }

    /// Joins tensors of one shape along a new axis.
    #[track_caller]
    pub fn stack(tensors: impl IntoIterator<Item = impl Operand>, axis: impl Axis) -> Self {
        let stack = |parts: &[&Value]| {
            for (number, part) in parts.iter().enumerate() {
                let (first, shape) = (parts[0].shape(), part.shape());
                require!(shape == first, Shape, "tensor {number} has the shape {shape:?}, but the first has {first:?}");
            }
            Ok(Self::cat(parts.iter().map(|&part| Self(Ok(part.clone())).unsqueeze(axis)), axis))
        };
        with_values("stack", tensors, stack).into()
    }
}

fn concatenate(parts: &[&Value], axis: impl Axis) -> Result<Tensor> {
    require!(!parts.is_empty(), Shape, "there are no tensors to join");
    let first = parts[0].shape();
    let (axis, mut shape) = (axis.resolve(first)?, first.clone());
    shape[axis] = Dim::ZERO;
    for (number, sizes) in parts.iter().map(|part| part.shape()).enumerate() {
        let agrees = sizes.len() == first.len() && (0..sizes.len()).all(|at| at == axis || sizes[at] == first[at]);
        require!(
            agrees,
            Shape,
            "tensor {number} is {sizes:?} and the first is {first:?}, but only axis {axis} may differ"
        );
        require!(shape[axis].hint().checked_add(sizes[axis].hint()).is_some(), Shape, "the result is too long");
        shape[axis] = shape[axis] + sizes[axis];
    }
    let parts: Vec<Argument> = parts.iter().map(|&part| Argument::Tensor(Tensor(Ok(part.clone())))).collect();
    let dtype = Argument::common_dtype(&parts)?;
    let parts: Vec<Value> = parts.into_iter().map(|part| part.cast(dtype).0).collect::<Result<_>>()?;
    node(Op::Concat(axis), &parts, dtype, shape)
}
