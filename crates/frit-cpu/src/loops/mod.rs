//! Runs fused loop nests: picks a strategy for the sizes at hand, finds the code, and hands out the blocks.

mod compiled;
mod strategy;

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use frit_ir::PerAxis;
use frit_ir::plan::LoopNest;
use frit_ir::symbols::Bindings;
use smallvec::SmallVec;

use self::compiled::Executable;
pub use self::compiled::{CompiledKernel, KernelCache};
use self::strategy::{Geometry, Strategy};
use crate::pool::Pool;
use crate::program::{Frame, Slot};
use crate::strided;

/// A loop nest with all its sizes and strides known.
pub struct Launch {
    executable: Arc<Executable>,
    geometry: Geometry,
    strategy: Strategy,
}

/// What differs between runs of one launch.
pub struct Operands {
    /// For each access: the address of its first element, or its first position.
    pub origins: SmallVec<[i64; 8]>,
    /// The bits of each scalar, in its lane.
    pub scalars: SmallVec<[u64; 8]>,
}

impl Launch {
    /// `may_stream` says that the output is not a buffer that the step also reads.
    pub fn new(
        nest: &LoopNest,
        kernel: &CompiledKernel,
        bindings: &Bindings,
        threads: usize,
        may_stream: bool,
    ) -> Self {
        let geometry = Geometry::new(nest, bindings);
        let variant = strategy::choose_variant(kernel, &geometry, may_stream);
        let executable = kernel.variant(variant);
        let strategy = Strategy::new(kernel, &geometry, &executable.program, threads);
        Self { executable, geometry, strategy }
    }

    /// Whether a launch of this nest is the same under all bindings.
    pub fn is_fixed(nest: &LoopNest) -> bool {
        let positions = nest.accesses.iter().filter(|access| access.buffer.is_none()).map(|access| &access.offset);
        let strides = nest.accesses.iter().flat_map(|access| &access.strides);
        nest.sizes.iter().chain(strides).chain(positions).all(|dim| dim.is_number())
    }

    pub fn is_generated(&self) -> bool {
        self.executable.is_generated()
    }

    /// # Safety
    /// Every access must stay inside a live buffer, and nothing else may touch what the stores write.
    pub unsafe fn run(&self, pool: &Pool, operands: &Operands) {
        let whole: PerAxis<_> = self.geometry.sizes.iter().map(|&size| 0..size).collect();
        let blocks = self.block_count(&whole);
        let tasks = self.strategy.tasks.min(blocks);
        // SAFETY: the caller's promise, and different blocks write different elements.
        pool.run(tasks, &|task| unsafe {
            self.run_blocks(operands, &whole, task * blocks / tasks..(task + 1) * blocks / tasks)
        });
    }

    /// Runs a box of the parallel axes on this thread.
    ///
    /// # Safety
    /// As for [`Self::run`].
    pub unsafe fn run_part(&self, operands: &Operands, part: &[Range<usize>]) {
        // SAFETY: the caller's promise.
        unsafe { self.run_blocks(operands, part, 0..self.block_count(part)) }
    }

    fn block_count(&self, part: &[Range<usize>]) -> usize {
        part.iter().zip(&self.strategy.block).map(|(range, &block)| range.len().div_ceil(block)).product()
    }

    unsafe fn run_blocks(&self, operands: &Operands, part: &[Range<usize>], blocks: Range<usize>) {
        thread_local!(static SCRATCH: RefCell<Vec<u64>> = RefCell::default());
        SCRATCH.with_borrow_mut(|scratch| {
            let frame_words = self.executable.frame_words().next_multiple_of(8);
            let words = frame_words + self.strategy.staging_words + 8;
            if scratch.len() < words {
                *scratch = vec![0; words];
            }
            let aligned = scratch.as_ptr().align_offset(64);
            let (frame, staging) = scratch[aligned..].split_at_mut(frame_words);
            for mut number in blocks {
                let mut block: PerAxis<Range<usize>> = part.iter().cloned().collect();
                for (range, &length) in block.iter_mut().zip(&self.strategy.block).rev() {
                    let count = range.len().div_ceil(length);
                    let start = range.start + number % count * length;
                    (*range, number) = (start..range.end.min(start + length), number / count);
                }
                // SAFETY: the block lies inside the nest, for which the caller vouches.
                unsafe { self.run_block(operands, &block, frame, staging) };
            }
        });
    }

    unsafe fn run_block(&self, operands: &Operands, block: &[Range<usize>], frame: &mut [u64], staging: &mut [u64]) {
        let layout = self.executable.program.frame;
        frame[Frame::TILE] = self.strategy.tile as u64;
        (0..layout.axes).for_each(|axis| frame[layout.extent(axis)] = block[axis].len() as u64);
        frame[layout.slot(Slot::Cell(0))..][..operands.scalars.len()].copy_from_slice(&operands.scalars);

        let staging = staging.as_mut_ptr();
        let accesses = || self.geometry.accesses.iter().zip(&self.strategy.staged).enumerate();
        let origin = |id: usize| {
            let access = &self.geometry.accesses[id];
            let skipped: isize =
                block.iter().zip(&access.strides).map(|(range, stride)| range.start as isize * stride).sum();
            operands.origins[id] + (skipped * access.unit() as isize) as i64
        };
        let exchange = |stores: bool| {
            for (id, (access, staged)) in accesses().filter(|(_, (access, _))| access.is_store == stores) {
                let Some(staged) = staged else { continue };
                let extent = |(range, &stride): (&Range<usize>, &isize)| if stride == 0 { 1 } else { range.len() };
                let sizes: PerAxis<usize> = block.iter().zip(&access.strides).map(extent).collect();
                let buffer = (std::ptr::with_exposed_provenance_mut(origin(id) as usize), &access.strides);
                let copy = (staging.wrapping_add(staged.start).cast::<u8>(), &staged.strides);
                let (from, to) = if stores { (copy, buffer) } else { (buffer, copy) };
                // SAFETY: the buffer holds the block, and the strategy made room for a copy of it.
                unsafe { strided::copy(access.unit(), &sizes, from.0, from.1, to.0, to.1) };
            }
        };

        for (id, (access, staged)) in accesses() {
            let (origin, strides) = match staged {
                Some(staged) => (staging.wrapping_add(staged.start).expose_provenance() as i64, &staged.strides),
                None => (origin(id), &access.strides),
            };
            frame[layout.origin(id)] = origin as u64;
            (0..layout.axes)
                .for_each(|axis| frame[layout.stride(id, axis)] = (strides[axis] * access.unit() as isize) as u64);
        }
        exchange(false);
        // SAFETY: the frame is aligned and filled in, and each access covers the block in a buffer or its copy.
        unsafe { self.executable.run(frame) };
        exchange(true);
    }
}
