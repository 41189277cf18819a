//! What `s!` makes, and the view that it selects.

use std::ops::{Bound, Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

use frit_ir::{Result, Shape, View};

use super::for_integers;
use super::sealed::{IntoDim, SliceRange};
use crate::Dim;
use crate::record::{named, require};

/// Selects part of a tensor, with one item for each leading axis. For [`slice`](crate::Tensor::slice) and
/// [`slice_set`](crate::Tensor::slice_set).
///
/// | Item | Selects |
/// | --- | --- |
/// | `2`, `-1` | one position, and drops the axis |
/// | `..`, `1..`, `..-1`, `1..=3` | a range, cut to fit the axis |
/// | `1..7;2` | every second position of a range |
/// | `..;-1`, `1..7;-2` | a range from its end backwards, so the second gives 6, 4, 2 |
///
/// Negative positions count from the end. Positions and steps are integers or [`Dim`](crate::Dim)s, in any mixture.
///
/// ```
/// use frit::prelude::*;
///
/// let x = Tensor::arange(6).reshape([2, 3]);
/// assert_eq!(x.slice(s![-1, ..;-1]).to_vec::<i64>()?, [5, 4, 3]);
/// # frit::Result::Ok(())
/// ```
#[macro_export]
macro_rules! s {
    ($($range:expr $(; $step:expr)?),* $(,)?) => {{
        let slices: [$crate::Slice; _] = [$(
            $crate::Slice::new($crate::__private::with_converted_ends!([$crate::__private::position] $range))
                $(.step($step))?
        ),*];
        slices
    }};
}

/// What `s!` makes of each end of a range.
#[track_caller]
pub fn position(position: impl super::IntoDim) -> Dim {
    Dim::new(named("slice", || position.dim()))
}

/// What to select along one axis. [`s!`](crate::s) makes a list of them.
#[derive(Clone, Copy, Debug)]
pub struct Slice {
    bounds: Bounds,
    step: Option<Dim>,
}

#[derive(Clone, Copy, Debug)]
pub enum Bounds {
    Position(Dim),
    Range(Bound<Dim>, Bound<Dim>),
}

impl Slice {
    /// A position or a range.
    #[track_caller]
    pub fn new(range: impl super::SliceRange) -> Self {
        Self { bounds: named("slice", || range.bounds()), step: None }
    }

    /// Takes every `step`th position of the range, from its end if `step` is negative.
    #[track_caller]
    #[must_use]
    pub fn step(self, step: impl super::IntoDim) -> Self {
        Self { step: Some(Dim::new(named("slice", || step.dim()))), ..self }
    }

    /// The view that `slices` select from a tensor of the shape `source`, and its shape.
    pub(crate) fn view(slices: &[Self], source: &[frit_ir::Dim]) -> Result<(View, Shape)> {
        require!(slices.len() <= source.len(), Shape, "{} axes are sliced, but the shape is {source:?}", slices.len());
        let (mut view, mut shape) = (View::of_axes(source.len(), []), Shape::new());
        for (axis, &size) in source.iter().enumerate() {
            let Self { bounds, step } = slices.get(axis).copied().unwrap_or(Self::new(..));
            let from_start = |position: frit_ir::Dim| if position < 0 { position + size } else { position };
            let (start, end) = match bounds {
                Bounds::Range(start, end) => (start, end),
                Bounds::Position(position) => {
                    let position = position.inner()?;
                    require!(step.is_none(), Shape, "the single position {position} cannot have a step");
                    let is_inside = position < size && from_start(position) >= 0;
                    require!(is_inside, Index, "index {position} is out of range for axis {axis} of {source:?}");
                    view.starts[axis] = from_start(position);
                    continue;
                }
            };
            let edge = |position: Dim, past: i64| -> Result<frit_ir::Dim> {
                let position = from_start(position.inner()?);
                Ok(if position < 0 { 0.into() } else { (position + past).lesser(size) })
            };
            let start = if let Bound::Included(start) = start { edge(start, 0)? } else { 0.into() };
            let end = match end {
                Bound::Included(end) => edge(end, 1)?,
                Bound::Excluded(end) => edge(end, 0)?,
                Bound::Unbounded => size,
            };
            let step = step.map_or(Ok(frit_ir::Dim::ONE), Dim::inner)?;
            require!(step != 0, Shape, "the step of a slice cannot be 0");
            let last = end - start - 1;
            let count = if last < 0 {
                0.into()
            } else if step < 0 {
                last / step * -1 + 1
            } else {
                last / step + 1
            };
            view.starts[axis] = if step < 0 { end - 1 } else { start };
            view.steps.push(Some((axis, if count > 1 { step } else { frit_ir::Dim::ONE })));
            shape.push(count);
        }
        Ok((view, shape))
    }
}

macro_rules! positions {
    ($($type:ty)*) => {$(
        impl SliceRange for $type {
            fn bounds(self) -> Bounds {
                Bounds::Position(Dim::new(self.dim()))
            }
        }
    )*};
}

for_integers!(positions);
positions!(Dim);

macro_rules! ranges {
    ($($type:ident)*) => {$(
        impl<T: IntoDim> SliceRange for $type<T> {
            fn bounds(self) -> Bounds {
                let [start, end] = [self.start_bound(), self.end_bound()].map(|bound| bound.map(|at| Dim::new(at.dim())));
                Bounds::Range(start, end)
            }
        }
    )*};
}

ranges!(Range RangeFrom RangeTo RangeInclusive RangeToInclusive);

impl SliceRange for RangeFull {
    fn bounds(self) -> Bounds {
        Bounds::Range(Bound::Unbounded, Bound::Unbounded)
    }
}
