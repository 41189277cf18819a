//! Reading at positions, and finding positions.

use frit::{DType, Dim, Result, Tensor, s};

use super::node::Node;
use super::{Call, Lowering, Operator, along, many, one, op};
use crate::budget::steps;
use crate::error::require;
use crate::value::{Number, Value, axis, product, sizes};

pub const OPERATORS: &[Operator] = &[
    op("Gather", 2..=2, gather),
    op("GatherElements", 2..=2, |node| {
        let axis = node.integer("axis", 0)?;
        one(move |call| call.tensors().map(|[table, index]| table.gather(axis, index)))
    }),
    op("GatherND", 2..=2, gather_tuples),
    op("OneHot", 3..=3, one_hot),
    op("ReverseSequence", 2..=2, reverse_sequence),
    op("NonZero", 1..=1, |_| one(|call| Ok(call.tensor(0)?.nonzero().t()))),
    op("Compress", 2..=2, |node| {
        let axis = node.optional_integer("axis")?;
        one(move |call| {
            let [input, condition] = call.tensors()?;
            let [_] = condition.dims()?;
            let input = if axis.is_some() { input } else { input.flatten() };
            Ok(input.index_select(axis.unwrap_or(0), condition.nonzero().squeeze(1)))
        })
    }),
    op("Unique", 1..=1, unique).outputs(4),
];

/// A position along an axis of `size`, which counts from the end if it is negative.
pub fn position(index: Dim, size: Dim) -> Result<Dim> {
    require!(index < size && index >= -size, Index, "the index {index} is out of range for a size of {size}");
    Ok(if index < 0 { index + size } else { index })
}

fn gather(node: &mut Node<'_>) -> Result<Lowering> {
    let along = node.integer("axis", 0)?;
    one(move |call| {
        let (table, index) = (call.movable()?, call.value(1)?);
        require!(index.dtype()?.is_integer(), DType, "an index must be of integers, not {}", index.dtype()?);
        let mut sizes = table.sizes()?;
        let along = axis(along, sizes.len())?;
        let size = sizes[along];
        sizes.splice(along..=along, index.sizes()?);
        match index.host().map(|host| &host.numbers[..]) {
            // One known position is a view, and what is on the host stays there.
            Some(known) if known.len() == 1 || (!known.is_empty() && table.host().is_some()) => {
                let slice = |number: &Number| table.stride(along, position(number.whole()?, size)?, 1.into(), 1);
                let slices = known.iter().map(slice).collect::<Result<Vec<_>>>()?;
                if let [slice] = &slices[..] { slice.clone() } else { Value::concatenate(&slices, along as i64)? }
            }
            _ => table.tensor()?.index_select(along, index.tensor()?).into(),
        }
        .reshape(&sizes)
    })
}

/// `table` with the axes that the tuples in `indices` address made into one, and each tuple's position along that.
pub fn flat_rows(table: &Tensor, indices: &Tensor, batch_axes: usize) -> Result<(Tensor, Tensor)> {
    let (shape, given) = (sizes(table)?, sizes(indices)?);
    let misfit = format_args!("the indices {given:?} do not fit the data {shape:?} with {batch_axes} batch axes");
    require!(batch_axes < given.len(), Shape, "{misfit}");
    let (tuples, addressed) = (&given[..given.len() - 1], batch_axes + indices.size(-1).get()?);
    require!(addressed <= shape.len() && shape[..batch_axes] == given[..batch_axes], Shape, "{misfit}");

    let batches = [&tuples[..batch_axes], &vec![1.into(); tuples.len() - batch_axes]].concat();
    let mut rows = Tensor::arange(product(&batches)).reshape(batches).expand(tuples);
    for (number, &size) in shape[batch_axes..addressed].iter().enumerate() {
        // Looking each coordinate up checks it by itself, and counts a negative one from the end.
        rows = rows * size + Tensor::arange(size).index_select(0, indices.narrow(-1, number, 1)).reshape(tuples);
    }
    Ok((table.reshape([&[product(&shape[..addressed])], &shape[addressed..]].concat()), rows))
}

fn gather_tuples(node: &mut Node<'_>) -> Result<Lowering> {
    let batch_axes = node.count("batch_dims", 0, Some(0))? as usize;
    one(move |call| {
        let (table, rows) = flat_rows(&call.tensor(0)?, &call.tensor(1)?, batch_axes)?;
        Ok(table.index_select(0, &rows).reshape([&sizes(&rows)?, &sizes(&table)?[1..]].concat()))
    })
}

fn one_hot(node: &mut Node<'_>) -> Result<Lowering> {
    let along = node.integer("axis", -1)?;
    one(move |call| {
        let (labels, values) = (call.tensor(0)?.to_dtype(DType::I64), call.tensor(2)?);
        require!(sizes(&values)? == [2], Shape, "the values must be two, off and then on, not {:?}", sizes(&values)?);
        let depth = call.value(1)?.cast(DType::I64)?.number()?.whole()?;
        let is_on = labels.lt(0).select(&labels + depth, &labels).unsqueeze(-1).eq(Tensor::arange(depth));
        Ok(is_on.select(values.slice(s![1]), values.slice(s![0])).movedim(-1, along))
    })
}

fn reverse_sequence(node: &mut Node<'_>) -> Result<Lowering> {
    let (batch, time) = (node.integer("batch_axis", 1)?, node.integer("time_axis", 0)?);
    require!([[0, 1], [1, 0]].contains(&[batch, time]), Shape, "the axes must be 0 and 1, not {batch} and {time}");
    one(move |call: &Call| {
        let [input, lengths] = call.tensors()?;
        let lengths = along(&lengths, batch as usize, &input)?;
        let times = along(&Tensor::arange(input.size(time)), time as usize, &input)?;
        Ok(input.gather(time, times.lt(&lengths).select(lengths - 1 - &times, &times).expand(sizes(&input)?)))
    })
}

fn unique(node: &mut Node<'_>) -> Result<Lowering> {
    let (along, is_sorted) = (node.optional_integer("axis")?, node.flag("sorted", true)?);
    many(move |call| {
        let input = if along.is_some() { call.tensor(0)? } else { call.tensor(0)?.flatten() };
        let along = axis(along.unwrap_or(0), input.rank()?)?;
        let (count, slices) = (input.size(along), input.movedim(along, 0));
        let rows = slices.reshape([count, product(&sizes(&slices)?[1..])]);

        // Sorting is stable, so sorting by each column from the last orders whole rows.
        let mut order = Tensor::arange(count);
        for column in (0..steps(rows.size(1), 4)?).rev() {
            order = order.index_select(0, rows.slice(s![.., column]).index_select(0, &order).argsort(0));
        }
        let sorted = rows.index_select(0, &order);
        let is_first = sorted.ne(sorted.roll(1, 0)).any(1) | Tensor::arange(count).eq(0);
        let mut firsts = order.compress(0, &is_first);
        let mut groups = order.zeros_like().scatter(0, &order, is_first.cumsum(0) - 1);
        if !is_sorted {
            let (earliest, ranks) = firsts.sort(0);
            (firsts, groups) = (earliest, ranks.argsort(0).index_select(0, groups));
        }
        let counts = firsts.zeros_like().scatter_add(0, &groups, 1);
        Ok([input.index_select(along, &firsts), firsts, groups, counts])
    })
}
