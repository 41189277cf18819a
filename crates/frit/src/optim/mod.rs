//! Optimizers.

use crate::{Grads, Module, Result};

/// What turns gradients into new values of parameters. It is a [`Module`], so its state can be saved.
pub trait Optimizer: Module {
    /// Updates each of its parameters that has a gradient.
    #[track_caller]
    fn step(&self, grads: &Grads) -> Result<()>;

    /// Sets the learning rate.
    fn set_lr(&self, lr: f64);
}
