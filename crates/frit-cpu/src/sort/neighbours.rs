//! Strided lines share cache lines and pages with their neighbours, so a few at a time are copied to lie contiguous.

use std::ops::Range;

use crate::memory::Arena;
use crate::operand::Operand;
use crate::strided;

/// The most lines that are copied together.
const MOST_LINES: usize = 32;

/// Shorter lines stay in cache as they are, and the copies of longer ones would not.
const LENGTHS: Range<usize> = 64..16 << 10;

pub struct Neighbours {
    length: usize,
    stride: isize,
    /// How many lines start side by side.
    run: usize,
    copied: Range<usize>,
    memory: Arena,
}

impl Neighbours {
    /// How many lines along `axis` start side by side, if they are worth copying.
    fn run(source: &Operand, axis: usize) -> Option<usize> {
        let across = source.line_starts(axis).iter().rposition(|&size| size > 1)?;
        let is_worth =
            source.strides[across] == 1 && source.strides[axis] != 1 && LENGTHS.contains(&source.sizes[axis]);
        is_worth.then_some(source.sizes[across])
    }

    /// The lines that a task should have, if there are enough.
    pub fn wanted(source: &Operand, axis: usize) -> usize {
        Self::run(source, axis).map_or(1, |run| run.min(MOST_LINES))
    }

    /// `None` if the lines are better read where they lie, or if there is no memory for the copy.
    pub fn new(source: &Operand, axis: usize) -> Option<Self> {
        let (run, length, stride) = (Self::run(source, axis)?, source.sizes[axis], source.strides[axis]);
        let memory = Arena::new(run.min(MOST_LINES) * length * source.dtype.size_in_bytes()).ok()?;
        Some(Self { length, stride, run, copied: 0..0, memory })
    }

    /// A copy of the first of `lines`, which starts at `first`. It lasts until the next call.
    ///
    /// # Safety
    /// The lines must be the source's, and readable, and `T` as wide as its elements.
    pub unsafe fn copy<T>(&mut self, lines: Range<usize>, first: *const T) -> *const T {
        let (line, copy) = (lines.start, self.memory.address());
        if !self.copied.contains(&line) {
            self.copied = line..lines.end.min(line + MOST_LINES).min((line + 1).next_multiple_of(self.run));
            let (sizes, strides) = ([self.copied.len(), self.length], [self.length as isize, 1]);
            // SAFETY: these lines start side by side, and there is room for them.
            unsafe { strided::copy(size_of::<T>(), &sizes, first.cast(), &[1, self.stride], copy, &strides) };
        }
        copy.cast::<T>().wrapping_add((line - self.copied.start) * self.length)
    }
}
