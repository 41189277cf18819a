//! Runs a recurrent cell over steps, directions and layers.

use std::array;

use frit_ir::Result;

use crate::nn::init::within_fan;
use crate::nn::layers::{Site, shape_of_floats, size};
use crate::nn::{Dropout, linear};
use crate::record::{earliest_error, named, require};
use crate::{Dim, IntoDim, Layer, Module, Tensor, Var, Visitor};

/// Far more than anyone trains, and few enough to make at once.
const MOST_LAYERS: usize = 1 << 12;

/// A kind of cell with `STATES` tensors of state, of which the first is its output.
#[derive(Debug)]
pub(super) struct Cell<const STATES: usize> {
    pub gates: usize,
    /// The next state, from the projections of the input and of the last output, and the last state.
    pub step: fn(&Tensor, &Tensor, &[Tensor; STATES]) -> [Tensor; STATES],
}

/// What the shapes of the parameters follow from.
#[derive(Debug)]
pub(super) struct Plan {
    inputs: Dim,
    hidden: Dim,
    pub layers: usize,
    pub directions: usize,
    pub has_bias: bool,
}

/// The parameters of one layer in one direction. Of each pair, the first is for the input and the second for the state.
#[derive(Debug)]
struct Pass {
    weights: [Var; 2],
    biases: [Option<Var>; 2],
}

#[derive(Debug)]
pub(super) struct Stack<const STATES: usize> {
    cell: Cell<STATES>,
    plan: Plan,
    passes: Vec<Pass>,
    site: Site,
    pub batch_first: bool,
    pub dropout: Dropout,
}

impl<const STATES: usize> Stack<STATES> {
    pub fn new(site: Site, cell: Cell<STATES>, inputs: impl IntoDim, hidden: impl IntoDim) -> Self {
        let plan = Plan { inputs: size(inputs), hidden: size(hidden), layers: 1, directions: 1, has_bias: true };
        let mut stack = Self { cell, plan, passes: Vec::new(), site, batch_first: false, dropout: Dropout::new(0.0) };
        stack.redraw(|_| {});
        stack
    }

    #[track_caller]
    pub fn redraw(&mut self, change: impl FnOnce(&mut Plan)) {
        change(&mut self.plan);
        let Plan { inputs, hidden, layers, directions, has_bias } = self.plan;
        let pass = |number: usize| {
            let (rows, inputs) =
                (hidden * self.cell.gates, if number < directions { inputs } else { hidden * directions });
            Pass {
                weights: [inputs, hidden].map(|columns| Var::param(within_fan([rows, columns], hidden))),
                biases: array::from_fn(|_| has_bias.then(|| Var::param(within_fan([rows], hidden)))),
            }
        };
        let count = if layers <= MOST_LAYERS { layers * directions } else { 0 };
        self.passes = named(self.site.name, || (0..count).map(pass).collect());
    }

    /// The outputs and the last state.
    #[track_caller]
    pub fn run(&self, x: &Tensor, first: Option<[&Tensor; STATES]>) -> (Tensor, [Tensor; STATES]) {
        let mut last = None;
        let outputs = self.site.record(|| {
            let (outputs, state) = self.in_the_callers_layout(x, first)?;
            last = Some(state);
            Ok(outputs)
        });
        (outputs.clone(), last.unwrap_or_else(|| array::from_fn(|_| outputs.clone())))
    }

    fn in_the_callers_layout(
        &self,
        x: &Tensor,
        first: Option<[&Tensor; STATES]>,
    ) -> Result<(Tensor, [Tensor; STATES])> {
        earliest_error(first.into_iter().flatten().chain([x]))?;
        let (shape, inputs) = (shape_of_floats(x)?, self.plan.inputs.inner()?);
        let axes = if self.batch_first { "batch, length" } else { "length, batch" };
        let fits = (2..=3).contains(&shape.len()) && shape.last() == Some(&inputs);
        require!(fits, Shape, "the input {shape:?} must be [{axes}, {inputs}] or [length, {inputs}]");
        require!(!self.passes.is_empty(), Shape, "there must be at least 1 layer, and at most {MOST_LAYERS}");
        let time = usize::from(self.batch_first && shape.len() == 3);
        require!(shape[time] > 0, Shape, "the input {shape:?} has no steps");

        let x = x.movedim(time, 0);
        let mut wanted = x.value()?.shape().clone();
        (wanted[0], wanted[shape.len() - 1]) = ((self.passes.len() as i64).into(), self.plan.hidden.inner()?);
        for state in first.into_iter().flatten() {
            let found = state.value()?.shape();
            require!(*found == wanted, Shape, "the input {shape:?} needs a state {wanted:?}, not {found:?}");
        }
        let zeros = Tensor::zeros(&wanted[..]).to_dtype(x.dtype()?);
        let (outputs, last) = self.layers(x, first.unwrap_or([&zeros; STATES]))?;
        Ok((outputs.movedim(0, time), last))
    }

    fn layers(&self, mut x: Tensor, first: [&Tensor; STATES]) -> Result<(Tensor, [Tensor; STATES])> {
        let mut last = Vec::new();
        for (layer, passes) in self.passes.chunks(self.plan.directions).enumerate() {
            if layer > 0 {
                x = self.dropout.forward(&x);
            }
            let mut outputs = Vec::new();
            for (direction, pass) in passes.iter().enumerate() {
                let state = first.map(|states| states.narrow(0, last.len(), 1).squeeze(0));
                let (output, state) = self.steps(pass, &x, state, direction == 1)?;
                outputs.push(output);
                last.push(state);
            }
            x = if let [output] = &outputs[..] { output.clone() } else { Tensor::cat(outputs, -1) };
        }
        Ok((x, array::from_fn(|part| Tensor::stack(last.iter().map(|state| &state[part]), 0))))
    }

    fn steps(
        &self,
        pass: &Pass,
        x: &Tensor,
        mut state: [Tensor; STATES],
        is_reversed: bool,
    ) -> Result<(Tensor, [Tensor; STATES])> {
        let [input_bias, hidden_bias] = pass.biases.each_ref().map(|bias| bias.as_ref().map(Var::get));
        // The inputs of all the steps are known, so one product projects them.
        let projections = linear(x, &pass.weights[0], input_bias.as_ref());
        projections.check()?;
        let mut steps = projections.unbind(0);
        let mut advance = |step: &mut Tensor| {
            state = (self.cell.step)(step, &linear(&state[0], &pass.weights[1], hidden_bias.as_ref()), &state);
            *step = state[0].clone();
        };
        if is_reversed {
            steps.iter_mut().rev().for_each(&mut advance);
        } else {
            steps.iter_mut().for_each(&mut advance);
        }
        Ok((Tensor::stack(steps, 0), state))
    }
}

impl<const STATES: usize> Module for Stack<STATES> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        for (number, Pass { weights, biases }) in self.passes.iter().enumerate() {
            let (layer, direction) = (number / self.plan.directions, ["", "_reverse"][number % self.plan.directions]);
            visitor.field(format_args!("weight_ih_l{layer}{direction}"), &weights[0]);
            visitor.field(format_args!("weight_hh_l{layer}{direction}"), &weights[1]);
            visitor.field(format_args!("bias_ih_l{layer}{direction}"), &biases[0]);
            visitor.field(format_args!("bias_hh_l{layer}{direction}"), &biases[1]);
        }
        self.dropout.visit(visitor);
    }
}
