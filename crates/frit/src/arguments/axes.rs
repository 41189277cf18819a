//! Axes, one or several.

use std::ops::RangeFull;

use frit_ir::{Dim, PerAxis, Result};

use super::for_integers;
use super::sealed::{Axes, Axis};
use crate::record::require;

/// Axes that stay in the result of a reduction. See [`keep`].
#[derive(Clone, Copy, Debug)]
pub struct Keep<A>(A);

/// Makes a reduction keep these axes with size 1, so that its result broadcasts against its input.
///
/// ```
/// use frit::prelude::*;
///
/// let x = Tensor::ones([2, 3, 4]);
/// assert_eq!(x.sum([0, 2]).shape()?, [3]);
/// assert_eq!(x.sum(keep([0, 2])).shape()?, [1, 3, 1]);
/// # frit::Result::Ok(())
/// ```
pub fn keep<A: super::Axes>(axes: A) -> Keep<A> {
    Keep(axes)
}

pub(crate) fn resolve(axis: i128, count: usize, shape: &[Dim]) -> Result<usize> {
    let count = count as i128;
    require!((-count..count).contains(&axis), Shape, "axis {axis} is out of range for the shape {shape:?}");
    Ok(axis.rem_euclid(count) as usize)
}

fn list(axes: &[impl Axis], shape: &[Dim]) -> Result<PerAxis<usize>> {
    let mut resolved = PerAxis::new();
    for axis in axes {
        // As in PyTorch, a scalar accepts 0 and -1, which name nothing.
        let axis = axis.among(shape.len().max(1), shape)?;
        require!(!resolved.contains(&axis), Shape, "axis {axis} is named twice");
        resolved.push(axis);
    }
    resolved.truncate(shape.len());
    Ok(resolved)
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Axis for $type {
            fn number(self) -> i128 {
                self as i128
            }
        }

        impl Axes for $type {
            fn list(&self, shape: &[Dim]) -> Result<PerAxis<usize>> {
                list(&[*self], shape)
            }
        }
    )*};
}

for_integers!(integers);

macro_rules! lists {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        impl<T: Axis, $($generics)*> Axes for $type {
            fn list(&self, shape: &[Dim]) -> Result<PerAxis<usize>> {
                list(&self[..], shape)
            }
        }
    )*};
}

lists! { [const N: usize] [T; N]; [const N: usize] &[T; N]; [] &[T]; [] Vec<T>; [] &Vec<T>; }

impl Axes for RangeFull {
    fn list(&self, shape: &[Dim]) -> Result<PerAxis<usize>> {
        Ok((0..shape.len()).collect())
    }
}

impl<A: Axes> Axes for Keep<A> {
    fn list(&self, shape: &[Dim]) -> Result<PerAxis<usize>> {
        self.0.list(shape)
    }

    fn keeps(&self) -> bool {
        true
    }
}
