//! What sets one optimizer apart from another, and the macro that makes the rest of it.

use super::state::Update;
use crate::record::require;
use crate::{Result, Tensor};

/// An optimizer's options, and its formula.
pub(super) trait Rule {
    /// The name of each tensor that it may keep beside a parameter, and whether these options need it.
    ///
    /// The names are PyTorch's. They are in users' checkpoints, so they never change.
    fn buffers(&self) -> impl IntoIterator<Item = (&'static str, bool)>;

    /// Checks the options, and records what all parameters share. Gives the formula for each one's new value.
    ///
    /// `steps` counts, for each parameter, the steps up to and including this one.
    fn prepare(&self, lr: Tensor, steps: Tensor) -> Result<impl Fn(&mut Update) -> Tensor>;
}

pub(super) fn check_not_negative<const N: usize>(options: [(&str, f64); N]) -> Result<()> {
    for (name, value) in options {
        require!(value >= 0.0 && value.is_finite(), Other, "`{name}` must be finite and not negative, but is {value}");
    }
    Ok(())
}

/// A running average that keeps `kept` of its old value.
pub(super) fn averaged(old: Tensor, new: &Tensor, kept: f64) -> Tensor {
    old * kept + new * (1.0 - kept)
}

/// Defines a public optimizer that follows a rule. Each option is given as its method, and what that does to the rule.
macro_rules! optimizer {
    (
        $(#[$doc:meta])*
        $name:ident: $rule:ty = $initial:expr;
        $($(#[$option_doc:meta])* fn $option:ident($($argument:ident),*) => $field:ident = $value:expr;)*
    ) => {
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $name {
            rule: $rule,
            state: super::state::State,
        }

        impl $name {
            /// An optimizer for `parameters`, with the learning rate `lr`. A bad option is an error from its step.
            #[track_caller]
            pub fn new(parameters: impl IntoIterator<Item = impl std::borrow::Borrow<crate::Var>>, lr: f64) -> Self {
                let rule = $initial;
                Self { state: super::state::State::new(&rule, parameters, lr), rule }
            }

            /// The learning rate, as it was last set or loaded.
            #[track_caller]
            pub fn lr(&self) -> Result<f64> {
                self.state.lr()
            }

            $(
                $(#[$option_doc])*
                #[must_use]
                pub fn $option(mut self, $($argument: f64),*) -> Self {
                    self.rule.$field = $value;
                    self
                }
            )*
        }

        impl crate::Module for $name {
            fn visit(&self, visitor: &mut crate::Visitor<'_>) {
                self.state.visit(&self.rule, visitor);
            }
        }

        impl super::Optimizer for $name {
            fn step(&self, grads: &crate::Grads) -> Result<()> {
                super::Step::take(self, grads)
            }

            fn set_lr(&self, lr: f64) {
                self.state.set_lr(lr);
            }

            fn join<'a>(&'a self, step: &mut super::Step<'a>) -> Result<()> {
                self.state.join(&self.rule, step)
            }
        }
    };
}
pub(super) use optimizer;
