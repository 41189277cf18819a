//! What a closure did while it was traced, besides recording.

use frit_ir::Result;
use frit_ir::symbols::Bindings;

use super::function::Function;
use super::recording::Recording;
use crate::generator::Generator;
use crate::node::Value;
use crate::tracer::{self, Leaf, Notes};
use crate::var::Slot;
use crate::{Tensor, Var, no_grad};

#[derive(Default)]
pub(super) struct Outcome {
    pub returned: Vec<Value>,
    /// Each `Var` that it set, with the slot as it was left.
    pub written: Vec<(Var, Slot)>,
    /// What it evaluated, returned and wrote, in that order, after rewriting.
    pub roots: Vec<Value>,
}

impl Outcome {
    pub fn of(function: &Function, inputs: Vec<Tensor>) -> Result<Self> {
        let returned: Vec<Value> = (function.closure)(inputs)?.into_iter().map(|it| it.0).collect::<Result<_>>()?;
        let (mut roots, written) =
            tracer::with_notes(|notes| (notes.evaluated.clone(), written_vars(notes))).expect("this is a trace");
        roots.extend(returned.iter().cloned());
        for (_, slot) in &written {
            roots.push(slot.tensor.0.clone()?);
        }
        let roots: Vec<_> = roots.iter().map(Value::storage).collect();
        let roots = function.rules.iter().try_fold(roots, |roots, rule| rule.apply(&roots))?;
        Ok(Self { returned, written, roots })
    }
}

/// With those that it made and that outlive it.
fn written_vars(notes: &Notes) -> Vec<(Var, Slot)> {
    let state = |slot: &Slot| (slot.version, slot.tensor.0.is_ok());
    let changed = notes.vars.iter().filter(|used| state(&used.before) != state(&used.stand_in.borrow()));
    let changed = changed.map(|used| (used.var.clone(), used.stand_in.borrow().clone()));
    let with_slot = |var: Var| (var.clone(), var.lock().clone());
    changed.chain(notes.born.iter().filter_map(|born| born.0.upgrade()).map(with_slot)).collect()
}

/// Gives each `Var` that the closure made its first value, recorded on real tensors. It is then of use even if no call
/// of this trace ever succeeds.
pub(super) fn release_born_vars(notes: &Notes, trace: u32, inputs: &[&Value]) -> Result<()> {
    let alive =
        notes.born.iter().filter_map(|(var, first)| Some((var.upgrade()?, first, first.tensor.0.clone().ok()?)));
    let (vars, roots): (Vec<_>, Vec<_>) = alive.map(|(var, first, value)| ((var, first.is_trainable), value)).unzip();
    let recording = Recording::new(&roots, trace, |_| false);
    let leaf = |leaf: usize| {
        let value = &recording.leaves[leaf];
        match notes.leaves.get(&value.identity()).map(|found| found.0) {
            Some(Leaf::Input(input)) => Tensor(Ok(inputs[input].storage())),
            Some(Leaf::Var(var)) => notes.vars[var].var.get().storage(),
            Some(Leaf::Fed(fed)) => fed.tensor(value.dtype(), &Bindings::default(), Generator::current()),
            None => Tensor(Ok(value.clone())),
        }
    };
    let values = no_grad(|| recording.repeat(&recording.graph.outputs, leaf, |size| size.hint().into()))?;
    vars.iter().zip(values).try_for_each(|((var, is_trainable), value)| {
        let mut slot = var.lock();
        slot.is_trainable = *is_trainable;
        slot.replace(var, &value).map(drop)
    })
}
