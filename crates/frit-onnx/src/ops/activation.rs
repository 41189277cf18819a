//! Activations, and the softmax family.

use frit::{Result, Tensor, keep};

use super::attention::written;
use super::node::{FLOAT, Node};
use super::{Lowering, Operator, many, one, op, widely};
use crate::error::require;
use crate::value::{Value, axis, product, sizes};

pub const OPERATORS: &[Operator] = &[
    op("Relu", 1..=1, |_| one(|call| Ok(call.tensor(0)?.relu()))),
    op("Sigmoid", 1..=1, |_| activation(Tensor::sigmoid)),
    op("Softplus", 1..=1, |_| activation(Tensor::softplus)),
    op("Softsign", 1..=1, |_| activation(Tensor::softsign)),
    op("HardSwish", 1..=1, |_| activation(Tensor::hardswish)),
    op("Mish", 1..=1, |_| activation(Tensor::mish)),
    op("Gelu", 1..=1, |node| activation(gelu(node)?)),
    op("LeakyRelu", 1..=1, |node| with_alpha(node, 0.01, |x, alpha| x.leaky_relu_slope(alpha))),
    op("Elu", 1..=1, |node| with_alpha(node, 1.0, Tensor::elu_alpha)),
    op("Celu", 1..=1, |node| with_alpha(node, 1.0, |x, alpha| x.relu() + ((x / alpha).expm1() * alpha).minimum(0))),
    op("ThresholdedRelu", 1..=1, |node| with_alpha(node, 1.0, |x, alpha| x.gt(alpha).select(x, 0))),
    op("Swish", 1..=1, |node| with_alpha(node, 1.0, swish)),
    op("Selu", 1..=1, |node| {
        let gamma = node.float("gamma", 1.050_701)?;
        with_alpha(node, 1.673_263_2, move |x, alpha| x.elu_alpha(alpha) * gamma)
    }),
    op("HardSigmoid", 1..=1, |node| {
        let beta = node.float("beta", 0.5)?;
        with_alpha(node, 0.2, move |x, alpha| (x * alpha + beta).clamp(0, 1))
    }),
    op("Shrink", 1..=1, |node| {
        let (bias, edge) = (node.float("bias", 0.0)?, node.float("lambd", 0.5)?);
        activation(move |x| x.lt(-edge).select(x + bias, x.gt(edge).select(x - bias, 0)))
    }),
    op("PRelu", 2..=2, |_| one(|call| call.alike().map(|[x, slope]| x.leaky_relu_slope(slope)))),
    op("GeGLU", 2..=2, |node| gated(gelu(node)?)),
    op("SwiGLU", 2..=2, |node| {
        let alpha = node.float("alpha", 1.0)?;
        gated(move |x| swish(x, alpha))
    }),
    op("Softmax", 1..=1, |node| {
        let normalize = over_rows(node, |x, axis| x.softmax(axis))?;
        one(move |call| match normalize(&call.tensor(0)?)? {
            (weights, true) => Ok(written::softmax(call, weights)),
            (other, false) => Ok(other.into()),
        })
    }),
    op("LogSoftmax", 1..=1, |node| rows(node, log_softmax)),
    op("Hardmax", 1..=1, |node| rows(node, first_greatest)),
    op("Dropout", 1..=3, dropout).outputs(2),
];

pub fn activation(formula: impl Fn(&Tensor) -> Tensor + Send + Sync + 'static) -> Result<Lowering> {
    one(move |call| widely(&call.tensor(0)?, |x| Ok(formula(x))))
}

pub fn with_alpha(
    node: &mut Node<'_>,
    default: f32,
    formula: impl Fn(&Tensor, f64) -> Tensor + Send + Sync + 'static,
) -> Result<Lowering> {
    let alpha = node.float("alpha", default)?;
    activation(move |x| formula(x, alpha))
}

pub fn swish(x: &Tensor, alpha: f64) -> Tensor {
    x * (x * alpha).sigmoid()
}

fn gelu(node: &mut Node<'_>) -> Result<fn(&Tensor) -> Tensor> {
    node.choice("approximate", &[("none", Tensor::gelu as fn(&Tensor) -> Tensor), ("tanh", Tensor::gelu_tanh)])
}

fn gated(gate: impl Fn(&Tensor) -> Tensor + Send + Sync + 'static) -> Result<Lowering> {
    one(move |call| call.alike().and_then(|[x, other]| widely(&x, |x| Ok(gate(x) * other))))
}

/// Gives the result, and whether its rows lie along the last axis.
///
/// Before opset 13, a row is everything from the axis on.
fn over_rows(
    node: &mut Node<'_>,
    function: fn(&Tensor, usize) -> Tensor,
) -> Result<impl Fn(&Tensor) -> Result<(Tensor, bool)> + use<>> {
    let flattens = node.opset() < 13;
    let along = node.integer("axis", if flattens { 1 } else { -1 })?;
    Ok(move |input: &Tensor| {
        let shape = sizes(input)?;
        let along = axis(along, shape.len())?;
        let is_last = along + 1 == shape.len();
        if is_last || !flattens {
            return Ok((function(input, along), is_last));
        }
        let rows = input.reshape([product(&shape[..along]), product(&shape[along..])]);
        Ok((function(&rows, 1).reshape(shape), false))
    })
}

fn rows(node: &mut Node<'_>, function: fn(&Tensor, usize) -> Tensor) -> Result<Lowering> {
    let apply = over_rows(node, function)?;
    one(move |call| Ok(apply(&call.tensor(0)?)?.0))
}

/// The greatest term of the sum is 1 and is kept apart, since ONNX asks for the digits of a result that is almost 0.
pub fn log_softmax(input: &Tensor, axis: usize) -> Tensor {
    if input.size(axis) == 0 {
        return input.clone();
    }
    Tensor::from(widely(input, |input| {
        let shifted = input - input.detach().max(keep(axis));
        let is_greatest = shifted.eq(0).to_dtype(input.dtype()?);
        let others = (shifted.exp() - &is_greatest).sum(keep(axis)) + (is_greatest.sum(keep(axis)) - 1);
        Ok(shifted - others.log1p())
    }))
}

fn first_greatest(input: &Tensor, axis: usize) -> Tensor {
    let rows = input.movedim(axis, -1);
    rows.argmax(keep(-1)).eq(Tensor::arange(rows.size(-1))).select(rows.ones_like(), 0).movedim(-1, axis)
}

fn dropout(node: &mut Node<'_>) -> Result<Lowering> {
    node.became_input(12, 1, "ratio", FLOAT)?;
    let (is_seeded, mask_is_bool) = (node.optional_integer("seed")?.is_some(), node.opset() >= 10);
    many(move |call| {
        let input = call.tensor(0)?;
        let is_training = call.get(2).map_or(Ok(false), Value::is_true)?;
        let ratio = if is_training { call.real(1)?.unwrap_or(0.5) } else { 0.0 };
        if ratio == 0.0 {
            let mask = if mask_is_bool { Tensor::full(sizes(&input)?, true) } else { input.ones_like() };
            return Ok([call.value(0)?.clone(), mask.into()]);
        }
        require!(!is_seeded, Format, "the attribute `seed` is not supported in training: use `frit::seed`");
        require!((0.0..1.0).contains(&ratio), Other, "the ratio {ratio} is not from 0 to under 1");
        let is_kept = Tensor::rand(sizes(&input)?).ge(ratio);
        Ok([is_kept.select(input / (1.0 - ratio), 0).into(), is_kept.into()])
    })
}
