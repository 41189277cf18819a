//! RMSprop.

use super::rule::{Rule, averaged, check_not_negative, optimizer};
use super::state::Update;
use crate::record::require;
use crate::{Result, Tensor};

optimizer! {
    /// RMSprop: the gradient, over the root of a running average of its square.
    RmsProp: Scaling = Scaling { alpha: 0.99, eps: 1e-8, weight_decay: 0.0, momentum: 0.0, is_centered: false };

    /// How much of the running average is kept at each step. The default is 0.99.
    fn alpha(alpha) => alpha = alpha;

    /// What is added to the denominator. The default is 1e-8.
    fn eps(eps) => eps = eps;

    /// Adds this multiple of each parameter to its gradient. The default is 0.
    fn weight_decay(weight_decay) => weight_decay = weight_decay;

    /// How much of the last step's direction is kept. The default is 0.
    fn momentum(momentum) => momentum = momentum;

    /// Divides by the gradient's standard deviation, rather than its root mean square.
    fn centered() => is_centered = true;
}

#[derive(Debug)]
struct Scaling {
    alpha: f64,
    eps: f64,
    weight_decay: f64,
    momentum: f64,
    is_centered: bool,
}

impl Rule for Scaling {
    fn buffers(&self) -> impl IntoIterator<Item = (&'static str, bool)> {
        [("square_avg", true), ("grad_avg", self.is_centered), ("momentum_buffer", self.momentum != 0.0)]
    }

    fn prepare(&self, lr: Tensor, _steps: Tensor) -> Result<impl Fn(&mut Update) -> Tensor> {
        let &Self { alpha, eps, weight_decay, momentum, is_centered } = self;
        check_not_negative([("eps", eps), ("weight_decay", weight_decay), ("momentum", momentum)])?;
        require!((0.0..=1.0).contains(&alpha), Other, "`alpha` must be from 0 to 1, but is {alpha}");

        Ok(move |update: &mut Update| {
            let gradient = update.penalized_gradient(weight_decay);
            let mut square = update.advance("square_avg", |old| averaged(old, &gradient.square(), alpha));
            if is_centered {
                let mean = update.advance("grad_avg", |old| averaged(old, &gradient, alpha));
                // Rounding can take the variance of a steady gradient below zero.
                square = (square - mean.square()).maximum(0);
            }
            let mut direction = gradient / (square.sqrt() + eps);
            if momentum != 0.0 {
                direction = update.advance("momentum_buffer", |old| old * momentum + direction);
            }
            &update.weight - direction * &lr
        })
    }
}
