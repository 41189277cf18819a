//! Scaled dot-product attention.

use frit_ir::dim::element_count;
use frit_ir::graph::{self, Op};
use frit_ir::{DType, Dim, Result, Shape};
use smallvec::smallvec;

use crate::arguments::Argument;
use crate::node::{Content, Input, Type};
use crate::ops::attention::{additive, attention_in_full};
use crate::ops::elementwise::widened;
use crate::record::{earliest_error, named, node_of, record, require, values};
use crate::{Operand, Tensor};

/// The tuned kernels keep hundreds of rows of a head in scratch memory, so wider ones go through the matrix of scores.
const WIDEST_TILED_HEAD: i64 = 1 << 13;

/// `softmax(scale * query * key' + mask) * value`, computed a tile at a time with no matrix of all the scores.
///
/// The tensors are `[batch, heads, length, size]`, with any number of batch axes, and of any floats, though `f64` does
/// make that matrix. Keys and values may have fewer heads than queries, each shared by a group of neighbours. A query
/// that sees no key gives zeros.
///
/// ```
/// use frit::{nn, prelude::*};
///
/// let (query, key) = (Tensor::randn([1, 6, 5, 16]), Tensor::randn([1, 2, 5, 16]));
/// let output = nn::Attention::new().causal().apply(&query, &key, &key);
/// assert_eq!(output.shape()?, [1, 6, 5, 16]);
/// # frit::Result::Ok(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Attention {
    causal: bool,
    scale: Option<f64>,
    mask: Option<Tensor>,
}

impl Attention {
    /// Attention in which every query sees every key.
    pub fn new() -> Self {
        Self::default()
    }

    /// Hides later keys from each query. The last query is aligned with the last key, as a key-value cache needs.
    pub fn causal(self) -> Self {
        Self { causal: true, ..self }
    }

    /// Multiplies the scores by this, and not by one over the square root of the size of a key.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// A mask that broadcasts to `[batch, heads, queries, keys]`: true where a key is seen, or floats to add.
    #[track_caller]
    pub fn mask(self, mask: impl Operand) -> Self {
        Self { mask: Some(named("attention", || mask.tensor())), ..self }
    }

    /// The attention of each query to the keys.
    #[track_caller]
    pub fn apply(&self, query: impl Operand, key: impl Operand, value: impl Operand) -> Tensor {
        record("attention", || self.record([query.tensor(), key.tensor(), value.tensor()]))
    }

    fn record(&self, operands: [Tensor; 3]) -> Result<Tensor> {
        earliest_error(operands.iter().chain(&self.mask))?;
        let [query, key, value] = values(operands.each_ref())?.map(|value| value.shape());
        for dtype in values(operands.each_ref())?.map(|value| value.dtype()) {
            require!(dtype.is_float(), DType, "takes floats, not {dtype}");
        }
        let shapes = format_args!("query {query:?}, key {key:?} and value {value:?}");
        let rank = query.len();
        require!(rank >= 2 && key.len() == rank && value.len() == rank, Shape, "{shapes} need one rank, of 2 or more");
        let batch = &query[..rank.saturating_sub(3)];
        let heads = |shape: &[Dim]| if rank > 2 { shape[rank - 3] } else { Dim::ONE };
        require!(key.starts_with(batch), Shape, "{shapes}: the query and key differ in their batch axes");
        require!(query[rank - 1] == key[rank - 1], Shape, "{shapes}: the query and key differ in their last size");
        require!(
            key[..rank - 1] == value[..rank - 1],
            Shape,
            "{shapes}: the key and value differ before their last size"
        );
        let groups = heads(query) == heads(key) || (heads(key) > 0 && heads(query) % heads(key) == 0);
        require!(groups, Shape, "{shapes}: the query's heads are not a multiple of the key's");

        let four_axes = |shape: &[Dim]| -> Shape {
            smallvec![element_count(batch), heads(shape), shape[rank - 2], shape[rank - 1]]
        };
        let for_each_query = |last: Dim| -> Shape { query[..rank - 1].iter().copied().chain([last]).collect() };
        let dtype = Argument::common_dtype(&operands.clone().map(Argument::Tensor))?;
        let for_each_score =
            |mask| additive(mask, false)?.to_dtype(widened(dtype)).broadcast_to(&for_each_query(key[rank - 2]));
        let mask = self.mask.as_ref().map(for_each_score).transpose()?;
        let inputs = operands.iter().chain(&mask).map(|tensor| tensor.reshaped(four_axes(tensor.value()?.shape())));
        let inputs: Vec<Tensor> = inputs.collect::<Result<_>>()?;

        let scale = self.scale.unwrap_or_else(|| (query[rank - 1].get().max(1) as f64).sqrt().recip());
        let shape = for_each_query(value[rank - 1]);
        require!(scale.is_finite(), Other, "the scale must be finite, not {scale}");
        if dtype == DType::F64 || query[rank - 1] + value[rank - 1] > WIDEST_TILED_HEAD {
            return attention_in_full(&inputs, self.causal, scale)?.to_dtype(dtype).reshaped(shape);
        }
        let op = Op::Attention(graph::Attention { causal: self.causal, scale_bits: (scale as f32).to_bits() });
        let outputs = [&four_axes(&shape)[..], &four_axes(&shape)[..3]]
            .map(|shape| Type { dtype: DType::F32, shape: shape.into() });
        let output = node_of(
            Some(op),
            Content::Pending(inputs.into_iter().map(|input| input.0.map(Input::Value)).collect::<Result<_>>()?),
            outputs.into_iter().collect(),
        )?;
        Ok(output.reshaped(shape)?.to_dtype(dtype))
    }
}
