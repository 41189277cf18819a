//! Gather and scatter.

use std::ops::Range;
use std::slice;

use frit_ir::Result;
use frit_ir::error::out_of_range;
use frit_ir::graph::Origin;

use crate::operand::{Offsets, Operand, with_addition, with_bits};
use crate::pool::{Pool, share};
use crate::vector::vectorized;

/// Elements that are worth a task.
const TASK_ELEMENTS: usize = 16 << 10;

/// The fewest columns that a task of a scatter takes, so that threads share few cache lines.
const STRIP: usize = 64;

/// A piece of a run that is this long is worth fetching alone.
const LONG_RUN: usize = 1024;

/// For each task that looks through the whole index: the least length of a run, and the fewest runs in the table.
const SHORTEST_OWNED_RUN: usize = 16;
const OWNED_RUNS: usize = 16;

/// Walks an `i64` index beside a tensor of its shape and the table that it indexes.
#[derive(Clone)]
pub struct Indexing {
    /// In the table, the indexed axis has a stride of 0.
    operands: [Operand; 3],
    axis: usize,
    /// The size and stride of that axis in the table.
    size: i64,
    stride: isize,
    origin: Origin,
}

impl Indexing {
    pub fn new([index, beside, table]: [&Operand; 3], axis: usize, origin: Origin) -> Self {
        let (size, stride) = (table.sizes[axis] as i64, table.strides[axis]);
        let mut operands = [index, beside, table].map(|it| Operand { sizes: index.sizes.clone(), ..it.clone() });
        operands[2].strides[axis] = 0;
        let mut indexing = Self { operands, axis, size, stride, origin };
        indexing.lengthen_rows();
        indexing
    }

    fn lengthen_rows(&mut self) {
        while let [.., outer, inner] = self.operands[0].sizes[..]
            && self.operands.iter().all(|it| {
                let [.., across, along] = it.strides[..] else { return false };
                outer == 1 || inner == 1 || across == along * inner as isize
            })
        {
            for Operand { sizes, strides, .. } in &mut self.operands {
                strides.remove(sizes.len() - 1 - usize::from(inner != 1));
                sizes.truncate(sizes.len() - 2);
                sizes.push(outer * inner);
            }
        }
    }

    fn narrow(&mut self, axis: usize, part: Range<usize>) {
        for operand in &mut self.operands {
            let skipped = part.start as isize * operand.strides[axis] * operand.dtype.size_in_bytes() as isize;
            (operand.address, operand.sizes[axis]) = (operand.address.wrapping_offset(skipped), part.len());
        }
    }

    fn count(&self) -> usize {
        self.operands[0].sizes.iter().product()
    }

    /// Takes off the last axis, if one index serves all of it and it is contiguous on both sides. Gives its length.
    fn take_run(&mut self) -> usize {
        let last = self.operands[0].sizes.len() - 1;
        if self.operands.each_ref().map(|it| it.strides[last]) != [0, 1, 1] {
            return 1;
        }
        let run = self.operands[0].sizes[last];
        self.narrow(last, 0..1);
        self.lengthen_rows();
        run
    }

    /// For some elements of the index, in row-major order, calls `visit` with an offset in `beside`, one in the table, and
    /// the position along the indexed axis.
    ///
    /// # Safety
    /// The index must be readable.
    #[inline(always)]
    unsafe fn walk(&self, elements: Range<usize>, visit: impl Fn(isize, isize, usize)) -> Result<()> {
        let Self { size, stride, .. } = *self;
        let (index, last) = (&self.operands[0], self.operands[0].sizes.len() - 1);
        let (length, steps) = (index.sizes[last], self.operands.each_ref().map(|it| it.strides[last]));
        let mut rows = Offsets::new(self.operands.each_ref(), &index.sizes[..last], elements.start / length);
        let (index, mut first, mut left) = (index.at::<i64>(0), elements.start % length, elements.len());
        macro_rules! walk {
            ($steps:expr, $stride:expr) => {
                while left > 0 {
                    let ([in_index, in_beside, in_table], count) = (rows.advance(), left.min(length - first));
                    for column in first as isize..(first + count) as isize {
                        // SAFETY: the position is inside the index.
                        let mut chosen = unsafe { index.offset(in_index + column * $steps[0]).read() };
                        if chosen.cast_unsigned() >= size as u64 {
                            chosen = self.counted_back(chosen)?;
                        }
                        visit(
                            in_beside + column * $steps[1],
                            in_table + column * $steps[2] + chosen as isize * $stride,
                            chosen as usize,
                        );
                    }
                    (first, left) = (0, left - count);
                }
            };
        }
        // The commonest strides take half as many instructions when they are constants.
        if (steps, stride) == ([1, 1, 0], 1) {
            walk!([1, 1, 0], 1)
        } else {
            walk!(steps, stride)
        }
        Ok(())
    }

    #[inline(always)]
    fn counted_back(&self, chosen: i64) -> Result<i64> {
        // Keeps this out of the straight line of the loop.
        #[cold]
        fn is_rare() {}
        is_rare();
        let Self { axis, size, origin, .. } = *self;
        if (-size..0).contains(&chosen) { Ok(chosen + size) } else { Err(out_of_range(chosen, axis, size, origin)) }
    }

    /// Fails as [`Self::walk`] would, but looks through a contiguous index in vectors.
    ///
    /// # Safety
    /// The index must be readable.
    unsafe fn check(&self, elements: Range<usize>) -> Result<()> {
        let (index, size) = (&self.operands[0], self.size);
        // SAFETY: the caller's promise.
        unsafe {
            if index.strides[..] == [1] {
                let run = slice::from_raw_parts(index.at::<i64>(elements.start as isize), elements.len());
                let is_stray = vectorized!(wide _simd => {
                    let (mut least, mut greatest) = (0, 0);
                    for &chosen in run {
                        (least, greatest) = (chosen.min(least), chosen.max(greatest));
                    }
                    least < -size || greatest >= size
                });
                if !is_stray {
                    return Ok(());
                }
            }
            self.walk(elements, |_, _, _| {})
        }
    }

    /// Reads from the table into `beside`.
    ///
    /// # Safety
    /// All three operands must be live, and `beside` writable.
    pub unsafe fn gather(mut self, pool: &Pool) -> Result<()> {
        let run = self.take_run();
        share(pool, self.count(), TASK_ELEMENTS.div_ceil(run), |elements| {
            let [_, beside, table] = &self.operands;
            with_bits!(table.dtype, Bits => {
                let (source, target) = (table.at::<Bits>(0), beside.at::<Bits>(0));
                // SAFETY: `walk` gives the starts of runs inside both operands, and each task has runs of its own.
                unsafe {
                    match run {
                        1 => self.walk(elements, move |to, from, _| *target.offset(to) = *source.offset(from)),
                        _ => self.walk(elements, move |to, from, _| source.offset(from).copy_to_nonoverlapping(target.offset(to), run)),
                    }
                }
            })
        })
    }

    /// Writes `beside` into the table, in order along the indexed axis, so that the last of repeated indices wins.
    ///
    /// A bad index leaves the table as it was, unless it `is_expendable`, which saves a pass over the index.
    ///
    /// # Safety
    /// All three operands must be live, and the table writable.
    pub unsafe fn scatter(&self, pool: &Pool, accumulate: bool, is_expendable: bool) -> Result<()> {
        let check = || {
            let (mut distinct, index) = (self.clone(), &self.operands[0]);
            let repeating = (0..index.sizes.len()).filter(|&axis| index.strides[axis] == 0);
            repeating.for_each(|axis| distinct.narrow(axis, 0..1));
            distinct.lengthen_rows();
            // SAFETY: only the index is read.
            share(pool, distinct.count(), TASK_ELEMENTS, |elements| unsafe { distinct.check(elements) })
        };
        if !is_expendable {
            check()?;
        }
        // SAFETY: the caller's promise.
        let written = unsafe { self.share_writing(pool, accumulate) };
        // Which bad index the writing meets first depends on the number of threads.
        written.or_else(|error| check().and(Err(error)))
    }

    unsafe fn share_writing(&self, pool: &Pool, accumulate: bool) -> Result<()> {
        let [index, _, table] = &self.operands;
        // Positions that differ off the indexed axis never meet in the table, so tasks divide one of those axes.
        let last = index.sizes.len() - 1;
        let most_parts = |axis: usize| match index.sizes[axis] {
            _ if table.strides[axis] == 0 => 1,
            size if axis == last => (size / STRIP).min(pool.threads()),
            size => size,
        };
        let axis = (0..=last).rev().max_by_key(|&axis| most_parts(axis)).unwrap_or(last);
        let (worth, run) = (self.count() / TASK_ELEMENTS, self.clone().take_run());
        // Pieces of short runs would share cache lines, so instead each task looks through the index for runs of its own.
        let owners = worth.min(pool.threads()).min(run / SHORTEST_OWNED_RUN);
        let cuts_runs = axis == last || most_parts(axis) <= 1;
        if cuts_runs && owners > 1 && run < LONG_RUN * owners && self.size as usize >= OWNED_RUNS * owners {
            let per_owner = (self.size as usize).div_ceil(owners);
            // SAFETY: the caller's promise, and no other task writes these positions along the indexed axis.
            return share(pool, self.size as usize, per_owner, |owned| unsafe {
                self.clone().write(accumulate, owned)
            });
        }
        let parts = most_parts(axis).min(worth).max(1);
        share(pool, index.sizes[axis], index.sizes[axis].div_ceil(parts), |positions| {
            let mut part = self.clone();
            part.narrow(axis, positions);
            // SAFETY: the caller's promise, and no other task writes this part of the table.
            unsafe { part.write(accumulate, 0..self.size as usize) }
        })
    }

    /// If it writes runs, it writes only those that go to these positions along the indexed axis.
    unsafe fn write(mut self, accumulate: bool, owned: Range<usize>) -> Result<()> {
        let run = self.take_run();
        let [_, source, table] = &self.operands;
        // SAFETY: the caller's promise, and each type is as wide as the operands' own.
        unsafe {
            if accumulate {
                with_addition!(table.dtype, Element, add => self.merge::<Element>(source.at(0), table.at(0), run, owned, add))
            } else {
                with_bits!(table.dtype, Bits => self.merge::<Bits>(source.at(0), table.at(0), run, owned, |_, new| new))
            }
        }
    }

    /// Replaces each chosen element of the table with `merged` of it and its element of the source.
    #[inline(never)]
    unsafe fn merge<T: Copy>(
        &self,
        source: *const T,
        table: *mut T,
        run: usize,
        owned: Range<usize>,
        merged: impl Fn(T, T) -> T,
    ) -> Result<()> {
        let (all, merged) = (0..self.count(), &merged);
        // SAFETY: `walk` gives the starts of runs inside both operands, which are in different buffers.
        unsafe {
            if run == 1 {
                return self
                    .walk(all, move |from, to, _| *table.offset(to) = merged(*table.offset(to), *source.offset(from)));
            }
            vectorized!(_simd => self.walk(all, #[inline(always)] move |from, to, chosen| {
                if owned.contains(&chosen) {
                    let olds = slice::from_raw_parts_mut(table.offset(to), run);
                    let pairs = olds.iter_mut().zip(slice::from_raw_parts(source.offset(from), run));
                    pairs.for_each(|(old, &new)| *old = merged(*old, new));
                }
            }))
        }
    }
}
