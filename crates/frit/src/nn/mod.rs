//! Building blocks of neural networks.

mod attention;

pub use self::attention::Attention;
