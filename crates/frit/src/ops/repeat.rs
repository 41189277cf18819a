//! Repeating and rotating.

use frit_ir::{Dim, Result, Shape, View};

use crate::record::{record, require};
use crate::{Axis, IntoDim, IntoShape, Tensor};

/// # Repeating
impl Tensor {
    /// Repeats the whole tensor so many times along each axis. Extra leading counts add axes.
    ///
    /// ```
    /// use frit::prelude::*;
    ///
    /// let x = tensor![1, 2];
    /// assert_eq!(x.repeat([2]).to_vec::<i64>()?, [1, 2, 1, 2]);
    /// assert_eq!(x.repeat_interleave(2, 0).to_vec::<i64>()?, [1, 1, 2, 2]); // NumPy's `repeat`
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn repeat(&self, counts: impl IntoShape) -> Self {
        record("repeat", || {
            let (shape, counts) = (self.value()?.shape(), counts.sizes()?);
            require!(counts.len() >= shape.len(), Shape, "{counts:?} lacks a count for an axis of {shape:?}");
            Ok(self.tile(&counts[..]))
        })
    }

    /// As [`repeat`](Self::repeat), but there may be fewer counts than axes. They then go to the last axes.
    #[track_caller]
    pub fn tile(&self, counts: impl IntoShape) -> Self {
        record("tile", || {
            let (shape, counts) = (self.value()?.shape(), counts.sizes()?);
            let added = counts.len().saturating_sub(shape.len());
            let mut tiled =
                self.reshaped(std::iter::repeat_n(Dim::ONE, added).chain(shape.iter().copied()).collect())?;
            for (axis, &count) in (0..shape.len() + added).rev().zip(counts.iter().rev()) {
                tiled = tiled.repeated(axis, count, axis)?;
            }
            Ok(tiled)
        })
    }

    /// Repeats each slice along an axis `count` times in a row.
    #[track_caller]
    pub fn repeat_interleave(&self, count: impl IntoDim, axis: impl Axis) -> Self {
        record("repeat_interleave", || {
            let axis = axis.resolve(self.value()?.shape())?;
            self.repeated(axis, count.dim()?, axis + 1)
        })
    }

    /// Moves each slice along an axis `shift` places later. Those that pass the end come round to the start.
    #[track_caller]
    pub fn roll(&self, shift: impl IntoDim, axis: impl Axis) -> Self {
        record("roll", || {
            let length = self.length(axis)?;
            let moved = shift.dim()? % length.greater(Dim::ONE);
            Ok(Self::cat([self.narrow(axis, length - moved, moved), self.narrow(axis, 0, length - moved)], axis))
        })
    }

    /// Merges `axis` with an axis of `count` copies that is put at the position `beside`.
    fn repeated(&self, axis: usize, count: Dim, beside: usize) -> Result<Self> {
        require!(count >= 0, Shape, "cannot repeat {count} times");
        if count == 1 {
            return Ok(self.clone());
        }
        let mut shape: Shape = self.value()?.shape().clone();
        let mut view = View::identity(shape.len());
        shape.insert(beside, count);
        view.steps.insert(beside, None);
        Ok(self.viewed(view, shape)?.flatten_axes(axis, axis + 1))
    }
}
