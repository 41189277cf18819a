//! Runs fused loop nests: picks a strategy for the sizes at hand, finds the code, and hands out the blocks.

mod compiled;
mod strategy;

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use frit_ir::Dim;
use frit_ir::plan::LoopNest;
use frit_ir::symbols::Bindings;

use self::compiled::CompiledVariant;
pub use self::compiled::{CompiledKernel, KernelCache};
use self::strategy::{Geometry, Strategy};
use crate::loan::with_kept;
use crate::pool::Pool;
use crate::program::{Frame, Slot};
use crate::strided;
use crate::strided::AxisList;

/// A loop nest with all its sizes and strides known.
pub struct Launch {
    executable: Arc<CompiledVariant>,
    geometry: Geometry,
    strategy: Strategy,
    /// The frame for the whole nest: all of it if it runs in place, and otherwise as far as its scalars. A staged
    /// access has the strides of its copy.
    frame: Vec<Line>,
    runs_in_place: bool,
}

/// Words that are aligned as a frame must be.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u64; LINE_WORDS]);

const LINE_WORDS: usize = 8;

// SAFETY: a line is only words, with no padding.
unsafe impl Zeroable for Line {}
// SAFETY: as above.
unsafe impl Pod for Line {}

/// A launch of one block keeps a frame of up to this size, which has no rows. Copying one takes longer than a tiny
/// kernel does.
const KEPT_FRAME_WORDS: usize = 128;

impl Launch {
    /// `stores_apart` says that the output is not a buffer that the step also reads. The memory of `old` is reused.
    pub fn new(
        nest: &LoopNest,
        kernel: &CompiledKernel,
        bindings: &Bindings,
        threads: usize,
        stores_apart: bool,
        old: Option<Self>,
    ) -> Self {
        let (geometry, strategy, frame) = old.map(|old| (old.geometry, old.strategy, old.frame)).unwrap_or_default();
        let geometry = Geometry::new(nest, bindings, stores_apart, geometry);
        let executable = kernel.variant(strategy::choose_variant(kernel, &geometry));
        let strategy = Strategy::new(kernel, &geometry, &executable.program, threads, strategy);

        let layout = executable.program.frame;
        let is_one_call = strategy.tasks == 1 && strategy.staging_words == 0 && strategy.direct_copy.is_none();
        let runs_in_place = is_one_call && executable.frame_words() <= KEPT_FRAME_WORDS;
        let words =
            if runs_in_place { executable.frame_words() } else { layout.slot(Slot::Cell(kernel.scalars.len())) };
        let mut frame = refilled(frame, std::iter::repeat_n(Line::zeroed(), words.div_ceil(LINE_WORDS)));
        let header: &mut [u64] = cast_slice_mut(&mut frame);
        header[Frame::TILE] = strategy.tile as u64;
        (0..layout.axes).for_each(|axis| header[layout.extent(axis)] = geometry.sizes[axis] as u64);
        for (id, (access, staged)) in geometry.accesses.iter().zip(&strategy.staged).enumerate() {
            let strides = staged.as_ref().map_or(&access.strides, |staged| &staged.strides);
            (0..layout.axes)
                .for_each(|axis| header[layout.stride(id, axis)] = (strides[axis] * access.unit() as isize) as u64);
        }
        Self { executable, geometry, strategy, frame, runs_in_place }
    }

    /// All that a launch of this nest depends on.
    pub fn sizes(nest: &LoopNest) -> impl Iterator<Item = Dim> {
        let positions = nest.accesses.iter().filter(|access| access.buffer.is_none()).map(|access| &access.offset);
        let strides = nest.accesses.iter().flat_map(|access| &access.strides);
        nest.sizes.iter().chain(strides).chain(positions).copied()
    }

    /// Takes the first address or position of each access, and the bits of each scalar in its lane.
    #[inline]
    pub fn set_arguments(&mut self, origins: impl Iterator<Item = i64>, scalars: impl Iterator<Item = u64>) {
        let (layout, header) = (self.executable.program.frame, cast_slice_mut::<_, u64>(&mut self.frame));
        origins.enumerate().for_each(|(id, origin)| header[layout.origin(id)] = origin as u64);
        header[layout.slot(Slot::Cell(0))..].iter_mut().zip(scalars).for_each(|(cell, bits)| *cell = bits);
    }

    pub fn is_generated(&self) -> bool {
        self.executable.is_generated()
    }

    /// # Safety
    /// Every access must stay inside a live buffer, and nothing else may touch what the stores write.
    #[inline]
    pub unsafe fn run(&mut self, pool: &Pool) {
        // SAFETY: the caller's promise. The frame is aligned and filled in, and a program leaves its sizes and
        // strides as it found them.
        unsafe {
            if self.runs_in_place {
                self.executable.run(cast_slice_mut(&mut self.frame))
            } else {
                self.run_in_blocks(pool)
            }
        }
    }

    #[inline(never)]
    unsafe fn run_in_blocks(&self, pool: &Pool) {
        let whole: AxisList<_> = self.geometry.sizes.iter().map(|&size| 0..size).collect();
        let lengths = &self.strategy.block;
        let blocks = block_count(&whole, lengths);
        let tasks = self.strategy.tasks.min(blocks);
        // SAFETY: the caller's promise, and different blocks write different elements.
        pool.run(tasks, &|task| unsafe {
            self.run_blocks(&whole, lengths, task * blocks / tasks..(task + 1) * blocks / tasks)
        });
    }

    /// Runs a box of the parallel axes on this thread.
    ///
    /// # Safety
    /// As for [`Self::run`].
    pub unsafe fn run_part(&self, part: &[Range<usize>]) {
        // Only staged copies need the part to be cut.
        let whole = &self.geometry.sizes;
        let block = if self.strategy.staging_words == 0 { whole } else { &self.strategy.block };
        // SAFETY: the caller's promise.
        unsafe { self.run_blocks(part, block, 0..block_count(part, block)) }
    }

    /// Runs some of the blocks into which `lengths` cut `part`.
    unsafe fn run_blocks(&self, part: &[Range<usize>], lengths: &[usize], blocks: Range<usize>) {
        thread_local!(static SCRATCH: Cell<Vec<Line>> = const { Cell::new(Vec::new()) });
        with_kept(&SCRATCH, |scratch| {
            let frame_words = self.executable.frame_words().next_multiple_of(LINE_WORDS);
            let lines = (frame_words + self.strategy.staging_words).div_ceil(LINE_WORDS);
            if scratch.len() < lines {
                *scratch = vec![Line::zeroed(); lines];
            }
            let (frame, staging) = cast_slice_mut(scratch).split_at_mut(frame_words);
            for mut number in blocks {
                let mut block: AxisList<Range<usize>> = part.iter().cloned().collect();
                for (range, &length) in block.iter_mut().zip(lengths).rev() {
                    let count = range.len().div_ceil(length);
                    let start = range.start + number % count * length;
                    (*range, number) = (start..range.end.min(start + length), number / count);
                }
                // SAFETY: the block lies inside the nest, for which the caller vouches.
                unsafe { self.run_block(&block, frame, staging) };
            }
        });
    }

    unsafe fn run_block(&self, block: &[Range<usize>], frame: &mut [u64], staging: &mut [u64]) {
        let layout = self.executable.program.frame;
        let header: &[u64] = cast_slice(&self.frame);
        frame[..header.len()].copy_from_slice(header);
        (0..layout.axes).for_each(|axis| frame[layout.extent(axis)] = block[axis].len() as u64);

        let staging = staging.as_mut_ptr();
        let accesses = || self.geometry.accesses.iter().zip(&self.strategy.staged).enumerate();
        let origin = |id: usize| {
            let access = &self.geometry.accesses[id];
            let skipped: isize =
                block.iter().zip(&access.strides).map(|(range, stride)| range.start as isize * stride).sum();
            header[layout.origin(id)].wrapping_add_signed((skipped * access.unit() as isize) as i64)
        };
        if let Some(ends) = self.strategy.direct_copy {
            let sizes: AxisList<usize> = block.iter().map(Range::len).collect();
            let [source, target] = ends.map(|id| &self.geometry.accesses[id]);
            let [from, to] = ends.map(|id| std::ptr::with_exposed_provenance_mut::<u8>(origin(id) as usize));
            // SAFETY: both buffers hold the block, and they lie apart.
            return unsafe { strided::copy(source.unit(), &sizes, from, &source.strides, to, &target.strides) };
        }
        let exchange = |stores: bool| {
            for (id, (access, staged)) in accesses().filter(|(_, (access, _))| access.is_store == stores) {
                let Some(staged) = staged else { continue };
                let extent = |(range, &stride): (&Range<usize>, &isize)| if stride == 0 { 1 } else { range.len() };
                let sizes: AxisList<usize> = block.iter().zip(&access.strides).map(extent).collect();
                let buffer = (std::ptr::with_exposed_provenance_mut(origin(id) as usize), &access.strides);
                let copy = (staging.wrapping_add(staged.start).cast::<u8>(), &staged.strides);
                let (from, to) = if stores { (copy, buffer) } else { (buffer, copy) };
                // SAFETY: the buffer holds the block, and the strategy made room for a copy of it.
                unsafe { strided::copy(access.unit(), &sizes, from.0, from.1, to.0, to.1) };
            }
        };

        for (id, (_, staged)) in accesses() {
            let copy = staged.as_ref().map(|staged| staging.wrapping_add(staged.start).expose_provenance() as u64);
            frame[layout.origin(id)] = copy.unwrap_or_else(|| origin(id));
        }
        exchange(false);
        // SAFETY: the frame is aligned and filled in, and each access covers the block in a buffer or its copy.
        unsafe { self.executable.run(frame) };
        exchange(true);
    }
}

fn block_count(part: &[Range<usize>], lengths: &[usize]) -> usize {
    part.iter().zip(lengths).map(|(range, &length)| range.len().div_ceil(length)).product()
}

fn refilled<T>(mut vector: Vec<T>, items: impl Iterator<Item = T>) -> Vec<T> {
    vector.clear();
    vector.extend(items);
    vector
}
