//! Other ways to see the same elements. None copies, except a reshape that strides cannot express.

use frit_ir::dim::element_count;
use frit_ir::graph::Op;
use frit_ir::{Dim, Result, Shape, View};

use crate::record::{check_shape, node, record, require, values};
use crate::{Axes, Axis, IntoDim, IntoShape, Slice, Tensor};

/// Grows `shape` to the shape that it and `other` broadcast to.
#[inline]
pub(super) fn broadcast_with(shape: &mut Shape, other: &[Dim]) -> Result<()> {
    for (&own, &size) in shape.iter().rev().zip(other.iter().rev()) {
        let agree = own == size || own == 1 || size == 1;
        require!(agree, Shape, "cannot broadcast {shape:?} with {other:?}: the sizes {own} and {size} differ");
    }
    shape.insert_from_slice(0, &other[..other.len().saturating_sub(shape.len())]);
    shape.iter_mut().rev().zip(other.iter().rev()).filter(|sizes| *sizes.0 == 1).for_each(|(own, size)| *own = *size);
    Ok(())
}

pub(crate) fn joined(parts: &[&[Dim]]) -> Shape {
    parts.iter().copied().flatten().copied().collect()
}

/// `wanted` with its -1 worked out, if it holds as many elements as `source`.
fn fitted(source: &[Dim], wanted: Shape) -> Result<Shape> {
    let (count, mut shape) = (element_count(source), wanted.clone());
    if let Some(open) = shape.iter().position(|&size| size == -1) {
        shape[open] = Dim::ONE;
        require!(shape.iter().all(|&size| size > 0), Shape, "cannot work out the -1 in {wanted:?}");
        check_shape(&shape)?;
        shape[open] = count / element_count(&shape);
    }
    check_shape(&shape)?;
    let fits = element_count(&shape) == count;
    require!(fits, Shape, "cannot reshape {source:?}, which has {count} elements, to {wanted:?}");
    Ok(shape)
}

/// # Views
impl Tensor {
    pub(crate) fn viewed(&self, view: View, shape: Shape) -> Result<Self> {
        let source = self.value()?;
        node(Op::View(Box::new(view)), [source], source.dtype(), shape)
    }

    /// This tensor, with what `view` selects replaced by `part`.
    pub(crate) fn updated(&self, view: View, part: &Self) -> Result<Self> {
        let [base, part] = values([self, part])?;
        node(Op::Update(Box::new(view)), [base, part], base.dtype(), base.shape().clone())
    }

    /// A view whose axes are the given ones of this tensor, and new ones of size 1.
    fn with_axes(&self, axes: impl Iterator<Item = Option<usize>> + Clone) -> Result<Self> {
        let source = self.value()?.shape();
        let shape = axes.clone().map(|axis| axis.map_or(Dim::ONE, |axis| source[axis])).collect();
        self.viewed(View::of_axes(source.len(), axes), shape)
    }

    /// `shape` must hold as many elements as this tensor.
    pub(crate) fn reshaped(&self, shape: Shape) -> Result<Self> {
        let source = self.value()?;
        if *source.shape() == shape { Ok(self.clone()) } else { node(Op::Reshape, [source], source.dtype(), shape) }
    }

    /// A scalar as a vector of one, which is how PyTorch lets it have an axis. Other tensors stay as they are.
    pub(super) fn at_least_vector(&self) -> Result<Self> {
        if self.rank()? == 0 { self.reshaped(Shape::from_slice(&[Dim::ONE])) } else { Ok(self.clone()) }
    }

    pub(crate) fn broadcast_to(&self, shape: &[Dim]) -> Result<Self> {
        let source = self.value()?.shape();
        if source[..] == *shape {
            return Ok(self.clone());
        }
        let stretches = source.iter().rev().zip(shape.iter().rev()).all(|(from, to)| from == to || *from == 1);
        require!(source.len() <= shape.len() && stretches, Shape, "cannot broadcast {source:?} to {shape:?}");
        self.viewed(View::broadcast(source, shape), shape.into())
    }

    /// The same elements in row-major order, in another shape. One size may be -1, and takes what is left.
    #[track_caller]
    pub fn reshape(&self, shape: impl IntoShape) -> Self {
        record("reshape", || self.reshaped(fitted(self.value()?.shape(), shape.sizes()?)?))
    }

    /// All the elements as a vector.
    #[track_caller]
    pub fn flatten(&self) -> Self {
        record("flatten", || Ok(self.flatten_axes(0, -1)))
    }

    /// Merges the axes from `first` to `last` into one. `flatten_axes(1, -1)` keeps a batch apart.
    #[track_caller]
    pub fn flatten_axes(&self, first: impl Axis, last: impl Axis) -> Self {
        record("flatten", || {
            let vector = self.at_least_vector()?;
            let shape = vector.value()?.shape();
            let (first, last) = (first.resolve(shape)?, last.resolve(shape)?);
            require!(first <= last, Shape, "axis {first} comes after axis {last}");
            self.reshaped([&shape[..first], &[element_count(&shape[first..=last])], &shape[last + 1..]].concat().into())
        })
    }

    /// Turns one axis into several, of these sizes. One may be -1, and takes what is left.
    #[track_caller]
    pub fn unflatten(&self, axis: impl Axis, sizes: impl IntoShape) -> Self {
        record("unflatten", || {
            let shape = self.value()?.shape();
            let axis = axis.resolve(shape)?;
            let sizes = fitted(&shape[axis..=axis], sizes.sizes()?)?;
            self.reshaped([&shape[..axis], &sizes, &shape[axis + 1..]].concat().into())
        })
    }

    /// Repeats the axes of size 1, and adds leading ones, to fill `shape`. A size of -1 leaves that axis as it is.
    #[track_caller]
    pub fn expand(&self, shape: impl IntoShape) -> Self {
        record("expand", || {
            let (source, mut shape) = (self.value()?.shape(), shape.sizes()?);
            shape
                .iter_mut()
                .rev()
                .zip(source.iter().rev())
                .filter(|sizes| *sizes.0 == -1)
                .for_each(|(to, from)| *to = *from);
            self.broadcast_to(&shape)
        })
    }

    /// Puts the axes in this order.
    #[track_caller]
    pub fn permute(&self, order: impl Axes) -> Self {
        record("permute", || {
            let shape = self.value()?.shape();
            let order = order.plain_list(shape)?;
            require!(order.len() == shape.len(), Shape, "the order {order:?} does not name every axis of {shape:?}");
            self.with_axes(order.iter().copied().map(Some))
        })
    }

    /// Swaps two axes.
    #[track_caller]
    pub fn transpose(&self, first: impl Axis, second: impl Axis) -> Self {
        record("transpose", || {
            let shape = self.value()?.shape();
            let mut order: Vec<usize> = (0..shape.len()).collect();
            if let (&[first], &[second]) = (&first.list(shape)?[..], &second.list(shape)?[..]) {
                order.swap(first, second);
            }
            self.with_axes(order.into_iter().map(Some))
        })
    }

    /// Moves one axis to the position `to`, and keeps the others in order.
    #[track_caller]
    pub fn movedim(&self, from: impl Axis, to: impl Axis) -> Self {
        record("movedim", || {
            let shape = self.value()?.shape();
            let mut order: Vec<usize> = (0..shape.len()).collect();
            if let (&[from], &[to]) = (&from.list(shape)?[..], &to.list(shape)?[..]) {
                order.remove(from);
                order.insert(to, from);
            }
            self.with_axes(order.into_iter().map(Some))
        })
    }

    /// The transpose of a matrix. A vector or a scalar stays as it is.
    #[track_caller]
    pub fn t(&self) -> Self {
        record("t", || {
            let shape = self.value()?.shape();
            require!(shape.len() <= 2, Shape, "the shape {shape:?} has more than two axes: use `transpose`");
            self.with_axes((0..shape.len()).rev().map(Some))
        })
    }

    /// Adds an axis of size 1, which will be at position `axis`.
    #[track_caller]
    pub fn unsqueeze(&self, axis: impl Axis) -> Self {
        record("unsqueeze", || {
            let shape = self.value()?.shape();
            let added = axis.among(shape.len() + 1, shape)?;
            self.with_axes((0..added).map(Some).chain([None]).chain((added..shape.len()).map(Some)))
        })
    }

    /// Drops those of `axes` that have size 1.
    #[track_caller]
    pub fn squeeze(&self, axes: impl Axes) -> Self {
        record("squeeze", || {
            let shape = self.value()?.shape();
            let listed = axes.plain_list(shape)?;
            self.with_axes((0..shape.len()).filter(|axis| !listed.contains(axis) || shape[*axis] != 1).map(Some))
        })
    }

    /// Reverses some axes.
    #[track_caller]
    pub fn flip(&self, axes: impl Axes) -> Self {
        record("flip", || {
            let shape = self.value()?.shape();
            let mut view = View::identity(shape.len());
            for axis in axes.plain_list(shape)? {
                (view.starts[axis], view.steps[axis]) = (shape[axis] - 1, Some((axis, Dim::new(-1))));
            }
            self.viewed(view, shape.clone())
        })
    }

    /// The part that [`s!`](crate::s) selects.
    #[track_caller]
    pub fn slice(&self, slices: impl AsRef<[Slice]>) -> Self {
        record("slice", || {
            let (view, shape) = Slice::view(slices.as_ref(), self.value()?.shape())?;
            self.viewed(view, shape)
        })
    }

    /// `length` positions along `axis`, from `start`. Unlike a slice, they must all exist.
    #[track_caller]
    pub fn narrow(&self, axis: impl Axis, start: impl IntoDim, length: impl IntoDim) -> Self {
        record("narrow", || {
            let mut shape = self.value()?.shape().clone();
            let (axis, start, length) = (axis.resolve(&shape)?, start.dim()?, length.dim()?);
            let first = if start < 0 { start + shape[axis] } else { start };
            let fits = first >= 0 && length >= 0 && length <= shape[axis] - first;
            require!(fits, Index, "cannot take {length} positions from {start} on axis {axis} of {shape:?}");
            shape[axis] = length;
            self.viewed(View::shifted(shape.len(), axis, first), shape)
        })
    }

    /// Every window of `size` positions along `axis`, `step` apart. That axis counts the windows, and a new last axis
    /// runs through each.
    ///
    /// ```
    /// use frit::prelude::*;
    ///
    /// let moving_sum = Tensor::arange(5).unfold(0, 3, 1).sum(-1);
    /// assert_eq!(moving_sum.to_vec::<i64>()?, [3, 6, 9]);
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn unfold(&self, axis: impl Axis, size: impl IntoDim, step: impl IntoDim) -> Self {
        record("unfold", || {
            let shape = self.value()?.shape();
            let (axis, size, step) = (axis.resolve(shape)?, size.dim()?, step.dim()?);
            require!(
                size >= 0 && size <= shape[axis],
                Shape,
                "a window of {size} does not fit axis {axis} of {shape:?}"
            );
            require!(step > 0, Shape, "the step must be positive, not {step}");
            self.windows(axis, [(shape[axis] - size) / step + 1, size], [step, Dim::ONE])
        })
    }

    /// As [`Self::unfold`], unchecked, with the number and spacing first of the windows and then of their elements.
    pub(crate) fn windows(&self, axis: usize, counts: [Dim; 2], steps: [Dim; 2]) -> Result<Self> {
        let mut shape = self.value()?.shape().clone();
        let mut view = View::identity(shape.len());
        // A step that is never taken may be large enough to overflow.
        let step = |which: usize| Some((axis, if counts[which] > 1 { steps[which] } else { Dim::ONE }));
        (shape[axis], view.steps[axis]) = (counts[0], step(0));
        shape.push(counts[1]);
        view.steps.push(step(1));
        self.viewed(view, shape)
    }
}
