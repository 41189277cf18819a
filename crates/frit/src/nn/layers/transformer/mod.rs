//! The parts of a transformer.

mod blocks;
mod mask;
mod multihead;
mod rotary;

pub use self::blocks::{TransformerDecoderLayer, TransformerEncoderLayer};
pub use self::mask::AttentionMask;
pub use self::multihead::MultiheadAttention;
pub use self::rotary::RotaryEmbedding;
