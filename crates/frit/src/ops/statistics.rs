//! Reductions that are made of sums.

use frit_ir::{Dim, PerAxis, ReduceOp, Result};

use crate::record::{check_float, record};
use crate::{Axes, Tensor, keep};

/// # Statistics
///
/// These take floats, but for [`logsumexp`](Self::logsumexp), and compute halves in `f32`.
impl Tensor {
    /// The mean over some axes.
    #[track_caller]
    pub fn mean(&self, axes: impl Axes) -> Self {
        record("mean", || self.over(&axes, |x, listed, count| x.sum(keep(listed)) / count))
    }

    /// The variance over some axes, which divides by one less than the number of elements.
    ///
    /// ```
    /// use frit::prelude::*;
    ///
    /// let x = tensor![1.0, 3.0];
    /// assert_eq!(x.var(..).item::<f32>()?, 2.0);
    /// assert_eq!(x.var_correction(.., 0).item::<f32>()?, 1.0); // as in NumPy
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn var(&self, axes: impl Axes) -> Self {
        record("var", || Ok(self.var_correction(axes, 1)))
    }

    /// The variance that divides by `correction` less than the number of elements.
    #[track_caller]
    pub fn var_correction(&self, axes: impl Axes, correction: u32) -> Self {
        record("var", || {
            // Subtracting the mean first avoids cancellation, and the row is still in cache for the second pass.
            self.over(&axes, |x, listed, count| {
                let freedom = (count - i64::from(correction)).greater(Dim::ZERO);
                (x - x.mean(keep(listed))).square().sum(keep(listed)) / freedom
            })
        })
    }

    /// The square root of [`var`](Self::var).
    #[track_caller]
    pub fn std(&self, axes: impl Axes) -> Self {
        record("std", || Ok(self.std_correction(axes, 1)))
    }

    /// The square root of [`var_correction`](Self::var_correction).
    #[track_caller]
    pub fn std_correction(&self, axes: impl Axes, correction: u32) -> Self {
        record("std", || self.over(&axes, |x, listed, _| x.var_correction(keep(listed), correction).root(2.0)))
    }

    /// The Euclidean length over some axes.
    #[track_caller]
    pub fn norm(&self, axes: impl Axes) -> Self {
        record("norm", || Ok(self.norm_p(axes, 2)))
    }

    /// `sum(|x|^p)^(1/p)` over some axes. For 0 it counts the elements that are not zero, and for the infinities it is
    /// the greatest and the least size.
    #[track_caller]
    pub fn norm_p(&self, axes: impl Axes, p: impl Into<f64>) -> Self {
        record("norm", || {
            self.over(&axes, |x, listed, _| match p.into() {
                0.0 => x.ones_like().masked_fill(x.eq(0), 0).sum(keep(listed)),
                2.0 => x.square().sum(keep(listed)).root(2.0),
                f64::INFINITY => x.abs().max(keep(listed)),
                f64::NEG_INFINITY => x.abs().min(keep(listed)),
                p => x.abs().pow(p).sum(keep(listed)).root(p),
            })
        })
    }

    /// `log(sum(exp(x)))` over some axes, with no overflow on the way.
    #[track_caller]
    pub fn logsumexp(&self, axes: impl Axes) -> Self {
        record("logsumexp", || {
            self.in_float(Self::clone)?.over(&axes, |x, listed, _| {
                let greatest = Self::from(x.detach().reduce(ReduceOp::Max, &keep(listed)));
                let shift = greatest.isinf().select(0, greatest);
                (x - &shift).exp().sum(keep(listed)).log() + shift
            })
        })
    }

    /// A root whose gradient at 0 is 0 and not infinite, as that of a norm is in PyTorch.
    fn root(&self, degree: f64) -> Self {
        if !self.requires_grad() {
            return self.pow(degree.recip());
        }
        self.eq(0).select(self.detach().pow(degree.recip()), self.eq(0).select(1, self).pow(degree.recip()))
    }

    /// `body` is given the widened tensor, the axes and how many elements they span, and keeps those axes.
    fn over(&self, axes: &impl Axes, body: impl FnOnce(&Self, &[usize], Dim) -> Self) -> Result<Self> {
        let (dtype, shape) = (self.dtype()?, self.value()?.shape());
        check_float(dtype)?;
        let listed: PerAxis<usize> = axes.list(shape)?;
        let kept = self.in_float(|x| body(x, &listed, listed.iter().map(|&axis| shape[axis]).product()))?;
        Ok(if axes.keeps() { kept } else { kept.squeeze(&listed[..]) })
    }
}
