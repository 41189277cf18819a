//! Reading and changing shapes.

use frit::{DType, Dim, Result, Tensor};

use super::node::{INTEGERS, Node, needed};
use super::{ANY, Call, Lowering, Operator, one, op};
use crate::error::require;
use crate::value::{Host, Number, Value, axes, broadcast, product};

pub const OPERATORS: &[Operator] = &[
    op("Identity", 1..=1, |_| one(|call| Ok(call.inputs[0].clone()))),
    op("Shape", 1..=1, shape),
    op("Size", 1..=1, |_| one(|call| measure(call, |sizes| Host::scalar(DType::I64, Number::Whole(product(&sizes)))))),
    op("Reshape", 2..=2, reshape),
    op("Flatten", 1..=1, flatten),
    op("Squeeze", 1..=2, squeeze),
    op("Unsqueeze", 2..=2, unsqueeze),
    op("Transpose", 1..=1, transpose),
    op("Expand", 2..=2, |_| one(expand)),
    op("Tile", 2..=2, |_| one(tile)),
    op("Concat", 1..=ANY, |node| {
        let axis = needed("axis", node.optional_integer("axis")?)?;
        one(move |call| Value::concatenate(&call.inputs, axis))
    }),
    op("DepthToSpace", 1..=1, depth_to_space),
    op("SpaceToDepth", 1..=1, space_to_depth),
];

fn measure(call: &Call, result: impl FnOnce(Vec<Dim>) -> Host) -> Result<Host> {
    let input = call.value(0)?;
    Ok(result(input.sizes()?).measured(input.host().is_none()))
}

fn shape(node: &mut Node<'_>) -> Result<Lowering> {
    let bounds = [node.integer("start", 0)?, node.integer("end", i64::MAX)?];
    one(move |call| {
        measure(call, |sizes| {
            let rank = sizes.len() as i64;
            let [start, end] = bounds.map(|bound| if bound < 0 { bound + rank } else { bound }.clamp(0, rank) as usize);
            Host::vector(DType::I64, sizes[start..end.max(start)].iter().copied().map(Number::Whole))
        })
    })
}

fn reshape(node: &mut Node<'_>) -> Result<Lowering> {
    let zero_copies = !node.flag("allowzero", false)?;
    one(move |call| {
        let (input, mut wanted) = (call.movable()?, call.sizes(1)?);
        let given = input.sizes()?;
        for (axis, size) in wanted.iter_mut().enumerate().filter(|(_, size)| zero_copies && **size == 0) {
            require!(axis < given.len(), Shape, "a 0 copies the size of axis {axis}, which {given:?} does not have");
            *size = given[axis];
        }
        // A tensor works out a -1 for itself.
        if let (Some(open), Some(_)) = (wanted.iter().position(|&size| size == -1), input.host())
            && product(&wanted) < 0
        {
            wanted[open] = product(&given) / -product(&wanted);
        }
        input.reshape(&wanted)
    })
}

fn flatten(node: &mut Node<'_>) -> Result<Lowering> {
    let axis = node.integer("axis", 1)?;
    one(move |call| {
        let sizes = call.value(0)?.sizes()?;
        let cut = if axis == sizes.len() as i64 { sizes.len() } else { crate::value::axis(axis, sizes.len())? };
        call.value(0)?.reshape(&[product(&sizes[..cut]), product(&sizes[cut..])])
    })
}

fn squeeze(node: &mut Node<'_>) -> Result<Lowering> {
    node.became_input(13, 1, "axes", INTEGERS)?;
    one(|call| {
        let sizes = call.value(0)?.sizes()?;
        let removed = match call.get(1) {
            Some(_) => axes(&call.integers(1)?, sizes.len())?,
            None => (0..sizes.len()).filter(|&axis| sizes[axis] == 1).collect(),
        };
        require!(
            removed.iter().all(|&axis| sizes[axis] == 1),
            Shape,
            "the axes {removed:?} of {sizes:?} are not all of size 1"
        );
        let kept = (0..sizes.len()).filter(|axis| !removed.contains(axis)).map(|axis| sizes[axis]);
        call.value(0)?.reshape(&kept.collect::<Vec<_>>())
    })
}

fn unsqueeze(node: &mut Node<'_>) -> Result<Lowering> {
    node.became_input(13, 1, "axes", INTEGERS)?;
    one(|call| {
        let (mut sizes, listed) = (call.value(0)?.sizes()?, call.integers(1)?);
        let mut added = axes(&listed, sizes.len() + listed.len())?;
        added.sort_unstable();
        added.into_iter().for_each(|axis| sizes.insert(axis, 1.into()));
        call.value(0)?.reshape(&sizes)
    })
}

fn transpose(node: &mut Node<'_>) -> Result<Lowering> {
    let listed = node.integers("perm")?;
    one(move |call| {
        let sizes = call.value(0)?.sizes()?;
        let order = listed.as_ref().map_or(Ok((0..sizes.len()).rev().collect()), |listed| axes(listed, sizes.len()))?;
        require!(order.len() == sizes.len(), Shape, "the order {order:?} does not name every axis of {sizes:?}");
        call.value(0)?.permute(&order)
    })
}

fn expand(call: &Call) -> Result<Value> {
    let input = call.movable()?;
    input.expand(&broadcast(&input.sizes()?, &call.counts(1)?)?)
}

fn tile(call: &Call) -> Result<Tensor> {
    let (input, counts) = (call.tensor(0)?, call.counts(1)?);
    require!(
        counts.len() == input.rank()?,
        Shape,
        "the repeats {counts:?} are not one for each of {} axes",
        input.rank()?
    );
    Ok(input.tile(counts))
}

/// The size of a block, and whether the channel changes faster than the place in the block.
fn blocks(node: &mut Node<'_>) -> Result<(Dim, bool)> {
    Ok((node.count("blocksize", 1, None)?.into(), node.choice("mode", &[("DCR", true), ("CRD", false)])?))
}

fn depth_to_space(node: &mut Node<'_>) -> Result<Lowering> {
    let (block, is_depth_first) = blocks(node)?;
    one(move |call| {
        let input = call.tensor(0)?;
        let [batch, depth, height, width] = input.dims()?;
        let channels = depth / (block * block);
        let spread = match is_depth_first {
            true => input.reshape([batch, block, block, channels, height, width]).permute([0, 3, 4, 1, 5, 2]),
            false => input.reshape([batch, channels, block, block, height, width]).permute([0, 1, 4, 2, 5, 3]),
        };
        Ok(spread.reshape([batch, channels, height * block, width * block]))
    })
}

fn space_to_depth(node: &mut Node<'_>) -> Result<Lowering> {
    let (block, is_depth_first) = blocks(node)?;
    one(move |call| {
        let input = call.tensor(0)?;
        let [batch, channels, height, width] = input.dims()?;
        let cut = input.reshape([batch, channels, height / block, block, width / block, block]);
        let order = if is_depth_first { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
        Ok(cut.permute(order).reshape([batch, channels * block * block, height / block, width / block]))
    })
}
