//! Pooling as layers.

use frit_ir::{PerAxis, Result};

use super::Site;
use crate::nn::{Pooling, Sizes};
use crate::{Layer, Module, Tensor};

macro_rules! windowed {
    ($reduce:ident $what:literal: $($name:ident $axes:literal),*) => {$(
        #[doc = concat!("The ", $what, " of each window over the last ", $axes, " of the axes.")]
        ///
        /// [`Pooling`] does the work.
        #[derive(Debug, Module)]
        #[must_use]
        pub struct $name {
            #[module(skip)]
            options: Result<Pooling>,
            site: Site,
        }

        impl $name {
            /// Windows of this size, which do not overlap.
            #[track_caller]
            pub fn new(kernel_size: impl Sizes) -> Self {
                Site::make(stringify!($name), |site| {
                    let window = kernel_size.given().resolve("kernel size", $axes, 1);
                    Self { options: window.map(|window| Pooling::new(&window[..])), site }
                })
            }

            /// The distance between windows.
            pub fn stride(self, stride: impl Sizes) -> Self {
                Self { options: self.options.map(|options| options.stride(stride)), ..self }
            }

            /// How far windows may reach past each end: at most half of one.
            pub fn padding(self, padding: impl Sizes) -> Self {
                Self { options: self.options.map(|options| options.padding(padding)), ..self }
            }

            /// Keeps a last window that overhangs the end, and its padding.
            pub fn ceil_mode(self) -> Self {
                Self { options: self.options.map(Pooling::ceil_mode), ..self }
            }

            windowed!($reduce);
        }

        impl Layer for $name {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Tensor {
                self.site.record(|| Ok(self.options.clone()?.$reduce(x)))
            }
        }
    )*};
    (max) => {
        /// The distance between the elements of a window.
        pub fn dilation(self, dilation: impl Sizes) -> Self {
            Self { options: self.options.map(|options| options.dilation(dilation)), ..self }
        }
    };
    (average) => {
        /// Whether a mean counts the padding as zeros, as it does unless this says otherwise.
        pub fn count_include_pad(self, count_include_pad: bool) -> Self {
            Self { options: self.options.map(|options| options.count_include_pad(count_include_pad)), ..self }
        }
    };
}

windowed!(max "greatest": MaxPool1d 1, MaxPool2d 2, MaxPool3d 3);
windowed!(average "mean": AvgPool1d 1, AvgPool2d 2, AvgPool3d 3);

macro_rules! adaptive {
    ($($name:ident $method:ident $axes:literal;)*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($method), "`] as a layer.")]
        #[derive(Debug, Module)]
        #[must_use]
        pub struct $name {
            #[module(skip)]
            sizes: Result<PerAxis<i64>>,
            site: Site,
        }

        impl $name {
            /// Pools down to this size.
            #[track_caller]
            pub fn new(output_size: impl Sizes) -> Self {
                let sizes = output_size.given();
                Site::make(stringify!($name), |site| Self { sizes: sizes.resolve("output size", $axes, 0), site })
            }
        }

        impl Layer for $name {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Tensor {
                self.site.record(|| Ok(x.$method(&self.sizes.clone()?[..])))
            }
        }
    )*};
}

adaptive! {
    AdaptiveAvgPool1d adaptive_avg_pool1d 1;
    AdaptiveAvgPool2d adaptive_avg_pool2d 2;
    AdaptiveAvgPool3d adaptive_avg_pool3d 3;
}
