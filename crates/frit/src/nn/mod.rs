//! Building blocks of neural networks: layers, losses and initial values.
//!
//! Layers have PyTorch's parameter names, shapes, defaults and initial distributions, so its state dicts load as they
//! are. They are ordinary tensor code, and a layer of your own is just as fast.
//!
//! ```
//! use frit::{nn, prelude::*};
//!
//! let model = nn::Sequential::new()
//!     .append(nn::Conv2d::new(1, 8, 3).padding(1))
//!     .append(nn::BatchNorm::new(8))
//!     .append(nn::Relu)
//!     .append(nn::MaxPool2d::new(2))
//!     .append(nn::Flatten)
//!     .append(nn::Linear::new(8 * 14 * 14, 10));
//! let loss = nn::cross_entropy(model.forward(&Tensor::randn([2, 1, 28, 28])), tensor![3, 7]);
//! assert_eq!(loss.backward()?.iter().count(), model.parameters().len());
//! # frit::Result::Ok(())
//! ```

mod attention;
mod convolution;
pub mod init;
mod interpolation;
mod layers;
mod loss;
mod pooling;
mod sizes;

pub use self::attention::Attention;
pub use self::convolution::Convolution;
pub use self::interpolation::Interpolation;
pub use self::layers::*;
pub use self::loss::*;
pub use self::pooling::Pooling;
pub use self::sizes::Sizes;
pub use crate::module::Mode;
