//! Gives every buffer a place, overwriting those that are dead and reusing the arena's slots.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use frit_ir::Dim;
use frit_ir::kernel::Operation;
use frit_ir::notes::PlanNotes;
use frit_ir::plan::{Access, BufferId, LoopNest, Place, Plan, Region, Step, Work};
use smallvec::SmallVec;

use crate::storage::Buffer;

/// The steps between which a buffer holds something that is needed.
#[derive(Clone, Copy)]
struct Lifetime {
    first: usize,
    last: usize,
}

const FOREVER: usize = usize::MAX;

pub(crate) fn plan_memory(
    steps: Vec<Step>,
    outputs: Vec<Region>,
    buffers: &[Buffer],
    mut notes: Option<Box<PlanNotes>>,
) -> Plan {
    let mut lifetimes = vec![Lifetime { first: FOREVER, last: 0 }; buffers.len()];
    for (time, step) in steps.iter().enumerate() {
        for buffer in step.buffers() {
            lifetimes[buffer] = Lifetime { first: lifetimes[buffer].first.min(time), last: time };
        }
    }
    outputs.iter().for_each(|output| lifetimes[output.buffer].last = FOREVER);

    let mut planner = Planner { buffers, lifetimes, hosts: (0..buffers.len()).collect() };
    let last_check = steps.iter().rposition(Step::can_fail).unwrap_or(0);
    let mut plan = Plan { outputs, ..Plan::default() };
    for (time, step) in steps.into_iter().enumerate() {
        // A copy onto itself writes nothing, so it may come just before the scatter that makes the last check.
        let is_copy = matches!(&step.work, Work::Loops(nest) if is_copy(nest));
        let overwrites = planner.overwrite_dying_buffers(&step, time, time + usize::from(is_copy) >= last_check);
        if !(is_copy && overwrites) {
            plan.steps.push(step);
        } else if let (Some(notes), [source, target]) = (&mut notes, &step.buffers().collect::<SmallVec<[_; 2]>>()[..])
        {
            notes.dropped_copies.push((*source, *target));
        }
    }
    plan.notes = notes;
    planner.place(&mut plan);
    plan
}

fn is_copy(nest: &LoopNest) -> bool {
    nest.kernel.stores.len() == 1
        && matches!(&nest.kernel.values[..], [only] if matches!(only.operation, Operation::Load(_)))
}

struct Planner<'a> {
    buffers: &'a [Buffer],
    lifetimes: Vec<Lifetime>,
    /// For each buffer, the first of the chain of buffers that overwrite one another.
    hosts: Vec<BufferId>,
}

impl Planner<'_> {
    /// Lets each store take over a buffer that dies here and is read only where the store writes. Says if any did.
    fn overwrite_dying_buffers(&mut self, step: &Step, time: usize, may_overwrite_inputs: bool) -> bool {
        let Some(nest) = step.loops() else { return false };
        let outputs = nest.kernel.output_axes();
        let element_count: Dim = outputs.iter().map(|axis| nest.sizes[axis]).product();
        let mut any = false;
        for store in nest.kernel.stores.iter().filter(|store| nest.kernel.accesses[store.access] == outputs) {
            let written = &nest.accesses[store.access];
            let Some((target, dtype)) = written.buffer else { continue };
            let bytes = Some(element_count * dtype.size_in_bytes() as i64);
            if self.lifetimes[target].first != time || self.writable_bytes(target, false) != bytes {
                continue;
            }
            let victim = |(id, read): (usize, &Access)| {
                let (buffer, host) = read.buffer.map(|(buffer, _)| (buffer, self.hosts[buffer]))?;
                let is_product = step.results.iter().any(|result| result.buffer == buffer);
                let mentions = || step.buffers().filter(|&other| other == buffer).count();
                let fits = self.lifetimes[host].last == time
                    && *read == Access { buffer: Some((buffer, dtype)), ..written.clone() }
                    && !nest.is_store(id)
                    && mentions() == 1 + usize::from(is_product)
                    && self.writable_bytes(host, may_overwrite_inputs) == bytes;
                let spares_allocation =
                    self.lifetimes[target].last == FOREVER && matches!(self.buffers[host], Buffer::Input { .. });
                fits.then_some((spares_allocation, is_product, host))
            };
            // An output in an input needs no allocation. A product is in cache, and would need room of its own.
            if let Some((.., host)) = nest.accesses.iter().enumerate().filter_map(victim).max() {
                self.hosts[target] = host;
                self.lifetimes[host].last = self.lifetimes[target].last;
                any = true;
            }
        }
        any
    }

    fn writable_bytes(&self, buffer: BufferId, may_overwrite_inputs: bool) -> Option<Dim> {
        match self.buffers[buffer] {
            Buffer::Input { donated_bytes, .. } => donated_bytes.filter(|_| may_overwrite_inputs),
            Buffer::Computed { bytes } => Some(bytes),
        }
    }

    fn place(&self, plan: &mut Plan) {
        let mut hosts: Vec<BufferId> = (0..self.buffers.len()).filter(|&buffer| self.hosts[buffer] == buffer).collect();
        hosts.sort_by_key(|&host| self.lifetimes[host].first);
        let mut places = vec![Place::Slot(0); self.buffers.len()];
        let mut arena = Arena::default();
        for host in hosts {
            places[host] = match self.buffers[host] {
                Buffer::Input { index, is_constant, .. } => {
                    plan.constants.extend(is_constant.then_some(index));
                    Place::Input(index)
                }
                Buffer::Computed { bytes } if self.lifetimes[host].last == FOREVER => {
                    plan.allocations.push(bytes);
                    Place::Allocation(plan.allocations.len() - 1)
                }
                Buffer::Computed { bytes } => Place::Slot(arena.slot_for(bytes, self.lifetimes[host])),
            };
        }
        plan.places = self.hosts.iter().map(|&host| places[host]).collect();
        plan.slots = arena.slots;
    }
}

#[derive(Default)]
struct Arena {
    slots: Vec<Dim>,
    /// The slots in use, with the one that is freed soonest on top.
    busy: BinaryHeap<Reverse<(usize, usize)>>,
    /// The size and number of each free slot.
    free: BTreeSet<(i64, usize)>,
}

impl Arena {
    /// The smallest free slot that is large enough, or else the largest, grown. Buffers come in order of birth.
    fn slot_for(&mut self, bytes: Dim, lifetime: Lifetime) -> usize {
        while let Some(&Reverse((_, slot))) = self.busy.peek().filter(|busy| busy.0.0 < lifetime.first) {
            self.busy.pop();
            self.free.insert((self.slots[slot].hint(), slot));
        }
        let reused = self.free.range((bytes.hint(), 0)..).next().or(self.free.last()).copied();
        let slot = reused.and_then(|reused| self.free.take(&reused)).map_or(self.slots.len(), |reused| reused.1);
        match self.slots.get_mut(slot) {
            Some(size) => *size = size.greater(bytes),
            None => self.slots.push(bytes),
        }
        self.busy.push(Reverse((lifetime.last, slot)));
        slot
    }
}
