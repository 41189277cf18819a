//! Differentiating a closure with respect to its inputs.

use std::sync::Arc;

use super::pull_back;
use crate::node::{Mode, Role, next_serial};
use crate::record::require;
use crate::{Result, Tensor};

/// A closure's results, and the marked inputs that it was given.
#[derive(Clone, Debug)]
pub(crate) struct Marked {
    serial: u64,
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
}

impl Marked {
    pub fn new(function: impl FnOnce(Vec<Tensor>) -> Result<Vec<Tensor>>, inputs: &[Tensor]) -> Result<Self> {
        for (number, input) in inputs.iter().enumerate() {
            let dtype = input.dtype()?;
            require!(dtype.is_float(), DType, "input {number} is {dtype}, and only floats have derivatives");
        }
        let serial = next_serial();
        Mode { tracks: true, in_transform: true }.during(|| {
            let marked = inputs.iter().map(|input| input.in_role(Role::Variable(serial), &[]));
            let inputs: Vec<Tensor> = marked.collect::<Result<_>>()?;
            Ok(Self { serial, outputs: function(inputs.clone())?, inputs })
        })
    }

    /// What the caller sees of a result. Unless something outside can be differentiated through it, it has no history,
    /// so that a loop of descent steps holds no more memory than one.
    pub fn released(&self, result: &Tensor) -> Result<Tensor> {
        match result.value()?.source() {
            None => Ok(result.clone()),
            Some(source) => result.in_role(if source < self.serial { Role::Computed } else { Role::Cut }, &[]),
        }
    }

    pub fn values(&self) -> Result<Vec<Tensor>> {
        self.outputs.iter().map(|output| self.released(output)).collect()
    }

    /// The gradient of each input, from those of the first few outputs.
    pub fn gradients(&self, of_outputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let seeds: Vec<_> = self.outputs.iter().cloned().zip(of_outputs.iter().cloned()).collect();
        let leaves = pull_back(&seeds, self.serial)?;
        let gradient = |input: &Tensor| {
            let node = &input.value()?.node;
            let found = leaves.iter().find(|leaf| Arc::ptr_eq(&leaf.0, node));
            match found {
                None => Ok(input.zeros_like()),
                // A transform that began later may be following the outputs' gradients.
                Some((_, gradient)) if of_outputs.iter().any(Tensor::requires_grad) => Ok(gradient.clone()),
                Some((_, gradient)) => self.released(gradient),
            }
        };
        self.inputs.iter().map(gradient).collect()
    }
}

/// The gradients of `inputs`, from those of the results of `function`.
pub(crate) fn gradients_of(
    function: impl FnOnce(Vec<Tensor>) -> Result<Vec<Tensor>>,
    inputs: &[Tensor],
    of_outputs: &[Tensor],
) -> Result<Vec<Tensor>> {
    Marked::new(function, inputs)?.gradients(of_outputs)
}
