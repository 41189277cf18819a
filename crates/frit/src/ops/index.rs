//! Reading and writing at positions.

use frit_ir::graph::Op;
use frit_ir::{DType, Dim, Result, Shape, View};

use super::reduce::accumulated;
use super::verify::verified;
use crate::arguments::Argument;
use crate::record::{node, record, require, values};
use crate::{Axis, IntoDim, Operand, Slice, Tensor};

/// # Indexing
///
/// A negative index counts from the end. One that is out of range is an error from the evaluation.
impl Tensor {
    /// A new tensor, in which the part that [`s!`](crate::s) selects is `value`, broadcast and cast to fit.
    ///
    /// If nothing else holds this tensor when the result is evaluated, its memory is updated in place.
    #[track_caller]
    pub fn slice_set(&self, slices: impl AsRef<[Slice]>, value: impl Operand) -> Self {
        record("slice_set", || {
            let given = self.cast_source(value.argument());
            let [base, source] = values([self, &given])?;
            let (view, shape) = Slice::view(slices.as_ref(), base.shape())?;
            let extra: Vec<usize> = (0..source.rank().saturating_sub(shape.len())).collect();
            let source = if extra.is_empty() { given.clone() } else { given.squeeze(extra) }.broadcast_to(&shape)?;
            self.updated(view, &source)
        })
    }

    /// The slices along `axis` at the positions in `index`, whose axes take the place of that one.
    ///
    /// ```
    /// use frit::prelude::*;
    ///
    /// let table = tensor![[0.0, 0.5], [1.0, 1.5], [2.0, 2.5]];
    /// assert_eq!(table.index_select(0, tensor![2, 0]).to_vec::<f32>()?, [2.0, 2.5, 0.0, 0.5]);
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn index_select(&self, axis: impl Axis, index: impl Operand) -> Self {
        record("index_select", || {
            let index = index.tensor();
            let [table, positions] = values([self, &index])?.map(|value| value.shape());
            let axis = axis.resolve(table)?;
            let chosen = self.gather(axis, index.spread_along(axis, table)?);
            // As in PyTorch, a scalar index leaves an axis of size 1.
            let positions = if positions.is_empty() { &[Dim::ONE] } else { &positions[..] };
            chosen.reshaped([&table[..axis], positions, &table[axis + 1..]].concat().into())
        })
    }

    /// Reads along `axis` at each position in `index`: on axis 0 of a matrix, `self[index[i][j]][j]`.
    ///
    /// ```
    /// use frit::prelude::*;
    ///
    /// let (scores, labels) = (tensor![[0.1, 0.9], [0.8, 0.2]], tensor![1, 0]);
    /// assert_eq!(scores.gather(1, labels.unsqueeze(1)).to_vec::<f32>()?, [0.9, 0.8]);
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn gather(&self, axis: impl Axis, index: impl Operand) -> Self {
        record("gather", || {
            let given = index.tensor();
            let (shape, table) = (values([self, &given])?[1].shape(), self.at_least_vector()?);
            let (axis, index) = table.checked_index(axis, &given.at_least_vector()?)?;
            let [table, index] = values([&table, &index])?;
            node(Op::Gather(axis), [table, index], table.dtype(), index.shape().clone())?.reshaped(shape.clone())
        })
    }

    /// A new tensor with `source` written where [`gather`](Self::gather) would read. The last of equal indices wins.
    #[track_caller]
    pub fn scatter(&self, axis: impl Axis, index: impl Operand, source: impl Operand) -> Self {
        record("scatter", || self.scattered(axis, &index.tensor(), &self.cast_source(source.argument()), false))
    }

    /// A new tensor with `source` added where [`gather`](Self::gather) would read.
    #[track_caller]
    pub fn scatter_add(&self, axis: impl Axis, index: impl Operand, source: impl Operand) -> Self {
        record("scatter_add", || {
            let (index, source) = (index.tensor(), self.cast_source(source.argument()));
            let dtype = values([self, &index, &source])?[0].dtype();
            let [base, source] = [self, &source].map(|tensor| tensor.to_dtype(accumulated(dtype)));
            Ok(base.scattered(axis, &index, &source, true)?.to_dtype(dtype))
        })
    }

    /// A new tensor with each slice of `source` along `axis` added at its position in the vector `index`.
    #[track_caller]
    pub fn index_add(&self, axis: impl Axis, index: impl Operand, source: impl Operand) -> Self {
        record("index_add", || {
            let (index, source) = (index.tensor(), self.cast_source(source.argument()));
            let [base, positions, given] = values([self, &index, &source])?.map(|value| value.shape());
            require!(positions.len() <= 1, Shape, "the index must be a vector, not {positions:?}");
            let axis = axis.resolve(base)?;
            let index = index.spread_along(axis, base)?;
            let wanted = index.value()?.shape();
            require!(given.is_empty() || given == wanted, Shape, "the source must be {wanted:?}, not {given:?}");
            Ok(self.scatter_add(axis, &index, &source))
        })
    }

    /// A new last axis of `classes` `i64` elements: 1 at the position that each of these integers names, and else 0.
    ///
    /// A negative class does not count from the end. It is an error from the evaluation, as one too large is.
    #[track_caller]
    pub fn one_hot(&self, classes: impl IntoDim) -> Self {
        record("one_hot", || {
            let (labels, classes) = (self.as_positions()?, classes.dim()?);
            let is_class = labels.ge(0) & labels.lt(classes);
            let valid =
                verified!("one_hot", is_class, Index, "a label is negative, or not below the number of classes");
            Ok((labels.unsqueeze(-1).eq(Self::arange(classes)) & valid).to_dtype(DType::I64))
        })
    }

    /// Something to be written into this tensor, in its dtype.
    pub(super) fn cast_source(&self, source: Argument) -> Self {
        match self.dtype() {
            Ok(dtype) => source.cast(dtype),
            Err(_) => source.into_tensor(),
        }
    }

    /// A tensor of `shape` in which each element is its own position along `axis`.
    pub(crate) fn positions_along(axis: usize, shape: &[Dim]) -> Result<Self> {
        Self::arange(shape[axis]).spread_along(axis, shape)
    }

    /// These positions as `i64`, flattened onto `axis` of `shape` and repeated along its other axes.
    fn spread_along(&self, axis: usize, shape: &[Dim]) -> Result<Self> {
        let count = frit_ir::dim::element_count(self.value()?.shape());
        let flat = self.as_positions()?.reshaped(Shape::from_slice(&[count]))?;
        let mut shape = Shape::from_slice(shape);
        shape[axis] = count;
        flat.viewed(View::of_axes(1, (0..shape.len()).map(|at| (at == axis).then_some(0))), shape)
    }

    fn as_positions(&self) -> Result<Self> {
        let dtype = self.dtype()?;
        require!(dtype.is_integer(), DType, "an index must be of integers, not {dtype}");
        // Wrapping would make a huge `u64` count from the end.
        Ok(if dtype == DType::U64 { self.minimum(i64::MAX) } else { self.clone() }.to_dtype(DType::I64))
    }

    fn checked_index(&self, axis: impl Axis, index: &Self) -> Result<(usize, Self)> {
        let [table, positions] = values([self, index])?.map(|value| value.shape());
        let axis = axis.resolve(table)?;
        let fits =
            positions.len() == table.len() && (0..table.len()).all(|at| at == axis || positions[at] <= table[at]);
        require!(
            fits,
            Shape,
            "the index {positions:?} must have the rank of {table:?}, and be no larger off axis {axis}"
        );
        Ok((axis, index.as_positions()?))
    }

    fn scattered(&self, axis: impl Axis, index: &Self, source: &Self, accumulate: bool) -> Result<Self> {
        let [shape, _, given] = values([self, index, source])?.map(|value| value.shape());
        let base = self.at_least_vector()?;
        let (axis, index) = base.checked_index(axis, &index.at_least_vector()?)?;
        let (base, wanted) = (base.value()?, index.value()?.shape());
        let covers = given.len() == wanted.len() && given.iter().zip(wanted).all(|(given, wanted)| given >= wanted);
        require!(given.is_empty() || covers, Shape, "the source {given:?} does not cover the index {wanted:?}");
        let has_room = base.shape()[axis] != 0 || frit_ir::dim::element_count(wanted) == 0;
        require!(has_room, Index, "axis {axis} has size 0, so every index is out of range");
        let source = if covers {
            source.viewed(View::identity(wanted.len()), wanted.clone())
        } else {
            source.broadcast_to(wanted)
        }?;
        let inputs = [base, index.value()?, source.value()?];
        node(Op::Scatter { axis, accumulate }, inputs, base.dtype(), base.shape().clone())?.reshaped(shape.clone())
    }
}
