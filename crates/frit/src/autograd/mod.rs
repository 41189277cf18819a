//! Differentiation: a function from the lazy graph to more of the same graph, run before anything is fused.
//!
//! There is one set of rules, for reverse mode. Each is ordinary tensor code, so it can be differentiated in its turn.

mod accumulate;
mod elements;
mod grads;
mod marked;
mod products;
mod reverse;
mod rules;

use frit_ir::Result;
use frit_ir::graph::Op;
use smallvec::smallvec;

pub use self::grads::Grads;
pub(crate) use self::marked::{Marked, gradients_of};
use self::reverse::pull_back;
use crate::Tensor;
use crate::node::{Content, Input, Mode, Role, Rule};
use crate::record::{node_in_role, node_on, record};

/// Runs `body` with no gradient passing through the operations that it records on this thread.
///
/// Use it around inference with a trainable model: the result then keeps nothing alive for a backward pass, and more
/// is fused.
///
/// ```
/// use frit::prelude::*;
///
/// let weight = Var::param(tensor![1.0, 2.0]);
/// assert!((&weight * 2).requires_grad());
/// assert!(!frit::no_grad(|| &weight * 2).requires_grad());
/// ```
pub fn no_grad<T>(body: impl FnOnce() -> T) -> T {
    Mode { tracks: false, ..Mode::current() }.during(body)
}

/// # Gradients
impl Tensor {
    /// The same values, through which no gradient passes.
    #[track_caller]
    pub fn detach(&self) -> Self {
        record("detach", || if self.requires_grad() { self.in_role(Role::Cut, &[]) } else { Ok(self.clone()) })
    }

    /// Whether it depends on a trainable [`Var`](crate::Var), or on an input of a running [`grad`](crate::grad).
    pub fn requires_grad(&self) -> bool {
        self.0.as_ref().is_ok_and(|value| value.source().is_some())
    }

    /// The same values, whose gradient with respect to `inputs` is given by `rule` alone.
    pub(crate) fn with_gradient<const N: usize>(
        self,
        inputs: [&Self; N],
        rule: impl Fn(&[Self; N], &Self, &Self) -> Result<[Self; N]> + Send + Sync + 'static,
    ) -> Result<Self> {
        if !inputs.iter().any(|input| input.requires_grad()) {
            return Ok(self);
        }
        self.detach().in_role(Role::Custom(Rule::of_arrays(rule)), &inputs)
    }

    /// As `with_gradient`, for a tensor that is stored and has no history. The result is stored too.
    pub(crate) fn stored_with_rule(self, rule: Rule, inputs: &[&Self]) -> Result<Self> {
        let Some(stored) = self.value()?.stored().filter(|_| inputs.iter().any(|input| input.requires_grad())) else {
            return Ok(self);
        };
        let result = self.in_role(Role::Custom(rule), inputs)?;
        result.value()?.node.store([stored].into());
        Ok(result)
    }

    /// A new node for the same values. `others` are inputs that only its role looks at.
    pub(crate) fn in_role(&self, role: Role, others: &[&Self]) -> Result<Self> {
        let value = self.value()?;
        let outputs = smallvec![value.kind().clone()];
        if let (Some(stored), Role::Cut | Role::Parameter { .. }) = (value.stored(), &role) {
            return node_on(value.node.device, None, Content::Stored([stored].into()), outputs, role);
        }
        let inputs = [self].into_iter().chain(others.iter().copied()).map(|input| input.0.clone().map(Input::Value));
        node_in_role(Some(Op::Identity), Content::Pending(inputs.collect::<Result<_>>()?), outputs, role)
    }
}
