//! Normalization.

use frit::{DType, Dim, Result, Tensor, keep};

use super::node::Node;
use super::window::pixels;
use super::{Lowering, Operator, along, biased, many, one, op, wide, widely};
use crate::error::require;
use crate::value::{axes, axis, product, sizes};

pub const OPERATORS: &[Operator] = &[
    op("LayerNormalization", 2..=3, |node| layer(node, true)).outputs(3),
    op("RMSNormalization", 2..=2, |node| layer(node, false)),
    // ONNX Runtime's own, though it is in the standard domain.
    op("SimplifiedLayerNormalization", 2..=2, |node| layer(node, false)).outputs(2),
    op("BatchNormalization", 5..=5, batch).outputs(3),
    op("InstanceNormalization", 3..=3, |node| grouped(node, None)),
    op("GroupNormalization", 3..=3, |node| {
        let groups = node.count("num_groups", 1, None)?;
        grouped(node, Some(groups))
    }),
    op("MeanVarianceNormalization", 1..=1, mean_variance),
    op("LpNormalization", 1..=1, unit_length),
    op("LRN", 1..=1, local_response),
];

/// A normalization over the last axes.
#[derive(Clone, Copy)]
pub struct Norm {
    pub epsilon: f64,
    pub subtracts_mean: bool,
}

impl Norm {
    /// Gives the result, the mean if it is subtracted, and the reciprocal of the deviation, all in the wide dtype.
    fn standardize(self, input: &Tensor, first: i64) -> Result<Vec<Tensor>> {
        let axes: Vec<usize> = (axis(first, input.rank()?)?..input.rank()?).collect();
        let input = input.to_dtype(wide(input.dtype()?));
        let mean = self.subtracts_mean.then(|| input.mean(keep(&axes)));
        let centered = mean.iter().fold(input, |input, mean| input - mean);
        let factor = (centered.square().mean(keep(&axes)) + self.epsilon).rsqrt();
        Ok([centered * &factor].into_iter().chain(mean).chain([factor]).collect())
    }

    /// As `standardize`, with the result scaled, shifted and in the dtype of `scale`.
    pub fn apply(self, input: &Tensor, first: i64, scale: &Tensor, bias: Option<Tensor>) -> Result<Vec<Tensor>> {
        let mut outputs = self.standardize(input, first)?;
        outputs[0] = biased(&outputs[0] * scale.expand(sizes(input)?), bias)?.to_dtype(scale.dtype()?);
        Ok(outputs)
    }
}

fn layer(node: &mut Node<'_>, subtracts_mean: bool) -> Result<Lowering> {
    let (first, norm) = (node.integer("axis", -1)?, Norm { epsilon: node.float("epsilon", 1e-5)?, subtracts_mean });
    let stash = node.dtype("stash_type")?.unwrap_or(DType::F32);
    many(move |call| {
        let [input, scale] = call.tensors()?;
        let input = if stash == DType::F64 { input.to_dtype(stash) } else { input };
        let mut outputs = norm.apply(&input, first, &scale, call.optional(2)?)?;
        outputs[1..].iter_mut().for_each(|statistic| *statistic = statistic.to_dtype(stash));
        Ok(outputs)
    })
}

fn batch(node: &mut Node<'_>) -> Result<Lowering> {
    let (epsilon, momentum) = (node.float("epsilon", 1e-5)?, node.float("momentum", 0.9)?);
    let (is_spatial, is_training) = (node.flag("spatial", true)?, node.flag("training_mode", false)?);
    require!(
        is_training || !(node.wants(1) || node.wants(2)),
        Format,
        "statistics are outputs only with `training_mode`"
    );
    many(move |call| {
        let [given, scale, bias, old_mean, old_variance] = call.tensors()?;
        let (shape, within) = (sizes(&given)?, wide(given.dtype()?));
        require!(!shape.is_empty(), Shape, "the input is a scalar");
        // Every feature has statistics of its own if it is not spatial, and a vector is one channel.
        let input =
            if is_spatial && shape.len() > 1 { given.clone() } else { given.reshape([shape[0], product(&shape[1..])]) };
        let input = input.to_dtype(within);
        let column = |vector: &Tensor| along(&vector.flatten().to_dtype(within), 1, &input);

        let others: Vec<usize> = (0..input.rank()?).filter(|&axis| axis != 1).collect();
        let (mean, variance) = match is_training {
            true => (input.mean(&others), input.var_correction(&others, 0)),
            false => (old_mean.clone(), old_variance.clone()),
        };
        let factor = column(&scale)? * (column(&variance)? + epsilon).rsqrt();
        let output = (&input - column(&mean)?) * factor + column(&bias)?;
        let mut outputs = vec![output.reshape(shape).to_dtype(given.dtype()?)];
        for (old, new) in [(old_mean, mean), (old_variance, variance)].into_iter().filter(|_| is_training) {
            outputs.push((&old * momentum + new * (1.0 - momentum)).to_dtype(old.dtype()?));
        }
        Ok(outputs)
    })
}

/// With no number of groups, each channel is one.
fn grouped(node: &mut Node<'_>, groups: Option<i64>) -> Result<Lowering> {
    let norm = Norm { epsilon: node.float("epsilon", 1e-5)?, subtracts_mean: true };
    let scales_groups = groups.is_some() && node.opset() < 21;
    node.only("stash_type", 1)?;
    one(move |call| {
        let [input, scale, bias] = call.tensors()?;
        let groups = groups.map_or(input.size(1), Dim::from);
        let members = input.size(1) / groups;
        let output = norm.standardize(&input.unflatten(1, [groups, members]), 2)?[0].flatten_axes(1, 2);
        let column = |vector: Tensor| {
            along(&if scales_groups { vector.repeat_interleave(members, 0) } else { vector }, 1, &input)
        };
        Ok((output * column(scale)? + column(bias)?).to_dtype(input.dtype()?))
    })
}

fn mean_variance(node: &mut Node<'_>) -> Result<Lowering> {
    let (listed, epsilon) = (node.integers("axes")?.unwrap_or(vec![0, 2, 3]), node.float("epsilon", 1e-9)?);
    one(move |call| {
        widely(&call.tensor(0)?, |input| {
            let axes = if listed.is_empty() { (0..input.rank()?).collect() } else { axes(&listed, input.rank()?)? };
            Ok((input - input.mean(keep(&axes))) / (input.std_correction(keep(&axes), 0) + epsilon))
        })
    })
}

fn unit_length(node: &mut Node<'_>) -> Result<Lowering> {
    let (axis, power) = (node.integer("axis", -1)?, node.integer("p", 2)?);
    require!(power == 1 || power == 2, Format, "the attribute `p` must be 1 or 2, not {power}");
    one(move |call| {
        let input = call.tensor(0)?;
        // In f64, no square of an f32 overflows or vanishes.
        let exact = input.to_dtype(DType::F64);
        let length = exact.norm_p(keep(axis), power as f64);
        Ok((exact / length.eq(0).select(1, &length)).to_dtype(input.dtype()?))
    })
}

fn local_response(node: &mut Node<'_>) -> Result<Lowering> {
    let (alpha, beta, bias) = (node.float("alpha", 1e-4)?, node.float("beta", 0.75)?, node.float("bias", 1.0)?);
    let size = node.count("size", 1, None)?;
    one(move |call| {
        widely(&call.tensor(0)?, |input| {
            let amounts = [vec![0; 2 * pixels(input)?.len()], vec![(size - 1) / 2, size / 2]].concat();
            let sums = input.square().pad(amounts).unfold(1, size, 1).sum(-1);
            Ok(input * (sums * (alpha / size as f64) + bias).pow(-beta))
        })
    })
}
