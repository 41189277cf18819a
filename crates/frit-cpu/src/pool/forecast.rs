//! Memory that a coming job will stream, which threads fetch while they wait.
//!
//! A core has only so many reads in flight, so a chain of products that wait for memory never makes up for a pause.

use std::ops::Range;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::scratch::LINE_BYTES;
use crate::vector::prefetch_lines;

/// The most that a thread fetches: half of a small L2.
const MOST_BYTES: usize = 256 << 10;

/// The bytes between two looks at whether the wait is over.
const STEP_BYTES: usize = 8 * LINE_BYTES;

/// Only a hint, so it may be stale, or half of one caller's and half of another's. It has a cache line to itself.
#[derive(Default)]
#[repr(align(128))]
pub struct Forecast {
    start: AtomicUsize,
    byte_count: AtomicUsize,
}

impl Forecast {
    pub fn set(&self, addresses: Range<usize>) {
        // A store would take the line from every thread that reads it.
        if (self.start.load(Relaxed), self.byte_count.load(Relaxed)) != (addresses.start, addresses.len()) {
            self.start.store(addresses.start, Relaxed);
            self.byte_count.store(addresses.len(), Relaxed);
        }
    }

    /// As much as is worth fetching of one of `shares` equal parts.
    pub fn part(&self, share: usize, shares: usize) -> Range<usize> {
        let length = self.byte_count.load(Relaxed) / shares;
        let start = self.start.load(Relaxed).saturating_add(share * length);
        start..start.saturating_add(length.min(MOST_BYTES))
    }
}

/// Prefetches `addresses`, which need not be valid, and stops as soon as `ready`.
pub fn fetch_until(addresses: Range<usize>, ready: impl Fn() -> bool) {
    for start in addresses.step_by(STEP_BYTES).take_while(|_| !ready()) {
        prefetch_lines(ptr::without_provenance::<u8>(start), STEP_BYTES);
    }
}
