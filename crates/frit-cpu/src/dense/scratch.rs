//! Working memory that each thread keeps between kernels.

use std::cell::RefCell;

/// Larger buffers are freed after use. Only attention with thousands of channels a head asks for one.
const LARGEST_KEPT_BYTES: usize = 2 << 20;

#[repr(align(64))]
struct CacheLine {
    _floats: [f32; LINE],
}

/// The bytes in a cache line.
pub const LINE_BYTES: usize = 64;

/// The floats in a cache line.
pub const LINE: usize = LINE_BYTES / size_of::<f32>();

/// A stride for rows of `length` that is an odd number of cache lines, and so spreads a column over the sets of L1.
pub fn spread(length: usize) -> usize {
    (length.div_ceil(LINE) | 1) * LINE
}

thread_local! {
    /// A stack, since a kernel that holds a buffer may call another that needs one.
    static IDLE: RefCell<Vec<Vec<CacheLine>>> = const { RefCell::new(Vec::new()) };
}

/// Uninitialised floats, on loan from this thread's store until dropped.
pub struct Scratch(Vec<CacheLine>);

impl Scratch {
    /// Borrows one region for each of `lengths`. Each starts on a cache line, and lives as long as the `Scratch`.
    pub fn new<const N: usize>(lengths: [usize; N]) -> (Self, [*mut f32; N]) {
        let lines = lengths.map(|length| length.div_ceil(LINE));
        let mut buffer = IDLE.try_with(|idle| idle.borrow_mut().pop()).ok().flatten().unwrap_or_default();
        buffer.reserve_exact(lines.iter().sum());
        let mut next = buffer.as_mut_ptr();
        let regions = lines.map(|lines| {
            let region = next.cast();
            next = next.wrapping_add(lines);
            region
        });
        (Self(buffer), regions)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.0.capacity() * size_of::<CacheLine>() <= LARGEST_KEPT_BYTES {
            // On a thread that is ending the store may be gone, and then the buffer is freed.
            let _ = IDLE.try_with(|idle| idle.borrow_mut().push(std::mem::take(&mut self.0)));
        }
    }
}
