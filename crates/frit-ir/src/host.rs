//! Rust functions as nodes of a graph.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::graph::Origin;
use crate::{DType, Error, Result, Shape, error};

/// One item of a batch: an operand or a result without its batch axes.
pub struct Item<'a, Bytes> {
    /// The type of the elements.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: &'a [usize],
    /// The elements in row-major order, aligned for their type.
    pub bytes: Bytes,
}

/// Reads the operands and writes the results, which start as zeros.
pub type Function = fn(&[Item<&[u8]>], &mut [Item<&mut [u8]>]) -> Result<()>;

/// A [`Function`] that may hold values.
pub type Closure = Arc<dyn Fn(&[Item<&[u8]>], &mut [Item<&mut [u8]>]) -> Result<()> + Send + Sync>;

/// Where a node's function is.
#[derive(Clone)]
pub enum Callee {
    /// In the node.
    Held(Closure),
    /// In this slot of the arguments, so that another closure needs no new plan, and no plan keeps one alive.
    Argument(usize),
}

/// A function that is called once for each item of a batch, in any order and on any thread.
///
/// It need not be called if no result has an element. If several items fail, the error is that of the first.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Host {
    /// What errors and plans call it.
    pub name: &'static str,
    /// What it does.
    pub callee: Callee,
    /// How many leading axes are the batch. Every operand and result has the same.
    pub batch_rank: usize,
    /// The type of each output after the first.
    pub further_outputs: Vec<(DType, Shape)>,
    /// Whether something outside sees the call, as other ranks see a collective. An effect has no batch, and is called
    /// exactly once in each run that reaches it, in the order of the graph, even if it is empty.
    pub is_effect: bool,
}

impl Host {
    /// A function with one result, no batch and no effect.
    pub fn new(name: &'static str, closure: Closure) -> Self {
        Self { name, callee: Callee::Held(closure), batch_rank: 0, further_outputs: Vec::new(), is_effect: false }
    }

    /// Its function, given those among the arguments.
    pub fn function<'a>(&'a self, arguments: &'a [Closure]) -> &'a Closure {
        match &self.callee {
            Callee::Held(closure) => closure,
            Callee::Argument(slot) => &arguments[*slot],
        }
    }

    /// The error of a run in which its function failed on the item with this number.
    pub fn failure(&self, number: usize, cause: &Error, origin: Origin) -> Error {
        let item = if self.batch_rank == 0 { String::new() } else { format!(" (item {number} of the batch)") };
        let place = cause.location().unwrap_or(origin);
        error::at(place, cause.kind(), format_args!("{}: {}{item}", self.name, error::message(cause)))
    }
}

impl PartialEq for Callee {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Held(left), Self::Held(right)) => Arc::ptr_eq(left, right),
            (Self::Argument(left), Self::Argument(right)) => left == right,
            _ => false,
        }
    }
}

impl Eq for Callee {}

/// Nothing, so that the key of a plan is the same for every closure.
impl Hash for Callee {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl fmt::Debug for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name)
    }
}
