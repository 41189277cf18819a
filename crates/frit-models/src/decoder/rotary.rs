//! Rotary position embedding: pairs of features turn by an angle that grows with the position.

use frit::prelude::*;

use super::{Config, last};

#[derive(Clone, Module)]
pub(super) struct Rotary {
    /// The angle by which each pair turns from one position to the next.
    #[module(transient)]
    frequencies: Var,
    #[module(skip)]
    magnitude: f32,
}

impl Rotary {
    pub fn new(config: &Config) -> Self {
        let frequencies = Tensor::from_vec(config.rotary.frequencies(config.head_size), [config.head_size / 2]);
        Self { frequencies: Var::new(frequencies), magnitude: config.rotary.magnitude }
    }

    pub fn at(&self, start: Dim, length: Dim) -> Rotation {
        let positions = (Tensor::arange(length) + start).to_dtype(DType::F32);
        let angles = positions.reshape([-1, 1, 1]) * &self.frequencies;
        let signs = Tensor::from_vec(vec![-self.magnitude, self.magnitude], [2, 1]);
        Rotation { cos: angles.cos() * self.magnitude, signed_sin: angles.sin() * signs }
    }
}

/// The turn for each of a run of positions.
pub(super) struct Rotation {
    cos: Tensor,
    /// Negated for the first feature of each pair.
    signed_sin: Tensor,
}

impl Rotation {
    /// Turns `[batch, heads, length, size]`, which ends where the run does. Feature `i` is paired with feature
    /// `i + size / 2`.
    pub fn apply(&self, x: &Tensor) -> Tensor {
        let (batch, heads, length) = (x.size(0), x.size(1), x.size(2));
        let pairs = x.reshape((batch, heads, length, 2, -1));
        let turned = &pairs * last(&self.cos, 0, length) + pairs.flip(3) * last(&self.signed_sin, 0, length);
        turned.reshape((batch, heads, length, -1))
    }
}
