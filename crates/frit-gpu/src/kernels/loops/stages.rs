//! Cuts the long loops of a nest with few parallel points into parts, so that it fills a device.
//!
//! Each reduction gets a kernel that leaves one result for each part. What reads it then reduces those.

use frit_ir::kernel::{Axis, AxisSet, Operation};
use frit_ir::{DType, PerAxis, Result};

use super::nest::Nest;
use super::reductions::{Reduction, outermost, reductions};
use super::schedule::Schedule;
use crate::operand::{Operand, runs};
use crate::recipe::Launcher;

/// The fewest steps of a thread that are worth another launch.
const FEWEST_STEPS: i64 = 16;

/// Launches what comes first, and gives the nest that is left.
pub fn staged<'a>(launcher: &mut Launcher<'_>, mut nest: Nest<'a>, schedule: &Schedule) -> Result<Nest<'a>> {
    let (threads, own_axes) = (schedule.teams(&nest) * schedule.team.size as i64, nest.sizes.len());
    let wanted = runs(2 * launcher.limits().busy_threads, threads);
    // The axis to cut, and the number of parts.
    let cut = |nest: &Nest<'_>, axes: AxisSet| {
        let steps = schedule.steps(nest, axes) / schedule.team.size as i64;
        let axis = schedule.order.iter().rev().copied().find(|&axis| axes.contains(axis))?;
        let divides = |parts: &i64| schedule.steps(nest, AxisSet::of(axis)) % parts == 0;
        let parts = (2..=wanted.min(steps / 4)).rev().find(divides)?;
        (steps >= FEWEST_STEPS && nest.sizes.len() < AxisSet::CAPACITY).then_some((axis, parts))
    };
    loop {
        let pending: Vec<Reduction> = outermost(&nest.kernel).into_iter().filter(|it| it.axis < own_axes).collect();
        let Some((first, (axis, parts))) = pending.iter().find_map(|it| Some((it, cut(&nest, it.axes)?))) else {
            break;
        };
        let group: Vec<&Reduction> = pending.iter().filter(|it| it.shares_loop_with(first)).collect();
        if !stage(launcher, &mut nest, &group, axis, parts)? {
            break;
        }
    }
    let inner = nest.kernel.levels.get(1).and_then(|&axes| cut(&nest, axes));
    let is_staged = outermost(&nest.kernel).iter().all(|it| it.axis >= own_axes);
    if let Some((axis, parts)) = inner.filter(|it| is_staged && !nest.kernel.reduced_axes().contains(it.0)) {
        nest.split(axis, parts);
    }
    Ok(nest)
}

/// Says whether it could: no other loop may go by the name of the axis that is cut.
fn stage(
    launcher: &mut Launcher<'_>,
    nest: &mut Nest<'_>,
    group: &[&Reduction],
    axis: Axis,
    parts: i64,
) -> Result<bool> {
    let mut first = nest.clone();
    let kernel = first.kernel.to_mut();
    (kernel.levels, kernel.stores) = (vec![group[0].free], Vec::new());
    let outer = first.split(axis, parts);
    let kept = group[0].free | AxisSet::of(outer);
    let sizes: PerAxis<i64> = (0..=outer).map(|axis| if kept.contains(axis) { first.sizes[axis] } else { 1 }).collect();

    let mut partials: Vec<Vec<Operand>> = Vec::new();
    for reduction in group {
        let term = first.kernel.values[reduction.id].operands[0];
        let mut results = vec![reduction.id];
        if reduction.op.gives_position() {
            let best = Operation::Reduce(reduction.op.of_values(), reduction.axis);
            results.insert(0, first.add(best, &[term], first.kernel.values[term].dtype));
        }
        let store = |result: usize| {
            let partial = launcher.scratch(first.kernel.values[result].dtype, &sizes);
            first.store(&partial, result);
            partial
        };
        partials.push(results.into_iter().map(store).collect());
    }
    first.prune();
    if reductions(&first.kernel).iter().any(|it| it.axis == axis && !it.free.contains(outer)) {
        return Ok(false);
    }
    super::launch_whole(launcher, &first, &Schedule::of(&first, launcher.limits()))?;

    nest.add_axis(parts);
    nest.substitute(|nest, id| {
        let (reduction, partials) = group.iter().zip(&partials).find(|it| it.0.id == id)?;
        let loads: Vec<usize> = partials.iter().map(|partial| nest.load(partial)).collect();
        let dtype = if reduction.op.gives_position() { DType::I64 } else { partials[0].dtype };
        Some(nest.add(Operation::Reduce(reduction.op, outer), &loads, dtype))
    });
    Ok(true)
}
