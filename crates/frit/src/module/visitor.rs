//! The walk over a module's fields.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Write};
use std::mem;

use super::{Mode, Module};
use crate::record::fault;
use crate::{ErrorKind, Result, Var};

/// What a module shows its fields to. You meet it only in a [`Module::visit`] written by hand, as for an enum.
///
/// ```
/// use frit::{Visitor, prelude::*};
///
/// enum Position {
///     Learned(Var),
///     Fixed { table: Var },
/// }
///
/// impl Module for Position {
///     fn visit(&self, visitor: &mut Visitor<'_>) {
///         match self {
///             Self::Learned(weight) => visitor.field("weight", weight),
///             Self::Fixed { table } => visitor.transient(|visitor| visitor.field("table", table)),
///         }
///     }
/// }
/// assert_eq!(Position::Learned(Var::param(0.0)).named_parameters()[0].0, "weight");
/// ```
pub struct Visitor<'a> {
    place: Place,
    found: &'a mut dyn FnMut(&Place, Leaf<'_>),
}

#[derive(Debug, Default)]
pub(super) struct Place {
    name: String,
    is_transient: bool,
}

/// Where a walk ends.
pub(super) enum Leaf<'a> {
    Var(&'a Var),
    Mode(&'a Mode),
}

/// A `Var` under one of its names.
pub(super) struct Member {
    pub name: String,
    pub var: Var,
    is_transient: bool,
}

impl Visitor<'_> {
    /// Visits `module` under `name`. To add no name, as `flatten` does, call the module's own `visit` instead.
    pub fn field(&mut self, name: impl Display, module: &(impl Module + ?Sized)) {
        let outer = self.place.name.len();
        let dot = if outer == 0 { "" } else { "." };
        write!(self.place.name, "{dot}{name}").expect("writing to a `String` cannot fail");
        module.visit(self);
        self.place.name.truncate(outer);
    }

    /// Marks all that `body` visits as transient: moved by [`to`](Module::to), but never saved or loaded.
    pub fn transient(&mut self, body: impl FnOnce(&mut Self)) {
        let outer = mem::replace(&mut self.place.is_transient, true);
        body(self);
        self.place.is_transient = outer;
    }

    pub(super) fn leaf(&mut self, leaf: Leaf<'_>) {
        (self.found)(&self.place, leaf);
    }

    pub(super) fn walk(module: &(impl Module + ?Sized), mut found: impl FnMut(&Place, Leaf<'_>)) {
        module.visit(&mut Visitor { place: Place::default(), found: &mut found });
    }
}

impl fmt::Debug for Visitor<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Visitor").field(&self.place).finish()
    }
}

/// Every `Var`, in the order of the fields. A tied one comes under each of its names.
pub(super) fn members(module: &(impl Module + ?Sized)) -> Vec<Member> {
    let mut members = Vec::new();
    Visitor::walk(module, |place, leaf| {
        if let Leaf::Var(var) = leaf {
            members.push(Member { name: place.name.clone(), var: var.clone(), is_transient: place.is_transient });
        }
    });
    members
}

/// Every `Var` that is not transient, by name. A name that two of them share has an error instead.
pub(crate) fn saved_members(module: &(impl Module + ?Sized)) -> BTreeMap<String, Result<Var>> {
    let mut by_name = BTreeMap::new();
    for Member { name, var, .. } in members(module).into_iter().filter(|member| !member.is_transient) {
        let entry = by_name.entry(name.clone()).or_insert_with(|| Ok(var.clone()));
        if entry.as_ref().is_ok_and(|earlier| *earlier != var) {
            *entry = Err(fault(ErrorKind::Other, format_args!("two of the module's `Var`s are named `{name}`")));
        }
    }
    by_name
}
