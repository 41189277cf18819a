//! Buffers in host memory.
//!
//! Large ones are mapped on huge pages where the system offers them, and kept for reuse when they are dropped,
//! because the faults on fresh pages cost more than most kernels do.

mod packed;

use std::any::Any;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use frit_ir::backend::{Buffer, HostVector, Memory};
use frit_ir::diagnostics::LIVE_BYTES;
use frit_ir::{ErrorKind, Result, error};
use memmap2::MmapMut;

use self::packed::Forms;
pub use self::packed::{Form, Format, Key};
use crate::loan::{Loan, lendable};

/// A cache line, so that no aligned vector straddles two.
pub const ALIGNMENT: usize = 64;

/// Up to this many words lie beside a buffer's reference count, which saves an allocation.
const INLINE_WORDS: usize = 16;

/// Below this the system's allocator reuses memory by itself.
const LEAST_MAPPED_BYTES: usize = 64 << 10;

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

/// A number of bytes, which count as live until this is dropped.
pub struct Live(usize);

impl Live {
    fn new(byte_count: usize) -> Self {
        LIVE_BYTES.fetch_add(byte_count as u64, Ordering::Relaxed);
        Self(byte_count)
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        LIVE_BYTES.fetch_sub(self.0 as u64, Ordering::Relaxed);
    }
}

pub struct HostMemory {
    bytes: Live,
    owner: Owner,
    forms: Forms,
}

enum Owner {
    /// Atomic only so that they may be written through a shared reference.
    Inline([AtomicU64; INLINE_WORDS]),
    Heap {
        address: AtomicPtr<u8>,
        _kept: Vec<u8>,
    },
    Mapping {
        address: AtomicPtr<u8>,
        mapping: Option<MmapMut>,
    },
    Vector(HostVector),
}

impl Memory for HostMemory {
    fn byte_count(&self) -> usize {
        self.bytes.0
    }
}

impl HostMemory {
    /// The bytes are initialised, to no value in particular.
    #[inline]
    pub fn buffer(byte_count: usize) -> Result<Buffer> {
        if byte_count <= INLINE_WORDS * size_of::<u64>() {
            return Ok(Arc::new(Self::new(byte_count, Owner::Inline(Default::default()))));
        }
        Ok(Arc::new(Self::allocate(byte_count)?))
    }

    /// The same, aligned to [`ALIGNMENT`] and at an address that stays when this value moves.
    pub fn allocate(byte_count: usize) -> Result<Self> {
        let refusal =
            || error::new(ErrorKind::OutOfMemory, format!("out of memory: cannot allocate {byte_count} bytes"));
        if byte_count >= LEAST_MAPPED_BYTES {
            let spare = Spares::lock().take(byte_count);
            let mut mapping = spare.or_else(|| map(byte_count)).ok_or_else(refusal)?;
            let address = mapping.as_mut_ptr().into();
            return Ok(Self::new(byte_count, Owner::Mapping { address, mapping: Some(mapping) }));
        }
        let mut bytes = vec![0u8; byte_count + ALIGNMENT];
        Ok(Self::new(byte_count, Owner::Heap { address: aligned(bytes.as_mut_ptr()).into(), _kept: bytes }))
    }

    pub fn adopt(vector: HostVector) -> Self {
        Self::new(vector.byte_count(), Owner::Vector(vector))
    }

    #[inline]
    fn new(byte_count: usize, owner: Owner) -> Self {
        Self { bytes: Live::new(byte_count), owner, forms: Forms::default() }
    }

    #[inline]
    pub fn address(&self) -> *mut u8 {
        match &self.owner {
            Owner::Inline(words) => words.as_ptr().cast_mut().cast(),
            Owner::Heap { address, .. } | Owner::Mapping { address, .. } => address.load(Ordering::Relaxed),
            Owner::Vector(vector) => vector.address(),
        }
    }

    #[inline]
    pub fn of(buffer: &Buffer) -> Result<&Self> {
        let memory: &dyn Any = buffer.as_ref();
        memory.downcast_ref().ok_or_else(|| error::new(ErrorKind::Device, "a tensor is not on the CPU"))
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if let Self::Mapping { mapping, .. } = self
            && let Some(mapping) = mapping.take()
        {
            Spares::lock().give(mapping);
        }
    }
}

/// The memory of one run's intermediates: a vector of the thread's if it is small, and otherwise a spare mapping.
pub enum Arena {
    Lent { bytes: Loan<u8>, _live: Live },
    Mapped(HostMemory),
}

lendable!(u8);

impl Arena {
    pub fn new(byte_count: usize) -> Result<Self> {
        if byte_count >= LEAST_MAPPED_BYTES {
            return HostMemory::allocate(byte_count).map(Self::Mapped);
        }
        let mut bytes = Loan::used();
        if bytes.len() < byte_count + ALIGNMENT {
            bytes.resize(byte_count + ALIGNMENT, 0);
        }
        Ok(Self::Lent { bytes, _live: Live::new(byte_count) })
    }

    pub fn address(&mut self) -> *mut u8 {
        match self {
            Self::Lent { bytes, .. } => aligned(bytes.as_mut_ptr()),
            Self::Mapped(memory) => memory.address(),
        }
    }
}

/// Aligning by hand is several times quicker than asking the allocator to.
fn aligned(start: *mut u8) -> *mut u8 {
    start.wrapping_add(start.align_offset(ALIGNMENT))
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
