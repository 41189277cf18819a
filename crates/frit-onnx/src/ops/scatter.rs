//! Writing at positions.

use frit::{DType, Element, Result, Tensor, host_op};

use super::index::flat_rows;
use super::node::Node;
use super::{Lowering, Operator, along, one, op};
use crate::error::{refuse, require};
use crate::value::{axis, greater, lesser, product, sizes};

pub const OPERATORS: &[Operator] = &[
    op("Scatter", 3..=3, elements),
    op("ScatterElements", 3..=3, elements),
    op("ScatterND", 3..=3, tuples),
    op("TensorScatter", 2..=3, cache),
];

#[derive(Clone, Copy)]
enum Reduction {
    Replace,
    Add,
    Mean,
    /// One that no operation on tensors does: for floats, and for integers.
    Other(fn(f64, f64) -> f64, fn(i64, i64) -> i64),
}

impl Reduction {
    fn of(node: &mut Node<'_>) -> Result<Self> {
        let choices = [
            ("none", Self::Replace),
            ("add", Self::Add),
            ("mean", Self::Mean),
            ("mul", Self::Other(|x, y| x * y, i64::wrapping_mul)),
            ("min", Self::Other(lesser, i64::min)),
            ("max", Self::Other(greater, i64::max)),
        ];
        node.choice("reduction", &choices)
    }

    fn scatter(self, base: &Tensor, axis: i64, index: &Tensor, updates: &Tensor) -> Result<Tensor> {
        let (wanted, given, dtype) = (sizes(index)?, sizes(updates)?, base.dtype()?);
        require!(wanted == given, Shape, "the updates must be {wanted:?}, not {given:?}");
        match self {
            Self::Replace => Ok(base.scatter(axis, index, updates)),
            Self::Add => Ok(base.scatter_add(axis, index, updates)),
            _ if dtype == DType::U64 => refuse!(DType, "this reduction is not supported for u64"),
            Self::Mean => {
                let within = if dtype.is_float() { DType::F64 } else { DType::I64 };
                let sums = base.to_dtype(within).scatter_add(axis, index, updates);
                let counts = sums.ones_like().scatter_add(axis, index, 1);
                Ok(if dtype.is_float() { sums / counts } else { sums.floor_div(counts) }.to_dtype(dtype))
            }
            Self::Other(real, _) if dtype.is_float() => combine(base, axis, index, updates, real, |at| at as usize),
            Self::Other(_, whole) => combine(base, axis, index, updates, whole, |at| at as usize),
        }
    }
}

fn combine<T: Element>(
    base: &Tensor,
    axis: i64,
    index: &Tensor,
    updates: &Tensor,
    rule: fn(T, T) -> T,
    offset: fn(T) -> usize,
) -> Result<Tensor> {
    let shape = sizes(base)?;
    let targets = Tensor::arange(product(&shape)).reshape(&shape).gather(axis, index);
    let operands = [base, &targets, updates].map(|operand| operand.to_dtype(T::DTYPE));
    let combined = host_op("scatter", operands, shape, move |[base, targets, updates]: [&[T]; 3], result: &mut [T]| {
        result.copy_from_slice(base);
        for (&target, &update) in targets.iter().zip(updates) {
            result[offset(target)] = rule(result[offset(target)], update);
        }
        Ok(())
    });
    Ok(combined.to_dtype(base.dtype()?))
}

fn elements(node: &mut Node<'_>) -> Result<Lowering> {
    let (axis, reduction) = (node.integer("axis", 0)?, Reduction::of(node)?);
    one(move |call| call.tensors().and_then(|[base, index, updates]| reduction.scatter(&base, axis, &index, &updates)))
}

fn tuples(node: &mut Node<'_>) -> Result<Lowering> {
    let reduction = Reduction::of(node)?;
    one(move |call| {
        let [base, indices, updates] = call.tensors()?;
        let (table, rows) = flat_rows(&base, &indices, 0)?;
        let (tuples, row) = (sizes(&rows)?, &sizes(&table)?[1..]);
        let (wanted, given) = ([&tuples, row].concat(), sizes(&updates)?);
        require!(wanted == given, Shape, "the updates must be {wanted:?}, not {given:?}");
        let updates = updates.reshape([&[product(&tuples)], row].concat());
        let index = along(&rows.flatten(), 0, &updates)?.expand(sizes(&updates)?);
        Ok(reduction.scatter(&table, 0, &index, &updates)?.reshape(sizes(&base)?))
    })
}

fn cache(node: &mut Node<'_>) -> Result<Lowering> {
    let (time, wraps) = (node.integer("axis", -2)?, node.choice("mode", &[("linear", false), ("circular", true)])?);
    one(move |call| {
        let [cache, update] = call.alike()?;
        let (shape, given) = (sizes(&cache)?, sizes(&update)?);
        let time = axis(time, shape.len())?;
        let fits = |axis| if axis == time { shape[axis] >= given[axis] } else { shape[axis] == given[axis] };
        require!(
            given.len() == shape.len() && (0..shape.len()).all(fits),
            Shape,
            "{given:?} does not fit the cache {shape:?}"
        );
        let mut places = along(&Tensor::arange(given[time]), time, &update)?;
        if let Some(starts) = call.optional(2)? {
            places += along(&starts, 0, &update)?;
        }
        Ok(cache.scatter(time, if wraps { places % shape[time] } else { places }.expand(given), update))
    })
}
