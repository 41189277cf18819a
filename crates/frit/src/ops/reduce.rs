//! Reductions.

use frit_ir::dim::element_count;
use frit_ir::graph::Op;
use frit_ir::{DType, Dim, PerAxis, ReduceOp, Result, Shape};

use super::elementwise::widened;
use crate::arguments::sealed::Axes as Listed;
use crate::record::{node, record, require};
use crate::{Axes, Tensor, keep};

/// The dtype of a sum of `dtype`.
pub(super) fn summed(dtype: DType) -> DType {
    if dtype.is_float() { dtype } else { DType::I64 }
}

/// The dtype in which a sum of `dtype` is kept.
pub(super) fn accumulated(dtype: DType) -> DType {
    widened(summed(dtype))
}

/// # Reductions
impl Tensor {
    /// The sum over some axes: `..` for all, `-1`, `[0, 2]`, or any of them in [`keep`](crate::keep).
    ///
    /// Booleans and integers sum to `i64`. Halves are summed in `f32`.
    ///
    /// ```
    /// use frit::prelude::*;
    ///
    /// let x = tensor![[1, 2], [3, 4]];
    /// assert_eq!(x.sum(0).to_vec::<i64>()?, [4, 6]);
    /// assert_eq!(x.sum(..).item::<i64>()?, 10);
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn sum(&self, axes: impl Axes) -> Self {
        record("sum", || self.accumulate(ReduceOp::Sum, &axes))
    }

    /// The product over some axes, with the dtype of [`sum`](Self::sum).
    #[track_caller]
    pub fn prod(&self, axes: impl Axes) -> Self {
        record("prod", || self.accumulate(ReduceOp::Prod, &axes))
    }

    /// Whether any element over some axes is not zero.
    #[track_caller]
    pub fn any(&self, axes: impl Axes) -> Self {
        record("any", || self.to_dtype(DType::Bool).reduce(ReduceOp::Max, &axes))
    }

    /// Whether no element over some axes is zero.
    #[track_caller]
    pub fn all(&self, axes: impl Axes) -> Self {
        record("all", || self.to_dtype(DType::Bool).reduce(ReduceOp::Min, &axes))
    }

    /// How many elements over some axes are not zero, as `i64`.
    #[track_caller]
    pub fn count_nonzero(&self, axes: impl Axes) -> Self {
        record("count_nonzero", || Ok(self.to_dtype(DType::Bool).sum(axes)))
    }

    /// The greatest element over some axes, or NaN if there is one.
    #[track_caller]
    pub fn max(&self, axes: impl Axes) -> Self {
        record("max", || self.extreme(ReduceOp::Max, &axes))
    }

    /// The least element over some axes, or NaN if there is one.
    #[track_caller]
    pub fn min(&self, axes: impl Axes) -> Self {
        record("min", || self.extreme(ReduceOp::Min, &axes))
    }

    /// The `i64` position of the first greatest element, or of the first NaN. Several axes count as one, flattened.
    #[track_caller]
    pub fn argmax(&self, axes: impl Axes) -> Self {
        record("argmax", || self.extreme(ReduceOp::ArgMax, &axes))
    }

    /// The `i64` position of the first least element, or of the first NaN. Several axes count as one, flattened.
    #[track_caller]
    pub fn argmin(&self, axes: impl Axes) -> Self {
        record("argmin", || self.extreme(ReduceOp::ArgMin, &axes))
    }

    fn accumulate(&self, op: ReduceOp, axes: &dyn Listed) -> Result<Self> {
        let dtype = self.dtype()?;
        Ok(self.to_dtype(accumulated(dtype)).reduce(op, axes)?.to_dtype(summed(dtype)))
    }

    fn extreme(&self, op: ReduceOp, axes: &dyn Listed) -> Result<Self> {
        let shape = self.value()?.shape();
        let listed = axes.list(shape)?;
        let empty = listed.iter().copied().find(|&axis| shape[axis] == 0);
        require!(empty.is_none(), Shape, "axis {} of {shape:?} has no elements to choose from", empty.unwrap_or(0));
        if listed.len() < 2 || op.gives_position() || !self.requires_grad() {
            return self.reduce(op, axes);
        }
        // A chain of reductions would share a gradient unevenly between ties.
        let (kept, shared_over) = (self.reduce(op, &keep(&listed[..]))?, listed.clone());
        let kept = kept.with_gradient([self], move |[x], z, g| Ok([x.shared_between_ties(z, g, &shared_over)]))?;
        Ok(if axes.keeps() { kept } else { kept.squeeze(&listed[..]) })
    }

    pub(super) fn reduce(&self, op: ReduceOp, axes: &dyn Listed) -> Result<Self> {
        let shape = self.value()?.shape();
        let mut listed = axes.list(shape)?;
        listed.sort_unstable();
        let kept: PerAxis<usize> = (0..shape.len()).filter(|axis| !listed.contains(axis)).collect();
        let size = |axis| if kept.contains(&axis) { Some(shape[axis]) } else { axes.keeps().then_some(Dim::ONE) };
        let result_shape: Shape = (0..shape.len()).filter_map(size).collect();

        let mut result = self.clone();
        if op.gives_position() && listed.len() != 1 {
            let sizes = |axes: &[usize]| axes.iter().map(|&axis| shape[axis]).collect::<Shape>();
            let flattened = sizes(&kept).into_iter().chain([element_count(&sizes(&listed))]).collect();
            result = self.permute([&kept[..], &listed].concat()).reshaped(flattened)?;
            listed = PerAxis::from_slice(&[kept.len()]);
        }
        for &axis in listed.iter().rev() {
            let source = result.value()?;
            let mut shape = source.shape().clone();
            shape[axis] = Dim::ONE;
            let dtype = if op.gives_position() { DType::I64 } else { source.dtype() };
            result = node(Op::Reduce(op, axis), [source], dtype, shape)?;
        }
        result.reshaped(result_shape)
    }
}
