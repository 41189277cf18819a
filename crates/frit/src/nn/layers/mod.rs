//! The layers, a family to a file.

mod convolution;
mod dropout;
mod embedding;
mod linear;
mod norm;
mod pooling;
mod recurrent;
mod sequential;
mod site;
mod transformer;

use frit_ir::{Result, Shape};

pub use self::convolution::{Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d};
pub use self::dropout::{Dropout, dropout};
pub use self::embedding::Embedding;
pub use self::linear::{Linear, linear};
pub use self::norm::{BatchNorm, GroupNorm, LayerNorm, RmsNorm, layer_norm, rms_norm};
pub use self::pooling::*;
pub use self::recurrent::{Gru, Lstm};
pub use self::sequential::{Flatten, Gelu, Identity, Relu, Sequential, Sigmoid, Silu, Tanh};
use self::site::Site;
pub use self::transformer::{
    AttentionMask, MultiheadAttention, RotaryEmbedding, TransformerDecoderLayer, TransformerEncoderLayer,
};
use crate::record::check_float;
use crate::{Dim, IntoDim, Tensor};

/// A size that a constructor was given. If it is a bad one, the parameters that are made from it are failed tensors.
fn size(given: impl IntoDim) -> Dim {
    Dim::new(given.dim())
}

/// The shape of an input that must hold floats.
fn shape_of_floats(x: &Tensor) -> Result<&Shape> {
    let dtype = x.dtype()?;
    check_float(dtype)?;
    Ok(x.value()?.shape())
}
