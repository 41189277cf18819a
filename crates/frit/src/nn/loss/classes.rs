//! Losses for choosing one of several classes.

use frit_ir::{DType, Result, Shape};

use super::{Reduction, loss};
use crate::arguments::Argument;
use crate::ops::elementwise::widened;
use crate::ops::verify::verified;
use crate::record::{named, record, require, values};
use crate::{Operand, Tensor, keep};

/// [`cross_entropy`] with options.
///
/// ```
/// use frit::{nn, prelude::*};
///
/// let loss = nn::CrossEntropyLoss::new().ignore_index(0).label_smoothing(0.1).reduction(nn::Reduction::None);
/// let losses = loss.apply(Tensor::zeros([2, 4]), tensor![0, 3]);
/// assert!(losses.allclose(tensor![0.0, 4f32.ln()])?);
/// # frit::Result::Ok(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CrossEntropyLoss {
    options: Options,
    reduction: Reduction,
}

/// [`nll_loss`] with options.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct NllLoss {
    options: Options,
    reduction: Reduction,
}

#[derive(Clone, Debug)]
struct Options {
    weight: Option<Tensor>,
    ignore_index: i64,
    smoothing: f64,
}

impl Default for Options {
    fn default() -> Self {
        Self { weight: None, ignore_index: -100, smoothing: 0.0 }
    }
}

loss! {
    /// The mean of minus the logarithm of the probability that a softmax of `logits` gives to the right class.
    ///
    /// The logits are `[batch, classes, others..]`, or `[classes]`. The targets are integer labels
    /// `[batch, others..]`, or probabilities with the shape of the logits. A label of -100 is left out, and any other
    /// that is not a class is an error from the evaluation.
    ///
    /// ```
    /// use frit::{nn, prelude::*};
    ///
    /// let logits = tensor![[0.0, 0.0], [3.0, f32::NEG_INFINITY]];
    /// assert!(nn::cross_entropy(&logits, tensor![1, 0]).allclose(2f32.ln() / 2.0)?);
    /// # frit::Result::Ok(())
    /// ```
    cross_entropy(logits, targets) for CrossEntropyLoss
}

loss! {
    /// The mean of minus each label's log-probability. The shapes are those of [`cross_entropy`].
    nll_loss(log_probabilities, labels) for NllLoss
}

macro_rules! options {
    ($name:literal) => {
        /// A weight for each class. With labels, the mean then divides by the sum of their weights.
        #[track_caller]
        pub fn weight(mut self, weight: impl Operand) -> Self {
            self.options.weight = Some(named($name, || weight.tensor()));
            self
        }

        /// The label to leave out, in place of -100. It adds nothing to the loss, and a mean does not count it.
        pub fn ignore_index(mut self, label: i64) -> Self {
            self.options.ignore_index = label;
            self
        }
    };
}

impl CrossEntropyLoss {
    options!("cross_entropy");

    /// Spreads this fraction of each target evenly over the classes.
    pub fn label_smoothing(mut self, fraction: f64) -> Self {
        self.options.smoothing = fraction;
        self
    }

    fn loss(&self, logits: &Tensor, targets: &Tensor) -> Result<Tensor> {
        let smoothing = self.options.smoothing;
        require!((0.0..=1.0).contains(&smoothing), Other, "the label smoothing must be from 0 to 1, not {smoothing}");
        let axis = class_axis(logits)?;
        let greatest = logits.max(keep(axis)).detach();
        let scores = logits - &greatest;
        // The gradient computes the exponentials again, which is faster than storing as many as there are logits.
        let log_sum = scores.exp().sum(keep(axis)).log();
        let log_sum = log_sum.with_gradient([&scores], |[scores], log_sum, g| Ok([(scores - log_sum).exp() * g]))?;
        let prediction = Prediction::new(logits, greatest, log_sum, &self.options)?;
        if targets.dtype()?.is_float() {
            prediction.against_probabilities(targets, self.reduction)
        } else {
            prediction.against_labels(targets, self.reduction)
        }
    }
}

impl NllLoss {
    options!("nll_loss");

    fn loss(&self, log_probabilities: &Tensor, labels: &Tensor) -> Result<Tensor> {
        let zero = Tensor::zeros(());
        Prediction::new(log_probabilities, zero.clone(), zero, &self.options)?.against_labels(labels, self.reduction)
    }
}

fn class_axis(input: &Tensor) -> Result<usize> {
    let shape = input.value()?.shape();
    let axis = usize::from(shape.len() > 1);
    require!(shape.get(axis).is_some_and(|&classes| classes > 0), Shape, "the input {shape:?} has no classes");
    Ok(axis)
}

/// The element of each row at its label. The gradient compares labels with positions, which fuses with the rest of it
/// where a scatter would not.
fn picked(input: &Tensor, axis: usize, labels: &Tensor) -> Result<Tensor> {
    input.gather(axis, labels).with_gradient([input, labels], move |[input, labels], _, gradient| {
        let shape = input.value()?.shape();
        // Narrow lanes compare faster.
        let narrow = if shape[axis] <= i64::from(i32::MAX) { DType::I32 } else { DType::I64 };
        let is_label = Tensor::positions_along(axis, shape)?.to_dtype(narrow).eq(labels.to_dtype(narrow));
        Ok([is_label.select(gradient, 0), labels.zeros_like()])
    })
}

/// Log-probabilities, as `input - shift - log_sum`. Kept apart, they need only be computed at the labels.
struct Prediction<'a> {
    input: &'a Tensor,
    shift: Tensor,
    log_sum: Tensor,
    shape: Shape,
    axis: usize,
    options: &'a Options,
}

impl<'a> Prediction<'a> {
    fn new(input: &'a Tensor, shift: Tensor, log_sum: Tensor, options: &'a Options) -> Result<Self> {
        let (axis, shape) = (class_axis(input)?, input.value()?.shape().clone());
        if let Some(weight) = &options.weight {
            let (found, classes) = (weight.value()?.shape(), shape[axis]);
            require!(found[..] == [classes], Shape, "the input {shape:?} needs a weight [{classes}], not {found:?}");
        }
        Ok(Self { input, shift, log_sum, shape, axis, options })
    }

    fn against_labels(&self, labels: &Tensor, reduction: Reduction) -> Result<Tensor> {
        let &Self { ref shape, axis, options: &Options { ignore_index, smoothing, .. }, .. } = self;
        let (found, dtype, classes) = (labels.value()?.shape(), labels.dtype()?, shape[axis]);
        let wanted = [&shape[..axis], &shape[axis + 1..]].concat();
        require!(dtype.is_integer(), DType, "labels are integers, not {dtype}");
        require!(found[..] == wanted, Shape, "the input {shape:?} needs labels {wanted:?}, not {found:?}");

        let labels = labels.unsqueeze(axis);
        let is_counted = labels.ne(ignore_index);
        let is_known = !&is_counted | (labels.ge(0) & labels.lt(classes));
        let valid = verified!("labels", is_known, Index, "a label is negative, or not below the number of classes");
        let is_counted = is_counted & valid;

        let labels = is_counted.select(labels, 0);
        let mut losses = &self.log_sum - (picked(self.input, axis, &labels)? - &self.shift);
        let mut shares = is_counted.to_dtype(self.input.dtype()?);
        if let Some(weight) = self.weight()? {
            shares = is_counted.select(weight.index_select(0, &labels), 0);
            losses *= &shares;
        }
        if smoothing > 0.0 {
            let everything = self.weighted_sum(self.surprises())?;
            losses = losses * (1.0 - smoothing) + everything * smoothing / classes;
        }
        let losses = is_counted.select(losses, 0).squeeze(axis);
        if reduction == Reduction::Mean { Ok(losses.sum(..) / shares.sum(..)) } else { reduction.of(losses) }
    }

    fn against_probabilities(&self, targets: &Tensor, reduction: Reduction) -> Result<Tensor> {
        let (shape, found, smoothing) = (&self.shape, targets.value()?.shape(), self.options.smoothing);
        require!(
            found == shape,
            Shape,
            "the input {shape:?} needs probabilities of that shape, or integer labels, not floats {found:?}"
        );
        let targets =
            targets.to_dtype(self.input.dtype()?) * (1.0 - smoothing) + smoothing / shape[self.axis].get() as f64;
        let is_ruled_out = targets.eq(0) & self.input.isneginf();
        let surprises = is_ruled_out.select(0, self.surprises());
        reduction.of(self.weighted_sum(surprises * targets)?.squeeze(self.axis))
    }

    /// Minus the log-probability of every class.
    fn surprises(&self) -> Tensor {
        &self.log_sum - (self.input - &self.shift)
    }

    fn weight(&self) -> Result<Option<Tensor>> {
        let dtype = self.input.dtype()?;
        Ok(self.options.weight.as_ref().map(|weight| weight.to_dtype(dtype)))
    }

    fn weighted_sum(&self, mut terms: Tensor) -> Result<Tensor> {
        if let Some(weight) = self.weight()? {
            terms *= (self.axis + 1..self.shape.len()).fold(weight, |column, _| column.unsqueeze(-1));
        }
        Ok(terms.sum(keep(self.axis)))
    }
}
