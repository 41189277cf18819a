//! Cutting a tensor into views.

use frit_ir::{Dim, Result};

use crate::record::{named, require};
use crate::{Axis, IntoDim, IntoShape, Tensor};

/// Each part is a node of about 300 bytes, and a failure to allocate those would abort.
const MOST_PARTS: i64 = 1 << 24;

/// The failed tensors that stand in for parts whose number is not known, or is absurd.
const FAILED_PARTS: usize = 1 << 10;

/// # Splitting
///
/// After a mistake the parts are failed tensors, so that code which picks one out still reaches its error. There are as
/// many as were asked for, and 1024 if that depends on the tensor.
impl Tensor {
    /// Cuts an axis into `count` equal parts. If it does not divide, the last is shorter and there may be fewer.
    #[track_caller]
    pub fn chunk(&self, count: usize, axis: impl Axis) -> Vec<Self> {
        parts("chunk", count, || {
            let (size, count) = (self.length(axis)?, i64::try_from(count).unwrap_or(i64::MAX));
            require!(count > 0, Shape, "cannot cut an axis into 0 parts");
            if size == 0 { self.cut(axis, Dim::ZERO, count) } else { self.cut_every(axis, (size - 1) / count + 1) }
        })
    }

    /// Cuts an axis into parts of `size`. If it does not divide, the last is shorter.
    ///
    /// ```
    /// use frit::prelude::*;
    ///
    /// let parts = Tensor::arange(5).split(2, 0);
    /// assert_eq!(parts.len(), 3);
    /// assert_eq!(parts[2].to_vec::<i64>()?, [4]);
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn split(&self, size: impl IntoDim, axis: impl Axis) -> Vec<Self> {
        parts("split", FAILED_PARTS, || {
            let (length, size) = (self.length(axis)?, size.dim()?);
            require!(size > 0 || (size == 0 && length == 0), Shape, "cannot cut {length} into parts of {size}");
            if length == 0 { Ok(vec![self.clone()]) } else { self.cut_every(axis, size) }
        })
    }

    /// Cuts an axis into parts of these sizes, which must add up to it.
    #[track_caller]
    pub fn split_with_sizes(&self, sizes: impl IntoShape, axis: impl Axis) -> Vec<Self> {
        let sizes = named("split_with_sizes", || sizes.sizes());
        parts("split_with_sizes", sizes.as_ref().map_or(FAILED_PARTS, |sizes| sizes.len()), || {
            let (length, sizes) = (self.length(axis)?, sizes?);
            let add = |sum: Dim, &size: &Dim| (size >= 0 && size <= length - sum).then(|| sum + size);
            let adds_up = sizes.iter().try_fold(Dim::ZERO, add) == Some(length);
            require!(adds_up, Shape, "the sizes {sizes:?} do not add up to {length}");
            let starts = sizes.iter().scan(Dim::ZERO, |end, &size| Some(std::mem::replace(end, *end + size)));
            Ok(starts.zip(&sizes).map(|(start, size)| self.narrow(axis, start, size)).collect())
        })
    }

    /// The slice at each position of an axis, without that axis.
    #[track_caller]
    pub fn unbind(&self, axis: impl Axis) -> Vec<Self> {
        parts("unbind", FAILED_PARTS, || {
            Ok(self.cut(axis, Dim::ONE, self.length(axis)?.get())?.iter().map(|part| part.squeeze(axis)).collect())
        })
    }

    fn cut_every(&self, axis: impl Axis, size: Dim) -> Result<Vec<Self>> {
        self.cut(axis, size, ((self.length(axis)? - 1) / size + 1).get())
    }

    fn cut(&self, axis: impl Axis, size: Dim, count: i64) -> Result<Vec<Self>> {
        require!(count <= MOST_PARTS, Shape, "cannot make {count} tensors: the limit is {MOST_PARTS}");
        let length = self.length(axis)?;
        let part = |at| self.narrow(axis, size * at, if at + 1 < count { size } else { length - size * at });
        Ok((0..count).map(part).collect())
    }
}

#[track_caller]
fn parts(name: &'static str, expected: usize, body: impl FnOnce() -> Result<Vec<Tensor>>) -> Vec<Tensor> {
    let count = if expected > MOST_PARTS as usize { FAILED_PARTS } else { expected.max(1) };
    named(name, body).unwrap_or_else(|error| vec![Tensor(Err(error)); count])
}
