//! Pages from the system.
//!
//! They are huge where the system offers that, and kept for reuse when they are dropped, because the faults on fresh
//! pages cost more than most kernels do.

use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use memmap2::MmapMut;

use super::ALIGNMENT;

/// A mapping that several small things share, so that they too lie on huge pages. What is never touched costs nothing.
const SLAB_BYTES: usize = 16 << 20;
const HUGE_PAGE_BYTES: usize = 2 << 20;

const MOST_SPARE_BYTES: usize = 512 << 20;
const MOST_SPARE_MAPPINGS: usize = 64;

/// While the spares exceed these bytes, one that this many requests have had no use for is given back to the system.
/// A loop that repeats stops missing, so it keeps its spares, and a tensor that grows does not leave a trail of them.
const IDLE_SPARE_BYTES: usize = 64 << 20;
const MOST_MISSES: usize = 8;

/// Mappings that wait to be reused, oldest first, each with the number of requests that nothing here could serve.
struct Spares(Vec<(MmapMut, usize)>);

impl Spares {
    fn lock() -> MutexGuard<'static, Self> {
        static SPARES: Mutex<Spares> = Mutex::new(Spares(Vec::new()));
        SPARES.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn byte_count(&self) -> usize {
        self.0.iter().map(|(mapping, _)| mapping.len()).sum()
    }

    fn give(&mut self, mapping: MmapMut) {
        if mapping.len() <= MOST_SPARE_BYTES {
            // Room for them all at once, so that a warm run never finds the list full.
            self.0.reserve_exact(MOST_SPARE_MAPPINGS + 1 - self.0.len());
            self.0.push((mapping, 0));
        }
        while self.0.len() > MOST_SPARE_MAPPINGS || self.byte_count() > MOST_SPARE_BYTES {
            self.0.remove(0);
        }
    }

    /// The most recently used mapping that wastes no more than a quarter.
    fn take(&mut self, byte_count: usize) -> Option<MmapMut> {
        let fits = |(mapping, _): &(MmapMut, _)| {
            mapping.len().checked_sub(byte_count).is_some_and(|waste| waste <= byte_count / 4)
        };
        if let Some(position) = self.0.iter().rposition(fits) {
            return Some(self.0.remove(position).0);
        }
        self.0.iter_mut().for_each(|(_, misses)| *misses += 1);
        while self.byte_count() > IDLE_SPARE_BYTES && self.0[0].1 >= MOST_MISSES {
            self.0.remove(0);
        }
        None
    }
}

/// Pages that join the spares when they are dropped. Their bytes are initialised, to no value in particular.
pub struct Mapping {
    address: AtomicPtr<u8>,
    pages: Option<MmapMut>,
}

impl Mapping {
    pub fn new(byte_count: usize) -> Option<Self> {
        let spare = Spares::lock().take(byte_count);
        let mut pages = spare.or_else(|| map(byte_count))?;
        Some(Self { address: pages.as_mut_ptr().into(), pages: Some(pages) })
    }

    /// Room for something that lives as long as its neighbours are likely to: a mapping, and an aligned offset in it.
    pub fn shared(byte_count: usize) -> Option<(Arc<Self>, usize)> {
        /// The newest slab, and where its free room starts.
        static SLAB: Mutex<(Weak<Mapping>, usize)> = Mutex::new((Weak::new(), 0));
        if byte_count > SLAB_BYTES / 2 {
            return Some((Arc::new(Self::new(byte_count)?), 0));
        }
        let (newest, free) = &mut *SLAB.lock().unwrap_or_else(PoisonError::into_inner);
        let slab = newest.upgrade().filter(|_| *free + byte_count <= SLAB_BYTES).or_else(|| {
            let slab = Arc::new(Self::new(SLAB_BYTES)?);
            (*newest, *free) = (Arc::downgrade(&slab), slab.address().addr().wrapping_neg() % HUGE_PAGE_BYTES);
            Some(slab)
        })?;
        let start = *free;
        *free += byte_count.next_multiple_of(ALIGNMENT);
        Some((slab, start))
    }

    #[inline]
    pub fn address(&self) -> *mut u8 {
        self.address.load(Ordering::Relaxed)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        self.pages.take().into_iter().for_each(|pages| Spares::lock().give(pages));
    }
}

fn map(byte_count: usize) -> Option<MmapMut> {
    // Sixteen sizes between powers of two, so that a slowly growing tensor finds its last mapping large enough.
    // Pages that are never touched cost nothing.
    let length = byte_count.checked_next_multiple_of(1 << (byte_count.ilog2() - 4))?;
    let mapping = MmapMut::map_anon(length).ok().or_else(|| {
        Spares::lock().0.clear();
        MmapMut::map_anon(length).ok()
    })?;
    // Only a hint: without huge pages everything still works.
    #[cfg(target_os = "linux")]
    let _ = mapping.advise(memmap2::Advice::HugePage);
    Some(mapping)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_reuses_its_mappings_and_growth_leaves_few_behind() {
        let mut spares = Spares(Vec::new());
        let mut use_and_drop = |byte_count: usize| {
            let spare = spares.take(byte_count);
            let was_reused = spare.is_some();
            spares.give(spare.or_else(|| map(byte_count)).unwrap());
            was_reused
        };
        let sizes = [100 << 20, 70 << 20, 1 << 20];
        assert_eq!([sizes; 3].map(|round| round.map(&mut use_and_drop)), [[false; 3], [true; 3], [true; 3]]);

        for _ in 0..60 {
            assert!(spares.take(6 << 20).is_none());
            spares.give(map(3 << 20).unwrap());
        }
        assert!(spares.byte_count() <= IDLE_SPARE_BYTES + (3 << 20));
    }
}
