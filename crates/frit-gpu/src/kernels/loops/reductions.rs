//! Which reductions of a kernel can share a loop.

use frit_ir::ReduceOp;
use frit_ir::kernel::{Axis, AxisSet, Kernel, Operation, ValueId};

/// A reduction, together with those directly inside it that could be one loop with it.
#[derive(Clone)]
pub struct Reduction {
    pub id: ValueId,
    pub op: ReduceOp,
    /// Its own axis.
    pub axis: Axis,
    /// That and those of the ones inside.
    pub axes: AxisSet,
    /// The innermost of them, whose operands are what is reduced.
    pub innermost: ValueId,
    /// The axes that it varies with.
    pub free: AxisSet,
    /// The most reductions on a path that leads to it. Two of one rank do not need each other.
    pub rank: usize,
}

impl Reduction {
    pub fn shares_loop_with(&self, other: &Self) -> bool {
        (self.axis, self.axes, self.free, self.rank) == (other.axis, other.axes, other.free, other.rank)
    }
}

/// In the order of their values.
pub fn reductions(kernel: &Kernel) -> Vec<Reduction> {
    let (free, mut ranks, mut found) = (kernel.free_axes(), Vec::new(), Vec::<Reduction>::new());
    for (id, value) in kernel.values.iter().enumerate() {
        let rank = value.operands.iter().map(|&operand| ranks[operand]).max().unwrap_or(0);
        ranks.push(rank + usize::from(matches!(value.operation, Operation::Reduce(..))));
        let Operation::Reduce(op, axis) = value.operation else { continue };
        let is_inside = |inner: &&Reduction| {
            inner.id == value.operands[0] && inner.op == op && inner.free.contains(axis) && !inner.axes.contains(axis)
        };
        let inner = found.iter().find(is_inside).filter(|_| !op.gives_position());
        let (axes, innermost) = inner.map_or((AxisSet::EMPTY, id), |inner| (inner.axes, inner.innermost));
        found.push(Reduction { id, op, axis, axes: axes | AxisSet::of(axis), innermost, free: free[id], rank });
    }
    found
}

/// Those that sit in no loop but the parallel ones.
pub fn outermost(kernel: &Kernel) -> Vec<Reduction> {
    reductions(kernel).into_iter().filter(|reduction| reduction.free.is_within(kernel.levels[0])).collect()
}
