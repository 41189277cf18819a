//! How far a tensor is along the road of attention that is written out.

use std::sync::Arc;

use frit::Tensor;

pub enum Stage {
    /// This tensor times a number, as queries and keys may be.
    Scaled(Tensor, f64),
    Scores(Scores),
    /// The softmax of scores.
    Weights(Scores),
    /// Whether each element of the value with this stage is NaN.
    IsNan(Arc<Stage>),
}

#[derive(Clone)]
pub struct Scores {
    pub query: Tensor,
    pub transposed_key: Tensor,
    pub scale: f64,
    /// What is added to them after the scale.
    pub mask: Option<Tensor>,
    /// The queries whose weights are replaced by zeros.
    pub blind: Option<Tensor>,
}
