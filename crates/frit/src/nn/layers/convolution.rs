//! Convolutions that own their weights.

use frit_ir::dim::element_count;
use frit_ir::{Dim, PerAxis, Result, Shape};

use super::{Site, size};
use crate::nn::init::within_fan;
use crate::nn::{Convolution, Sizes};
use crate::record::{check_shape, named, require};
use crate::{IntoDim, Layer, Module, Tensor, Var};

/// What the shapes of the parameters follow from.
#[derive(Debug)]
struct Filters {
    inputs: Dim,
    outputs: Dim,
    taps: PerAxis<i64>,
    transposed: bool,
}

impl Filters {
    fn weight_shape(&self, groups: Dim) -> Result<Shape> {
        let Self { inputs, outputs, .. } = *self;
        require!(groups > 0, Shape, "there must be at least 1 group, not {groups}");
        for count in [inputs, outputs] {
            require!(count % groups == 0, Shape, "{count} channels do not divide into {groups} groups");
        }
        let channels = if self.transposed { [inputs, outputs / groups] } else { [outputs, inputs / groups] };
        Ok(channels.into_iter().chain(self.taps.iter().map(|&taps| Dim::new(taps))).collect())
    }

    /// A weight and a bias.
    fn draw(filters: &Result<Self>, groups: impl IntoDim) -> [Var; 2] {
        let drawn = filters.as_ref().map_err(Clone::clone).and_then(|filters| {
            let shape = filters.weight_shape(groups.dim()?)?;
            check_shape(&shape)?;
            let fan = size(element_count(&shape[1..]));
            Ok([within_fan(&shape[..], fan), within_fan([filters.outputs], fan)])
        });
        drawn.unwrap_or_else(|error| [error.clone(), error].map(|error| Tensor(Err(error)))).map(Var::param)
    }
}

macro_rules! layers {
    ($($(#[$doc:meta])* $name:ident: $axes:literal, transposed: $transposed:tt;)*) => {$(
        $(#[$doc])*
        ///
        /// The batch axis is optional. [`Convolution`] does the work.
        #[derive(Debug, Module)]
        #[must_use]
        pub struct $name {
            /// `[out_channels, in_channels / groups, taps..]`, with the two kinds of channel swapped if it is
            /// transposed.
            pub weight: Var,
            /// `[out_channels]`.
            pub bias: Option<Var>,
            #[module(skip)]
            filters: Result<Filters>,
            #[module(skip)]
            options: Convolution,
            site: Site,
        }

        impl $name {
            /// A layer with a bias, a stride of 1 and no padding.
            #[track_caller]
            pub fn new(in_channels: impl IntoDim, out_channels: impl IntoDim, kernel_size: impl Sizes) -> Self {
                Site::make(stringify!($name), |site| {
                    let filters = kernel_size.given().resolve("kernel size", $axes, 1).and_then(|taps| {
                        let (inputs, outputs) = (in_channels.dim()?, out_channels.dim()?);
                        Ok(Filters { inputs, outputs, taps, transposed: $transposed })
                    });
                    let [weight, bias] = Filters::draw(&filters, 1);
                    let options = if $transposed { Convolution::new().transposed() } else { Convolution::new() };
                    Self { weight, bias: Some(bias), filters, options, site }
                })
            }

            /// The distance between windows.
            pub fn stride(self, stride: impl Sizes) -> Self {
                Self { options: self.options.stride(stride), ..self }
            }

            /// The zeros added to both ends of each axis. A transposed convolution crops its output by as much.
            pub fn padding(self, padding: impl Sizes) -> Self {
                Self { options: self.options.padding(padding), ..self }
            }

            /// The distance between the taps of the kernel.
            pub fn dilation(self, dilation: impl Sizes) -> Self {
                Self { options: self.options.dilation(dilation), ..self }
            }

            /// Connects each of this many groups of channels only to its own, and draws the parameters afresh.
            #[track_caller]
            pub fn groups(self, groups: impl IntoDim) -> Self {
                named(stringify!($name), || {
                    let [weight, bias] = Filters::draw(&self.filters, groups);
                    Self { weight, bias: self.bias.and(Some(bias)), options: self.options.groups(groups), ..self }
                })
            }

            /// Leaves out the bias.
            pub fn no_bias(self) -> Self {
                Self { bias: None, ..self }
            }

            layers!(@own $transposed);
        }

        impl Layer for $name {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Tensor {
                self.site.record(|| {
                    Ok(self.bias.iter().fold(self.options.clone(), Convolution::bias).apply(x, &self.weight))
                })
            }
        }
    )*};
    (@own false) => {
        /// Pads so that the output is as large as the input. The stride must be 1.
        pub fn padding_same(self) -> Self {
            Self { options: self.options.padding_same(), ..self }
        }
    };
    (@own true) => {
        /// Lengthens the output at the end of each axis. It must be less than the stride or the dilation.
        pub fn output_padding(self, output_padding: impl Sizes) -> Self {
            Self { options: self.options.output_padding(output_padding), ..self }
        }
    };
}

layers! {
    /// A convolution of `[batch, channels, length]`.
    Conv1d: 1, transposed: false;
    /// A convolution of `[batch, channels, height, width]`.
    ///
    /// ```
    /// use frit::{nn, prelude::*};
    ///
    /// let layer = nn::Conv2d::new(3, 64, 7).stride(2).padding(3).no_bias();
    /// assert_eq!(layer.forward(&Tensor::ones([8, 3, 224, 224])).shape()?, [8, 64, 112, 112]);
    /// # frit::Result::Ok(())
    /// ```
    Conv2d: 2, transposed: false;
    /// A convolution of `[batch, channels, depth, height, width]`.
    Conv3d: 3, transposed: false;
    /// The transpose of a [`Conv1d`], in which a stride enlarges the input.
    ConvTranspose1d: 1, transposed: true;
    /// The transpose of a [`Conv2d`], in which a stride enlarges the input.
    ConvTranspose2d: 2, transposed: true;
    /// The transpose of a [`Conv3d`], in which a stride enlarges the input.
    ConvTranspose3d: 3, transposed: true;
}
