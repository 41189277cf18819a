//! Adam and AdamW, which differ only in their weight decay.

use super::rule::{Rule, averaged, check_not_negative, optimizer};
use super::state::Update;
use crate::record::require;
use crate::{Result, Tensor};

macro_rules! adam {
    ($($heading:tt)*) => {
        optimizer! {
            $($heading)*

            /// How much is kept at each step of the averages of the gradient and of its square. The defaults are 0.9
            /// and 0.999.
            fn betas(first, second) => betas = [first, second];

            /// What is added to the denominator. The default is 1e-8.
            fn eps(eps) => eps = eps;

            /// Divides by the greatest average of the square so far, rather than the latest.
            fn amsgrad() => is_amsgrad = true;
        }
    };
}

adam! {
    /// Adam: a running average of the gradient, over the root of a running average of its square.
    Adam: Moments = Moments::PLAIN;

    /// Adds this multiple of each parameter to its gradient. The default is 0.
    fn weight_decay(weight_decay) => weight_decay = weight_decay;
}

adam! {
    /// [`Adam`] with a weight decay that shrinks the parameters directly, rather than through their gradients.
    ///
    /// ```
    /// use frit::{optim::AdamW, prelude::*};
    ///
    /// let weight = Var::param(tensor![1.0, -1.0]);
    /// let optimizer = AdamW::new(weight.parameters(), 0.1).betas(0.9, 0.95).weight_decay(0.5);
    /// optimizer.step(&weight.get().sum(..).backward()?)?;
    /// assert!(weight.get().allclose(tensor![0.85, -1.05])?);
    /// # frit::Result::Ok(())
    /// ```
    AdamW: Moments = Moments { weight_decay: 0.01, is_decoupled: true, ..Moments::PLAIN };

    /// Each step takes this fraction of each parameter away, times the learning rate. The default is 0.01.
    fn weight_decay(weight_decay) => weight_decay = weight_decay;
}

#[derive(Debug)]
struct Moments {
    betas: [f64; 2],
    eps: f64,
    weight_decay: f64,
    is_decoupled: bool,
    is_amsgrad: bool,
}

impl Moments {
    const PLAIN: Self =
        Self { betas: [0.9, 0.999], eps: 1e-8, weight_decay: 0.0, is_decoupled: false, is_amsgrad: false };
}

impl Rule for Moments {
    fn buffers(&self) -> impl IntoIterator<Item = (&'static str, bool)> {
        [("exp_avg", true), ("exp_avg_sq", true), ("max_exp_avg_sq", self.is_amsgrad)]
    }

    fn prepare(&self, lr: Tensor, steps: Tensor) -> Result<impl Fn(&mut Update) -> Tensor> {
        let &Self { betas, eps, weight_decay, is_decoupled, is_amsgrad } = self;
        check_not_negative([("eps", eps), ("weight_decay", weight_decay)])?;
        let are_fractions = betas.iter().all(|beta| (0.0..1.0).contains(beta));
        require!(are_fractions, Other, "`betas` must be at least 0 and less than 1, but are {betas:?}");
        // One minus a power of beta, in a form that keeps its digits in `f32` when beta is near 1.
        let [first_bias, second_bias] = betas.map(|beta| -(&steps * beta.ln()).expm1());
        let (step_sizes, root_scales) = (&lr / first_bias, second_bias.rsqrt());
        let shrinkage = (is_decoupled && weight_decay != 0.0).then(|| 1.0 - lr * weight_decay);

        Ok(move |update: &mut Update| {
            let gradient = update.penalized_gradient(if is_decoupled { 0.0 } else { weight_decay });
            let mean = update.advance("exp_avg", |old| averaged(old, &gradient, betas[0]));
            let mut square = update.advance("exp_avg_sq", |old| averaged(old, &gradient.square(), betas[1]));
            if is_amsgrad {
                square = update.advance("max_exp_avg_sq", |old| old.maximum(&square));
            }
            let change = mean * update.own(&step_sizes) / (square.sqrt() * update.own(&root_scales) + eps);
            shrinkage.as_ref().map_or_else(|| update.weight.clone(), |shrinkage| &update.weight * shrinkage) - change
        })
    }
}
