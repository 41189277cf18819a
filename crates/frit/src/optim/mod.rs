//! Optimizers, with PyTorch's formulas and defaults, and schedules for their learning rate.
//!
//! ```
//! use frit::{optim, prelude::*};
//!
//! let weight = Var::param(tensor![3.0, -2.0]);
//! let optimizer = optim::Sgd::new(weight.parameters(), 0.1).momentum(0.5);
//! for _ in 0..50 {
//!     let loss = (&weight - 1).square().sum(..);
//!     optimizer.step(&loss.backward()?)?;
//! }
//! assert!(weight.get().allclose(1.0)?);
//! # frit::Result::Ok(())
//! ```

mod adam;
mod groups;
mod rms_prop;
mod rule;
mod schedule;
mod sgd;
mod state;
mod step;

pub use self::adam::{Adam, AdamW};
pub use self::rms_prop::RmsProp;
pub use self::schedule::Schedule;
pub use self::sgd::Sgd;
use self::step::Step;
use crate::{Grads, Module, Result};

/// What turns gradients into new values of parameters. It is a [`Module`], so its state can be saved.
///
/// A tuple, array or `Vec` of optimizers is an optimizer, which gives parameter groups. Those of [`optim`](self) take
/// their step together, and any of your own take theirs afterwards, so that an error from one of yours undoes nothing.
///
/// ```
/// use frit::{optim::AdamW, prelude::*};
///
/// let (weight, bias) = (Var::param(Tensor::ones([3])), Var::param(0.0));
/// let groups = (AdamW::new([&weight], 1e-3).weight_decay(0.1), AdamW::new([&bias], 1e-2).weight_decay(0.0));
/// groups.step(&(&weight + &bias).sum(..).backward()?)?;
/// assert!(bias.get().allclose(-0.01)?);
/// # frit::Result::Ok(())
/// ```
pub trait Optimizer: Module {
    /// Updates each of its parameters that has a gradient. The others, and their state, stay as they are.
    ///
    /// The forward pass, the backward pass and the update run as one plan, in place, so the loss is free to read
    /// afterwards. After an error nothing has changed. It is an error if no parameter has a gradient.
    #[track_caller]
    fn step(&self, grads: &Grads) -> Result<()>;

    /// Sets the learning rate, of every group. This builds no new plan. A bad rate is an error from the next step.
    #[track_caller]
    fn set_lr(&self, lr: f64);

    /// Takes part in the step of a group.
    #[doc(hidden)]
    fn join<'a>(&'a self, step: &mut Step<'a>) -> Result<()> {
        step.afterwards(|grads| self.step(grads));
        Ok(())
    }
}
