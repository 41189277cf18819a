//! Runs the steps of a plan in order.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use frit_ir::backend::{Arguments, Buffer, Executable};
use frit_ir::diagnostics::Switch;
use frit_ir::plan::{LoopNest, Place, Plan, Region, Step, Work};
use frit_ir::{Result, graph};
use smallvec::SmallVec;

use crate::dense::{self, Attention, AttentionGradient, Matrix, Product};
use crate::indexing::Indexing;
use crate::loops::{CompiledKernel, KernelCache, Launch, Operands};
use crate::memory::{ALIGNMENT, HostMemory};
use crate::operand::Operand;
use crate::pool::Pool;
use crate::program::lane_bits;
use crate::{host, scan, sort};

pub struct CpuPlan {
    plan: Arc<Plan>,
    pool: Arc<Pool>,
    /// For each step that has a loop nest.
    nests: Vec<Option<Nest>>,
}

struct Nest {
    kernel: Arc<CompiledKernel>,
    may_stream: bool,
    /// Filled by the first run, unless sizes are symbolic.
    fixed: Option<OnceLock<Launch>>,
}

impl CpuPlan {
    pub fn new(plan: Arc<Plan>, pool: Arc<Pool>, kernels: &KernelCache) -> Self {
        let prepare = |step: &Step| {
            let nest = step.loops()?;
            let places: Vec<Place> = step.buffers().map(|buffer| plan.places[buffer]).collect();
            let mut stored = nest.kernel.stores.iter().filter_map(|store| nest.accesses[store.access].buffer);
            let may_stream = matches!(step.work, Work::Loops(_))
                && stored.all(|(buffer, _)| places.iter().filter(|&&place| place == plan.places[buffer]).count() == 1);
            Some(Nest {
                kernel: kernels.get(&nest.kernel),
                may_stream,
                fixed: Launch::is_fixed(nest).then(OnceLock::new),
            })
        };
        Self { nests: plan.steps.iter().map(prepare).collect(), plan, pool }
    }
}

impl Executable for CpuPlan {
    fn run(&self, arguments: Arguments<'_>) -> Result<Vec<Buffer>> {
        let plan = &*self.plan;
        let bytes = |&size| arguments.bindings.value(size) as usize;
        let allocate = |size| HostMemory::allocate(bytes(size)).map(HostMemory::into_buffer);
        let allocations: SmallVec<[Buffer; 2]> = plan.allocations.iter().map(allocate).collect::<Result<_>>()?;
        let mut arena_bytes = 0usize;
        let reserve = |size| {
            let start = arena_bytes;
            arena_bytes = start.saturating_add(bytes(size).next_multiple_of(ALIGNMENT));
            start
        };
        let slots: SmallVec<[usize; 8]> = plan.slots.iter().map(reserve).collect();
        let arena = (!slots.is_empty()).then(|| HostMemory::allocate(arena_bytes)).transpose()?;

        let buffer = |place: Place| match place {
            Place::Input(input) => Some(&arguments.inputs[input]),
            Place::Allocation(allocation) => Some(&allocations[allocation]),
            Place::Slot(_) => None,
        };
        let address = |&place: &Place| match (buffer(place), place, &arena) {
            (Some(buffer), ..) => HostMemory::of(buffer).map(HostMemory::address),
            (_, Place::Slot(slot), Some(arena)) => Ok(arena.address().wrapping_add(slots[slot])),
            _ => unreachable!("a plan with slots has an arena"),
        };
        let run =
            Run { pool: &self.pool, arguments, addresses: plan.places.iter().map(address).collect::<Result<_>>()? };
        for (number, (step, nest)) in plan.steps.iter().zip(&self.nests).enumerate() {
            let started = (Switch::Timings.is_on() || arguments.observer.is_some()).then(Instant::now);
            // SAFETY: the compiler keeps every region and access inside its buffer, and lets a step write only what
            // the plan allocated or the caller donated.
            let note = unsafe { run.step(step, nest.as_ref()) }?;
            if let Some(elapsed) = started.map(|started| started.elapsed()) {
                Switch::Timings.report(format_args!("{elapsed:>10.1?}  {}{note}  // {}\n", step.name(), step.origin));
                if let Some(observer) = arguments.observer {
                    // SAFETY: the observer asks for regions of this plan, and no step is running.
                    observer.after_step(number, elapsed, &|region| Ok(unsafe { run.read(region) }))?;
                }
            }
        }
        Ok(plan.outputs.iter().filter_map(|output| buffer(plan.places[output.buffer]).cloned()).collect())
    }
}

struct Run<'a> {
    pool: &'a Pool,
    arguments: Arguments<'a>,
    addresses: SmallVec<[*mut u8; 8]>,
}

impl Run<'_> {
    /// Gives a note for the timings.
    unsafe fn step(&self, step: &Step, nest: Option<&Nest>) -> Result<&'static str> {
        let operand = |region: &Region| {
            Operand::new(self.addresses[region.buffer], region.dtype, &region.layout.bind(self.arguments.bindings))
        };
        let operands: SmallVec<[Operand; 4]> = step.operands.iter().map(operand).collect();
        let results: SmallVec<[Operand; 2]> = step.results.iter().map(operand).collect();
        let mut fresh = None;
        let loops = step.loops().zip(nest).map(|(loops, nest)| {
            let launch =
                || Launch::new(loops, &nest.kernel, self.arguments.bindings, self.pool.threads(), nest.may_stream);
            let launch =
                nest.fixed.as_ref().map_or_else(|| &*fresh.insert(launch()), |fixed| fixed.get_or_init(launch));
            (launch, self.loop_operands(loops, &nest.kernel))
        });
        let (pool, origin) = (self.pool, step.origin);
        // SAFETY: the caller vouches for every operand and access.
        unsafe {
            match step.work {
                Work::Loops(_) => loops.iter().for_each(|(launch, operands)| launch.run(pool, operands)),
                Work::Matmul { .. } => matmul(pool, &operands[0], &operands[1], &results[0], loops.as_ref()),
                Work::Convolution { ref slides, .. } => {
                    dense::convolution(pool, slides, [&operands[0], &operands[1], &results[0]], &|block| {
                        loops.iter().for_each(|(launch, operands)| launch.run_part(operands, &block));
                    });
                }
                Work::Host(ref host) => {
                    host::call(pool, host, host.function(self.arguments.functions), &operands, &results, origin)?
                }
                Work::Attention(options) => attention(pool, options, &operands, &results),
                Work::AttentionGradient(options) => attention_gradient(pool, options, &operands, &results),
                Work::Scan(op, axis) => scan::scan(pool, op, &operands[0], &results[0], axis),
                Work::Sort { axis, descending } => {
                    sort::sort(pool, &operands[0], [&results[0], &results[1]], axis, descending)?;
                }
                Work::Gather(axis) => {
                    Indexing::new([&operands[1], &results[0], &operands[0]], axis, origin).gather(pool)?
                }
                Work::Scatter { axis, accumulate } => {
                    Indexing::new([&operands[0], &operands[1], &results[0]], axis, origin).scatter(accumulate)?;
                }
            }
        }
        Ok(if loops.is_some_and(|(launch, _)| !launch.is_generated()) { ", interpreted" } else { "" })
    }

    unsafe fn read(&self, region: &Region) -> Vec<u8> {
        let (layout, size) = (region.layout.bind(self.arguments.bindings), region.dtype.size_in_bytes());
        // Words, so that every element is aligned.
        let mut words = vec![0u64; (layout.element_count() * size).div_ceil(8)];
        let bytes = &mut bytemuck::cast_slice_mut(&mut words)[..layout.element_count() * size];
        // SAFETY: the caller vouches for the region.
        unsafe { Operand::new(self.addresses[region.buffer], region.dtype, &layout).copy_to(bytes) };
        bytes.to_vec()
    }

    fn loop_operands(&self, nest: &LoopNest, kernel: &CompiledKernel) -> Operands {
        let origins = nest.accesses.iter().map(|access| {
            let offset = self.arguments.bindings.value(access.offset);
            access.buffer.map_or(offset, |(buffer, dtype)| {
                self.addresses[buffer].expose_provenance() as i64 + offset * dtype.size_in_bytes() as i64
            })
        });
        let scalars = nest.scalars.iter().zip(&kernel.scalars);
        let scalars = scalars.map(|(&slot, &dtype)| lane_bits(self.arguments.scalars[slot], dtype));
        Operands { origins: origins.collect(), scalars: scalars.collect() }
    }
}

unsafe fn matmul(
    pool: &Pool,
    left: &Operand,
    right: &Operand,
    result: &Operand,
    epilogue: Option<&(&Launch, Operands)>,
) {
    let (batch, row) = (&result.sizes[..result.sizes.len() - 2], result.sizes.len() - 2);
    let matrix = |operand: &Operand| Matrix {
        data: operand.address,
        dtype: operand.dtype,
        row_stride: operand.strides[row],
        column_stride: operand.strides[row + 1],
    };
    let product = Product {
        rows: result.sizes[row],
        columns: result.sizes[row + 1],
        depth: left.sizes[row + 1],
        left: matrix(left),
        right: matrix(right),
        out: result.at(0),
        batches: batch.iter().product(),
        batch_offsets: &|number| [left.offset(batch, number), right.offset(batch, number)],
    };
    // SAFETY: the caller vouches for the operands, and the epilogue of a block touches only that block of its outputs.
    unsafe {
        dense::matmul(pool, &product, &|batch, rows, columns| {
            if let Some((launch, operands)) = epilogue {
                launch.run_part(operands, &[batch..batch + 1, rows, columns]);
            }
        });
    }
}

unsafe fn attention(pool: &Pool, options: graph::Attention, operands: &[Operand], results: &[Operand]) {
    // SAFETY: the caller vouches for the operands.
    unsafe { dense::attention(pool, &Attention::new(options, &operands[..3], operands.get(3), results)) }
}

unsafe fn attention_gradient(pool: &Pool, options: graph::Attention, operands: &[Operand], results: &[Operand]) {
    let forward = Attention::new(options, &operands[..3], operands.get(6), &operands[3..5]);
    // SAFETY: the caller vouches for the operands.
    unsafe { dense::attention_gradient(pool, &AttentionGradient::new(forward, &operands[5], results)) }
}
