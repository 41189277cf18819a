//! The layers of the original transformer.

use std::fmt;

use super::{AttentionMask, MultiheadAttention};
use crate::nn::layers::Site;
use crate::nn::{Dropout, LayerNorm, Linear};
use crate::record::named;
use crate::{IntoDim, Layer, Module, Tensor};

/// PyTorch's default for both layers.
const DROPOUT: f64 = 0.1;

/// Self-attention and a feed-forward network, each with a residual connection and a [`LayerNorm`].
///
/// Inputs are `[length, batch, features]` unless it is [`batch_first`](Self::batch_first), or `[length, features]`.
///
/// ```
/// use frit::{nn, prelude::*};
///
/// let block = nn::TransformerEncoderLayer::new(64, 4).dim_feedforward(256).activation(Tensor::gelu);
/// let block = block.norm_first().batch_first().dropout(0.0);
/// let y = block.forward_masked(&Tensor::randn([2, 10, 64]), &nn::AttentionMask::new().causal());
/// assert_eq!(y.shape()?, [2, 10, 64]);
/// # frit::Result::Ok(())
/// ```
#[derive(Debug, Module)]
#[must_use]
pub struct TransformerEncoderLayer {
    /// The attention of the input to itself.
    pub self_attn: MultiheadAttention,
    /// The first layer of the feed-forward network.
    pub linear1: Linear,
    /// The second layer of the feed-forward network.
    pub linear2: Linear,
    /// The norm that goes with the attention.
    pub norm1: LayerNorm,
    /// The norm that goes with the feed-forward network.
    pub norm2: LayerNorm,
    wiring: Wiring,
    site: Site,
}

impl TransformerEncoderLayer {
    /// A layer with 2048 hidden features, `relu`, dropout of 0.1, and each norm after its residual connection.
    #[track_caller]
    pub fn new(d_model: impl IntoDim, nhead: impl IntoDim) -> Self {
        Site::make("TransformerEncoderLayer", |site| Self {
            self_attn: MultiheadAttention::new(d_model, nhead).dropout(DROPOUT),
            linear1: Linear::new(d_model, 2048),
            linear2: Linear::new(2048, d_model),
            norm1: LayerNorm::new(d_model),
            norm2: LayerNorm::new(d_model),
            wiring: Wiring::default(),
            site,
        })
    }

    /// As [`forward`](Layer::forward), with some keys hidden.
    #[track_caller]
    pub fn forward_masked(&self, x: &Tensor, mask: &AttentionMask) -> Tensor {
        self.site.record(|| {
            let x = self.wiring.residual(x, &self.norm1, |x| self.self_attn.attend(x, x, x, mask));
            Ok(self.wiring.feed_forward(&x, &self.norm2, [&self.linear1, &self.linear2]))
        })
    }
}

impl Layer for TransformerEncoderLayer {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.forward_masked(x, &AttentionMask::new())
    }
}

/// A [`TransformerEncoderLayer`] that also attends to the output of an encoder, its *memory*.
#[derive(Debug, Module)]
#[must_use]
pub struct TransformerDecoderLayer {
    /// The attention of the input to itself.
    pub self_attn: MultiheadAttention,
    /// The attention of the input to the memory.
    pub multihead_attn: MultiheadAttention,
    /// The first layer of the feed-forward network.
    pub linear1: Linear,
    /// The second layer of the feed-forward network.
    pub linear2: Linear,
    /// The norm that goes with the attention to the input.
    pub norm1: LayerNorm,
    /// The norm that goes with the attention to the memory.
    pub norm2: LayerNorm,
    /// The norm that goes with the feed-forward network.
    pub norm3: LayerNorm,
    wiring: Wiring,
    site: Site,
}

impl TransformerDecoderLayer {
    /// A layer with 2048 hidden features, `relu`, dropout of 0.1, and each norm after its residual connection.
    #[track_caller]
    pub fn new(d_model: impl IntoDim, nhead: impl IntoDim) -> Self {
        Site::make("TransformerDecoderLayer", |site| {
            let TransformerEncoderLayer { self_attn, linear1, linear2, norm1, norm2, wiring, .. } =
                TransformerEncoderLayer::new(d_model, nhead);
            let multihead_attn = MultiheadAttention::new(d_model, nhead).dropout(DROPOUT);
            let norm3 = LayerNorm::new(d_model);
            Self { self_attn, multihead_attn, linear1, linear2, norm1, norm2, norm3, wiring, site }
        })
    }

    /// The output with no key hidden. As in PyTorch, it is not causal unless a mask says so.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, memory: &Tensor) -> Tensor {
        self.forward_masked(x, memory, &AttentionMask::new(), &AttentionMask::new())
    }

    /// The output with some keys of the input and of the memory hidden.
    #[track_caller]
    pub fn forward_masked(
        &self,
        x: &Tensor,
        memory: &Tensor,
        mask: &AttentionMask,
        memory_mask: &AttentionMask,
    ) -> Tensor {
        self.site.record(|| {
            let x = self.wiring.residual(x, &self.norm1, |x| self.self_attn.attend(x, x, x, mask));
            let x =
                self.wiring.residual(&x, &self.norm2, |x| self.multihead_attn.attend(x, memory, memory, memory_mask));
            Ok(self.wiring.feed_forward(&x, &self.norm3, [&self.linear1, &self.linear2]))
        })
    }
}

macro_rules! options {
    ($name:ident, attention: $($attention:ident)*, norms: $($norm:ident)*) => {
        impl $name {
            /// The number of hidden features in the feed-forward network, whose parameters are drawn afresh.
            #[track_caller]
            pub fn dim_feedforward(mut self, hidden: impl IntoDim) -> Self {
                named(stringify!($name), || {
                    let features = self.linear1.weight.get().size(1);
                    for (old, new) in [
                        (&mut self.linear1, Linear::new(features, hidden)),
                        (&mut self.linear2, Linear::new(hidden, features)),
                    ] {
                        *old = if old.bias.is_some() { new } else { new.no_bias() };
                    }
                });
                self
            }

            /// The probability of every dropout, that of the attention weights too. Attention is faster with 0.
            pub fn dropout(mut self, probability: f64) -> Self {
                self.wiring.dropout = Dropout::new(probability);
                Self { $($attention: self.$attention.dropout(probability),)* ..self }
            }

            /// The activation of the feed-forward network, such as `Tensor::gelu`.
            pub fn activation(mut self, activation: impl Fn(&Tensor) -> Tensor + Send + Sync + 'static) -> Self {
                self.wiring.activation = Box::new(activation);
                self
            }

            /// What the norms add to the variance, in place of 1e-5.
            pub fn layer_norm_eps(self, eps: f64) -> Self {
                Self { $($norm: self.$norm.eps(eps),)* ..self }
            }

            /// Takes and gives `[batch, length, features]`.
            pub fn batch_first(self) -> Self {
                Self { $($attention: self.$attention.batch_first(),)* ..self }
            }

            /// Normalizes the input of each branch, and not the sum after it.
            pub fn norm_first(mut self) -> Self {
                self.wiring.norm_first = true;
                self
            }

            /// Leaves out every bias.
            pub fn no_bias(self) -> Self {
                Self {
                    $($attention: self.$attention.no_bias(),)*
                    linear1: self.linear1.no_bias(),
                    linear2: self.linear2.no_bias(),
                    $($norm: self.$norm.no_bias(),)*
                    ..self
                }
            }
        }
    };
}

options!(TransformerEncoderLayer, attention: self_attn, norms: norm1 norm2);
options!(TransformerDecoderLayer, attention: self_attn multihead_attn, norms: norm1 norm2 norm3);

/// All that lies between the parts that have parameters.
#[derive(Module)]
struct Wiring {
    dropout: Dropout,
    #[module(skip)]
    activation: Box<dyn Fn(&Tensor) -> Tensor + Send + Sync>,
    #[module(skip)]
    norm_first: bool,
}

impl Default for Wiring {
    fn default() -> Self {
        Self { dropout: Dropout::new(DROPOUT), activation: Box::new(Tensor::relu), norm_first: false }
    }
}

impl Wiring {
    fn residual(&self, x: &Tensor, norm: &LayerNorm, branch: impl FnOnce(&Tensor) -> Tensor) -> Tensor {
        if self.norm_first {
            x + self.dropout.forward(&branch(&norm.forward(x)))
        } else {
            norm.forward(&(x + self.dropout.forward(&branch(x))))
        }
    }

    fn feed_forward(&self, x: &Tensor, norm: &LayerNorm, [first, second]: [&Linear; 2]) -> Tensor {
        self.residual(x, norm, |x| second.forward(&self.dropout.forward(&(self.activation)(&first.forward(x)))))
    }
}

impl fmt::Debug for Wiring {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Wiring");
        fields.field("dropout", &self.dropout).field("norm_first", &self.norm_first).finish_non_exhaustive()
    }
}
