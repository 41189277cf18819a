//! Finds attention that is written out as a product, a scale, masks, a softmax and another product.
//!
//! Each step is recorded as usual, with a note of how far along that road it is. If the last product is reached, it is
//! recorded as attention instead. The steps before it are then never computed, unless something else reads them.

use std::sync::Arc;

use frit::{Result, Tensor};

use super::Attend;
use crate::ops::Call;
use crate::value::{Number, Scores, Stage, Value, broadcast, sizes};

/// A score that is added to one this low leaves it unchanged in `f32`, so to add it is to replace the score.
const ABSORBING: f64 = -1e30;

fn stage(value: &Value) -> Option<&Stage> {
    if let Value::Staged(_, stage) = value { Some(stage) } else { None }
}

/// `result` with `stage`, unless broadcasting has made it larger than the value that it comes from.
fn staged(result: Value, source: &Value, stage: Stage) -> Result<Value> {
    match result {
        Value::Tensor(tensor) if sizes(&tensor)? == source.sizes()? => Ok(Value::Staged(tensor, Arc::new(stage))),
        other => Ok(other),
    }
}

fn constant(value: &Value) -> Option<f64> {
    if let Some(Number::Real(real)) = value.known() { Some(real) } else { None }
}

fn rescaled(result: Value, source: &Value, factor: f64) -> Result<Value> {
    let stage = match stage(source) {
        _ if !(factor as f32).is_normal() => return Ok(result),
        Some(Stage::Scores(scores)) if scores.mask.is_none() => {
            Stage::Scores(Scores { scale: scores.scale * factor, ..scores.clone() })
        }
        _ => Stage::Scaled(source.tensor()?, factor),
    };
    staged(result, source, stage)
}

/// `change` is given the mask so far, and does to it what was done to the scores.
fn masked(result: Value, source: &Value, change: impl FnOnce(Option<Tensor>) -> Result<Tensor>) -> Result<Value> {
    let Some(Stage::Scores(scores)) = stage(source) else { return Ok(result) };
    staged(result, source, Stage::Scores(Scores { mask: Some(change(scores.mask.clone())?), ..scores.clone() }))
}

pub fn product(call: &Call, result: Value) -> Result<Value> {
    match [0, 1].map(|position| constant(&call.inputs[position])) {
        [None, Some(factor)] => rescaled(result, &call.inputs[0], factor),
        [Some(factor), None] => rescaled(result, &call.inputs[1], factor),
        _ => Ok(result),
    }
}

pub fn quotient(call: &Call, result: Value) -> Result<Value> {
    match [0, 1].map(|position| constant(&call.inputs[position])) {
        [None, Some(divisor)] => rescaled(result, &call.inputs[0], divisor.recip()),
        _ => Ok(result),
    }
}

pub fn sum(call: &Call, result: Value) -> Result<Value> {
    let scores = usize::from(!matches!(stage(&call.inputs[0]), Some(Stage::Scores(_))));
    masked(result, &call.inputs[scores], |mask| {
        Ok(mask.into_iter().fold(call.tensor(1 - scores)?, |added, mask| mask + added))
    })
}

/// Either hides some scores, or puts zeros for the weights of a query that sees no key.
pub fn choice(call: &Call, result: Value) -> Result<Value> {
    let [condition, first, second] = [0, 1, 2].map(|position| &call.inputs[position]);
    if let (Some(0.0), Some(weights @ Stage::Weights(scores))) = (constant(first), stage(second)) {
        if matches!(stage(condition), Some(Stage::IsNan(tested)) if std::ptr::eq(&**tested, weights)) {
            return staged(result, second, Stage::Weights(scores.clone()));
        }
        if scores.blind.is_none() && condition.sizes()?.last().is_some_and(|&keys| keys == 1) {
            let blind = Some(condition.tensor()?);
            return staged(result, second, Stage::Weights(Scores { blind, ..scores.clone() }));
        }
    }
    let scores = match [first, second].map(constant) {
        [None, Some(..=ABSORBING)] => 1,
        [Some(..=ABSORBING), None] => 2,
        _ => return Ok(result),
    };
    masked(result, &call.inputs[scores], |mask| {
        let mut operands: [Tensor; 3] = call.tensors()?;
        operands[scores] = mask.unwrap_or_else(|| Tensor::zeros(()));
        Ok(operands[0].select(&operands[1], &operands[2]))
    })
}

pub fn nan_test(call: &Call, result: Tensor) -> Value {
    match &call.inputs[0] {
        Value::Staged(_, stage) if matches!(**stage, Stage::Weights(_)) => {
            Value::Staged(result, Arc::new(Stage::IsNan(stage.clone())))
        }
        _ => result.into(),
    }
}

/// For a softmax along the last axis.
pub fn softmax(call: &Call, result: Tensor) -> Value {
    match stage(&call.inputs[0]) {
        Some(Stage::Scores(scores)) => Value::Staged(result, Arc::new(Stage::Weights(scores.clone()))),
        _ => result.into(),
    }
}

/// Models of 16 bits take their softmax in `f32`, as attention does.
pub fn cast(call: &Call, result: Value) -> Result<Value> {
    match (&call.inputs[0], result) {
        (Value::Staged(_, stage), Value::Tensor(tensor))
            if tensor.dtype()?.is_float() && matches!(**stage, Stage::Scores(_) | Stage::Weights(_)) =>
        {
            Ok(Value::Staged(tensor, stage.clone()))
        }
        (_, result) => Ok(result),
    }
}

pub fn matmul(call: &Call) -> Result<Value> {
    let [left, right] = call.alike()?;
    let product = left.matmul(&right);
    let (dtype, shape) = (product.dtype()?, sizes(&product)?);
    // A right side with no batch axes is the weight of a layer.
    if !dtype.is_float() || left.rank()? < 3 || right.rank()? < 3 {
        return Ok(product.into());
    }
    if let Some(Stage::Weights(scores)) = stage(&call.inputs[0]) {
        let key = scores.transposed_key.transpose(-1, -2);
        let batch = &shape[..shape.len() - 2];
        let [query, key, value] = [&scores.query, &key, &right]
            .map(|operand| Result::Ok(operand.expand(broadcast(&sizes(operand)?, &[batch, &[1.into(); 2]].concat())?)));
        let attend =
            Attend { scale: Some(scores.scale), masks: Vec::from_iter(scores.mask.clone()), ..Attend::default() };
        let output = attend.apply(&query?, &key?, &value?)?.to_dtype(dtype);
        return Ok(scores.blind.iter().fold(output, |output, blind| blind.select(0, output)).into());
    }
    let [(query, first), (transposed_key, second)] =
        [(0, left), (1, right)].map(|(position, operand)| match stage(&call.inputs[position]) {
            Some(Stage::Scaled(source, factor)) => (source.clone(), *factor),
            _ => (operand, 1.0),
        });
    let scores = Scores { query, transposed_key, scale: first * second, mask: None, blind: None };
    Ok(Value::Staged(product, Arc::new(Stage::Scores(scores))))
}
