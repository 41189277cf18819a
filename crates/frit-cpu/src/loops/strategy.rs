//! Chooses the vector axis, the tile, and the blocks that threads take.
//!
//! Whatever changes the order of a sum is chosen from sizes and strides alone, never from the number of threads.

use frit_ir::DType;
use frit_ir::kernel::{Axis, AxisSet};
use frit_ir::plan::LoopNest;
use frit_ir::symbols::Bindings;
use smallvec::smallvec;

use super::{CompiledKernel, refilled};
use crate::Isa;
use crate::program::{LONGEST_TILE, Program, Variant};
use crate::scratch::LINE_BYTES;
use crate::strided::{AxisList, SHORT_ROW_BYTES};

/// The cost model assumes vectors of this many lanes, whatever runs the kernel.
const LANES: usize = 8;

/// Costs are counted in vector instructions, of which a core does about two a cycle.
const START_A_LOOP: f64 = 16.0;
const MERGE_LANES: f64 = 24.0;
const STAGE_AN_ELEMENT: f64 = 1.5;
const FETCH_A_LINE: f64 = 24.0;

/// A staged element that is stored counts as this many that are loaded, since scattered writes are the slower.
const STAGED_STORE: f64 = 1.25;

/// The least cost worth handing to another thread: several microseconds.
const TASK_COST: f64 = 40_000.0;

/// Enough tasks to even out a thread that starts late, and few enough that each streams through memory.
const TASKS_PER_THREAD: usize = 8;

/// What the rows of one tile may take of the first-level cache.
const TILE_BYTES: usize = 16 << 10;

/// What the staged copies of one block should take of the second-level cache, and the most that they ever may.
const STAGING_BYTES: usize = 128 << 10;
const MOST_STAGING_BYTES: usize = 16 << 20;

/// The least extent of a block along the vector axis, and along the axis on which a staged operand is contiguous.
const VECTOR_RUN: usize = 64;
const STAGED_RUN: usize = 16;

/// An output this large would push everything else out of cache before it was read.
const STREAMED_BYTES: usize = 8 << 20;

/// An input this large is unlikely to be in a core's own cache.
const PREFETCHED_BYTES: usize = 2 << 20;

/// A reduction of so few instructions along a row so long keeps the hardware's prefetcher busy, and ours gets in its way.
const LIGHT_LOOP: usize = 8;
const LONG_ROW: usize = 1024;

/// A nest's sizes and strides as numbers.
#[derive(Default)]
pub struct Geometry {
    pub sizes: AxisList<usize>,
    pub accesses: Vec<Access>,
    narrow_positions: bool,
    stores_apart: bool,
}

pub struct Access {
    /// `None` for a position.
    dtype: Option<DType>,
    axes: AxisSet,
    pub strides: AxisList<isize>,
    pub is_store: bool,
}

impl Access {
    /// What one step of a stride is worth in the frame.
    pub fn unit(&self) -> usize {
        self.dtype.map_or(1, DType::size_in_bytes)
    }

    fn needs_staging(&self, vector_axis: Option<Axis>) -> bool {
        self.dtype.is_some() && vector_axis.is_some_and(|axis| !matches!(self.strides[axis], 0 | 1))
    }
}

impl Geometry {
    /// Takes over the memory of `old`.
    pub fn new(nest: &LoopNest, bindings: &Bindings, stores_apart: bool, old: Self) -> Self {
        let sizes: AxisList<usize> = nest.sizes.iter().map(|&size| bindings.value(size) as usize).collect();
        let mut narrow_positions = true;
        let bind = |(id, access): (usize, &frit_ir::plan::Access)| {
            let strides: AxisList<isize> =
                access.strides.iter().map(|&stride| bindings.value(stride) as isize).collect();
            if access.buffer.is_none() {
                let reach: usize = strides.iter().zip(&sizes).map(|(stride, size)| stride.unsigned_abs() * size).sum();
                narrow_positions &= bindings.value(access.offset).unsigned_abs() + reach as u64 <= i32::MAX as u64;
            }
            let dtype = access.buffer.map(|buffer| buffer.1);
            Access { dtype, axes: nest.kernel.accesses[id], strides, is_store: nest.is_store(id) }
        };
        let accesses = refilled(old.accesses, nest.accesses.iter().enumerate().map(bind));
        Self { sizes, accesses, narrow_positions, stores_apart }
    }

    fn count(&self, axes: AxisSet) -> f64 {
        axes.iter().map(|axis| self.sizes[axis] as f64).product()
    }

    fn block_count(&self, block: &[usize]) -> usize {
        self.sizes.iter().zip(block).map(|(size, &extent)| size.div_ceil(extent)).product()
    }

    fn staged(&self, vector_axis: Option<Axis>) -> impl Iterator<Item = &Access> {
        self.accesses.iter().filter(move |access| access.needs_staging(vector_axis))
    }

    fn staged_bytes(&self, vector_axis: Option<Axis>, block: &[usize]) -> usize {
        let bytes =
            |access: &Access| access.axes.iter().fold(access.unit(), |bytes, axis| bytes.saturating_mul(block[axis]));
        self.staged(vector_axis).map(bytes).fold(0, usize::saturating_add)
    }

    /// The smallest block that still fills vectors and cache lines.
    fn least_block(&self, parallel: AxisSet, vector_axis: Option<Axis>) -> AxisList<usize> {
        let mut block: AxisList<usize> = smallvec![1; self.sizes.len()];
        for access in self.staged(vector_axis) {
            if let Some(contiguous) = access.axes.iter().min_by_key(|&axis| access.strides[axis].unsigned_abs()) {
                block[contiguous] = STAGED_RUN;
            }
        }
        vector_axis.into_iter().for_each(|axis| block[axis] = VECTOR_RUN);
        let limit = |(axis, &size): (Axis, &usize)| if parallel.contains(axis) { size.min(block[axis]) } else { size };
        self.sizes.iter().enumerate().map(limit).collect()
    }

    /// An operand is copied again for each block along the axes with which it does not vary.
    fn staged_elements(&self, parallel: AxisSet, vector_axis: Option<Axis>) -> f64 {
        let is_cut = self.staged_bytes(vector_axis, &self.sizes) > STAGING_BYTES;
        let block = if is_cut { &grow_block(self, parallel, vector_axis, 1) } else { &self.sizes };
        let copies = |axes: AxisSet| (parallel - axes).iter().map(|axis| self.sizes[axis].div_ceil(block[axis]) as f64);
        let weighed = |access: &Access| self.count(access.axes) * if access.is_store { STAGED_STORE } else { 1.0 };
        self.staged(vector_axis).map(|access| weighed(access) * copies(access.axes).product::<f64>()).sum()
    }

    /// The staged elements that have a cache line each, as those of a thin border do.
    fn lone_lines(&self, vector_axis: Option<Axis>) -> f64 {
        let is_lone = |access: &&Access| {
            access.axes.iter().all(|axis| access.strides[axis].unsigned_abs() * access.unit() >= LINE_BYTES)
        };
        self.staged(vector_axis).filter(is_lone).map(|access| self.count(access.axes)).sum()
    }

    fn cost(&self, kernel: &CompiledKernel, vector_axis: Option<Axis>) -> f64 {
        let mut cost = self.staged_elements(kernel.kernel.levels[0], vector_axis) * STAGE_AN_ELEMENT;
        for group in &kernel.groups {
            let instructions = group.instructions as f64;
            cost += match vector_axis.filter(|&axis| group.axes.contains(axis)) {
                None => self.count(group.axes) * (instructions + START_A_LOOP / 4.0),
                Some(axis) => {
                    // AVX-512 ends a row with one masked vector, and the others a lane at a time.
                    let most_in_tail = if Isa::in_use() == Isa::Avx512 { 1 } else { LANES };
                    let iterations = self.sizes[axis] / LANES + (self.sizes[axis] % LANES).min(most_in_tail);
                    let merging = if group.reduced.contains(axis) { MERGE_LANES } else { 0.0 };
                    self.count(group.axes - AxisSet::of(axis))
                        * (iterations as f64 * instructions + START_A_LOOP + merging)
                }
            };
        }
        cost
    }
}

pub fn choose_variant(compiled: &CompiledKernel, geometry: &Geometry) -> Variant {
    let kernel = &compiled.kernel;
    let reduced = kernel.reduced_axes();
    let can_stage = |&axis: &Option<Axis>| {
        geometry.staged_bytes(axis, &geometry.least_block(kernel.levels[0], axis)) <= MOST_STAGING_BYTES
    };
    // Vector code serves short axes too, so code with no vector axis is made only when none can be staged.
    let candidates = (kernel.output_axes() | reduced).iter().rev().map(Some).filter(can_stage);
    let costs = candidates.map(|axis| (axis, geometry.cost(compiled, axis)));
    let vector_axis = costs.min_by(|left, right| left.1.total_cmp(&right.1)).and_then(|best| best.0);

    let length = vector_axis.map_or(1, |axis| geometry.sizes[axis]);
    let is_large = |access: &Access, bytes: usize| {
        access.dtype.is_some()
            && !access.needs_staging(vector_axis)
            && geometry.count(access.axes) * access.unit() as f64 >= bytes as f64
    };
    let only_reads_long_rows = vector_axis.is_some_and(|axis| {
        let mut groups = compiled.groups.iter().filter(|group| group.axes.contains(axis));
        length >= LONG_ROW && groups.all(|group| group.reduced.contains(axis) && group.instructions <= LIGHT_LOOP)
    });
    let (mut stores, mut loads) =
        [true, false].map(|stores| geometry.accesses.iter().filter(move |it| it.is_store == stores)).into();
    Variant {
        vector_axis,
        single_tile: vector_axis.is_some_and(|axis| reduced.contains(axis)) && length <= LONGEST_TILE,
        narrow_positions: geometry.narrow_positions,
        // Short rows would leave cache lines half written.
        streaming: geometry.stores_apart && length >= 4 * VECTOR_RUN && stores.all(|it| is_large(it, STREAMED_BYTES)),
        prefetching: !only_reads_long_rows && loads.any(|it| is_large(it, PREFETCHED_BYTES)),
    }
}

/// A contiguous copy of the part of an operand that one block needs.
pub struct Staged {
    /// In words from the start of the staging area.
    pub start: usize,
    pub strides: AxisList<isize>,
}

#[derive(Default)]
pub struct Strategy {
    /// The extent of a block along each axis. Only parallel axes are divided.
    pub block: AxisList<usize>,
    pub tile: usize,
    pub tasks: usize,
    pub staged: Vec<Option<Staged>>,
    pub staging_words: usize,
    /// If the nest only copies, and has short rows or a target that would be staged: the two accesses. It then needs no code.
    pub direct_copy: Option<[usize; 2]>,
}

impl Strategy {
    /// Takes over the memory of `old`.
    pub fn new(compiled: &CompiledKernel, geometry: &Geometry, program: &Program, threads: usize, old: Self) -> Self {
        let (parallel, reduced) = (compiled.kernel.levels[0], compiled.kernel.reduced_axes());
        let vector_axis = program.variant.vector_axis;
        let cost = geometry.cost(compiled, vector_axis) + geometry.lone_lines(vector_axis) * FETCH_A_LINE;
        let worth = (cost / TASK_COST) as usize;
        let mut tasks = if threads == 1 { 1 } else { worth.clamp(1, threads * TASKS_PER_THREAD) };
        // Dividing the vector axis shortens each run through an operand whose rows are reduced.
        if let Some(axis) = vector_axis.filter(|&axis| parallel == AxisSet::of(axis))
            && geometry.accesses.iter().any(|access| access.strides[axis] == 1 && !access.axes.is_within(parallel))
        {
            tasks = tasks.min(threads.max(geometry.sizes[axis] / (LONGEST_TILE / 2)));
        }
        let mut block = grow_block(geometry, parallel, vector_axis, tasks);
        // Half a run is slower than a whole one, but quicker than an idle thread.
        if let Some(axis) = vector_axis.filter(|&axis| parallel.contains(axis))
            && geometry.block_count(&block) < tasks.min(threads)
        {
            block[axis] = block[axis].min(VECTOR_RUN / 2);
        }

        let mut staging_words = 0;
        let mut stage = |access: &Access| {
            let (mut strides, mut elements): (AxisList<isize>, usize) = (smallvec![0; block.len()], 1);
            // The other axes keep the order that they have in the buffer, so that the copy can merge them.
            let mut axes: AxisList<Axis> = access.axes.iter().rev().collect();
            axes.sort_by_key(|&axis| (Some(axis) != vector_axis, access.strides[axis].unsigned_abs()));
            for axis in axes {
                (strides[axis], elements) = (elements as isize, elements * block[axis]);
                // Rows that are a large power of two apart would all compete for one set of the first-level cache.
                if Some(axis) == vector_axis && (elements * access.unit()).is_multiple_of(4 * LINE_BYTES) {
                    elements += LINE_BYTES / access.unit();
                }
            }
            let start = staging_words;
            staging_words += (elements * access.unit()).next_multiple_of(LINE_BYTES) / 8;
            Staged { start, strides }
        };
        let staged = geometry.accesses.iter().map(|access| access.needs_staging(vector_axis).then(|| stage(access)));
        let staged = refilled(old.staged, staged);

        let tile = match vector_axis {
            Some(axis) if !reduced.contains(axis) && program.frame.rows > 0 => {
                let reread = geometry.staged_bytes(vector_axis, &block) / block[axis];
                let fitting = TILE_BYTES / (4 * program.frame.rows + reread);
                (fitting / VECTOR_RUN * VECTOR_RUN).clamp(2 * VECTOR_RUN, LONGEST_TILE)
            }
            _ => LONGEST_TILE,
        };
        // Staging copies a source that repeats only once, which is quicker.
        let direct_copy = compiled.copied_accesses().filter(|&[source, target]| {
            let row_bytes = vector_axis.map_or(0, |axis| geometry.sizes[axis] * geometry.accesses[target].unit());
            let is_awkward = staged[target].is_some() || row_bytes <= SHORT_ROW_BYTES && worth > 0;
            geometry.stores_apart && is_awkward && !geometry.accesses[source].strides.contains(&0)
        });
        Self { block, tile, tasks, staged, staging_words, direct_copy }
    }
}

/// The largest block that leaves one for each task, and whose staged copies fit in cache.
fn grow_block(geometry: &Geometry, parallel: AxisSet, vector_axis: Option<Axis>, tasks: usize) -> AxisList<usize> {
    let sizes = &geometry.sizes;
    let is_staged = geometry.staged(vector_axis).next().is_some();
    if tasks == 1 && !is_staged {
        return sizes.clone();
    }
    let mut block = geometry.least_block(parallel, vector_axis);
    let staging_limit = STAGING_BYTES.max(geometry.staged_bytes(vector_axis, &block));
    let double = |block: &mut AxisList<usize>, axis: Axis| {
        let mut grown = block.clone();
        grown[axis] = sizes[axis].min(2 * block[axis]);
        let count = geometry.block_count(&grown);
        let fits = grown != *block && count >= tasks && geometry.staged_bytes(vector_axis, &grown) <= staging_limit;
        if fits {
            *block = grown;
        }
        fits
    };
    if is_staged {
        // A transposition wants long runs on both sides, so the axes grow in turn.
        while parallel.iter().rev().filter(|&axis| double(&mut block, axis)).count() > 0 {}
    } else {
        parallel.iter().rev().for_each(|axis| while double(&mut block, axis) {});
    }
    // Blocks of equal size, so that the last is not a sliver.
    for axis in parallel.iter() {
        let even = sizes[axis].div_ceil(sizes[axis].div_ceil(block[axis]));
        block[axis] = if Some(axis) == vector_axis { even.next_multiple_of(2 * LANES).min(block[axis]) } else { even };
    }
    block
}
