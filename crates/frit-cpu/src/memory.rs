//! Buffers in host memory.
//!
//! Large ones are mapped on huge pages where the system offers them, and kept for reuse when they are dropped,
//! because the faults on fresh pages cost more than most kernels do.

use std::any::Any;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use frit_ir::backend::{Buffer, HostVector, Memory};
use frit_ir::diagnostics::LIVE_BYTES;
use frit_ir::{ErrorKind, Result, error};
use memmap2::MmapMut;

/// A cache line, so that no aligned vector straddles two.
pub const ALIGNMENT: usize = 64;

/// Below this the system's allocator reuses memory by itself.
const LEAST_MAPPED_BYTES: usize = 64 << 10;

const MOST_SPARE_BYTES: usize = 512 << 20;
const MOST_SPARE_MAPPINGS: usize = 64;

/// Oldest first.
static SPARE: Mutex<Vec<MmapMut>> = Mutex::new(Vec::new());

pub struct HostMemory {
    address: AtomicPtr<u8>,
    byte_count: usize,
    owner: Owner,
}

enum Owner {
    Heap { _kept: Vec<u8> },
    Mapping(Option<MmapMut>),
    Vector { _kept: HostVector },
}

impl Memory for HostMemory {
    fn byte_count(&self) -> usize {
        self.byte_count
    }
}

impl HostMemory {
    /// The bytes are initialised, to no value in particular.
    pub fn allocate(byte_count: usize) -> Result<Self> {
        let refusal =
            || error::new(ErrorKind::OutOfMemory, format!("out of memory: cannot allocate {byte_count} bytes"));
        if byte_count >= LEAST_MAPPED_BYTES {
            let mut mapping = take_spare(byte_count).or_else(|| map(byte_count)).ok_or_else(refusal)?;
            return Ok(Self::new(mapping.as_mut_ptr(), byte_count, Owner::Mapping(Some(mapping))));
        }
        // Aligning by hand is several times quicker than asking the allocator to.
        let mut bytes = vec![0u8; byte_count + ALIGNMENT];
        let address = bytes.as_mut_ptr().wrapping_add(bytes.as_ptr().align_offset(ALIGNMENT));
        Ok(Self::new(address, byte_count, Owner::Heap { _kept: bytes }))
    }

    pub fn adopt(vector: HostVector) -> Self {
        Self::new(vector.address(), vector.byte_count(), Owner::Vector { _kept: vector })
    }

    fn new(address: *mut u8, byte_count: usize, owner: Owner) -> Self {
        LIVE_BYTES.fetch_add(byte_count as u64, Ordering::Relaxed);
        Self { address: AtomicPtr::new(address), byte_count, owner }
    }

    pub fn address(&self) -> *mut u8 {
        self.address.load(Ordering::Relaxed)
    }

    pub fn into_buffer(self) -> Buffer {
        Arc::new(self)
    }

    pub fn of(buffer: &Buffer) -> Result<&Self> {
        let memory: &dyn Any = buffer.as_ref();
        memory.downcast_ref().ok_or_else(|| error::new(ErrorKind::Device, "a tensor is not on the CPU"))
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        LIVE_BYTES.fetch_sub(self.byte_count as u64, Ordering::Relaxed);
        if let Owner::Mapping(mapping) = &mut self.owner
            && let Some(mapping) = mapping.take().filter(|mapping| mapping.len() <= MOST_SPARE_BYTES)
        {
            let mut spare = SPARE.lock().unwrap_or_else(PoisonError::into_inner);
            spare.push(mapping);
            while spare.len() > MOST_SPARE_MAPPINGS || spare.iter().map(|it| it.len()).sum::<usize>() > MOST_SPARE_BYTES
            {
                spare.remove(0);
            }
        }
    }
}

/// The most recently used mapping that wastes no more than a quarter.
fn take_spare(byte_count: usize) -> Option<MmapMut> {
    let mut spare = SPARE.lock().unwrap_or_else(PoisonError::into_inner);
    let fits = |mapping: &MmapMut| mapping.len() >= byte_count && mapping.len() - byte_count <= byte_count / 4;
    spare.iter().rposition(fits).map(|position| spare.remove(position))
}

fn map(byte_count: usize) -> Option<MmapMut> {
    // Sixteen sizes between powers of two, so that a slowly growing tensor finds its last mapping large enough.
    // Pages that are never touched cost nothing.
    let length = byte_count.checked_next_multiple_of(1 << (byte_count.ilog2() - 4))?;
    let mapping = MmapMut::map_anon(length).ok().or_else(|| {
        SPARE.lock().unwrap_or_else(PoisonError::into_inner).clear();
        MmapMut::map_anon(length).ok()
    })?;
    // Only a hint: without huge pages everything still works.
    #[cfg(target_os = "linux")]
    let _ = mapping.advise(memmap2::Advice::HugePage);
    Some(mapping)
}
