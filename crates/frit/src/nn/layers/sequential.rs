//! A chain of layers, and the layers without parameters that go in one.

use std::fmt;

use crate::record::{record, require};
use crate::{Layer, Module, Tensor, Visitor};

/// Layers that run one after another. As in PyTorch they are named `0`, `1` and so on, counting those that have no
/// parameters.
///
/// ```
/// use frit::{nn, prelude::*};
///
/// let model = nn::Sequential::new()
///     .append(nn::Linear::new(4, 16))
///     .append(nn::Relu)
///     .append(nn::Linear::new(16, 3))
///     .append_fn(|x| x.log_softmax(-1));
/// assert_eq!(model.forward(&Tensor::ones([5, 4])).shape()?, [5, 3]);
/// assert_eq!(model.named_parameters()[2].0, "2.weight");
/// # frit::Result::Ok(())
/// ```
#[derive(Default, Module)]
#[must_use]
pub struct Sequential {
    #[module(flatten)]
    children: Vec<Box<dyn Layer>>,
}

impl Sequential {
    /// A chain of no layers, which gives back its input.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a layer at the end. To keep hold of it, pass an `Arc`.
    pub fn append(mut self, layer: impl Layer + 'static) -> Self {
        self.children.push(Box::new(layer));
        self
    }

    /// Adds a function at the end, such as `Tensor::mish`. A `Var` that it captures is not among the parameters.
    pub fn append_fn(self, function: impl Fn(&Tensor) -> Tensor + Send + Sync + 'static) -> Self {
        self.append(Function(function))
    }

    /// The layers in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &dyn Layer> + DoubleEndedIterator {
        self.children.iter().map(|child| &**child)
    }
}

impl Layer for Sequential {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        let mut x = x.clone();
        for child in &self.children {
            x = child.forward(&x);
        }
        x
    }
}

impl<L: Layer + 'static> FromIterator<L> for Sequential {
    fn from_iter<I: IntoIterator<Item = L>>(layers: I) -> Self {
        layers.into_iter().fold(Self::new(), Self::append)
    }
}

impl fmt::Debug for Sequential {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Sequential").field("layers", &self.children.len()).finish()
    }
}

struct Function<F>(F);

impl<F: Send + Sync> Module for Function<F> {
    fn visit(&self, _: &mut Visitor<'_>) {}
}

impl<F: Fn(&Tensor) -> Tensor + Send + Sync> Layer for Function<F> {
    fn forward(&self, x: &Tensor) -> Tensor {
        self.0(x)
    }
}

macro_rules! stateless {
    ($($(#[$doc:meta])* $name:ident |$x:ident| $result:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Default, Module)]
        pub struct $name;

        impl Layer for $name {
            #[track_caller]
            fn forward(&self, $x: &Tensor) -> Tensor {
                record(stringify!($name), || Ok($result))
            }
        }
    )*};
}

stateless! {
    /// Gives back its input.
    Identity |x| x.clone();
    /// [`Tensor::relu`] as a layer.
    Relu |x| x.relu();
    /// [`Tensor::gelu`] as a layer.
    Gelu |x| x.gelu();
    /// [`Tensor::silu`] as a layer.
    Silu |x| x.silu();
    /// [`Tensor::sigmoid`] as a layer.
    Sigmoid |x| x.sigmoid();
    /// [`Tensor::tanh`] as a layer.
    Tanh |x| x.tanh();
    /// Merges all the axes after the first.
    Flatten |x| {
        let shape = x.value()?.shape();
        require!(shape.len() >= 2, Shape, "the input {shape:?} needs an axis after the batch");
        x.flatten_axes(1, -1)
    };
}
