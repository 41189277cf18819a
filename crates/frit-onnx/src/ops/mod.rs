//! The operators, a family to a file. Each reads its attributes when the model loads, and gives a closure that records it.

mod activation;
mod attention;
mod body;
mod cast;
mod control;
mod convolution;
mod create;
mod detection;
mod elementwise;
mod index;
mod loss;
mod matmul;
mod microsoft;
mod node;
mod norm;
mod pooling;
mod quantize;
mod recurrent;
mod reduce;
mod resize;
mod sample;
mod scatter;
mod sequence;
mod shape;
mod signal;
mod slice;
mod window;

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use frit::{DType, Result, Tensor};
use rustc_hash::FxHashMap;

use self::node::Node;
pub use self::node::{Loader, Lowered, lower};
use crate::error::require;
use crate::file::proto;
use crate::graph::{Call, Lowering};
use crate::value::Value;

/// The versions of the standard operators that are supported.
const OLDEST: i64 = 7;
pub const NEWEST: i64 = 29;

const STANDARD: &[&[Operator]] = &[
    activation::OPERATORS,
    attention::OPERATORS,
    cast::OPERATORS,
    control::OPERATORS,
    convolution::OPERATORS,
    create::OPERATORS,
    detection::OPERATORS,
    elementwise::OPERATORS,
    index::OPERATORS,
    loss::OPERATORS,
    matmul::OPERATORS,
    norm::OPERATORS,
    pooling::OPERATORS,
    quantize::OPERATORS,
    recurrent::OPERATORS,
    reduce::OPERATORS,
    resize::OPERATORS,
    sample::OPERATORS,
    scatter::OPERATORS,
    sequence::OPERATORS,
    shape::OPERATORS,
    signal::OPERATORS,
    slice::OPERATORS,
];

/// As many inputs or outputs as there are.
const ANY: usize = usize::MAX;

pub struct Operator {
    name: &'static str,
    /// From the number of inputs that it needs to the number that it can take.
    inputs: RangeInclusive<usize>,
    outputs: usize,
    prepare: fn(&mut Node<'_>) -> Result<Lowering>,
}

/// An operator with one output.
const fn op(
    name: &'static str,
    inputs: RangeInclusive<usize>,
    prepare: fn(&mut Node<'_>) -> Result<Lowering>,
) -> Operator {
    Operator { name, inputs, outputs: 1, prepare }
}

impl Operator {
    const fn outputs(self, outputs: usize) -> Self {
        Self { outputs, ..self }
    }
}

pub fn find(node: &proto::Node) -> Option<&'static Operator> {
    fn by_name(families: &[&'static [Operator]]) -> FxHashMap<&'static str, &'static Operator> {
        families.iter().copied().flatten().map(|operator| (operator.name, operator)).collect()
    }
    static DOMAINS: LazyLock<[(&str, FxHashMap<&str, &Operator>); 2]> =
        LazyLock::new(|| [("", by_name(STANDARD)), ("com.microsoft", by_name(microsoft::FAMILIES))]);
    DOMAINS.iter().find(|domain| domain.0 == node.domain)?.1.get(node.operator.as_str()).copied()
}

/// The lowering of an operator with one output.
fn one<T: Into<Value>>(record: impl Fn(&Call) -> Result<T> + Send + Sync + 'static) -> Result<Lowering> {
    many(move |call| Ok([record(call)?]))
}

fn many<T: IntoIterator<Item: Into<Value>>>(
    record: impl Fn(&Call) -> Result<T> + Send + Sync + 'static,
) -> Result<Lowering> {
    Ok(Box::new(move |call| Ok(record(call)?.into_iter().map(Into::into).collect())))
}

/// The dtype in which a formula over `dtype` is computed, so that it is rounded only once.
fn wide(dtype: DType) -> DType {
    match dtype {
        DType::F16 | DType::BF16 | DType::F32 => DType::F32,
        _ => DType::F64,
    }
}

/// Computes `formula` in the wide dtype, and gives the result that of `input`.
fn widely(input: &Tensor, formula: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let dtype = input.dtype()?;
    Ok(formula(&input.to_dtype(wide(dtype)))?.to_dtype(dtype))
}

/// Adds a bias that may be absent, and must not change the shape.
fn biased(tensor: Tensor, bias: Option<Tensor>) -> Result<Tensor> {
    let Some(bias) = bias else { return Ok(tensor) };
    Ok(bias.expand(crate::value::sizes(&tensor)?) + tensor)
}

/// Adds a bias that may be absent, and has an element for each channel.
fn biased_by_channel(tensor: Tensor, bias: Option<Tensor>) -> Result<Tensor> {
    let Some(bias) = bias else { return Ok(tensor) };
    Ok(along(&bias, 1, &tensor)? + tensor)
}

/// A vector with an element for each position on `axis` of `beside`, shaped to broadcast against it.
fn along(vector: &Tensor, axis: usize, beside: &Tensor) -> Result<Tensor> {
    let (given, sizes) = (crate::value::sizes(vector)?, crate::value::sizes(beside)?);
    let fits = given.len() == 1 && sizes.get(axis) == given.first();
    require!(
        fits,
        Shape,
        "the shape {given:?} does not have one element for each position on axis {axis} of {sizes:?}"
    );
    Ok((axis + 1..sizes.len()).fold(vector.clone(), |column, _| column.unsqueeze(-1)))
}
