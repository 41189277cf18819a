//! Merges two loops into one wherever every access steps through them as if they were one.
//!
//! Longer loops vectorize better, and tensors of different ranks come to share a kernel.

use frit_ir::kernel::{Axis, AxisSet, Kernel, Operation};
use frit_ir::plan::LoopNest;

use crate::LONGEST_REDUCTION;

pub(crate) fn coalesce(mut nest: LoopNest) -> LoopNest {
    loop {
        let axes = 0..nest.sizes.len();
        let mut pairs = axes.clone().flat_map(|outer| axes.clone().map(move |inner| (outer, inner)));
        match pairs.find(|&(outer, inner)| outer != inner && can_merge(&nest, outer, inner)) {
            Some((outer, inner)) => merge(&mut nest, outer, inner),
            None => return nest,
        }
    }
}

fn can_merge(nest: &LoopNest, outer: Axis, inner: Axis) -> bool {
    let kernel = &nest.kernel;
    let reduced = kernel.reduced_axes();
    kernel.levels.iter().chain(&kernel.accesses).chain([&reduced]).all(|set| set.contains(outer) == set.contains(inner))
        && nest
            .accesses
            .iter()
            .all(|access| access.strides[outer].surely_equals(access.strides[inner] * nest.sizes[inner]))
        && (!reduced.contains(inner)
            || (reductions_pair_up(kernel, outer, inner) && nest.sizes[outer] * nest.sizes[inner] <= LONGEST_REDUCTION))
}

/// Whether the two axes are only ever reduced together, one directly around the other.
fn reductions_pair_up(kernel: &Kernel, outer: Axis, inner: Axis) -> bool {
    let over =
        |id: usize, axis| matches!(kernel.values[id].operation, Operation::Reduce(_, reduced) if reduced == axis);
    kernel.stores.iter().all(|store| !over(store.value, inner))
        && kernel.values.iter().all(|value| match value.operation {
            Operation::Reduce(op, axis) if axis == outer => {
                !op.gives_position() && kernel.values[value.operands[0]].operation == Operation::Reduce(op, inner)
            }
            _ => !value.operands.iter().any(|&operand| over(operand, inner)),
        })
}

fn merge(nest: &mut LoopNest, outer: Axis, inner: Axis) {
    nest.sizes[inner] = nest.sizes[inner] * nest.sizes[outer];
    nest.sizes.remove(outer);
    for access in &mut nest.accesses {
        access.strides.remove(outer);
    }

    let kernel = &mut nest.kernel;
    let renamed_axis = |axis: Axis| axis - usize::from(axis > outer);
    for set in kernel.levels.iter_mut().chain(&mut kernel.accesses) {
        *set = (*set - AxisSet::of(outer)).iter().map(renamed_axis).collect();
    }
    let mut renamed = Vec::with_capacity(kernel.values.len());
    for mut value in std::mem::take(&mut kernel.values) {
        value.operands.iter_mut().for_each(|operand| *operand = renamed[*operand]);
        if let Operation::Reduce(_, axis) = &mut value.operation {
            if *axis == outer {
                renamed.push(value.operands[0]);
                continue;
            }
            *axis = renamed_axis(*axis);
        }
        renamed.push(kernel.values.len());
        kernel.values.push(value);
    }
    kernel.stores.iter_mut().for_each(|store| store.value = renamed[store.value]);
}
