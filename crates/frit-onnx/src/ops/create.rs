//! Constants, ranges and random numbers.

use frit::{DType, Dim, Result, Tensor};

use super::node::{FLOAT, FLOATS, INTEGER, INTEGERS, Node, needed};
use super::{Call, Lowering, Operator, one, op, wide};
use crate::error::{refuse, require};
use crate::graph::Constant;
use crate::value::{Host, Number, Value, rounded_up, shared_dtype, sizes};

pub const OPERATORS: &[Operator] = &[
    op("Constant", 0..=0, constant),
    op("ConstantOfShape", 1..=1, filled),
    op("Range", 3..=3, |node| {
        node.only("stash_type", 1)?;
        one(range)
    }),
    op("EyeLike", 1..=1, eye),
    op("RandomUniform", 0..=0, uniform),
    op("RandomUniformLike", 1..=1, uniform),
    op("RandomNormal", 0..=0, normal),
    op("RandomNormalLike", 1..=1, normal),
    op("Bernoulli", 1..=1, |node| {
        let dtype = node.dtype("dtype")?;
        one(move |call| {
            call.tensor(0).and_then(|chance| Ok(chance.bernoulli().to_dtype(dtype.unwrap_or(chance.dtype()?))))
        })
    }),
    op("Multinomial", 1..=1, |node| {
        let (dtype, count) = (node.dtype("dtype")?.unwrap_or(DType::I32), node.count("sample_size", 1, Some(1))?);
        one(move |call| Ok(call.tensor(0)?.softmax(-1).multinomial_replacement(count).to_dtype(dtype)))
    }),
];

fn constant(node: &mut Node<'_>) -> Result<Lowering> {
    let mut constant = node.constant("value")?;
    for (name, kind) in
        [("value_float", FLOAT), ("value_floats", FLOATS), ("value_int", INTEGER), ("value_ints", INTEGERS)]
    {
        if constant.is_none() {
            constant = node.listed_constant(name, kind)?;
        }
    }
    let Some(constant) = constant else { refuse!(Format, "it has no value, or one that is sparse or of strings") };
    one(move |_| Ok(constant.value()))
}

fn filled(node: &mut Node<'_>) -> Result<Lowering> {
    let filler = node.constant("value")?.unwrap_or(Constant::Host(Host::scalar(DType::F32, 0).into()));
    filler.value().reshape(&[])?.check()?;
    one(move |call| {
        let (filler, shape) = (filler.value().reshape(&[])?, call.counts(0)?);
        match filler.known() {
            Some(number) if call.value(0)?.is_measured() => Ok(number.fill(&shape, filler.dtype()?).into()),
            _ => filler.expand(&shape),
        }
    })
}

fn range(call: &Call) -> Result<Value> {
    let dtype = shared_dtype(call.inputs.iter().take(3))?;
    let [start, end, step] = [call.inputs[0].number()?, call.inputs[1].number()?, call.inputs[2].number()?];
    require!(step.real()? != 0.0, Shape, "the step cannot be 0");
    // A size that was cast to a float is still whole, and need not be read.
    let is_exact = |number: Number| !matches!(number, Number::Real(real) if real.abs() > 1e15);
    if let [Ok(first), Ok(last), Ok(stride)] = [start, end, step].map(Number::whole)
        && [start, end, step].into_iter().all(is_exact)
    {
        let count =
            (if stride < 0 { rounded_up(first - last, -stride) } else { rounded_up(last - first, stride) }).max(0);
        let is_fixed = !dtype.is_float() && !call.inputs.iter().any(Value::is_measured);
        return Ok(match is_fixed.then(|| Host::fitting(&[count])).flatten() {
            Some(shape) => Host::vector(dtype, (0..shape[0]).map(|at| Number::Whole(first + stride * at))).into(),
            None => (Tensor::arange(count) * stride + first).to_dtype(dtype).into(),
        });
    }
    let [start, end, step] = [start.real()?, end.real()?, step.real()?];
    let count = if wide(dtype) == DType::F32 {
        ((end as f32 - start as f32) / step as f32).into()
    } else {
        (end - start) / step
    };
    require!(count.is_finite(), Shape, "cannot go from {start} to {end} in steps of {step}");
    Ok((Tensor::arange(count.ceil().max(0.0) as i64).to_dtype(wide(dtype)) * step + start).to_dtype(dtype).into())
}

fn eye(node: &mut Node<'_>) -> Result<Lowering> {
    let (dtype, offset) = (node.dtype("dtype")?, node.integer("k", 0)?);
    one(move |call| {
        let input = call.tensor(0)?;
        let [rows, columns] = input.dims()?;
        Ok((Tensor::arange(columns) - Tensor::arange(rows).unsqueeze(1))
            .eq(offset)
            .to_dtype(dtype.unwrap_or(input.dtype()?)))
    })
}

fn uniform(node: &mut Node<'_>) -> Result<Lowering> {
    let (low, high) = (node.float("low", 0.0)?, node.float("high", 1.0)?);
    random(node, move |shape| Tensor::rand(shape) * (high - low) + low)
}

fn normal(node: &mut Node<'_>) -> Result<Lowering> {
    let (mean, scale) = (node.float("mean", 0.0)?, node.float("scale", 1.0)?);
    random(node, move |shape| Tensor::randn(shape) * scale + mean)
}

/// The shape and the dtype are those of the input, if there is one.
fn random(node: &mut Node<'_>, draw: impl Fn(Vec<Dim>) -> Tensor + Send + Sync + 'static) -> Result<Lowering> {
    let dtype = node.dtype("dtype")?;
    let shape = if node.has(0) { Vec::new() } else { needed("shape", node.integers("shape")?)? };
    one(move |call| {
        let like = call.optional(0)?.unwrap_or_else(|| Tensor::zeros(&shape));
        Ok(draw(sizes(&like)?).to_dtype(dtype.unwrap_or(like.dtype()?)))
    })
}
