//! Working memory that each thread keeps between kernels.

use crate::loan::{Loan, lendable};

#[repr(align(64))]
struct CacheLine {
    _floats: [f32; LINE],
}

lendable!(CacheLine);

/// The bytes in a cache line.
pub const LINE_BYTES: usize = 64;

/// The floats in a cache line.
pub const LINE: usize = LINE_BYTES / size_of::<f32>();

/// A stride for rows of `length` that is an odd number of cache lines, and so spreads a column over the sets of L1.
pub fn spread(length: usize) -> usize {
    (length.div_ceil(LINE) | 1) * LINE
}

/// Uninitialised floats, on loan from this thread's store until dropped.
pub struct Scratch {
    _lines: Loan<CacheLine>,
}

impl Scratch {
    /// Borrows one region for each of `lengths`. Each starts on a cache line, and lives as long as the `Scratch`.
    pub fn new<const N: usize>(lengths: [usize; N]) -> (Self, [*mut f32; N]) {
        let lines = lengths.map(|length| length.div_ceil(LINE));
        let mut buffer = Loan::<CacheLine>::empty();
        buffer.reserve_exact(lines.iter().sum());
        let mut next = buffer.as_mut_ptr();
        let regions = lines.map(|lines| {
            let region = next.cast();
            next = next.wrapping_add(lines);
            region
        });
        (Self { _lines: buffer }, regions)
    }
}
