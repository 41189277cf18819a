//! One step, of one optimizer or of several.

use rustc_hash::FxHashSet;

use super::Optimizer;
use crate::record::{named, require};
use crate::{Grads, Result, Tensor, Var, eval, no_grad, tracer};

type OwnStep<'a> = Box<dyn FnOnce(&Grads) -> Result<()> + 'a>;

/// The updates that optimizers have asked for. None is made until all are known to be sound.
pub struct Step<'a> {
    pub(super) grads: &'a Grads,
    updates: Vec<(Var, Tensor)>,
    /// The address of each parameter of the groups so far.
    claimed: FxHashSet<usize>,
    own_steps: Vec<OwnStep<'a>>,
}

impl<'a> Step<'a> {
    #[track_caller]
    pub(super) fn take(optimizer: &'a (impl Optimizer + ?Sized), grads: &'a Grads) -> Result<()> {
        let own_steps = named("step", || {
            let mut step = Self { grads, updates: Vec::new(), claimed: FxHashSet::default(), own_steps: Vec::new() };
            no_grad(|| optimizer.join(&mut step))?;
            require!(
                !step.updates.is_empty() || !step.own_steps.is_empty(),
                Other,
                "none of the {} gradients is for one of the optimizer's {} parameters: was it made for this model?",
                grads.iter().len(),
                step.claimed.len()
            );
            // Initial values would otherwise fuse into the first step, whose sums could then take another order than
            // in a run that has loaded those values.
            if tracer::serial() == 0 {
                eval(step.updates.iter().map(|(var, _)| var.get()))?;
            }
            Var::commit(step.updates, &grads.groundwork()).map(|()| step.own_steps)
        })?;
        own_steps.into_iter().try_for_each(|own_step| own_step(grads))
    }

    pub(super) fn claim(&mut self, parameter: &Var) -> Result<()> {
        require!(self.claimed.insert(parameter.address()), Other, "a parameter is in more than one group");
        Ok(())
    }

    pub(super) fn set(&mut self, var: &Var, value: Tensor) {
        self.updates.push((var.clone(), value));
    }

    /// For a user's optimizer, whose updates cannot be seen beforehand.
    pub(super) fn afterwards(&mut self, own_step: impl FnOnce(&Grads) -> Result<()> + 'a) {
        self.own_steps.push(Box::new(own_step));
    }
}
