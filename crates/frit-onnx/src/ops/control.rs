//! Branches and loops. They are followed while recording, so what is recorded has none.

use frit::{DType, Dim, Result, Tensor};

use super::body::Body;
use super::node::Node;
use super::{ANY, Call, Lowering, Operator, many, op};
use crate::error::{Context, refuse, require};
use crate::file::{dtype, proto};
use crate::value::{Host, Value, axis};
use crate::{Size, budget};

pub const OPERATORS: &[Operator] = &[
    op("If", 1..=1, branch).outputs(ANY),
    op("Loop", 0..=ANY, repeat).outputs(ANY),
    op("Scan", 0..=ANY, scan).outputs(ANY),
];

fn branch(node: &mut Node<'_>) -> Result<Lowering> {
    let branches = [node.body("else_branch")?, node.body("then_branch")?];
    branches.iter().try_for_each(|branch| branch.check(0, node.outputs()))?;
    many(move |call| branches[usize::from(call.value(0)?.is_true()?)].run(call, []))
}

/// The values that each step gave for one output, joined along a new axis.
fn stacked(values: &[Value], along: i64, declared: &proto::TensorType) -> Result<Value> {
    if !values.is_empty() {
        return Value::stack(values, along);
    }
    let size = |size: &Size| if let Size::Fixed(size) = size { *size } else { 0 };
    let mut shape: Vec<usize> = declared.shape.iter().flatten().map(size).collect();
    shape.insert(axis(along, shape.len() + 1)?, 0);
    let dtype = dtype(declared.element_type).within("a loop of no steps needs its outputs' types")?;
    Ok(Tensor::zeros(shape).to_dtype(dtype).into())
}

fn repeat(node: &mut Node<'_>) -> Result<Lowering> {
    require!(node.has(0) || node.has(1), Format, "it has neither a count nor a condition, and would never end");
    let (body, carried) = (node.body("body")?, node.inputs().saturating_sub(2));
    body.check(2 + carried, 1 + node.outputs().max(carried))?;
    many(move |call| {
        let (count, heeds_condition) = (call.size(0)?, call.get(1).is_some());
        let mut state = vec![call.get(1).cloned().unwrap_or(Host::scalar(DType::Bool, 1).into())];
        state.extend(call.inputs.iter().skip(2).cloned());
        let mut gathered = vec![Vec::new(); body.outputs.len() - state.len()];
        if let (Some(count), false) = (count, heeds_condition) {
            body.foresee(count.max(0).get()?)?;
        }
        let mut step = 0i64;
        while count.is_none_or(|count| count > step) && (!heeds_condition || state[0].is_true()?) {
            let inputs = [Host::scalar(DType::I64, step).into()].into_iter().chain(state);
            state = body.run(call, inputs).within(format_args!("step {step}"))?;
            gathered.iter_mut().zip(state.drain(1 + carried..)).for_each(|(values, value)| values.push(value));
            step += 1;
        }
        let gathered =
            gathered.iter().zip(&body.outputs[1 + carried..]).map(|(values, declared)| stacked(values, 0, declared));
        state.into_iter().skip(1).map(Ok).chain(gathered).collect::<Result<Vec<_>>>()
    })
}

struct Scan {
    body: Body,
    carried: usize,
    /// The axis of each scanned input and output, and whether it runs backwards.
    inputs: Vec<(i64, bool)>,
    outputs: Vec<(i64, bool)>,
}

fn scan(node: &mut Node<'_>) -> Result<Lowering> {
    // In opset 8 the first input is the lengths, and all else has a batch axis in front.
    let is_batched = node.opset() < 9;
    node.refuse_inputs(is_batched.then_some(0))?;
    let (given, scanned) =
        (node.inputs().saturating_sub(is_batched.into()), node.count("num_scan_inputs", 1, None)? as usize);
    let Some(carried) = given.checked_sub(scanned) else {
        refuse!(Format, "it scans {scanned} inputs, but has only {given}")
    };
    let (body, gathered) = (node.body("body")?, node.outputs().saturating_sub(carried));
    body.check(given, carried + gathered)?;

    let mut courses = |names: [&str; 2], count: usize| {
        let [axes, directions] = names.map(|name| {
            let list = node.integers(name)?.unwrap_or(vec![0; count]);
            require!(list.len() == count, Format, "the attribute `{name}` is {list:?}, but needs {count} values");
            Ok(list)
        });
        Result::Ok(axes?.into_iter().zip(directions?).map(|(axis, direction)| (axis, direction != 0)).collect())
    };
    let inputs =
        courses(["scan_input_axes", if is_batched { "directions" } else { "scan_input_directions" }], scanned)?;
    let scan =
        Scan { body, carried, inputs, outputs: courses(["scan_output_axes", "scan_output_directions"], gathered)? };
    many(move |call| if is_batched { scan.run_batch(call) } else { scan.run(call, &call.inputs) })
}

/// The size of an axis of each value, which must be the same for all.
fn shared_length<'a>(values: impl Iterator<Item = (&'a Value, i64)>) -> Result<usize> {
    let length = |(value, along): (&Value, i64)| value.sizes().and_then(|sizes| Ok(sizes[axis(along, sizes.len())?]));
    let lengths = values.map(length).collect::<Result<Vec<Dim>>>()?;
    require!(lengths.iter().all(|length| *length == lengths[0]), Shape, "the inputs differ in length: {lengths:?}");
    lengths[0].get()
}

impl Scan {
    fn run(&self, call: &Call, inputs: &[Value]) -> Result<Vec<Value>> {
        let (mut state, scanned) = (inputs[..self.carried].to_vec(), &inputs[self.carried..]);
        let length = shared_length(scanned.iter().zip(self.inputs.iter().map(|course| course.0)))?;
        self.body.foresee(length)?;
        let mut gathered = vec![Vec::new(); self.outputs.len()];
        for step in 0..length {
            for (input, &(along, is_reversed)) in scanned.iter().zip(&self.inputs) {
                let place = if is_reversed { length - 1 - step } else { step };
                state.push(input.pick(axis(along, input.sizes()?.len())?, place)?);
            }
            state = self.body.run(call, state).within(format_args!("step {step}"))?;
            gathered.iter_mut().zip(state.drain(self.carried..)).for_each(|(values, value)| values.push(value));
        }
        let declared = &self.body.outputs[self.carried..];
        for ((mut values, &(along, is_reversed)), declared) in gathered.into_iter().zip(&self.outputs).zip(declared) {
            if is_reversed {
                values.reverse();
            }
            state.push(stacked(&values, along, declared)?);
        }
        Ok(state)
    }

    fn run_batch(&self, call: &Call) -> Result<Vec<Value>> {
        let (inputs, mut results) = (&call.inputs[1..], vec![Vec::new(); self.body.outputs.len()]);
        let members = shared_length(inputs.iter().map(|input| (input, 0)))?;
        // A member with no steps never runs the body, which would pay for it.
        budget::spend(members.saturating_mul(inputs.len() + results.len()))?;
        for member in 0..members {
            let values =
                self.run(call, &inputs.iter().map(|input| input.pick(0, member)).collect::<Result<Vec<_>>>()?)?;
            results.iter_mut().zip(values).for_each(|(result, value)| result.push(value));
        }
        results.iter().map(|values| Value::stack(values, 0)).collect()
    }
}
