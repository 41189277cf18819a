//! Sequences and optionals.

use frit::{DType, Dim, Result};

use super::index::position;
use super::node::{Node, needed};
use super::slice::cut;
use super::{ANY, Call, Lowering, Operator, many, one, op};
use crate::budget::{self, COPIES_PER_NODE, steps};
use crate::error::{refuse, require};
use crate::value::{Host, Value, axis, rounded_up, shared_dtype};

pub const OPERATORS: &[Operator] = &[
    op("SequenceEmpty", 0..=0, |node| node.dtype("dtype").and_then(|_| one(|_| Ok(Vec::new())))),
    op("SequenceConstruct", 1..=ANY, |_| one(|call| shared_dtype(&call.inputs).map(|_| call.inputs.clone()))),
    op("SequenceLength", 1..=1, |_| one(|call| Ok(Host::scalar(DType::I64, items(call)?.len() as i64)))),
    op("SequenceAt", 2..=2, |_| one(|call| Ok(items(call)?[place(call, 1)?].clone()))),
    op("SequenceErase", 1..=2, |_| one(erase)),
    op("SequenceInsert", 2..=3, |_| one(insert)),
    op("SplitToSequence", 1..=2, split),
    op("ConcatFromSequence", 1..=1, |node| {
        let (axis, is_new) = (needed("axis", node.optional_integer("axis")?)?, node.flag("new_axis", false)?);
        one(move |call| {
            let items = items(call)?;
            budget::spend(items.len())?;
            if is_new { Value::stack(items, axis) } else { Value::concatenate(items, axis) }
        })
    }),
    op("SequenceMap", 1..=ANY, map).outputs(ANY),
    op("Optional", 0..=1, |node| {
        // An empty optional needs no type here.
        node.pass_over("type");
        one(|call| Ok(call.get(0).cloned().unwrap_or(Value::Absent)))
    }),
    op("OptionalHasElement", 0..=1, |_| one(|call| Ok(Host::scalar(DType::Bool, i64::from(call.get(0).is_some()))))),
    op("OptionalGetElement", 1..=1, |_| one(|call| call.value(0).cloned())),
];

fn items(call: &Call) -> Result<&[Value]> {
    let Value::Sequence(items) = call.value(0)? else { refuse!(Format, "there is a tensor where a sequence belongs") };
    Ok(items)
}

fn copied(call: &Call) -> Result<Vec<Value>> {
    let items = items(call)?;
    budget::spend(items.len() / COPIES_PER_NODE).map(|()| items.to_vec())
}

/// The position that an input gives, or else the last.
fn place(call: &Call, input: usize) -> Result<usize> {
    position(call.size(input)?.unwrap_or(Dim::from(-1)), items(call)?.len().into())?.get()
}

fn erase(call: &Call) -> Result<Vec<Value>> {
    let mut items = copied(call)?;
    items.remove(place(call, 1)?);
    Ok(items)
}

fn insert(call: &Call) -> Result<Vec<Value>> {
    let (mut items, item) = (copied(call)?, call.value(1)?);
    shared_dtype(items.first().into_iter().chain([item]))?;
    let is_last = call.size(2)?.is_none_or(|place| place == items.len());
    items.insert(if is_last { items.len() } else { place(call, 2)? }, item.clone());
    Ok(items)
}

fn split(node: &mut Node<'_>) -> Result<Lowering> {
    let (along, keeps) = (node.integer("axis", 0)?, node.flag("keepdims", true)?);
    one(move |call| {
        let input = call.movable()?;
        let sizes = input.sizes()?;
        let along = axis(along, sizes.len())?;
        let size = sizes[along];
        match call.get(1).map(Value::sizes).transpose()?.as_deref() {
            None if !keeps => (0..steps(size, 1)?).map(|place| input.pick(along, place)).collect(),
            None | Some([]) => {
                let length = call.size(1)?.unwrap_or(1.into());
                require!(length > 0, Shape, "cannot cut into parts of {length}");
                let lengths = (0..steps(rounded_up(size, length), 1)?).map(|part| length.min(size - length * part));
                cut(&input, along, &lengths.collect::<Vec<_>>())
            }
            Some(_) => cut(&input, along, &call.lengths(1)?),
        }
    })
}

fn map(node: &mut Node<'_>) -> Result<Lowering> {
    let (body, outputs) = (node.body("body")?, node.outputs());
    body.check(node.inputs(), outputs)?;
    many(move |call| {
        let (count, mut results) = (items(call)?.len(), vec![Vec::new(); outputs]);
        let fits = |input: &Value| !matches!(input, Value::Sequence(items) if items.len() != count);
        require!(call.inputs.iter().all(fits), Shape, "the sequences differ in length");
        body.foresee(count)?;
        for place in 0..count {
            let item =
                |input: &Value| if let Value::Sequence(items) = input { items[place].clone() } else { input.clone() };
            let values = body.run(call, call.inputs.iter().map(item))?;
            // A sequence holds only tensors.
            values.iter().try_for_each(|value| value.dtype().map(drop))?;
            results.iter_mut().zip(values).for_each(|(result, value)| result.push(value));
        }
        Ok(results)
    })
}
