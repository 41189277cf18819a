//! Building blocks of neural networks.

mod attention;
pub(crate) mod sizes;

pub use self::attention::Attention;
pub use self::sizes::Sizes;
