//! Running reductions.

use frit_ir::graph::Op;
use frit_ir::{ReduceOp, Result};

use super::reduce::{accumulated, summed};
use crate::record::{node, record, record_all};
use crate::{Axis, Tensor};

/// # Scans
impl Tensor {
    /// The running sum along an axis, with the dtype of [`sum`](Self::sum).
    #[track_caller]
    pub fn cumsum(&self, axis: impl Axis) -> Self {
        record("cumsum", || self.running_total(ReduceOp::Sum, axis))
    }

    /// The running product along an axis, with the dtype of [`sum`](Self::sum).
    #[track_caller]
    pub fn cumprod(&self, axis: impl Axis) -> Self {
        record("cumprod", || self.running_total(ReduceOp::Prod, axis))
    }

    /// The greatest element so far along an axis, and the `i64` position at which it was last seen. A NaN stays.
    ///
    /// ```
    /// use frit::prelude::*;
    ///
    /// let (highest, day) = tensor![2, 5, 3, 7].cummax(0);
    /// assert_eq!((highest.to_vec::<i64>()?, day.to_vec::<i64>()?), (vec![2, 5, 5, 7], vec![0, 1, 1, 3]));
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn cummax(&self, axis: impl Axis) -> (Self, Self) {
        record_all("cummax", || self.running_extreme(ReduceOp::Max, axis)).into()
    }

    /// As [`cummax`](Self::cummax), for the least element.
    #[track_caller]
    pub fn cummin(&self, axis: impl Axis) -> (Self, Self) {
        record_all("cummin", || self.running_extreme(ReduceOp::Min, axis)).into()
    }

    fn running_total(&self, op: ReduceOp, axis: impl Axis) -> Result<Self> {
        let dtype = self.dtype()?;
        Ok(self.to_dtype(accumulated(dtype)).scan(op, axis)?.to_dtype(summed(dtype)))
    }

    fn running_extreme(&self, op: ReduceOp, axis: impl Axis) -> Result<[Self; 2]> {
        let (dtype, shape) = (self.dtype()?, self.value()?.shape());
        let wide = if dtype.size_in_bytes() < 8 { accumulated(dtype) } else { dtype };
        let values = self.to_dtype(wide).scan(op, axis)?.to_dtype(dtype);
        let Some(&along) = axis.list(shape)?.first() else { return Ok([values, Self::full((), 0)]) };
        let records = (self.eq(&values) | self.isnan()).select(Self::positions_along(along, shape)?, 0);
        Ok([values, records.scan(ReduceOp::Max, axis)?])
    }

    fn scan(&self, op: ReduceOp, axis: impl Axis) -> Result<Self> {
        let source = self.value()?;
        let Some(&axis) = axis.list(source.shape())?.first() else { return Ok(self.clone()) };
        node(Op::Scan(op, axis), [source], source.dtype(), source.shape().clone())
    }
}
