//! A subgraph as the operator that holds it sees it.

use frit::Result;

use crate::budget;
use crate::error::{Context, require};
use crate::file::proto;
use crate::graph::{Call, Graph};
use crate::value::Value;

pub struct Body {
    pub graph: Graph,
    /// Where the values that it reads from outside start, among those of its node.
    pub first_captured: usize,
    /// What it declares of its outputs.
    pub outputs: Vec<proto::TensorType>,
}

impl Body {
    pub fn check(&self, inputs: usize, outputs: usize) -> Result<()> {
        let (takes, gives) = (self.graph.inputs, self.outputs.len());
        let fits = takes == inputs && gives == outputs;
        require!(fits, Format, "its subgraph has {takes} inputs and {gives} outputs, but needs {inputs} and {outputs}");
        Ok(())
    }

    /// Refuses so many runs of it now, if they would overdraw the budget.
    pub fn foresee(&self, runs: usize) -> Result<()> {
        budget::foresee(runs.saturating_mul(self.graph.cost)).within(format_args!("{runs} steps"))
    }

    pub fn run(&self, call: &Call, inputs: impl IntoIterator<Item = Value>) -> Result<Vec<Value>> {
        self.graph.run(inputs, &call.captured[self.first_captured..])
    }
}
