//! Reductions, running totals and order.

use frit::{DType, Result, Tensor, keep};

use super::elementwise::{ADD, MAXIMUM, MINIMUM, MULTIPLY, Rule};
use super::node::{INTEGER, INTEGERS, Node};
use super::{Lowering, Operator, many, one, op, widely};
use crate::value::{Number, Value, axes, axis, integer_range, pinned, sizes};

pub const OPERATORS: &[Operator] = &[
    op("ReduceSum", 1..=2, |node| reduce(node, 13, Some(ADD), |x, axes| Ok(x.sum(keep(axes))))),
    op("ReduceProd", 1..=2, |node| reduce(node, 18, Some(MULTIPLY), |x, axes| Ok(x.prod(keep(axes))))),
    op("ReduceMax", 1..=2, |node| reduce(node, 18, Some(MAXIMUM), |x, axes| extreme(x, axes, true))),
    op("ReduceMin", 1..=2, |node| reduce(node, 18, Some(MINIMUM), |x, axes| extreme(x, axes, false))),
    op("ReduceL1", 1..=2, |node| reduce(node, 18, None, |x, axes| Ok(x.abs().sum(keep(axes))))),
    op("ReduceSumSquare", 1..=2, |node| reduce(node, 18, None, |x, axes| Ok(x.square().sum(keep(axes))))),
    op("ReduceMean", 1..=2, |node| formula(node, |x, axes| x.mean(keep(axes)))),
    op("ReduceL2", 1..=2, |node| formula(node, |x, axes| x.norm(keep(axes)))),
    op("ReduceLogSum", 1..=2, |node| formula(node, |x, axes| x.sum(keep(axes)).log())),
    op("ReduceLogSumExp", 1..=2, |node| formula(node, |x, axes| x.logsumexp(keep(axes)))),
    op("ArgMax", 1..=1, |node| position(node, |x, axis| x.argmax(keep(axis)))),
    op("ArgMin", 1..=1, |node| position(node, |x, axis| x.argmin(keep(axis)))),
    op("CumSum", 2..=2, |node| running(node, 0, |x| x.cumsum(-1))),
    op("CumProd", 2..=2, |node| running(node, 1, |x| x.cumprod(-1))),
    op("LogCumSumExp", 1..=1, running_log_sum),
    op("TopK", 2..=2, top).outputs(2),
];

fn formula(node: &mut Node<'_>, formula: fn(&Tensor, &[usize]) -> Tensor) -> Result<Lowering> {
    reduce(node, 18, None, move |x, axes| widely(x, |x| Ok(formula(x, axes))))
}

/// `function` keeps the axes, which are an input from the opset `since`. `on_host` reduces a shape.
fn reduce(
    node: &mut Node<'_>,
    since: i64,
    on_host: Option<Rule>,
    function: impl Fn(&Tensor, &[usize]) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Lowering> {
    node.became_input(since, 1, "axes", INTEGERS)?;
    let (keeps, none_means_none) = (node.flag("keepdims", true)?, node.flag("noop_with_empty_axes", false)?);
    one(move |call| {
        let input = call.value(0)?;
        let (rank, listed) = (input.sizes()?.len(), call.integers(1)?);
        let axes = if listed.is_empty() && !none_means_none { (0..rank).collect() } else { axes(&listed, rank)? };
        if let (Some(rule), Some(host), [_]) = (on_host, input.host(), &axes[..])
            && let [count @ 1..=usize::MAX] = host.shape[..]
            && !host.dtype.is_float()
        {
            let total = rule.over(&(0..count).map(|at| input.pick(0, at)).collect::<Result<Vec<_>>>()?)?;
            return if keeps { total.reshape(&[1.into()]) } else { Ok(total) };
        }
        let reduced = function(&input.tensor()?, &axes)?.to_dtype(input.dtype()?);
        Ok(Value::from(if keeps { reduced } else { reduced.squeeze(axes) }))
    })
}

/// The least or the greatest value of a dtype.
pub fn limit(dtype: DType, is_greatest: bool) -> Tensor {
    match dtype {
        DType::Bool => Tensor::full((), is_greatest),
        DType::U64 if is_greatest => !Number::from(0).fill(&[], dtype),
        _ if dtype.is_float() => {
            Number::Real(if is_greatest { f64::INFINITY } else { -f64::INFINITY }).fill(&[], dtype)
        }
        _ => Number::from(integer_range(dtype)[usize::from(is_greatest)]).fill(&[], dtype),
    }
}

fn extreme(input: &Tensor, axes: &[usize], is_greatest: bool) -> Result<Tensor> {
    if axes.iter().any(|&axis| input.size(axis) == 0) {
        return Ok(limit(input.dtype()?, !is_greatest).expand(sizes(&input.sum(keep(axes)))?));
    }
    Ok(if is_greatest { input.max(keep(axes)) } else { input.min(keep(axes)) })
}

fn position(node: &mut Node<'_>, find: fn(&Tensor, i64) -> Tensor) -> Result<Lowering> {
    let (axis, keeps) = (node.integer("axis", 0)?, node.flag("keepdims", true)?);
    let takes_last = node.flag("select_last_index", false)?;
    one(move |call| {
        let input = call.tensor(0)?;
        let found =
            if takes_last { -find(&input.flip(axis), axis) + (input.size(axis) - 1) } else { find(&input, axis) };
        Ok(if keeps { found } else { found.squeeze(axis) })
    })
}

/// `scan` runs along the last axis, from `start`.
fn running(node: &mut Node<'_>, start: i64, scan: fn(&Tensor) -> Tensor) -> Result<Lowering> {
    let (is_exclusive, is_reversed) = (node.flag("exclusive", false)?, node.flag("reverse", false)?);
    one(move |call| {
        let input = call.tensor(0)?;
        let axis = axis(pinned(call.needed_size(1)?)?, input.rank()?)?;
        let directed = |rows: Tensor| if is_reversed { rows.flip(-1) } else { rows };
        let mut rows = directed(input.movedim(axis, -1));
        if is_exclusive {
            rows = rows.pad_value([1, 0], start).narrow(-1, 0, rows.size(-1));
        }
        Ok(directed(scan(&rows)).movedim(-1, axis).to_dtype(input.dtype()?))
    })
}

/// Each round doubles the number of earlier elements that a position has taken in.
fn running_log_sum(node: &mut Node<'_>) -> Result<Lowering> {
    let along = node.integer("axis", 0)?;
    one(move |call| {
        widely(&call.tensor(0)?, |input| {
            let along = axis(along, input.rank()?)?;
            let (mut rows, length, mut reach) = (input.movedim(along, -1), input.size(along), 1i64);
            while length > reach {
                rows = rows.logaddexp(rows.pad_value([reach, -reach], f64::NEG_INFINITY));
                reach *= 2;
            }
            Ok(rows.movedim(-1, along))
        })
    })
}

fn top(node: &mut Node<'_>) -> Result<Lowering> {
    node.became_input(10, 1, "k", INTEGER)?;
    let (axis, takes_largest) = (node.integer("axis", -1)?, node.flag("largest", true)?);
    // Any order will do if this is false.
    node.flag("sorted", true)?;
    many(move |call| {
        let (input, count) = (call.tensor(0)?, call.needed_size(1)?);
        Ok(<[Tensor; 2]>::from(if takes_largest { input.topk(count, axis) } else { input.topk_smallest(count, axis) }))
    })
}
