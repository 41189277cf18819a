//! Changing several `Var`s so that an error changes none.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use frit_ir::scoped::{Scoped, ScopedKey};

use super::{Slot, Var};
use crate::evaluate::evaluate;
use crate::generator::Generator;
use crate::node::Value;
use crate::record::earliest_error;
use crate::{Result, Tensor, eval, tracer};

/// Each `Var` that has been changed, with its slot as it was before.
type Journal = Vec<(Var, Slot)>;

thread_local! {
    static JOURNAL: Scoped<Journal> = const { Scoped::empty() };
}

impl Var {
    /// Computes the tensors, and only then sets each `Var`. After an error none has changed.
    ///
    /// Each tensor must have its `Var`'s dtype.
    #[track_caller]
    pub(crate) fn set_all(updates: Vec<(Self, Tensor)>) -> Result<()> {
        eval(updates.iter().map(|(_, tensor)| tensor))?;
        updates.into_iter().try_for_each(|(var, tensor)| var.replace(&tensor).map(drop))
    }

    /// Sets each `Var` and computes the new values, after `groundwork`, in one plan. After an error none has changed.
    ///
    /// Each new value must depend on the old one, which is overwritten in place unless something else holds it.
    pub(crate) fn commit(updates: Vec<(Self, Tensor)>, groundwork: &[Tensor]) -> Result<()> {
        earliest_error(groundwork.iter().chain(updates.iter().map(|update| &update.1)))?;
        let mut roots: Vec<Value> = groundwork.iter().map(|tensor| tensor.0.clone()).collect::<Result<_>>()?;
        // Weak, since a value that is held cannot be overwritten. The new one keeps it alive for as long as that is pending.
        let mut earlier = Vec::with_capacity(updates.len());
        // Each device has a plan of its own, in turn. All but the last must leave the old values, in case a later fails.
        let mut devices = Vec::new();
        let device = |tensor: &Tensor| tensor.0.as_ref().ok()?.node.device;
        for device in groundwork.iter().chain(updates.iter().map(|update| &update.1)).filter_map(device) {
            devices.extend((!devices.contains(&device)).then_some(device));
        }
        let is_early = |tensor| devices.len() > 1 && device(tensor) != devices.last().copied();
        let _kept: Vec<Tensor> = updates.iter().filter(|update| is_early(&update.1)).map(|it| it.0.get()).collect();
        let outcome = updates.into_iter().try_for_each(|(var, tensor)| {
            let (old, new) = var.replace(&tensor)?;
            earlier.extend(old.0.map(|old| (var, Arc::downgrade(&old.node), old.port)));
            roots.push(new);
            Ok(())
        });
        outcome.and_then(|()| evaluate(&roots.iter().collect::<Vec<_>>())).or_else(|error| {
            for (var, node, port) in earlier.into_iter().rev() {
                node.upgrade().map(|node| var.replace(&Tensor(Ok(Value { node, port })))).transpose()?;
            }
            Err(error)
        })
    }
}

/// Runs `body`, and computes its results and what it has left in `Var`s. After an error or a panic those are put back,
/// and so is the generator. It does not nest.
pub(crate) fn all_or_nothing(body: impl FnOnce() -> Result<Vec<Tensor>>) -> Result<Vec<Tensor>> {
    let computed = || {
        let results = body()?;
        let written = JOURNAL.inside(|journal| Vec::from_iter(journal.iter().map(|(var, _)| var.get())));
        eval(results.iter().chain(written.iter().flatten())).map(|()| results)
    };
    let generator = Generator::current();
    let (outcome, journal) = JOURNAL.during(Vec::new(), || catch_unwind(AssertUnwindSafe(computed)));
    if !matches!(outcome, Ok(Ok(_))) {
        generator.install();
        for (var, before) in journal.into_iter().rev() {
            var.lock().is_trainable = before.is_trainable;
            var.set_or_fail(&before.tensor);
        }
    }
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}

/// Whether this thread is inside [`all_or_nothing`].
pub(crate) fn is_journalled() -> bool {
    JOURNAL.inside(|_| ()).is_some()
}

/// Remembers a slot that is about to change, if it may have to be put back.
pub(super) fn note(var: &Var, slot: &Slot) {
    if tracer::serial() == 0 {
        JOURNAL.inside(|journal| journal.push((var.clone(), slot.clone())));
    }
}
