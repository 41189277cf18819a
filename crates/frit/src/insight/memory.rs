//! The memory that is in use as each kernel runs.

use frit_ir::plan::Place;

use super::Report;

#[derive(Clone, Copy, Default)]
pub(super) struct InUse {
    /// In the buffers of results, which may hold other values first.
    pub results: f64,
    pub temporaries: f64,
}

impl Report {
    /// One for each kernel. Inputs, and what overwrites them, are left out.
    pub(super) fn memory_in_use(&self) -> Vec<InUse> {
        let (slots, count) = (self.plan.slots.len(), self.kernels.len());
        let mut lives: Vec<_> =
            self.tensors.iter().zip(&self.plan.places).filter_map(|(it, place)| Some((it.life?, it, place))).collect();
        lives.sort_by_key(|life| life.0);
        // A tensor that overwrites another counts from when that one is gone.
        let mut free_from = vec![0; slots + self.plan.allocations.len()];
        let mut changes = vec![InUse::default(); count + 1];
        for ((first, last), tensor, &place) in lives {
            let holds_result = matches!(place, Place::Allocation(_));
            let place = match place {
                Place::Input(_) => continue,
                Place::Slot(slot) => slot,
                Place::Allocation(allocation) => slots + allocation,
            };
            let start = first.max(free_from[place]);
            free_from[place] = start.max(if tensor.is_output { count } else { last + 1 });
            for (kernel, bytes) in [(start, tensor.bytes), (free_from[place], -tensor.bytes)] {
                let InUse { results, temporaries } = &mut changes[kernel];
                *(if holds_result { results } else { temporaries }) += bytes;
            }
        }
        let add = |total: &mut InUse, change: &InUse| {
            *total =
                InUse { results: total.results + change.results, temporaries: total.temporaries + change.temporaries };
            Some(*total)
        };
        changes[..count].iter().scan(InUse::default(), add).collect()
    }

    /// The bytes of the inputs that the kernels read.
    pub(super) fn input_bytes(&self) -> f64 {
        self.tensors.iter().filter(|tensor| tensor.is_input).fold(0.0, |total, tensor| total + tensor.bytes)
    }
}
