//! Buffers in host memory.

mod mapping;
mod packed;

use std::any::Any;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

use frit_ir::backend::{Buffer, HostVector, Memory};
use frit_ir::diagnostics::LIVE_BYTES;
use frit_ir::{Error, ErrorKind, Result};

use self::mapping::Mapping;
use self::packed::Forms;
pub use self::packed::{Form, Format, Key};
use crate::loan::{Loan, lendable};

/// A cache line, so that no aligned vector straddles two.
pub const ALIGNMENT: usize = 64;

/// Up to this many words lie beside a buffer's reference count, which saves an allocation.
const INLINE_WORDS: usize = 16;

/// Below this the system's allocator reuses memory by itself.
const LEAST_MAPPED_BYTES: usize = 64 << 10;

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
        _kept: Small,
    },
    Mapping(Mapping),
    Vector(HostVector),
}

/// Bytes from the system's allocator. A thread keeps the last that it dropped, which spares a loop from zeroing them.
struct Small(Vec<u8>);

thread_local!(static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });

impl Small {
    fn new(byte_count: usize) -> Self {
        let spare = SPARE.try_with(Cell::take).ok().filter(|spare| spare.len() == byte_count);
        Self(spare.unwrap_or_else(|| vec![0; byte_count]))
    }
}

impl Drop for Small {
    fn drop(&mut self) {
        let _ = SPARE.try_with(|spare| spare.set(std::mem::take(&mut self.0)));
    }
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
            || Error::new(ErrorKind::OutOfMemory, format!("out of memory: cannot allocate {byte_count} bytes"));
        if byte_count >= LEAST_MAPPED_BYTES {
            return Ok(Self::new(byte_count, Owner::Mapping(Mapping::new(byte_count).ok_or_else(refusal)?)));
        }
        let mut bytes = Small::new(byte_count + ALIGNMENT);
        Ok(Self::new(byte_count, Owner::Heap { address: aligned(bytes.0.as_mut_ptr()).into(), _kept: bytes }))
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
            Owner::Heap { address, .. } => address.load(Ordering::Relaxed),
            Owner::Mapping(mapping) => mapping.address(),
            Owner::Vector(vector) => vector.address(),
        }
    }

    #[inline]
    pub fn of(buffer: &Buffer) -> Result<&Self> {
        let memory: &dyn Any = buffer.as_ref();
        memory.downcast_ref().ok_or_else(|| Error::new(ErrorKind::Device, "a tensor is not on the CPU"))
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
