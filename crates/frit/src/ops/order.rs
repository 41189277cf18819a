//! Sorting, and searching what is sorted.

use frit_ir::graph::Op;
use frit_ir::{DType, Dim, Result};
use smallvec::smallvec;

use crate::arguments::Argument;
use crate::arguments::sealed::Operand as _;
use crate::node::{Content, Input, Type};
use crate::record::{named, node_of, record, record_all, require};
use crate::{Axis, IntoDim, Operand, Tensor};

/// # Sorting
///
/// Equal elements keep their order, and NaN is the greatest value.
impl Tensor {
    /// The elements in rising order along an axis, and the `i64` positions that they came from.
    ///
    /// ```
    /// use frit::prelude::*;
    ///
    /// let (values, positions) = tensor![3, 1, 2].sort(0);
    /// assert_eq!((values.to_vec::<i64>()?, positions.to_vec::<i64>()?), (vec![1, 2, 3], vec![1, 2, 0]));
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn sort(&self, axis: impl Axis) -> (Self, Self) {
        record_all("sort", || self.sorted(axis, false, None)).into()
    }

    /// As [`sort`](Self::sort), in falling order.
    #[track_caller]
    pub fn sort_descending(&self, axis: impl Axis) -> (Self, Self) {
        record_all("sort_descending", || self.sorted(axis, true, None)).into()
    }

    /// The positions that [`sort`](Self::sort) gives.
    #[track_caller]
    pub fn argsort(&self, axis: impl Axis) -> Self {
        named("argsort", || self.sort(axis).1)
    }

    /// The `count` greatest elements along an axis, greatest first, and their `i64` positions.
    #[track_caller]
    pub fn topk(&self, count: impl IntoDim, axis: impl Axis) -> (Self, Self) {
        record_all("topk", || self.sorted(axis, true, Some(count.dim()))).into()
    }

    /// As [`topk`](Self::topk), for the least elements.
    #[track_caller]
    pub fn topk_smallest(&self, count: impl IntoDim, axis: impl Axis) -> (Self, Self) {
        record_all("topk_smallest", || self.sorted(axis, false, Some(count.dim()))).into()
    }

    /// For each of `values`, how many elements along this tensor's last axis are less. That axis must be sorted.
    ///
    /// A vector takes values of any shape. Otherwise the two shapes agree but for their last axes.
    ///
    /// ```
    /// use frit::prelude::*;
    ///
    /// let edges = tensor![1.0, 2.0, 4.0];
    /// assert_eq!(edges.searchsorted(tensor![0.5, 2.0, 9.0]).to_vec::<i64>()?, [0, 1, 3]);
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn searchsorted(&self, values: impl Operand) -> Self {
        record("searchsorted", || self.search(values.argument(), |it, value| !value.le(it) & !it.isnan()))
    }

    /// As [`searchsorted`](Self::searchsorted), counting equal elements too.
    #[track_caller]
    pub fn searchsorted_right(&self, values: impl Operand) -> Self {
        record("searchsorted_right", || self.search(values.argument(), |it, value| it.le(value) | value.isnan()))
    }

    /// A binary search for all the values at once.
    fn search(&self, values: Argument, is_before: fn(&Self, &Self) -> Self) -> Result<Self> {
        let dtype = Argument::common_dtype(&[self.argument(), values.clone()])?;
        let values = values.cast(dtype);
        let (sorted, shape) = (self.value()?.shape(), values.value()?.shape());
        let rank = sorted.len();
        let agree = rank == 1 || (rank > 1 && shape.len() == rank && sorted[..rank - 1] == shape[..rank - 1]);
        require!(agree, Shape, "cannot look for {shape:?} along the last axis of {sorted:?}");
        let flat = if rank == 1 { values.flatten() } else { values.clone() };

        let (mut passed, mut left) = (Self::full(flat.value()?.shape().as_slice(), 0), sorted[rank - 1].get());
        while left > 0 {
            let step = (left / 2).max(1);
            let probed = self.narrow(-1, step - 1, sorted[rank - 1] - (step - 1)).gather(-1, &passed);
            (passed, left) = (is_before(&probed, &flat).select(&passed + step, &passed), left - step);
        }
        passed.reshaped(shape.clone())
    }

    /// The first `count` in order, or all.
    fn sorted(&self, axis: impl Axis, descending: bool, count: Option<Result<Dim>>) -> Result<[Self; 2]> {
        let vector = self.at_least_vector()?;
        let source = vector.value()?;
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
        let positions = values.sibling(1)?;
        let is_scalar = self.rank()? == 0;
        Ok([values, positions].map(|part| if is_scalar { part.squeeze(0) } else { part }))
    }
}
