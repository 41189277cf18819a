//! A size that changes between the calls of a compiled function.

use std::fmt;

use crate::record::{named, record, require};
use crate::{Dim, IntoDim, Result, Tensor, Var};

/// A shared slot that holds a size, such as the position in a key-value cache. A clone is the same slot.
///
/// Inside [`compile`](crate::compile) its size is symbolic, so one trace serves every value. The closure may set it too.
///
/// ```
/// use frit::{DimVar, prelude::*};
///
/// let (log, length) = (Var::new(Tensor::zeros([8])), DimVar::new(0));
/// let append = frit::compile(|[x]| {
///     let (start, end) = (length.get(), length.get() + x.size(0));
///     log.set(log.get().slice_set(s![start..end], x))?;
///     length.set(end)?;
///     Ok(log.get().narrow(0, 0, end).mean(0))
/// });
/// append.call([tensor![1.0, 2.0]])?;
/// assert_eq!(append.call([tensor![3.0, 6.0]])?.item::<f32>()?, 3.0);
/// assert_eq!(length.get(), 4);
/// # frit::Result::Ok(())
/// ```
// The size is the length of an empty tensor, so that it is traced, locked and rolled back as any `Var` is.
#[derive(Clone)]
pub struct DimVar(Var);

impl DimVar {
    /// A slot that holds `size`. If that is failed or negative, so is what [`get`](Self::get) gives.
    #[track_caller]
    pub fn new(size: impl IntoDim) -> Self {
        Self(Var::of_size(record("DimVar::new", || empty(size))))
    }

    /// The size that it holds now.
    #[track_caller]
    pub fn get(&self) -> Dim {
        self.0.get().size(0)
    }

    /// Replaces the size. One that is failed or negative is refused.
    #[track_caller]
    pub fn set(&self, size: impl IntoDim) -> Result<()> {
        named("set", || self.0.set_unneeded(&empty(size)?))
    }
}

fn empty(length: impl IntoDim) -> Result<Tensor> {
    let length = length.dim()?;
    require!(length >= 0, Shape, "{length} is not a size");
    Ok(Tensor::zeros([length, 0.into()]))
}

/// Holds 0.
impl Default for DimVar {
    fn default() -> Self {
        Self::new(0)
    }
}

impl fmt::Debug for DimVar {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("DimVar").field(&self.get()).finish()
    }
}
