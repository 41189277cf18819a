//! Losses over classes.

use frit::{Result, Tensor};

use super::activation::log_softmax;
use super::node::Node;
use super::{Lowering, Operator, along, many, op, wide};
use crate::error::require;
use crate::value::sizes;

pub const OPERATORS: &[Operator] = &[
    op("NegativeLogLikelihoodLoss", 2..=3, |node| loss(node, Tensor::clone)),
    op("SoftmaxCrossEntropyLoss", 2..=3, |node| loss(node, |scores| log_softmax(scores, 1))).outputs(2),
];

/// Gives the loss, and the logarithms of the probabilities.
fn loss(node: &mut Node<'_>, logarithms: fn(&Tensor) -> Tensor) -> Result<Lowering> {
    type Reduction = fn(Tensor, Tensor) -> Tensor;
    let reductions: [(&str, Reduction); 3] = [
        ("mean", |losses, weights| losses.sum(..) / weights.sum(..)),
        ("sum", |losses, _| losses.sum(..)),
        ("none", |losses, _| losses),
    ];
    let (reduce, ignored) = (node.choice("reduction", &reductions)?, node.optional_integer("ignore_index")?);
    many(move |call| {
        let [scores, labels] = call.tensors()?;
        let (dtype, shape, given) = (scores.dtype()?, sizes(&scores)?, sizes(&labels)?);
        let fits = shape.len() >= 2 && given == [&shape[..1], &shape[2..]].concat();
        require!(fits, Shape, "the labels {given:?} do not fit the scores {shape:?}");
        let logarithms = logarithms(&scores.to_dtype(wide(dtype)));
        let counts = ignored.map_or_else(|| Tensor::full(&given, true), |ignored| labels.ne(ignored));
        let chosen = |table: &Tensor| table.gather(1, counts.select(&labels, 0).unsqueeze(1)).squeeze(1);
        let weights = match call.optional(2)? {
            Some(weights) => counts.select(chosen(&along(&weights, 1, &scores)?.expand(&shape)), 0),
            None => counts.clone(),
        };
        let weights = weights.to_dtype(wide(dtype));
        let losses = counts.select(-chosen(&logarithms) * &weights, 0);
        Ok([reduce(losses, weights), logarithms].map(|output| output.to_dtype(dtype)))
    })
}
