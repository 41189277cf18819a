//! Stochastic gradient descent.

use super::rule::{Rule, check_not_negative, optimizer};
use super::state::Update;
use crate::record::require;
use crate::{Result, Tensor};

optimizer! {
    /// Stochastic gradient descent, plain or with momentum.
    Sgd: Descent = Descent::default();

    /// How much of the last step's direction is kept. The default is 0.
    fn momentum(momentum) => momentum = momentum;

    /// How much of each gradient but the first is left out of the momentum. The default is 0.
    fn dampening(dampening) => dampening = dampening;

    /// Uses Nesterov's momentum, which needs a [`momentum`](Self::momentum) and no dampening.
    fn nesterov() => is_nesterov = true;

    /// Adds this multiple of each parameter to its gradient. The default is 0.
    fn weight_decay(weight_decay) => weight_decay = weight_decay;
}

#[derive(Debug, Default)]
struct Descent {
    momentum: f64,
    dampening: f64,
    is_nesterov: bool,
    weight_decay: f64,
}

impl Rule for Descent {
    fn buffers(&self) -> impl IntoIterator<Item = (&'static str, bool)> {
        [("momentum_buffer", self.momentum != 0.0)]
    }

    fn prepare(&self, lr: Tensor, steps: Tensor) -> Result<impl Fn(&mut Update) -> Tensor> {
        let &Self { momentum, dampening, is_nesterov, weight_decay } = self;
        check_not_negative([("momentum", momentum), ("weight_decay", weight_decay)])?;
        require!((0.0..=1.0).contains(&dampening), Other, "`dampening` must be from 0 to 1, but is {dampening}");
        let suits_nesterov = momentum > 0.0 && dampening == 0.0;
        require!(!is_nesterov || suits_nesterov, Other, "`nesterov` needs a `momentum`, and no `dampening`");
        // The first gradient enters whole.
        let shares = (dampening != 0.0).then(|| 1.0 - (steps - 1).minimum(1) * dampening);

        Ok(move |update: &mut Update| {
            let mut direction = update.penalized_gradient(weight_decay);
            if momentum != 0.0 {
                let push = shares.as_ref().map_or_else(|| direction.clone(), |shares| &direction * update.own(shares));
                let velocity = update.advance("momentum_buffer", |old| old * momentum + push);
                direction = if is_nesterov { direction + velocity * momentum } else { velocity };
            }
            &update.weight - direction * &lr
        })
    }
}
