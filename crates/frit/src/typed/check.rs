//! What is left to check at run time.

use std::any::TypeId;

use frit_ir::{Dim, Result};
use smallvec::SmallVec;

use super::shape::sealed::Axis;
use crate::Tensor;
use crate::record::{earliest_error, require};

/// The size that each name stands for in one operation.
#[derive(Default)]
pub(super) struct Names(SmallVec<[(TypeId, Dim); 4]>);

impl Names {
    /// Checks that each tensor has its axes, and that those of one name have one size.
    pub fn bind<const N: usize>(tensors: [(&Tensor, &[Axis]); N]) -> Result<Self> {
        earliest_error(tensors.map(|(tensor, _)| tensor))?;
        let mut names = Self::default();
        for (tensor, axes) in tensors {
            let shape = tensor.value()?.shape();
            let refusal = format_args!("expected {axes:?}, but the shape is {shape:?}");
            require!(shape.len() == axes.len(), Shape, "{refusal}");
            for (&axis, &size) in axes.iter().zip(shape) {
                match (axis, names.size(axis)) {
                    (Axis::Dyn { id, .. }, None) => names.0.push((id, size)),
                    (Axis::Dyn { .. }, Some(known)) => {
                        require!(size == known, Shape, "{refusal}: {axis:?} is both {known} and {size}")
                    }
                    (Axis::Const(_), known) => require!(Some(size) == known, Shape, "{refusal}"),
                }
            }
        }
        Ok(names)
    }

    /// The shape to give `reshape`, with -1 for a name that has no size yet.
    pub fn sizes(&self, axes: &[Axis]) -> Vec<crate::Dim> {
        axes.iter().map(|&axis| crate::Dim::new(Ok(self.size(axis).unwrap_or(Dim::new(-1))))).collect()
    }

    fn size(&self, axis: Axis) -> Option<Dim> {
        match axis {
            Axis::Const(size) => Some(Dim::new(size.try_into().unwrap_or(i64::MAX))),
            Axis::Dyn { id, .. } => self.0.iter().find(|name| name.0 == id).map(|name| name.1),
        }
    }
}
