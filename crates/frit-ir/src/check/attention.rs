//! Single elements of attention and of its gradients, by their definitions in interval arithmetic.

use std::rc::Rc;

use super::bounds::{Bounds, map};
use super::evaluate::{Evaluator, moved};
use super::reductions::{dot, reduce};
use crate::DType::F32;
use crate::Number::Float;
use crate::ScalarOp::{self, Add, Div, Exp, Log, Mul, Sub};
use crate::graph::{Attention, NodeId};
use crate::{ReduceOp, Result};

/// A kernel may scale before or after it sums, work in powers of two, and rescale as it goes. So each step here is
/// allowed this many units of the last place more than it would have by itself.
const SLACK_ULPS: f64 = 4.0;

/// A kernel may drop a weight below this, or stop it from getting any smaller.
const LEAST_WEIGHT: f64 = 1e-30;

fn step(op: ScalarOp, operands: &[Bounds]) -> Bounds {
    map(op, operands, F32).widened(SLACK_ULPS, F32)
}

fn scale(options: Attention) -> Bounds {
    Bounds::exact(Float(f32::from_bits(options.scale_bits).into()))
}

fn is_masked(score: Bounds) -> bool {
    score.is_exact() && score.value == Float(f64::NEG_INFINITY)
}

fn weight(score: Bounds, shift: Bounds) -> Bounds {
    let weight = step(Exp, &[step(Sub, &[score, shift.widened(SLACK_ULPS, F32)])]);
    if is_masked(score) {
        Bounds::exact(Float(0.0))
    } else if weight.low.float() < LEAST_WEIGHT {
        Bounds::floats(weight.value.float(), 0.0, weight.high.float().max(LEAST_WEIGHT))
    } else {
        weight
    }
}

/// Which of NaN and the infinities comes out depends on the order of the work.
fn if_finite(bounds: Bounds) -> Bounds {
    if bounds.value.float().is_finite() { bounds } else { Bounds::OPEN }
}

impl Evaluator<'_> {
    /// How many query heads share a key head, and how many keys the query in `row` sees.
    fn reach(&self, options: Attention, inputs: &[NodeId], row: i64) -> (i64, i64) {
        let (query, key) = (self.shape(inputs[0]), self.shape(inputs[1]));
        (query[1] / key[1].max(1), if options.causal { (row + 1 + key[2] - query[2]).max(0) } else { key[2] })
    }

    /// The score at `[batch, head, query, key]`.
    fn score(&mut self, options: Attention, inputs: &[NodeId], mask: Option<NodeId>, at: [i64; 4]) -> Result<Bounds> {
        let group = self.reach(options, inputs, at[2]).0;
        let query = self.kept((1, moved(&at, 3, 0)), |this| this.whole_line(inputs[0], &at, 3))?;
        let key = self.whole_line(inputs[1], &[at[0], at[1] / group, at[3], 0], 3)?;
        let score = step(Mul, &[dot(&query, &key), scale(options)]);
        mask.map_or(Ok(score), |mask| Ok(step(Add, &[score, self.broadcast(mask, &at)?.widened(SLACK_ULPS, F32)])))
    }

    /// The greatest of a query's scores, and then the weight of each key before they are normalized.
    fn weights(&mut self, options: Attention, inputs: &[NodeId], row: &[i64]) -> Result<Rc<[Bounds]>> {
        self.kept((0, row.into()), |this| {
            let keys = 0..this.reach(options, inputs, row[2]).1;
            let score = |key| this.score(options, inputs, inputs.get(3).copied(), [row[0], row[1], row[2], key]);
            let scores = keys.map(score).collect::<Result<Vec<_>>>()?;
            let greatest = reduce(ReduceOp::Max, &scores, F32);
            // Any shift gives the same quotients, so the reference's own will do.
            let shift = if greatest.is_open { greatest } else { Bounds::exact(greatest.value) };
            Ok([shift].into_iter().chain(scores.into_iter().map(|score| weight(score, shift))).collect())
        })
    }

    pub fn attention(&mut self, options: Attention, inputs: &[NodeId], port: usize, at: &[i64]) -> Result<Bounds> {
        let weights = self.weights(options, inputs, &at[..3])?;
        let (shift, weights) = (weights[0], &weights[1..]);
        if is_masked(shift) {
            return Ok(if port == 0 { Bounds::exact(Float(0.0)) } else { shift });
        }
        let total = reduce(ReduceOp::Sum, weights, F32);
        if port == 1 {
            return Ok(if_finite(step(Add, &[step(Log, &[total]), shift.widened(SLACK_ULPS, F32)])));
        }
        let (group, keys) = self.reach(options, inputs, at[2]);
        let values = self.line(inputs[2], &moved(at, 1, at[1] / group), 2, keys)?;
        Ok(if_finite(step(Div, &[dot(weights, &values), total])))
    }

    pub fn attention_gradient(
        &mut self,
        options: Attention,
        inputs: &[NodeId],
        port: usize,
        at: &[i64],
    ) -> Result<Bounds> {
        let [query, key, value, output, log_sum_exp, upstream] = std::array::from_fn(|input| inputs[input]);
        let ((group, keys), queries) = (self.reach(options, inputs, at[2]), self.shape(query)[2]);
        // The pairs of a query and a key that this element sums over.
        let pairs: Vec<[i64; 4]> = if port == 0 {
            (0..keys).map(|column| [at[0], at[1], at[2], column]).collect()
        } else {
            let rows = (0..group * queries).map(|row| [at[0], at[1] * group + row / queries, row % queries, at[2]]);
            rows.filter(|pair| at[2] < self.reach(options, inputs, pair[2]).1).collect()
        };
        let factor = |this: &mut Self, pair: [i64; 4]| {
            let total = this.at(log_sum_exp, &pair[..3])?;
            let weight = weight(this.score(options, inputs, inputs.get(6).copied(), pair)?, total);
            if port == 2 {
                return Ok(weight);
            }
            let upstream = this.whole_line(upstream, &pair, 3)?;
            let mean = dot(&upstream, &this.whole_line(output, &pair, 3)?);
            let pull = dot(&upstream, &this.whole_line(value, &[pair[0], pair[1] / group, pair[3], 0], 3)?);
            Ok(step(Mul, &[step(Mul, &[weight, step(Sub, &[pull, mean])]), scale(options)]))
        };
        let factors =
            self.kept((2 + port, at[..3].into()), |this| pairs.iter().map(|&pair| factor(this, pair)).collect())?;
        let term = |pair: &[i64; 4]| match port {
            0 => self.at(key, &[pair[0], pair[1] / group, pair[3], at[3]]),
            _ => self.at(if port == 1 { query } else { upstream }, &moved(pair, 3, at[3])),
        };
        Ok(if_finite(dot(&factors, &pairs.iter().map(term).collect::<Result<Vec<_>>>()?)))
    }
}
