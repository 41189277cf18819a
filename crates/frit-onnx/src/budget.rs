//! How much one run may record.
//!
//! Loops are recorded a step at a time, so a few bytes of a model can stand for any number of nodes. All that repeats
//! draws on one budget, since limits on each loop would multiply where loops nest.

use std::cell::Cell;

use frit::{Dim, Result};

use crate::error::require;

/// A simple node takes about a kilobyte to record and compile.
const MOST_NODES: usize = 1 << 21;

/// A step of a recurrent layer or of linear attention takes about as much memory as this many simple nodes.
pub const NODES_PER_CELL: usize = 32;

/// Copying this many values takes about as long as recording a node.
pub const COPIES_PER_NODE: usize = 128;

thread_local! {
    static ALLOWED: Cell<usize> = const { Cell::new(MOST_NODES) };
    static SPENT: Cell<usize> = const { Cell::new(0) };
}

/// Sets the budget of this thread's runs.
pub fn set_most_nodes(nodes: usize) {
    ALLOWED.set(nodes);
}

/// Gives `record` a budget of its own.
pub fn afresh<T>(record: impl FnOnce() -> T) -> T {
    let outer = SPENT.replace(0);
    let outcome = record();
    SPENT.set(outer);
    outcome
}

/// Refuses at once what is sure to be refused after so many nodes. It spends nothing.
pub fn foresee(nodes: usize) -> Result<()> {
    let allowed = ALLOWED.get();
    let fits = nodes <= allowed.saturating_sub(SPENT.get());
    require!(fits, Other, "with its loops unrolled, the run takes more than the {allowed} nodes that are allowed");
    Ok(())
}

pub fn spend(nodes: usize) -> Result<()> {
    foresee(nodes).map(|()| SPENT.set(SPENT.get() + nodes))
}

/// Reads `count` as a number of steps, and pays for them.
pub fn steps(count: Dim, nodes_each: usize) -> Result<usize> {
    let count = count.get()?;
    spend(count.saturating_mul(nodes_each)).map(|()| count)
}
