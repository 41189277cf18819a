//! Matching named tensors to a module's `Var`s, and setting all of those or none.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::mem;

use rustc_hash::FxHashMap;

use super::Module;
use super::visitor::saved_members;
use crate::files::printable;
use crate::record::{fault, require};
use crate::{ErrorKind, Operand, Result, Tensor, Var};

/// The names that [`load_partial`](super::Persist::load_partial) found no match for, in sorted order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unmatched {
    missing: Vec<String>,
    unexpected: Vec<String>,
}

impl Unmatched {
    /// Those of the module's `Var`s that were given nothing, and stay as they were.
    pub fn missing(&self) -> &[String] {
        &self.missing
    }

    /// Those of the tensors that the module has no place for.
    pub fn unexpected(&self) -> &[String] {
        &self.unexpected
    }
}

/// A load that has been worked out from names and shapes, and has read and changed nothing yet.
#[derive(Default)]
pub(super) struct Loading {
    updates: Vec<(Var, Tensor)>,
    /// For each `Var` that has an update, where that is and the name that gave it.
    matched: FxHashMap<usize, (usize, String)>,
    /// Each further tensor for a tied `Var`, with that `Var`'s address.
    repeats: Vec<(String, Tensor, usize)>,
    unmatched: Unmatched,
    misshapen: Vec<String>,
}

impl Loading {
    pub fn new(
        module: &(impl Module + ?Sized),
        tensors: impl IntoIterator<Item = (impl AsRef<str>, impl Operand)>,
    ) -> Result<Self> {
        let mut given = BTreeMap::new();
        for (name, tensor) in tensors {
            let name = name.as_ref();
            require!(given.insert(name.to_owned(), tensor.tensor()).is_none(), Other, "two tensors are named `{name}`");
        }
        let (mut loading, mut absent) = (Self::default(), Vec::new());
        for (name, var) in saved_members(module) {
            match (var?, given.remove(&name)) {
                (var, Some(tensor)) => loading.add(name, var, &tensor)?,
                (var, None) => absent.push((name, var)),
            }
        }
        absent.retain(|(_, var)| !loading.matched.contains_key(&var.address()));
        let missing = absent.into_iter().map(|(name, _)| name).collect();
        Ok(Self { unmatched: Unmatched { missing, unexpected: given.into_keys().collect() }, ..loading })
    }

    fn add(&mut self, name: String, var: Var, tensor: &Tensor) -> Result<()> {
        let old = var.get();
        let (expected, found) = (old.shape()?, tensor.shape()?);
        if expected != found {
            self.misshapen.push(format!("{name} is {found:?}, not {expected:?}"));
        }
        let new = tensor.detach().to_dtype(old.dtype()?).to(&old.device()?);
        if self.matched.contains_key(&var.address()) {
            self.repeats.push((name, new, var.address()));
        } else {
            self.matched.insert(var.address(), (self.updates.len(), name));
            self.updates.push((var, new));
        }
        Ok(())
    }

    /// Loads if every name has a match. `source` is what an error calls the tensors.
    pub fn strictly(self, source: impl Display) -> Result<()> {
        let Unmatched { missing, unexpected } = &self.unmatched;
        let faults = [("missing", missing), ("unexpected", unexpected), ("wrong shape", &self.misshapen)];
        let mut listing = String::new();
        for (heading, items) in faults.into_iter().filter(|(_, items)| !items.is_empty()) {
            write!(listing, "\n  {heading}: {}", printable(&items.join(", "))).expect("a `String` takes any text");
        }
        if !listing.is_empty() {
            let kind = if missing.is_empty() && unexpected.is_empty() { ErrorKind::Shape } else { ErrorKind::Format };
            return Err(fault(kind, format_args!("{source} does not fit the module, so nothing was loaded{listing}")));
        }
        self.check_repeats()?;
        Var::set_all(self.updates)
    }

    pub fn partly(mut self, source: impl Display) -> Result<Unmatched> {
        let unmatched = mem::take(&mut self.unmatched);
        self.strictly(source).map(|()| unmatched)
    }

    /// Weights that were trained apart must not be tied by throwing one of them away.
    fn check_repeats(&self) -> Result<()> {
        for (name, repeat, address) in &self.repeats {
            let (position, first_name) = &self.matched[address];
            let first = &self.updates[*position].1;
            let agree = (first.eq(repeat) | (first.isnan() & repeat.isnan())).all(..).item()?;
            require!(agree, Format, "`{first_name}` and `{name}` are tied, but were given different values");
        }
        Ok(())
    }
}
