//! What every optimizer keeps, and how a rule is applied to it.

use std::borrow::Borrow;

use rustc_hash::FxHashSet;

use super::Step;
use super::rule::{Rule, check_not_negative};
use crate::ops::elementwise::widened;
use crate::record::{earliest_error, record, require};
use crate::{DType, Result, Tensor, Var, Visitor, attempt, s};

#[derive(Debug)]
pub(super) struct State {
    lr: Var,
    /// A count for each parameter, since one without a gradient falls behind. As one vector they take one kernel.
    steps: Var,
    parameters: Vec<Parameter>,
}

#[derive(Debug)]
struct Parameter {
    var: Var,
    /// All that the rule may need. They start as pending zeros, so one that is never used takes no memory.
    buffers: Vec<(&'static str, Var)>,
}

/// One parameter's part in a step. Its tensors are `f32` if the parameter is of half precision.
pub(super) struct Update<'a, 'b> {
    pub weight: Tensor,
    pub gradient: Tensor,
    position: usize,
    parameter: &'a Parameter,
    step: &'a mut Step<'b>,
}

impl State {
    #[track_caller]
    pub fn new(rule: &impl Rule, parameters: impl IntoIterator<Item = impl Borrow<Var>>, lr: f64) -> Self {
        let mut seen = FxHashSet::default();
        let vars = parameters.into_iter().map(|var| var.borrow().clone()).filter(|var| seen.insert(var.address()));
        let parameters: Vec<_> = vars.map(|var| Parameter::new(rule, var)).collect();
        let steps = Tensor::table(vec![0i64; parameters.len()], [parameters.len()]);
        Self { lr: Var::new(rate("optimizer", lr)), steps: Var::new(steps), parameters }
    }

    #[track_caller]
    pub fn lr(&self) -> Result<f64> {
        self.lr.get().item()
    }

    #[track_caller]
    pub fn set_lr(&self, lr: f64) {
        self.lr.set_or_fail(&rate("set_lr", lr));
    }

    /// These names are in users' checkpoints, so they never change.
    pub fn visit(&self, rule: &impl Rule, visitor: &mut Visitor<'_>) {
        visitor.field("lr", &self.lr);
        visitor.field("steps", &self.steps);
        for (position, parameter) in self.parameters.iter().enumerate() {
            let buffers = parameter.buffers.iter().zip(rule.buffers());
            for ((name, buffer), _) in buffers.filter(|&(_, (_, is_needed))| is_needed) {
                visitor.field(format_args!("state.{position}.{name}"), buffer);
            }
        }
    }

    /// Records the new value of each parameter that has a gradient, and of its state.
    pub fn join(&self, rule: &impl Rule, step: &mut Step) -> Result<()> {
        let gradients: Vec<_> = self.parameters.iter().map(|parameter| step.grads.get(&parameter.var)).collect();
        earliest_error(gradients.iter().flatten().chain([&self.lr.get()]))?;
        let taken = gradients.iter().map(|gradient| i64::from(gradient.is_some())).collect();
        let steps = &self.steps + Tensor::table(taken, [gradients.len()]);

        let is_double = |parameter: &Parameter| matches!(parameter.var.get().dtype(), Ok(DType::F64));
        let widest = if self.parameters.iter().any(is_double) { DType::F64 } else { DType::F32 };
        let formula = rule.prepare(self.lr.get().to_dtype(widest), steps.to_dtype(widest))?;

        for (position, (parameter, gradient)) in self.parameters.iter().zip(&gradients).enumerate() {
            step.claim(&parameter.var)?;
            let Some(gradient) = gradient else { continue };
            let dtype = parameter.var.get().dtype()?;
            let new = formula(&mut Update::new(parameter, position, gradient, step)?);
            step.set(&parameter.var, new.to_dtype(dtype));
        }
        if gradients.iter().any(Option::is_some) {
            step.set(&self.steps, steps);
        }
        Ok(())
    }
}

/// Stored, so that every rate makes the same graph.
#[track_caller]
fn rate(name: &'static str, lr: f64) -> Tensor {
    record(name, || check_not_negative([("lr", lr)]).map(|()| Tensor::table(vec![lr], ())))
}

impl Parameter {
    fn new(rule: &impl Rule, var: Var) -> Self {
        let weight = var.get();
        let zeros = || attempt(|| Ok(Tensor::zeros(weight.shape()?).to_dtype(widened(weight.dtype()?))));
        Self { buffers: rule.buffers().into_iter().map(|(name, _)| (name, Var::new(zeros()))).collect(), var }
    }
}

impl<'a, 'b> Update<'a, 'b> {
    fn new(parameter: &'a Parameter, position: usize, gradient: &Tensor, step: &'a mut Step<'b>) -> Result<Self> {
        let weight = parameter.var.get();
        let (dtype, shape, given) = (weight.dtype()?, weight.value()?.shape(), gradient.value()?.shape());
        require!(dtype.is_float(), DType, "parameter {position} holds {dtype}, and only floats are trainable");
        require!(shape == given, Shape, "parameter {position} has the shape {shape:?}, but its gradient has {given:?}");
        let [weight, gradient] = [&weight, gradient].map(|tensor| tensor.to_dtype(widened(dtype)));
        Ok(Self { weight, gradient, position, parameter, step })
    }

    /// This parameter's element of a vector that has one for each.
    pub fn own(&self, vector: &Tensor) -> Tensor {
        vector.slice(s![self.position])
    }

    /// The gradient, with that of an L2 penalty added.
    pub fn penalized_gradient(&self, weight_decay: f64) -> Tensor {
        if weight_decay == 0.0 { self.gradient.clone() } else { &self.gradient + &self.weight * weight_decay }
    }

    /// Changes the buffer of this name, and gives its new value.
    pub fn advance(&mut self, name: &str, change: impl FnOnce(Tensor) -> Tensor) -> Tensor {
        let (_, buffer) = self.parameter.buffers.iter().find(|buffer| buffer.0 == name).expect("the rule lists it");
        let new = attempt(|| {
            let (old, position, dtype) = (buffer.get(), self.position, self.weight.dtype()?);
            let (then, now) = (old.value()?.shape(), self.weight.value()?.shape());
            require!(then == now, Shape, "parameter {position} has changed its shape from {then:?} to {now:?}");
            Ok(change(old.to_dtype(dtype)).to_dtype(dtype))
        });
        self.step.set(buffer, new.clone());
        new
    }
}
