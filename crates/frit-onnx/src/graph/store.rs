//! The tensors that a model holds.

use std::sync::Arc;

use frit::{Module, Tensor, Var, Visitor};
use rustc_hash::FxHashSet;

use crate::value::{Host, Value};

/// An initializer, or the value of a `Constant` node.
pub enum Constant {
    Host(Arc<Host>),
    Stored(Var),
}

impl Constant {
    pub fn value(&self) -> Value {
        match self {
            Self::Host(host) => Value::Host(host.clone()),
            Self::Stored(var) => var.get().into(),
        }
    }
}

/// What an initializer is to training.
pub enum Role {
    /// Neither trained nor saved.
    Constant,
    /// Saved, but not trained.
    State,
    Weight,
}

/// Every stored tensor is in a `Var`, so that it moves with the model.
#[derive(Default)]
pub struct Store {
    saved: Vec<(String, Var)>,
    names: FxHashSet<String>,
    transient: Vec<Var>,
}

impl Store {
    /// The weights and the state, with their names.
    pub fn saved(&self) -> impl Iterator<Item = (&str, &Var)> {
        self.saved.iter().map(|(name, var)| (name.as_str(), var))
    }

    pub fn constant(&mut self, tensor: Tensor, host: Option<Host>) -> Constant {
        let var = Var::new(tensor);
        self.transient.push(var.clone());
        match host {
            Some(host) => Constant::Host(Arc::new(host.stored_in(var))),
            None => Constant::Stored(var),
        }
    }

    pub fn initializer(&mut self, name: &str, tensor: Tensor, host: Option<Host>, role: Role) -> Constant {
        let var = match role {
            Role::Constant => return self.constant(tensor, host),
            Role::State => Var::new(tensor),
            Role::Weight => Var::param(tensor),
        };
        var.set_trainable(false);
        // Two subgraphs may each have an initializer of one name.
        let mut unique = name.to_string();
        while !self.names.insert(unique.clone()) {
            unique = format!("{unique}#{}", self.saved.len());
        }
        self.saved.push((unique, var.clone()));
        Constant::Stored(var)
    }
}

impl Module for Store {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.saved.iter().for_each(|(name, var)| visitor.field(name, var));
        visitor.transient(|visitor| visitor.field("constants", &self.transient));
    }
}
