//! Operations whose shape depends on values.

use frit_ir::{DType, ErrorKind, Layout, Result};

use super::view::broadcast_with;
use crate::record::{fault, record, record_all, require, values};
use crate::{Axis, Operand, Tensor, s};

/// # Filtering
///
/// The shape of each result depends on values, so these evaluate those values at once.
impl Tensor {
    /// The position of each element that is not zero, as a row of an `i64` matrix, in row-major order.
    ///
    /// ```
    /// use frit::prelude::*;
    ///
    /// let found = tensor![[0, 7], [5, 0]].nonzero();
    /// assert_eq!((found.shape()?, found.to_vec::<i64>()?), (vec![2, 2], vec![0, 1, 1, 0]));
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn nonzero(&self) -> Self {
        record("nonzero", || {
            let offsets = self.to_dtype(DType::Bool).true_offsets()?.unsqueeze(1);
            let Layout { shape, strides, .. } = Layout::stored(self.value()?.shape());
            let [sizes, strides] = [shape, strides].map(|each| Self::table(each.to_vec(), [each.len()]));
            Ok(if self.rank()? == 1 { offsets } else { offsets.floor_div(strides) % sizes })
        })
    }

    /// The slices along `axis` at which the `bool` vector `condition` is true. It must be as long as that axis.
    ///
    /// ```
    /// use frit::prelude::*;
    ///
    /// let (samples, labels) = (tensor![[1, 2], [3, 4], [5, 6]], tensor![0, 1, 0]);
    /// assert_eq!(samples.compress(0, labels.eq(0)).to_vec::<i64>()?, [1, 2, 5, 6]);
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn compress(&self, axis: impl Axis, condition: impl Operand) -> Self {
        record("compress", || {
            let condition = condition.tensor();
            let (given, length) = (values([self, &condition])?[1].shape(), self.length(axis)?);
            require!(given[..] == [length], Shape, "the condition must be [{length}], not {given:?}");
            Ok(self.index_select(axis, condition.true_offsets()?))
        })
    }

    /// The vector of the elements at which the `bool` tensor `mask` is true. The two are broadcast together.
    #[track_caller]
    pub fn masked_select(&self, mask: impl Operand) -> Self {
        record("masked_select", || {
            let mask = mask.tensor();
            let [mut shape, other] = values([self, &mask])?.map(|value| value.shape().clone());
            broadcast_with(&mut shape, &other)?;
            Ok(self.broadcast_to(&shape)?.flatten().compress(0, mask.broadcast_to(&shape)?.flatten()))
        })
    }

    /// The vector of the distinct elements, in rising order. No NaN equals another.
    #[track_caller]
    pub fn unique(&self) -> Self {
        record("unique", || Ok(Runs::of(self)?.values))
    }

    /// [`unique`](Self::unique), and how often each occurs, as `i64`.
    #[track_caller]
    pub fn unique_counts(&self) -> (Self, Self) {
        record_all("unique_counts", || {
            let Runs { values, starts, .. } = Runs::of(self)?;
            let bounds = starts.pad_value([0, 1], self.numel()?);
            Ok([values, bounds.slice(s![1..]) - starts])
        })
        .into()
    }

    /// [`unique`](Self::unique), and for each element of this tensor its `i64` position there.
    #[track_caller]
    pub fn unique_inverse(&self) -> (Self, Self) {
        record_all("unique_inverse", || {
            let Runs { values, order, is_start, .. } = Runs::of(self)?;
            let inverse = order.zeros_like().scatter(0, order, is_start.cumsum(0) - 1);
            Ok([values, inverse.reshaped(self.value()?.shape().clone())?])
        })
        .into()
    }

    /// The row-major offsets at which this `bool` tensor is true.
    fn true_offsets(&self) -> Result<Self> {
        let dtype = self.dtype()?;
        require!(dtype == DType::Bool, DType, "the condition must be bool, not {dtype}");
        let flags = self.read::<u8>()?;
        let count = flags.iter().filter(|&&flag| flag != 0).count();
        let mut offsets: Vec<i64> = bytemuck::allocation::try_zeroed_vec(count + 1)
            .map_err(|()| fault(ErrorKind::OutOfMemory, format_args!("out of memory for {count} positions")))?;
        // Writing every offset, and keeping only some, needs no branch that could be mispredicted.
        let mut kept = 0;
        for (offset, flag) in (0..).zip(flags) {
            offsets[kept] = offset;
            kept += usize::from(flag != 0);
        }
        offsets.truncate(count);
        Ok(Self::table(offsets, [count]))
    }
}

/// The runs of equal elements in a sorted tensor.
struct Runs {
    order: Tensor,
    is_start: Tensor,
    starts: Tensor,
    values: Tensor,
}

impl Runs {
    fn of(tensor: &Tensor) -> Result<Self> {
        let (sorted, order) = tensor.flatten().sort(0);
        let is_start = sorted.slice(s![1..]).ne(sorted.slice(s![..-1])).pad_value([tensor.numel()?.min(1), 0], true);
        let starts = is_start.true_offsets()?;
        Ok(Self { values: sorted.index_select(0, &starts), order, is_start, starts })
    }
}
