//! The order in which steps run, and when their values die.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use frit::Result;

use super::{Slot, Source, Step};
use crate::error::refuse;

impl Step {
    fn reads(&self) -> impl Iterator<Item = Slot> {
        let inputs =
            self.inputs.iter().filter_map(|source| if let Source::Slot(slot) = source { Some(slot) } else { None });
        inputs.chain(&self.captured).copied()
    }

    fn writes(&self) -> impl Iterator<Item = Slot> {
        self.outputs.iter().flatten().copied()
    }
}

/// The steps that `outputs` need, each after those that it reads, and otherwise in the order given.
pub(super) fn schedule(steps: Vec<Step>, slots: usize, outputs: &[Slot]) -> Result<Vec<Step>> {
    let order = sorted(&steps, slots)?;
    let mut steps: Vec<Option<Step>> = steps.into_iter().map(Some).collect();
    let mut is_read_later = vec![false; slots];
    outputs.iter().for_each(|&slot| is_read_later[slot] = true);

    let mut needed = Vec::with_capacity(steps.len());
    for mut step in order.into_iter().rev().filter_map(|number| steps[number].take()) {
        if step.writes().any(|slot| is_read_later[slot]) {
            let is_last_use = |&slot: &Slot| !std::mem::replace(&mut is_read_later[slot], true);
            step.dying = step.writes().chain(step.reads()).filter(is_last_use).collect();
            needed.push(step);
        }
    }
    needed.reverse();
    Ok(needed)
}

fn sorted(steps: &[Step], slots: usize) -> Result<Vec<usize>> {
    let mut writer = vec![None; slots];
    for (number, step) in steps.iter().enumerate() {
        step.writes().for_each(|slot| writer[slot] = Some(number));
    }
    let sources = |number: usize| steps[number].reads().filter_map(|slot| writer[slot]);
    let (mut readers, mut awaited) = (vec![Vec::new(); steps.len()], vec![0; steps.len()]);
    for (number, awaited) in awaited.iter_mut().enumerate() {
        *awaited = sources(number).inspect(|&source| readers[source].push(number)).count();
    }

    let mut ready: BinaryHeap<_> = (0..steps.len()).filter(|&number| awaited[number] == 0).map(Reverse).collect();
    let mut order = Vec::with_capacity(steps.len());
    while let Some(Reverse(number)) = ready.pop() {
        order.push(number);
        for &reader in &readers[number] {
            awaited[reader] -= 1;
            if awaited[reader] == 0 {
                ready.push(Reverse(reader));
            }
        }
    }

    // Going back from a step that is stuck must come round to one that is on the cycle.
    let (mut stuck, mut is_seen) = (awaited.iter().position(|&count| count > 0), vec![false; steps.len()]);
    while let Some(number) = stuck {
        if std::mem::replace(&mut is_seen[number], true) {
            refuse!(Format, "the graph has a cycle through {}", steps[number].label);
        }
        stuck = sources(number).find(|&source| awaited[source] > 0);
    }
    Ok(order)
}
