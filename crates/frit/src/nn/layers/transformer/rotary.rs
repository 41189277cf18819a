//! Rotary position embedding.

use frit_ir::{DType, Dim, Result};

use crate::nn::layers::{Site, shape_of_floats};
use crate::ops::elementwise::widened;
use crate::record::{earliest_error, require};
use crate::{IntoDim, Layer, Module, Operand, Tensor};

/// Turns pairs of features through angles that grow with their position, so that the product of a query and a key
/// depends only on how far apart they are.
///
/// The input is `[.., length, features]`, as [`Attention`](crate::nn::Attention) takes it. As a [`Layer`] it counts
/// positions from 0. A feature is paired with the one half of `size` after it, as in Hugging Face's Llama.
///
/// ```
/// use frit::{nn, prelude::*};
///
/// let (rotary, keys) = (nn::RotaryEmbedding::new(16), Tensor::randn([1, 4, 10, 16]));
/// let later = rotary.apply(keys.narrow(2, 7, 3), Tensor::arange(3) + 7);
/// assert!(later.allclose(rotary.forward(&keys).narrow(2, 7, 3))?);
/// # frit::Result::Ok(())
/// ```
#[derive(Debug, Module)]
#[must_use]
pub struct RotaryEmbedding {
    #[module(skip)]
    size: Result<Dim>,
    #[module(skip)]
    base: f64,
    #[module(skip)]
    interleaved: bool,
    site: Site,
}

impl RotaryEmbedding {
    /// Turns the first `size` features, an even number, and leaves any others as they are.
    #[track_caller]
    pub fn new(size: impl IntoDim) -> Self {
        let even = |size: Dim| {
            require!(size > 0 && size % 2 == 0, Shape, "cannot make pairs of {size} features");
            Ok(size)
        };
        Site::make("RotaryEmbedding", |site| Self {
            size: size.dim().and_then(even),
            base: 10_000.0,
            interleaved: false,
            site,
        })
    }

    /// Pair `i` turns by `base ^ (-2 * i / size)` a position. The default is 10,000.
    pub fn base(self, base: f64) -> Self {
        Self { base, ..self }
    }

    /// Pairs each even feature with the next, as the RoFormer paper and GPT-J do.
    pub fn interleaved(self) -> Self {
        Self { interleaved: true, ..self }
    }

    /// Turns `x` by these positions, which broadcast to all its axes but the last.
    #[track_caller]
    pub fn apply(&self, x: impl Operand, positions: impl Operand) -> Tensor {
        self.site.record(|| self.turned(&x.tensor(), &positions.tensor()))
    }

    fn turned(&self, x: &Tensor, positions: &Tensor) -> Result<Tensor> {
        earliest_error([x, positions])?;
        let (size, shape, dtype) = (self.size.clone()?, shape_of_floats(x)?, x.dtype()?);
        let features = shape.last().copied().unwrap_or(Dim::ZERO);
        require!(features >= size, Shape, "the input {shape:?} must end in at least {size} features");
        require!(self.base > 0.0, Other, "the base must be above 0, not {}", self.base);
        positions.broadcast_to(&shape[..shape.len() - 1]).map(drop)?;

        let exponents = Tensor::arange(size / 2).to_dtype(DType::F64) * -2 / size;
        let speeds = exponents.full_like(self.base).pow(exponents).to_dtype(widened(dtype));
        let angles = positions.to_dtype(widened(dtype)).unsqueeze(-1) * speeds;
        let (sizes, pair) = if self.interleaved { ([size / 2, 2.into()], -1) } else { ([2.into(), size / 2], -2) };
        let signs = (Tensor::arange(2) * 2 - 1).unsqueeze(0).movedim(-1, pair);
        let pairs = x.narrow(-1, 0, size).unflatten(-1, sizes).to_dtype(widened(dtype));
        let turned = &pairs * angles.cos().unsqueeze(pair) + pairs.flip(pair) * (angles.sin().unsqueeze(pair) * signs);
        let turned = turned.flatten_axes(-2, -1).to_dtype(dtype);
        Ok(if features == size { turned } else { Tensor::cat([turned, x.narrow(-1, size, features - size)], -1) })
    }
}

impl Layer for RotaryEmbedding {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.site.record(|| self.turned(x, &Tensor::arange(x.size(-2))))
    }
}
