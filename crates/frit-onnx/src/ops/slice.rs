//! Cutting and padding.

use frit::{Dim, Result, Tensor};

use super::node::{FLOAT, INTEGERS, Node};
use super::{ANY, Call, Lowering, Operator, many, one, op};
use crate::error::require;
use crate::value::{Value, axes, axis, rounded_up, sizes, truncated};

pub const OPERATORS: &[Operator] = &[
    op("Slice", 3..=5, slice),
    op("Split", 1..=2, split).outputs(ANY),
    op("Pad", 2..=4, pad),
    op("CenterCropPad", 2..=2, center),
    op("Trilu", 1..=2, |node| {
        let is_upper = node.flag("upper", true)?;
        one(move |call| {
            let (input, offset) = (call.tensor(0)?, call.size(1)?.unwrap_or(0.into()));
            Ok(if is_upper { input.triu_offset(offset) } else { input.tril_offset(offset) })
        })
    }),
];

/// The listed axes, or the first `count`.
pub fn chosen_axes(listed: &[i64], count: usize, rank: usize) -> Result<Vec<usize>> {
    let all: Vec<i64> = (0..count as i64).collect();
    axes(if listed.is_empty() { &all } else { listed }, rank)
}

fn slice(node: &mut Node<'_>) -> Result<Lowering> {
    for (position, name) in [(1, "starts"), (2, "ends"), (3, "axes")] {
        node.became_input(10, position, name, INTEGERS)?;
    }
    one(|call| {
        let (mut part, starts, ends) = (call.movable()?, call.sizes(1)?, call.sizes(2)?);
        let sizes = part.sizes()?;
        let axes = chosen_axes(&call.integers(3)?, starts.len(), sizes.len())?;
        let steps = if call.get(4).is_some() { call.integers(4)? } else { vec![1; starts.len()] };
        let agree = [ends.len(), axes.len(), steps.len()] == [starts.len(); 3];
        require!(
            agree,
            Shape,
            "the starts {starts:?}, ends {ends:?}, axes {axes:?} and steps {steps:?} differ in number"
        );
        for (number, axis) in axes.into_iter().enumerate() {
            let (size, step) = (sizes[axis], steps[number].max(-i64::MAX));
            require!(step != 0, Shape, "a step cannot be 0");
            let edge =
                |place: Dim, first: i64, last: Dim| (if place < 0 { place + size } else { place }).max(first).min(last);
            let (start, distance);
            if step > 0 {
                start = edge(starts[number], 0, size);
                distance = edge(ends[number], 0, size) - start;
            } else {
                start = edge(starts[number], 0, size - 1);
                distance = start - edge(ends[number], -1, size - 1);
            }
            part = part.stride(axis, start, rounded_up(distance.max(0), step.abs()), step)?;
        }
        Ok(part)
    })
}

/// Consecutive parts of these lengths.
pub fn cut(input: &Value, axis: usize, lengths: &[Dim]) -> Result<Vec<Value>> {
    let (size, mut start) = (input.sizes()?[axis], Dim::from(0));
    let adds_up = lengths.iter().fold(start, |total, length| total + length) == size;
    require!(
        adds_up && !lengths.iter().any(|&length| length < 0),
        Shape,
        "cannot cut {size} into parts of {lengths:?}"
    );
    let part = |&length: &Dim| {
        start += length;
        input.stride(axis, start - length, length, 1)
    };
    lengths.iter().map(part).collect()
}

fn split(node: &mut Node<'_>) -> Result<Lowering> {
    node.became_input(13, 1, "split", INTEGERS)?;
    let (along, parts, may_be_uneven) = (node.integer("axis", 0)?, node.outputs(), node.opset() >= 18);
    let stated = node.count("num_outputs", 1, Some(parts as i64))?;
    require!(stated == parts as i64, Format, "`num_outputs` is {stated}, but there are {parts} outputs");
    many(move |call| {
        let (input, mut lengths) = (call.movable()?, call.lengths(1)?);
        let sizes = input.sizes()?;
        let along = axis(along, sizes.len())?;
        if lengths.is_empty() {
            lengths = vec![rounded_up(sizes[along], parts); parts];
            if may_be_uneven {
                lengths[parts - 1] = sizes[along] - lengths[0] * (parts - 1);
            }
        }
        require!(lengths.len() == parts, Shape, "the lengths {lengths:?} are not one for each of {parts} outputs");
        cut(&input, along, &lengths)
    })
}

/// What is added before and after each of the last axes, in the order in which frit's padding takes it.
pub fn amounts(margins: &[[Dim; 2]]) -> Vec<Dim> {
    margins.iter().rev().flatten().copied().collect()
}

fn pad(node: &mut Node<'_>) -> Result<Lowering> {
    type Mode = fn(&Call, Tensor, Vec<Dim>) -> Result<Tensor>;
    node.became_input(11, 1, "pads", INTEGERS)?;
    node.became_input(11, 2, "value", FLOAT)?;
    let modes: [(&str, Mode); 4] = [
        ("constant", |call, input, amounts| {
            let value = call.optional(2)?.map_or(Tensor::zeros(()), |value| value.reshape(()));
            // One end may crop into what the other adds.
            let added: Vec<Dim> = amounts.iter().map(|&amount| amount.max(0)).collect();
            let cropped: Vec<Dim> = amounts.iter().map(|&amount| amount.min(0)).collect();
            Ok(input.pad_value(added, value).pad(cropped))
        }),
        ("reflect", |_, input, amounts| Ok(input.pad_reflect(amounts))),
        ("edge", |_, input, amounts| Ok(input.pad_replicate(amounts))),
        ("wrap", |_, input, amounts| Ok(input.pad_circular(amounts))),
    ];
    let mode = node.choice("mode", &modes)?;
    one(move |call| {
        let (input, pads) = (call.tensor(0)?, call.sizes(1)?);
        let rank = input.rank()?;
        let (axes, mut margins) = (chosen_axes(&call.integers(3)?, rank, rank)?, vec![[Dim::from(0); 2]; rank]);
        require!(pads.len() == 2 * axes.len(), Shape, "the pads {pads:?} are not two for each of {} axes", axes.len());
        for (number, &axis) in axes.iter().enumerate() {
            margins[axis] = [pads[number], pads[axes.len() + number]];
        }
        mode(call, input, amounts(&margins))
    })
}

fn center(node: &mut Node<'_>) -> Result<Lowering> {
    let listed = node.integers("axes")?.unwrap_or_default();
    one(move |call| {
        let (input, wanted) = (call.tensor(0)?, call.counts(1)?);
        let sizes = sizes(&input)?;
        let (axes, mut margins) =
            (chosen_axes(&listed, sizes.len(), sizes.len())?, vec![[Dim::from(0); 2]; sizes.len()]);
        require!(wanted.len() == axes.len(), Shape, "the sizes {wanted:?} are not one for each of {} axes", axes.len());
        for (axis, size) in axes.into_iter().zip(wanted) {
            let before = truncated(size - sizes[axis], 2.into());
            margins[axis] = [before, size - sizes[axis] - before];
        }
        Ok(input.pad(amounts(&margins)))
    })
}
