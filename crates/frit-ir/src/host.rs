//! Rust functions as nodes of a graph.

use std::fmt;
use std::hash::{Hash, Hasher};

use crate::{DType, Result, Shape};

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

/// A function that is called once for each item of a batch, in any order and on any thread.
///
/// It need not be called if no result has an element. If several items fail, the error is that of the first.
#[derive(Clone)]
pub struct Host {
    /// What errors and plans call it.
    pub name: &'static str,
    /// What it does.
    pub function: Function,
    /// How many leading axes are the batch. Every operand and result has the same.
    pub batch_rank: usize,
    /// The type of each output after the first.
    pub further_outputs: Vec<(DType, Shape)>,
}

impl Host {
    /// Two functions of one name are told apart by their addresses.
    fn identity(&self) -> (&str, u64, usize, &[(DType, Shape)]) {
        (self.name, self.function as usize as u64, self.batch_rank, &self.further_outputs)
    }
}

impl PartialEq for Host {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Host {}

impl Hash for Host {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name)
    }
}
