//! Rearrangements that copy nothing: [`View`]s of a tensor's axes, and [`Layout`]s in a buffer.

use smallvec::smallvec;

use crate::dim::{Dim, PerAxis, element_count};
use crate::symbols::Bindings;

/// An affine map from positions in a result to positions in its source.
///
/// It covers permuting, slicing, flipping, broadcasting, adding and dropping axes, and sliding windows. Unlike
/// strides it names the source's axes, so it can be pushed through a computation that is never stored.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    /// For each axis of the result: the source axis that it moves along, and how far. `None` repeats the source.
    pub steps: PerAxis<Option<(usize, Dim)>>,
    /// For each axis of the source: the position of the result's first element.
    pub starts: PerAxis<Dim>,
}

impl View {
    /// The view that changes nothing.
    pub fn identity(rank: usize) -> Self {
        Self::of_axes(rank, (0..rank).map(Some))
    }

    /// The view whose axes are these axes of the source, in this order.
    pub fn of_axes(source_rank: usize, axes: impl IntoIterator<Item = Option<usize>>) -> Self {
        let steps = axes.into_iter().map(|axis| axis.map(|axis| (axis, Dim::ONE))).collect();
        Self { steps, starts: smallvec![Dim::ZERO; source_rank] }
    }

    /// The view that broadcasts `source` to `shape`.
    pub fn broadcast(source: &[Dim], shape: &[Dim]) -> Self {
        let added = shape.len() - source.len();
        Self::of_axes(source.len(), (0..shape.len()).map(|axis| axis.checked_sub(added).filter(|&at| source[at] != 1)))
    }

    /// The identity, but starting from `start` along `axis`.
    pub fn shifted(rank: usize, axis: usize, start: Dim) -> Self {
        let mut view = Self::identity(rank);
        view.starts[axis] = start;
        view
    }

    /// The one view that does the same as `inner` followed by this one.
    pub fn after(&self, inner: &Self) -> Self {
        let mut starts = inner.starts.clone();
        for (&start, step) in self.starts.iter().zip(&inner.steps) {
            if let Some((axis, step)) = *step {
                starts[axis] = starts[axis] + start * step;
            }
        }
        let follow = |(middle, step): (usize, Dim)| inner.steps[middle].map(|(axis, inner)| (axis, step * inner));
        Self { steps: self.steps.iter().map(|step| step.and_then(follow)).collect(), starts }
    }

    /// Whether a result of `shape` holds each element of `source` once, with at most the axes reordered.
    pub fn is_permutation(&self, source: &[Dim], shape: &[Dim]) -> bool {
        let whole = |(step, &size): (&Option<(usize, Dim)>, &Dim)| {
            size == 1 || step.is_some_and(|(axis, step)| step == 1 && source[axis] == size)
        };
        self.steps.iter().zip(shape).all(whole) && element_count(source) == element_count(shape)
    }

    /// Whether a result of `shape` is `source` itself.
    pub fn is_identity(&self, source: &[Dim], shape: &[Dim]) -> bool {
        let stays = |axis: usize| {
            (self.steps[axis] == Some((axis, Dim::ONE)) || shape[axis] == 1) && shape[axis].surely_equals(source[axis])
        };
        source.len() == shape.len() && (0..shape.len()).all(stays)
    }
}

/// Where a tensor's elements lie in a buffer, counted in elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout<T = Dim> {
    /// The size of each axis.
    pub shape: PerAxis<T>,
    /// The distance between neighbours along each axis. It may be zero or negative.
    pub strides: PerAxis<T>,
    /// The position of the first element.
    pub offset: T,
}

impl Layout {
    /// Dense, with the last axis contiguous.
    pub fn row_major(shape: &[Dim]) -> Self {
        Self::dense(shape, 0..shape.len())
    }

    /// Dense, with the axes nested in `order` from the outermost in.
    pub fn dense(shape: &[Dim], order: impl DoubleEndedIterator<Item = usize>) -> Self {
        let mut strides: PerAxis<Dim> = smallvec![Dim::ZERO; shape.len()];
        let mut stride = Dim::ONE;
        for axis in order.rev() {
            strides[axis] = stride;
            stride = stride * shape[axis];
        }
        Self { shape: shape.into(), strides, offset: Dim::ZERO }
    }

    /// The layout of a view of this tensor.
    pub fn viewed(&self, view: &View, shape: &[Dim]) -> Self {
        let stride = |step: &Option<(usize, Dim)>| step.map_or(Dim::ZERO, |(axis, step)| self.strides[axis] * step);
        let skipped: Dim = view.starts.iter().zip(&self.strides).map(|(&start, &stride)| start * stride).sum();
        Self { shape: shape.into(), strides: view.steps.iter().map(stride).collect(), offset: self.offset + skipped }
    }

    /// The layout of this tensor reshaped, if strides can express it.
    pub fn reshaped(&self, shape: &[Dim]) -> Option<Self> {
        let mut strides: PerAxis<Dim> = smallvec![Dim::ZERO; shape.len()];
        for (sources, targets) in reshape_groups(&self.shape, shape) {
            let adjacent =
                |pair: &[usize]| self.strides[pair[0]].surely_equals(self.strides[pair[1]] * self.shape[pair[1]]);
            if !sources.windows(2).all(adjacent) {
                return None;
            }
            let mut stride = self.strides[*sources.last()?];
            for &axis in targets.iter().rev() {
                strides[axis] = stride;
                stride = stride * shape[axis];
            }
        }
        Some(Self { shape: shape.into(), strides, offset: self.offset })
    }

    /// The same layout in plain numbers.
    pub fn bind(&self, bindings: &Bindings) -> Layout<i64> {
        let bind = |dims: &[Dim]| dims.iter().map(|&dim| bindings.value(dim)).collect();
        Layout { shape: bind(&self.shape), strides: bind(&self.strides), offset: bindings.value(self.offset) }
    }
}

impl Layout<i64> {
    /// [`Layout::row_major`] in plain numbers, for a tensor that is stored.
    pub fn stored(shape: &[Dim]) -> Self {
        Layout::row_major(&shape.iter().map(|size| Dim::new(size.get())).collect::<PerAxis<_>>())
            .bind(&Bindings::default())
    }

    /// The number of elements.
    pub fn element_count(&self) -> usize {
        self.shape.iter().product::<i64>() as usize
    }

    /// The same layout as `Dim`s.
    pub fn to_dims(&self) -> Layout {
        let dims = |values: &[i64]| values.iter().map(|&value| Dim::new(value)).collect();
        Layout { shape: dims(&self.shape), strides: dims(&self.strides), offset: Dim::new(self.offset) }
    }
}

/// Pairs the shortest runs of axes that hold the same elements before and after a reshape.
///
/// Axes of size 1 are left out. The shapes must hold the same number of elements, and at least one.
pub fn reshape_groups(source: &[Dim], target: &[Dim]) -> Vec<(PerAxis<usize>, PerAxis<usize>)> {
    let mut source_axes = (0..source.len()).filter(|&axis| source[axis] != 1);
    let mut target_axes = (0..target.len()).filter(|&axis| target[axis] != 1);
    let mut groups = Vec::new();
    while let (Some(first_source), Some(first_target)) = (source_axes.next(), target_axes.next()) {
        let (mut sources, mut targets): (PerAxis<_>, PerAxis<_>) = (smallvec![first_source], smallvec![first_target]);
        let (mut source_size, mut target_size) = (source[first_source], target[first_target]);
        while source_size != target_size {
            let (axes, group, shape, size) = if source_size < target_size {
                (source_axes.next(), &mut sources, source, &mut source_size)
            } else {
                (target_axes.next(), &mut targets, target, &mut target_size)
            };
            let axis = axes.expect("a reshape keeps the number of elements");
            group.push(axis);
            *size = *size * shape[axis];
        }
        groups.push((sources, targets));
    }
    groups
}
