//! Building blocks of neural networks.

mod attention;
mod interpolation;
mod pooling;
pub(crate) mod sizes;

pub use self::attention::Attention;
pub use self::interpolation::Interpolation;
pub use self::pooling::Pooling;
pub use self::sizes::Sizes;
