//! A checked graph, and the walk that records it.

mod call;
mod order;
mod store;

use frit::Result;

pub use self::call::{Call, Lowering};
pub use self::store::{Constant, Role, Store};
use crate::budget;
use crate::error::{Context, refuse};
use crate::value::Value;

/// Each value has a numbered slot.
pub type Slot = usize;

pub struct Graph {
    slots: usize,
    /// The inputs are in the first slots.
    pub inputs: usize,
    /// The values that a subgraph reads from the graphs around it.
    pub captured: Vec<(String, Slot)>,
    constants: Vec<(Slot, Constant)>,
    steps: Vec<Step>,
    outputs: Vec<Slot>,
    /// What a run takes from the budget, besides what its nodes repeat.
    pub cost: usize,
}

pub struct Step {
    pub label: String,
    pub lowering: Lowering,
    pub inputs: Vec<Source>,
    /// What its subgraphs read from outside.
    pub captured: Vec<Slot>,
    pub outputs: Vec<Option<Slot>>,
    /// The slots that nothing reads after this step. frit fuses a tensor away only if nothing holds it.
    pub dying: Vec<Slot>,
}

pub enum Source {
    Slot(Slot),
    /// Nothing, or an attribute that later opsets take as an input.
    Fixed(Value),
}

impl Graph {
    /// `steps` may be in any order, and only those that `outputs` need are kept.
    pub fn new(
        slots: usize,
        inputs: usize,
        captured: Vec<(String, Slot)>,
        constants: Vec<(Slot, Constant)>,
        steps: Vec<Step>,
        outputs: Vec<Slot>,
    ) -> Result<Self> {
        let steps = order::schedule(steps, slots, &outputs)?;
        // An operator may record something for each of its inputs and outputs, of which most have fewer than eight.
        let nodes = |step: &Step| 1 + (step.inputs.len() + step.captured.len() + step.outputs.len()) / 8;
        let cost = 1 + steps.iter().map(nodes).sum::<usize>() + (slots + outputs.len()) / 8;
        Ok(Self { slots, inputs, captured, constants, steps, outputs, cost })
    }

    /// Records the outputs. An input that is absent takes its initializer.
    pub fn run(&self, inputs: impl IntoIterator<Item = Value>, captured: &[Value]) -> Result<Vec<Value>> {
        budget::spend(self.cost)?;
        let mut slots: Vec<Value> = inputs.into_iter().collect();
        slots.resize(self.slots, Value::Absent);
        for (&(_, slot), value) in self.captured.iter().zip(captured) {
            slots[slot] = value.clone();
        }
        for (slot, constant) in &self.constants {
            if let Value::Absent = slots[*slot] {
                slots[*slot] = constant.value();
            }
        }
        for step in &self.steps {
            step.run(&mut slots).within(&step.label)?;
        }
        Ok(self.outputs.iter().map(|&slot| slots[slot].clone()).collect())
    }
}

impl Step {
    fn run(&self, slots: &mut [Value]) -> Result<()> {
        let input = |source: &Source| match source {
            Source::Slot(slot) => slots[*slot].clone(),
            Source::Fixed(value) => value.clone(),
        };
        let inputs = self.inputs.iter().map(input).collect();
        let call = Call { inputs, captured: self.captured.iter().map(|&slot| slots[slot].clone()).collect() };
        let mut values = (self.lowering)(&call)?.into_iter();
        for (position, slot) in self.outputs.iter().enumerate() {
            match (*slot, values.next()) {
                (Some(slot), Some(value)) => slots[slot] = value.check().map(|()| value)?,
                (Some(_), None) => refuse!(Format, "it gives no output {position} for these inputs"),
                (None, _) => {}
            }
        }
        self.dying.iter().for_each(|&slot| slots[slot] = Value::Absent);
        Ok(())
    }
}
