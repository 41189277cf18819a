//! Building blocks of neural networks.

mod attention;
mod convolution;
pub(crate) mod sizes;

pub use self::attention::Attention;
pub use self::convolution::Convolution;
pub use self::sizes::Sizes;
