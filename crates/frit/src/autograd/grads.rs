//! The gradients of a loss, by parameter.

use frit_ir::Result;
use frit_ir::dim::element_count;
use rustc_hash::FxHashMap;

use super::pull_back;
use super::reverse::stale;
use crate::evaluate::{evaluate, with_values};
use crate::node::Value;
use crate::node::{History, PARAMETERS, Role};
use crate::ops::elementwise::widened;
use crate::record::{named, record, require};
use crate::{Tensor, Var, tracer};

/// The gradient of each trainable [`Var`] that a loss depends on. They are lazy, like every tensor.
///
/// ```
/// use frit::prelude::*;
///
/// let weight = Var::param(tensor![1.0, -2.0]);
/// let grads = weight.get().square().sum(..).backward()?;
/// assert_eq!(grads.get(&weight).unwrap().to_vec::<f32>()?, [2.0, -4.0]);
/// # frit::Result::Ok(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Grads {
    pairs: Vec<(Var, Tensor)>,
    positions: FxHashMap<usize, usize>,
    loss: Option<Tensor>,
    unclipped: Vec<Tensor>,
}

impl Tensor {
    /// The gradient of this loss, which has one element, with respect to each trainable [`Var`] behind it.
    ///
    /// It is an error if there is none, or if one has been set since the loss was recorded.
    #[track_caller]
    pub fn backward(&self) -> Result<Grads> {
        named("backward", || {
            let loss = self.value()?;
            let (shape, dtype) = (loss.shape(), loss.dtype());
            require!(element_count(shape) == 1, Shape, "a loss has one element, but the shape is {shape:?}");
            require!(dtype.is_float(), DType, "a loss is a float, not {dtype}");
            require!(
                loss.source() == Some(PARAMETERS),
                Other,
                "the loss depends on no trainable `Var`: make one with `Var::param`, and use it outside `no_grad`"
            );
            let mut pairs = Vec::new();
            for (leaf, gradient) in pull_back(&[(self.clone(), self.ones_like())], PARAMETERS)? {
                let Some(Role::Parameter { var, version }) = leaf.role() else {
                    continue;
                };
                let var = var.upgrade();
                if var.is_none() || leaf.trace != tracer::serial() {
                    tracer::note_gradient_outside();
                }
                if let Some(var) = var {
                    if var.version() != *version {
                        return Err(stale());
                    }
                    pairs.extend(var.is_trainable().then_some((var, gradient)));
                }
            }
            Ok(Grads { loss: Some(self.clone()), ..Grads::from_iter(pairs) })
        })
    }
}

impl Grads {
    /// The gradient of `var`, unless the loss does not depend on it or it is not trainable.
    pub fn get(&self, var: &Var) -> Option<Tensor> {
        self.positions.get(&var.address()).map(|&at| self.pairs[at].1.clone())
    }

    /// Each `Var` with its gradient.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Var, &Tensor)> {
        self.pairs.iter().map(|(var, gradient)| (var, gradient))
    }

    /// The Euclidean length of all the gradients together: an `f32` scalar, or `f64` if one of them is.
    #[track_caller]
    pub fn norm(&self) -> Tensor {
        record("norm", || {
            let add = |total: Tensor, (_, gradient): &(Var, Tensor)| {
                Result::Ok(total + gradient.to_dtype(widened(gradient.dtype()?)).square().sum(..))
            };
            Ok(self.pairs.iter().try_fold(Tensor::zeros(()), add)?.sqrt())
        })
    }

    /// These gradients, scaled down together if their [`norm`](Self::norm) is over `max`.
    #[track_caller]
    #[must_use = "this gives new gradients, and leaves the old ones as they were"]
    pub fn clip_norm(&self, max: f64) -> Self {
        let scale = record("clip_norm", || {
            require!(max >= 0.0, Other, "the greatest norm must not be negative, but is {max}");
            Ok((max / (self.norm() + 1e-6)).minimum(1))
        });
        named("clip_norm", || self.map(|gradient| gradient * &scale))
    }

    /// These gradients, with each element limited to the range from `-max` to `max`.
    #[track_caller]
    #[must_use = "this gives new gradients, and leaves the old ones as they were"]
    pub fn clip_value(&self, max: f64) -> Self {
        self.map(|gradient| {
            record("clip_value", || {
                require!(max >= 0.0, Other, "the greatest value must not be negative, but is {max}");
                Ok(gradient.clamp(-max, max))
            })
        })
    }

    /// Adds `other` to these, and computes the sums and its loss now, so that its batch's memory is free for the next.
    ///
    /// That loss cannot be differentiated again. After an error these are as they were.
    ///
    /// ```
    /// use frit::{Grads, prelude::*};
    ///
    /// let (weight, mut grads) = (Var::param(tensor![1.0]), Grads::default());
    /// for batch in [tensor![2.0], tensor![5.0]] {
    ///     grads.accumulate((batch * &weight).sum(..).backward()?)?;
    /// }
    /// assert_eq!(grads.get(&weight).unwrap().item::<f32>()?, 7.0);
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn accumulate(&mut self, other: Self) -> Result<()> {
        let both = self.pairs.iter().chain(&other.pairs).map(|(var, gradient)| (var.clone(), gradient.detach()));
        let sums = named("accumulate", || Self::from_iter(both));
        let Self { loss, .. } = { other };
        // As after a step, the loss is spent, so that it keeps no activations alive.
        let is_computed =
            |loss: &&Value| !matches!(loss.node.history.as_ref().map(|it| &it.role), Some(Role::Parameter { .. }));
        loss.iter().flat_map(Tensor::value).filter(is_computed).for_each(|loss| History::outdate(&loss.node));
        with_values("accumulate", loss.iter().chain(&sums.unclipped), evaluate)?;
        *self = sums;
        Ok(())
    }

    /// Makes all that the loss was computed from stale, as a step would, so that a tensor which is still held, such as
    /// the logits, keeps no activations alive.
    pub(crate) fn spend(&self) {
        self.loss.iter().flat_map(Tensor::value).for_each(|loss| History::outdate_ancestors(&loss.node));
    }

    /// What a step computes before it overwrites any parameter.
    pub(crate) fn groundwork(&self) -> Vec<Tensor> {
        self.loss.iter().chain(&self.unclipped).cloned().collect()
    }

    fn map(&self, change: impl Fn(&Tensor) -> Tensor) -> Self {
        let changed = |gradient: &Tensor| crate::attempt(|| Ok(change(gradient).to_dtype(gradient.dtype()?)));
        Self {
            pairs: self.pairs.iter().map(|(var, gradient)| (var.clone(), changed(gradient))).collect(),
            ..self.clone()
        }
    }
}

/// The gradients of a `Var` that comes more than once are added.
impl FromIterator<(Var, Tensor)> for Grads {
    fn from_iter<I: IntoIterator<Item = (Var, Tensor)>>(pairs: I) -> Self {
        let mut grads = Self::default();
        for (var, gradient) in pairs {
            let at = *grads.positions.entry(var.address()).or_insert(grads.pairs.len());
            match grads.pairs.get_mut(at) {
                Some((_, sum)) => *sum += gradient,
                None => grads.pairs.push((var, gradient)),
            }
        }
        grads.unclipped = grads.pairs.iter().map(|pair| pair.1.clone()).collect();
        // One that stayed pending would keep the whole backward pass alive.
        grads.unclipped.iter().flat_map(Tensor::value).for_each(|gradient| gradient.node.want());
        grads
    }
}

/// So that gradients can be changed by `grads.iter().map(..).collect()`.
impl<'a> FromIterator<(&'a Var, Tensor)> for Grads {
    fn from_iter<I: IntoIterator<Item = (&'a Var, Tensor)>>(pairs: I) -> Self {
        pairs.into_iter().map(|(var, gradient)| (var.clone(), gradient)).collect()
    }
}
