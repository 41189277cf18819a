//! Sorting. It is stable, and NaN is the greatest value.

use frit_ir::graph::Op;
use frit_ir::{DType, Dim, Result};
use smallvec::smallvec;

use crate::node::{Content, Input, Type, Value};
use crate::record::{named, node_of, require};
use crate::{Axis, IntoDim, Tensor};

impl Tensor {
    /// The elements in rising order along an axis, and the `i64` positions that they came from.
    ///
    /// Equal elements keep their order, and NaN comes last.
    #[track_caller]
    pub fn sort(&self, axis: impl Axis) -> (Self, Self) {
        both(named("sort", || self.sorted(axis, false, None)))
    }

    /// As [`sort`](Self::sort), in falling order.
    #[track_caller]
    pub fn sort_descending(&self, axis: impl Axis) -> (Self, Self) {
        both(named("sort_descending", || self.sorted(axis, true, None)))
    }

    /// The positions that [`sort`](Self::sort) gives.
    #[track_caller]
    pub fn argsort(&self, axis: impl Axis) -> Self {
        named("argsort", || self.sort(axis).1)
    }

    /// The `count` greatest elements along an axis, greatest first, and their `i64` positions.
    #[track_caller]
    pub fn topk(&self, count: impl IntoDim, axis: impl Axis) -> (Self, Self) {
        both(named("topk", || self.sorted(axis, true, Some(count.dim()))))
    }

    /// The first `count` in order, or all.
    fn sorted(&self, axis: impl Axis, descending: bool, count: Option<Result<Dim>>) -> Result<[Self; 2]> {
        let source = self.value()?;
        let (axis, mut shape) = (axis.resolve(source.shape())?, source.shape().clone());
        if let Some(count) = count.transpose()? {
            require!(
                count >= 0 && count <= shape[axis],
                Shape,
                "axis {axis} of {shape:?} does not have {count} elements"
            );
            shape[axis] = count;
        }
        let outputs = [source.dtype(), DType::I64].map(|dtype| Type { dtype, shape: shape.clone() });
        let content = Content::Pending(smallvec![Input::Value(source.clone())]);
        let values = node_of(Some(Op::Sort { axis, descending }), content, outputs.into_iter().collect())?;
        let positions = Self(Ok(Value { node: values.value()?.node.clone(), port: 1 }));
        Ok([values, positions])
    }
}

fn both(result: Result<[Tensor; 2]>) -> (Tensor, Tensor) {
    result.unwrap_or_else(|error| [Tensor(Err(error.clone())), Tensor(Err(error))]).into()
}
