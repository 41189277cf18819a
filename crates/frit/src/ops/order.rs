//! Sorting. It is stable, and NaN is the greatest value.

use frit_ir::graph::Op;
use frit_ir::{DType, Result};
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
        both(named("sort", || self.sorted(axis, false)))
    }

    /// As [`sort`](Self::sort), in falling order.
    #[track_caller]
    pub fn sort_descending(&self, axis: impl Axis) -> (Self, Self) {
        both(named("sort_descending", || self.sorted(axis, true)))
    }

    /// The positions that [`sort`](Self::sort) gives.
    #[track_caller]
    pub fn argsort(&self, axis: impl Axis) -> Self {
        named("argsort", || self.sort(axis).1)
    }

    /// The `count` greatest elements along an axis, greatest first, and their `i64` positions.
    #[track_caller]
    pub fn topk(&self, count: impl IntoDim, axis: impl Axis) -> (Self, Self) {
        both(named("topk", || {
            let shape = self.value()?.shape();
            let (wanted, axis) = (count.dim()?, axis.resolve(shape)?);
            require!(
                wanted >= 0 && wanted <= shape[axis],
                Shape,
                "axis {axis} of {shape:?} does not have {wanted} elements"
            );
            Ok(self.sorted(axis, true)?.map(|sorted| sorted.narrow(axis, 0, count)))
        }))
    }

    fn sorted(&self, axis: impl Axis, descending: bool) -> Result<[Self; 2]> {
        let source = self.value()?;
        let op = Op::Sort { axis: axis.resolve(source.shape())?, descending };
        let outputs = [source.dtype(), DType::I64].map(|dtype| Type { dtype, shape: source.shape().clone() });
        let values = node_of(
            Some(op),
            Content::Pending(smallvec![Input::Value(source.clone())]),
            outputs.into_iter().collect(),
        )?;
        let positions = Self(Ok(Value { node: values.value()?.node.clone(), port: 1 }));
        Ok([values, positions])
    }
}

fn both(result: Result<[Tensor; 2]>) -> (Tensor, Tensor) {
    result.unwrap_or_else(|error| [Tensor(Err(error.clone())), Tensor(Err(error))]).into()
}
