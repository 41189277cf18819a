//! Recurrent layers, recorded a step at a time.

use frit::{Result, Tensor, s};

use super::node::Node;
use super::{Call, Lowering, Operator, many, op, wide};
use crate::budget::{NODES_PER_CELL, steps};
use crate::error::{refuse, require};
use crate::value::sizes;

pub const OPERATORS: &[Operator] = &[
    op("RNN", 3..=6, |node| recurrent(node, Cell::Plain)).outputs(2),
    op("GRU", 3..=6, |node| {
        let resets_late = node.integer("linear_before_reset", 0)? != 0;
        recurrent(node, Cell::Gated { resets_late })
    })
    .outputs(2),
    op("LSTM", 3..=8, |node| {
        let couples_gates = node.flag("input_forget", false)?;
        recurrent(node, Cell::Memory { couples_gates })
    })
    .outputs(3),
];

#[derive(Clone, Copy)]
enum Cell {
    Plain,
    Gated { resets_late: bool },
    Memory { couples_gates: bool },
}

type Activation = Box<dyn Fn(&Tensor) -> Tensor + Send + Sync>;

struct Layer {
    cell: Cell,
    gates: usize,
    /// Whether each direction runs backwards.
    directions: &'static [bool],
    /// Those of each direction in turn.
    activations: Vec<Activation>,
    clip: Option<f64>,
    size: Option<i64>,
    is_batch_first: bool,
}

fn recurrent(node: &mut Node<'_>, cell: Cell) -> Result<Lowering> {
    let (gates, defaults) = match cell {
        Cell::Plain => (1, &["Tanh"][..]),
        Cell::Gated { .. } => (3, &["Sigmoid", "Tanh"][..]),
        Cell::Memory { .. } => (4, &["Sigmoid", "Tanh", "Tanh"][..]),
    };
    let directions = [("forward", &[false][..]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let directions = node.choice("direction", &directions)?;
    let defaults = defaults.repeat(directions.len());
    let names = node.texts("activations")?.unwrap_or(defaults.iter().map(|&name| name.into()).collect());
    require!(names.len() >= defaults.len(), Format, "it needs {} activations, but has {names:?}", defaults.len());
    let mut numbers = [node.floats("activation_alpha")?.into_iter(), node.floats("activation_beta")?.into_iter()];
    let activations =
        names[..defaults.len()].iter().map(|name| activation(name, &mut numbers)).collect::<Result<_>>()?;
    let (clip, size) = (node.optional_float("clip")?, node.optional_integer("hidden_size")?);
    let layer = Layer { cell, gates, directions, activations, clip, size, is_batch_first: node.flag("layout", false)? };
    many(move |call| layer.run(call))
}

/// An activation takes the next alpha and the next beta, if it has a use for them.
fn activation(name: &str, numbers: &mut [std::vec::IntoIter<f64>; 2]) -> Result<Activation> {
    type Formula = fn(&Tensor, f64, f64) -> Tensor;
    let (function, defaults): (Formula, &[f64]) = match name.to_lowercase().as_str() {
        "relu" => (|x, _, _| x.relu(), &[]),
        "tanh" => (|x, _, _| x.tanh(), &[]),
        "sigmoid" => (|x, _, _| x.sigmoid(), &[]),
        "softsign" => (|x, _, _| x.softsign(), &[]),
        "softplus" => (|x, _, _| x.softplus(), &[]),
        "leakyrelu" => (|x, alpha, _| x.leaky_relu_slope(alpha), &[0.01]),
        "thresholdedrelu" => (|x, alpha, _| x.gt(alpha).select(x, 0), &[1.0]),
        "elu" => (|x, alpha, _| x.elu_alpha(alpha), &[1.0]),
        "affine" => (|x, alpha, beta| x * alpha + beta, &[1.0, 0.0]),
        "scaledtanh" => (|x, alpha, beta| (x * beta).tanh() * alpha, &[1.0, 1.0]),
        "hardsigmoid" => (|x, alpha, beta| (x * alpha + beta).clamp(0, 1), &[0.2, 0.5]),
        _ => refuse!(Format, "there is no activation {name:?}"),
    };
    let [alpha, beta] = [0, 1].map(|at| defaults.get(at).map_or(0.0, |&default| numbers[at].next().unwrap_or(default)));
    Ok(Box::new(move |x| function(x, alpha, beta)))
}

/// What a step of one direction uses.
struct Weights<'a> {
    hidden: Tensor,
    hidden_bias: Tensor,
    peepholes: Option<Tensor>,
    activations: &'a [Activation],
}

impl Layer {
    fn run(&self, call: &Call) -> Result<Vec<Tensor>> {
        let dtype = call.tensor(0)?.dtype()?;
        let time_first = |tensor: Tensor| if self.is_batch_first { tensor.transpose(0, 1) } else { tensor };
        let input = time_first(call.tensor(0)?.to_dtype(wide(dtype)));
        let ([length, batch, features], [_, _, size]) = (input.dims()?, call.tensor(2)?.dims()?);
        require!(self.size.is_none_or(|stated| size == stated), Shape, "`hidden_size` is not the weights' {size}");
        let (count, width) = (self.directions.len().into(), size * self.gates);
        // An input that is left out is zeros.
        let shaped = |position: usize, shape: &[frit::Dim]| {
            let Some(given) = call.optional(position)? else { return Ok(Tensor::zeros(shape).to_dtype(wide(dtype))) };
            let given = if [5, 6].contains(&position) { time_first(given) } else { given };
            require!(sizes(&given)? == shape, Shape, "input {position} must be {shape:?}, not {:?}", sizes(&given)?);
            Ok(given.to_dtype(wide(dtype)))
        };
        let lengths = call.optional(4)?.map(|lengths| lengths.reshape((batch, 1)));

        let mut results = [Vec::new(), Vec::new(), Vec::new()];
        for (direction, &is_reversed) in self.directions.iter().enumerate() {
            let own = |position: usize, shape: &[frit::Dim]| {
                Result::Ok(shaped(position, &[&[count], shape].concat())?.slice(s![direction]))
            };
            let bias = own(3, &[width * 2])?;
            let projected = input.matmul(own(1, &[width, features])?.t()) + bias.narrow(0, 0, width);
            let weights = Weights {
                hidden: own(2, &[width, size])?.t(),
                hidden_bias: bias.narrow(0, width, width),
                peepholes: call.get(7).map(|_| own(7, &[size * 3])).transpose()?,
                activations: &self.activations[direction * self.activations.len() / self.directions.len()..],
            };
            let mut state = [own(5, &[batch, size])?, own(6, &[batch, size])?];
            let mut outputs = vec![state[0].unsqueeze(0).narrow(0, 0, 0)];
            let last = steps(length, NODES_PER_CELL)?;
            for time in (0..last).map(|step| if is_reversed { last - 1 - step } else { step }) {
                let next = self.step(&weights, &projected.slice(s![time]), &state);
                let is_live = lengths.as_ref().map(|lengths| lengths.gt(time));
                outputs.push(
                    is_live.iter().fold(next[0].clone(), |output, is_live| is_live.select(output, 0)).unsqueeze(0),
                );
                state = is_live
                    .map_or(next.clone(), |is_live| [0, 1].map(|part| is_live.select(&next[part], &state[part])));
            }
            if is_reversed {
                outputs.reverse();
            }
            results[0].push(Tensor::cat(outputs, 0));
            results[1..].iter_mut().zip(state).for_each(|(result, state)| result.push(state));
        }
        let [outputs, hidden, memory] = results;
        let outputs = Tensor::stack(outputs, 1).movedim(2, if self.is_batch_first { 0 } else { 2 });
        let [hidden, memory] = [hidden, memory].map(|states| time_first(Tensor::stack(states, 0)));
        Ok([outputs, hidden, memory].map(|output| output.to_dtype(dtype)).into())
    }

    /// The next hidden state and memory. `input` has been through its weights and its bias.
    fn step(&self, weights: &Weights<'_>, input: &Tensor, [hidden, memory]: &[Tensor; 2]) -> [Tensor; 2] {
        let size = hidden.size(1);
        let gates = |all: &Tensor, first: usize, count: usize| all.narrow(-1, size * first, size * count);
        let activated = |which: usize, x: Tensor| {
            weights.activations[which](&self.clip.iter().fold(x, |x, &clip| x.clamp(-clip, clip)))
        };
        let recurrent = |state: &Tensor, first: usize, count: usize| {
            state.matmul(gates(&weights.hidden, first, count)) + gates(&weights.hidden_bias, first, count)
        };
        match self.cell {
            Cell::Plain => [activated(0, input + recurrent(hidden, 0, 1)), memory.clone()],
            Cell::Gated { resets_late } => {
                let all = recurrent(hidden, 0, if resets_late { 3 } else { 2 });
                let [update, reset] = [0, 1].map(|gate| activated(0, gates(input, gate, 1) + gates(&all, gate, 1)));
                let carried = if resets_late { reset * gates(&all, 2, 1) } else { recurrent(&(reset * hidden), 2, 1) };
                [(1.0 - &update) * activated(1, gates(input, 2, 1) + carried) + update * hidden, memory.clone()]
            }
            Cell::Memory { couples_gates } => {
                let all = input + recurrent(hidden, 0, 4);
                let gate = |gate: usize, memory: &Tensor| {
                    let peeped = weights.peepholes.iter().map(|peepholes| gates(peepholes, gate, 1) * memory);
                    activated(0, peeped.fold(gates(&all, gate, 1), |sum, peeped| sum + peeped))
                };
                let admitted = gate(0, memory);
                let kept = if couples_gates { 1.0 - &admitted } else { gate(2, memory) };
                let memory = kept * memory + admitted * activated(1, gates(&all, 3, 1));
                [gate(1, &memory) * weights.activations[2](&memory), memory]
            }
        }
    }
}
