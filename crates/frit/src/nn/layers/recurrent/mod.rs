//! Recurrent layers: what one step computes. The stack runs the steps.

mod stack;

use self::stack::{Cell, Stack};
use super::Site;
use crate::nn::Dropout;
use crate::{IntoDim, Layer, Module, Tensor};

/// Long short-term memory.
///
/// The input is `[length, batch, features]` unless it is [`batch_first`](Self::batch_first), or `[length, features]`.
/// As a [`Layer`] it starts from zeros, and gives the last layer's hidden state at every step.
///
/// ```
/// use frit::{nn, prelude::*};
///
/// let lstm = nn::Lstm::new(8, 32).num_layers(2).batch_first();
/// let (outputs, (hidden, cell)) = lstm.forward_with_state(&Tensor::randn([4, 10, 8]), None);
/// assert_eq!((outputs.shape()?, hidden.shape()?), (vec![4, 10, 32], vec![2, 4, 32]));
///
/// let (next, _) = lstm.forward_with_state(&Tensor::randn([4, 1, 8]), Some((&hidden, &cell)));
/// assert_eq!(next.shape()?, [4, 1, 32]);
/// # frit::Result::Ok(())
/// ```
#[derive(Debug, Module)]
#[must_use]
pub struct Lstm {
    #[module(flatten)]
    stack: Stack<2>,
}

impl Lstm {
    const CELL: Cell<2> = Cell {
        gates: 4,
        step: |from_input, from_hidden, [_, cell]| {
            let [input, forget, candidate, output] = gates(&(from_input + from_hidden));
            let cell = forget.sigmoid() * cell + input.sigmoid() * candidate.tanh();
            [output.sigmoid() * cell.tanh(), cell]
        },
    };

    /// The outputs, and the last hidden and cell states, from the first ones or from zeros.
    ///
    /// A state is `[layers * directions, batch, hidden_size]`, with a batch axis if the input has one.
    #[track_caller]
    pub fn forward_with_state(&self, x: &Tensor, state: Option<(&Tensor, &Tensor)>) -> (Tensor, (Tensor, Tensor)) {
        let (outputs, state) = self.stack.run(x, state.map(Into::into));
        (outputs, state.into())
    }
}

/// Gated recurrent units. The shapes are those of an [`Lstm`], with one state in place of two.
#[derive(Debug, Module)]
#[must_use]
pub struct Gru {
    #[module(flatten)]
    stack: Stack<1>,
}

impl Gru {
    const CELL: Cell<1> = Cell {
        gates: 3,
        step: |from_input, from_hidden, [hidden]| {
            let (from_input, from_hidden) = (gates::<3>(from_input), gates::<3>(from_hidden));
            let [reset, update] = [0, 1].map(|gate| (&from_input[gate] + &from_hidden[gate]).sigmoid());
            let candidate = (&from_input[2] + reset * &from_hidden[2]).tanh();
            [(hidden - &candidate) * update + candidate]
        },
    };

    /// The outputs and the last state, from the first one or from zeros.
    ///
    /// A state is `[layers * directions, batch, hidden_size]`, with a batch axis if the input has one.
    #[track_caller]
    pub fn forward_with_state(&self, x: &Tensor, state: Option<&Tensor>) -> (Tensor, Tensor) {
        let (outputs, [state]) = self.stack.run(x, state.map(|state| [state]));
        (outputs, state)
    }
}

fn gates<const N: usize>(all: &Tensor) -> [Tensor; N] {
    let size = all.size(-1) / N;
    std::array::from_fn(|gate| all.narrow(-1, size * gate, size))
}

macro_rules! options {
    ($($name:ident)*) => {$(
        impl $name {
            /// One layer in one direction, with biases. Its parameters are uniform within one over the root of
            /// `hidden_size`, and [`named_parameters`](Module::named_parameters) gives them under PyTorch's names, such
            /// as `weight_ih_l0`.
            #[track_caller]
            pub fn new(input_size: impl IntoDim, hidden_size: impl IntoDim) -> Self {
                Site::make(stringify!($name), |site| Self {
                    stack: Stack::new(site, Self::CELL, input_size, hidden_size),
                })
            }

            /// Feeds the outputs of each of this many layers to the next, and draws the parameters afresh.
            #[track_caller]
            pub fn num_layers(mut self, count: usize) -> Self {
                self.stack.redraw(|plan| plan.layers = count);
                self
            }

            /// Also runs each layer from the end to the start, which doubles the features of its outputs, and draws the
            /// parameters afresh.
            #[track_caller]
            pub fn bidirectional(mut self) -> Self {
                self.stack.redraw(|plan| plan.directions = 2);
                self
            }

            /// Leaves out the biases, and draws the weights afresh.
            #[track_caller]
            pub fn no_bias(mut self) -> Self {
                self.stack.redraw(|plan| plan.has_bias = false);
                self
            }

            /// Takes and gives `[batch, length, features]`. The states keep their shape.
            pub fn batch_first(mut self) -> Self {
                self.stack.batch_first = true;
                self
            }

            /// In training mode, drops the outputs of every layer but the last with this probability.
            pub fn dropout(mut self, probability: f64) -> Self {
                self.stack.dropout = Dropout::new(probability);
                self
            }
        }

        impl Layer for $name {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Tensor {
                self.stack.run(x, None).0
            }
        }
    )*};
}

options!(Lstm Gru);
