//! Building blocks of neural networks.

mod attention;
mod convolution;
mod interpolation;
mod pooling;
mod sizes;

pub use self::attention::Attention;
pub(crate) use self::attention::attention_in_full;
pub use self::convolution::Convolution;
pub use self::interpolation::Interpolation;
pub use self::pooling::Pooling;
pub use self::sizes::Sizes;
