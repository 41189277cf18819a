//! Losses. Each is a function with PyTorch's defaults, and a builder with its options.

mod classes;
mod elements;

use frit_ir::Result;

pub use self::classes::{CrossEntropyLoss, NllLoss, cross_entropy, nll_loss};
pub use self::elements::{
    BceWithLogitsLoss, HuberLoss, KlDivLoss, L1Loss, MseLoss, binary_cross_entropy_with_logits, huber_loss, kl_div,
    l1_loss, mse_loss,
};
use crate::Tensor;

/// How the losses of the elements become the result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// Their mean, which is NaN if there are none.
    #[default]
    Mean,
    /// Their sum.
    Sum,
    /// Their sum over the size of the first axis. This is the one that makes [`KlDivLoss`] a divergence.
    BatchMean,
    /// They are the result.
    None,
}

impl Reduction {
    fn of(self, losses: Tensor) -> Result<Tensor> {
        Ok(match self {
            Self::Mean => losses.mean(..),
            Self::BatchMean if losses.rank()? > 0 => losses.sum(..) / losses.size(0),
            Self::Sum | Self::BatchMean => losses.sum(..),
            Self::None => losses,
        })
    }
}

/// What every loss has: a function with the defaults, and a builder whose `loss` method does the work.
macro_rules! loss {
    ($(#[$doc:meta])* $function:ident($input:ident, $target:ident) for $builder:ident) => {
        $(#[$doc])*
        ///
        #[doc = concat!("[`", stringify!($builder), "`] has the options.")]
        #[track_caller]
        pub fn $function($input: impl Operand, $target: impl Operand) -> Tensor {
            $builder::new().apply($input, $target)
        }

        impl $builder {
            /// The loss with PyTorch's defaults.
            pub fn new() -> Self {
                Self::default()
            }

            /// What to give in place of the mean.
            pub fn reduction(mut self, reduction: Reduction) -> Self {
                self.reduction = reduction;
                self
            }

            /// The loss. Halves are computed in `f32`, and the result is rounded once.
            #[track_caller]
            pub fn apply(&self, $input: impl Operand, $target: impl Operand) -> Tensor {
                record(stringify!($function), || {
                    let (input, target) = ($input.tensor(), $target.tensor());
                    let dtype = values([&input, &target])?[0].dtype();
                    crate::record::check_float(dtype)?;
                    let dtype = Argument::common_dtype(&[&input, &target].map(|it| Argument::Tensor(it.clone())))?;
                    Ok(self.loss(&input.to_dtype(widened(dtype)), &target)?.to_dtype(dtype))
                })
            }
        }
    };
}
use loss;
