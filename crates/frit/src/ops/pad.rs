//! Padding.

use frit_ir::{Dim, PerAxis, Result, Shape, View};

use crate::record::{check_shape, record, require, values};
use crate::{IntoShape, Operand, Tensor};

/// How much goes before and after an axis.
type Margins = [Dim; 2];

/// # Padding
///
/// As in PyTorch, `amounts` is a list of pairs that starts from the *last* axis: `[left, right, top, bottom]`. A
/// negative amount crops.
impl Tensor {
    /// Pads with zeros.
    ///
    /// ```
    /// use frit::prelude::*;
    ///
    /// let x = tensor![1, 2, 3];
    /// assert_eq!(x.pad([2, 1]).to_vec::<i64>()?, [0, 0, 1, 2, 3, 0]);
    /// assert_eq!(x.pad_reflect([2, 1]).to_vec::<i64>()?, [3, 2, 1, 2, 3, 2]);
    /// assert_eq!(x.pad_replicate([2, 1]).to_vec::<i64>()?, [1, 1, 1, 2, 3, 3]);
    /// assert_eq!(x.pad_circular([2, 1]).to_vec::<i64>()?, [2, 3, 1, 2, 3, 1]);
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn pad(&self, amounts: impl IntoShape) -> Self {
        record("pad", || Ok(self.pad_value(amounts, 0)))
    }

    /// Pads with `value`, cast to this tensor's dtype.
    #[track_caller]
    pub fn pad_value(&self, amounts: impl IntoShape, value: impl Operand) -> Self {
        record("pad", || {
            let value = self.cast_source(value.argument());
            let filler = values([self, &value])?[1].shape();
            require!(filler.is_empty(), Shape, "the value must be a scalar, not {filler:?}");
            self.pad_with(amounts.sizes()?, |x, axis, _, margins| {
                let border = |length| {
                    let mut shape = x.value()?.shape().clone();
                    shape[axis] = length;
                    value.broadcast_to(&shape)
                };
                Ok([border(margins[0])?, border(margins[1])?])
            })
        })
    }

    /// Pads with the mirror image, which does not repeat the edge. Each amount must be less than its axis.
    #[track_caller]
    pub fn pad_reflect(&self, amounts: impl IntoShape) -> Self {
        record("pad_reflect", || {
            self.pad_with(amounts.sizes()?, |x, axis, size, [before, after]| {
                require!(
                    before < size && after < size,
                    Shape,
                    "cannot mirror {before} and {after} of {size} positions"
                );
                Ok([x.narrow(axis, 1, before), x.narrow(axis, size - 1 - after, after)].map(|part| part.flip(axis)))
            })
        })
    }

    /// Pads with copies of the edge. NumPy calls this mode `edge`.
    #[track_caller]
    pub fn pad_replicate(&self, amounts: impl IntoShape) -> Self {
        record("pad_replicate", || {
            self.pad_with(amounts.sizes()?, |x, axis, size, [before, after]| {
                require!(size > 0, Shape, "axis {axis} is empty, and has no edge to copy");
                Ok([(0, before), (-1, after)].map(|(at, count)| x.narrow(axis, at, 1).repeat_interleave(count, axis)))
            })
        })
    }

    /// Pads with the opposite end. Each amount may be at most its axis.
    #[track_caller]
    pub fn pad_circular(&self, amounts: impl IntoShape) -> Self {
        record("pad_circular", || {
            // What is cropped away does not come round.
            let amounts = amounts.sizes()?;
            let kept = self.cropped(&margins(self.value()?.shape(), amounts.clone())?)?;
            kept.pad_with(amounts.iter().map(|it| it.greater(Dim::ZERO)).collect(), |x, axis, size, [before, after]| {
                require!(
                    before <= size && after <= size,
                    Shape,
                    "cannot wrap {before} and {after} of {size} positions"
                );
                Ok([x.narrow(axis, size - before, before), x.narrow(axis, 0, after)])
            })
        })
    }

    /// `borders` is given a tensor, an axis, its size and its margins, and makes what goes before and after.
    fn pad_with(
        &self,
        amounts: Shape,
        borders: impl Fn(&Self, usize, Dim, Margins) -> Result<[Self; 2]>,
    ) -> Result<Self> {
        let source = self.value()?.shape();
        let (margins, mut padded) = (margins(source, amounts)?, self.clone());
        for (axis, pair) in margins.iter().enumerate().rev().filter(|(_, pair)| pair[0] > 0 || pair[1] > 0) {
            let [before, after] = borders(&padded, axis, source[axis], pair.map(|it| it.greater(Dim::ZERO)))?;
            padded = Self::cat([before, padded, after], axis);
        }
        padded.cropped(&margins)
    }

    /// Applies the margins that are negative.
    fn cropped(&self, margins: &[Margins]) -> Result<Self> {
        let source = self.value()?.shape();
        let cuts: PerAxis<Margins> = margins.iter().map(|pair| pair.map(|it| it - it.greater(Dim::ZERO))).collect();
        let view = View { starts: cuts.iter().map(|pair| pair[0] * -1).collect(), ..View::identity(source.len()) };
        let shape = grown(source, &cuts);
        if shape == *source { Ok(self.clone()) } else { self.viewed(view, shape) }
    }
}

/// The margins of every axis, from the first on.
fn margins(shape: &[Dim], amounts: Shape) -> Result<PerAxis<Margins>> {
    let fits = amounts.len().is_multiple_of(2) && amounts.len() <= 2 * shape.len();
    require!(fits, Shape, "the amounts {amounts:?} are not pairs for the last axes of {shape:?}");
    let mut margins: PerAxis<Margins> = shape.iter().map(|_| [Dim::ZERO; 2]).collect();
    for ((margins, pair), &size) in margins.iter_mut().rev().zip(amounts.chunks(2)).zip(shape.iter().rev()) {
        pair.iter().try_for_each(|it| check_shape(&[it.greater(Dim::ZERO)]))?;
        let [first, second] = [pair[0], pair[1]].map(|it| it - it.greater(Dim::ZERO));
        let remains = first >= size * -1 && second >= (size + first) * -1;
        require!(remains, Shape, "the amounts {amounts:?} crop more than {shape:?} has");
        *margins = [pair[0], pair[1]];
    }
    Ok(margins)
}

fn grown(shape: &[Dim], margins: &[Margins]) -> Shape {
    shape.iter().zip(margins).map(|(&size, &[before, after])| size + before + after).collect()
}
