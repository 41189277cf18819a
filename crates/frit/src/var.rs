//! The one thing that changes.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, mem};

use crate::record::{named, record};
use crate::{Operand, Result, Tensor};

/// A shared slot that holds a tensor, for state such as a key-value cache. A clone is the same slot.
///
/// A pending tensor in a `Var` is stored by the first evaluation that needs it. If nothing else holds the tensor that
/// it replaced, that one's memory is updated in place.
///
/// ```
/// use frit::prelude::*;
///
/// let cache = Var::new(Tensor::zeros([4]));
/// cache.set(cache.get().slice_set(s![1], 7))?;
/// assert_eq!((&cache * 2).to_vec::<f32>()?, [0.0, 14.0, 0.0, 0.0]);
/// # frit::Result::Ok(())
/// ```
#[derive(Clone)]
pub struct Var(Arc<Mutex<Tensor>>);

impl Var {
    /// A new slot.
    #[track_caller]
    pub fn new(tensor: impl Operand) -> Self {
        Self(Arc::new(Mutex::new(record("Var::new", || wanted(tensor.tensor())))))
    }

    /// The tensor that it holds now. A later `set` does not change the result.
    pub fn get(&self) -> Tensor {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Replaces the tensor, computing nothing. Shape and dtype may change. A failed tensor is refused with its error.
    #[track_caller]
    pub fn set(&self, tensor: impl Operand) -> Result<()> {
        let tensor = named("set", || wanted(tensor.tensor()))?;
        let _dropped_after_unlocking =
            mem::replace(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner), tensor);
        Ok(())
    }
}

fn wanted(tensor: Tensor) -> Result<Tensor> {
    tensor.value()?.node.wanted.store(true, Relaxed);
    Ok(tensor)
}

impl fmt::Debug for Var {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Var").field(&self.get()).finish()
    }
}
