//! Hands one step to the kernel for its kind of work.

use std::sync::Arc;

use frit_ir::backend::Arguments;
use frit_ir::plan::{LoopNest, Place, Plan, Region, Step, Work};
use frit_ir::{Dim, Result};

use super::quantized;
use super::workspace::KeptLaunch;
use crate::dense::{self, Attention, AttentionGradient, Matrix, Product};
use crate::indexing::Indexing;
use crate::loops::{CompiledKernel, KernelCache, Launch};
use crate::memory::HostMemory;
use crate::operand::Operand;
use crate::pool::Pool;
use crate::program::lane_bits;
use crate::weighted::weighted_gather;
use crate::{host, scan, sort};

/// What is known of a step's loop nest before any run.
pub struct Nest {
    kernel: Arc<CompiledKernel>,
    stores_apart: bool,
    /// Whether some scalar must be widened to its lane.
    has_narrow_scalars: bool,
    /// The sizes on which its launch depends, but for plain numbers.
    symbolic: Vec<Dim>,
}

impl Nest {
    pub fn of(step: &Step, plan: &Plan, kernels: &KernelCache) -> Option<Self> {
        let nest = step.loops()?;
        let places: Vec<Place> = step.buffers().map(|buffer| plan.places[buffer]).collect();
        let mut stored = nest.kernel.stores.iter().filter_map(|store| nest.accesses[store.access].buffer);
        let stores_apart = matches!(step.work, Work::Loops(_))
            && stored.all(|(buffer, _)| places.iter().filter(|&&place| place == plan.places[buffer]).count() == 1);
        let symbolic = Launch::sizes(nest).filter(|size| !size.is_number()).collect();
        let kernel = kernels.get(&nest.kernel);
        let has_narrow_scalars = kernel.scalars.iter().any(|dtype| dtype.size_in_bytes() < size_of::<f32>());
        Some(Self { kernel, stores_apart, has_narrow_scalars, symbolic })
    }
}

pub struct Run<'a> {
    pub pool: &'a Pool,
    pub arguments: &'a Arguments<'a>,
    pub places: &'a [Place],
    pub addresses: &'a [*mut u8],
}

impl Run<'_> {
    /// The launch of a nest with this run's buffers and scalars. It is the last run's unless a size has changed.
    #[inline]
    pub fn launch<'k>(&self, loops: &LoopNest, nest: &Nest, kept: &'k mut KeptLaunch) -> &'k mut Launch {
        let Arguments { bindings, scalars, .. } = *self.arguments;
        let is_current = nest.symbolic.iter().zip(&kept.sizes).all(|(&size, &was)| bindings.value(size) == was);
        if kept.launch.is_none() || !is_current {
            self.relaunch(loops, nest, kept);
        }
        let launch = kept.launch.as_mut().expect("it was just made");
        let origins = loops.accesses.iter().map(|access| {
            let offset = bindings.value(access.offset);
            access.buffer.map_or(offset, |(buffer, dtype)| {
                self.addresses[buffer].expose_provenance() as i64 + offset * dtype.size_in_bytes() as i64
            })
        });
        let bits = loops.scalars.iter().map(|&slot| scalars[slot]);
        if nest.has_narrow_scalars {
            launch.set_arguments(origins, bits.zip(&nest.kernel.scalars).map(|(bits, &dtype)| lane_bits(bits, dtype)));
        } else {
            launch.set_arguments(origins, bits);
        }
        launch
    }

    #[cold]
    fn relaunch(&self, loops: &LoopNest, nest: &Nest, kept: &mut KeptLaunch) {
        let (bindings, old) = (self.arguments.bindings, kept.launch.take());
        kept.sizes.clear();
        kept.sizes.extend(nest.symbolic.iter().map(|&size| bindings.value(size)));
        kept.launch = Some(Launch::new(loops, &nest.kernel, bindings, self.pool.threads(), nest.stores_apart, old));
    }

    /// `constant` is the argument in which its weight lies, if a packed form may be kept there.
    ///
    /// # Safety
    /// Every region and access of the step must lie inside its buffer, and nothing else may touch what it writes.
    #[inline]
    pub unsafe fn step(
        &self,
        step: &Step,
        launch: Option<&mut Launch>,
        constant: Option<usize>,
        spare: &mut Vec<Operand>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match (&step.work, launch) {
                (Work::Loops(_), Some(launch)) => launch.run(self.pool),
                (_, epilogue) => self.tuned_step(step, epilogue.as_deref(), constant, spare)?,
            }
            Ok(())
        }
    }

    #[inline(never)]
    unsafe fn tuned_step(
        &self,
        step: &Step,
        epilogue: Option<&Launch>,
        constant: Option<usize>,
        spare: &mut Vec<Operand>,
    ) -> Result<()> {
        spare.clear();
        spare.extend(step.operands.iter().chain(&step.results).map(|region| self.operand(region)));
        let (operands, results) = spare.split_at(step.operands.len());
        let constant = constant.map(|input| HostMemory::of(&self.arguments.inputs[input])).transpose()?;
        let (pool, origin) = (self.pool, step.origin);
        // SAFETY: the caller vouches for every operand and access.
        unsafe {
            match step.work {
                Work::Loops(_) => unreachable!("a loop nest has a launch"),
                Work::Matmul { weight: Some(weight), .. } => {
                    quantized::matmul(pool, weight, [&operands[0], &operands[1], &results[0]], epilogue)
                }
                Work::QuantizedGather(table) => {
                    quantized::gather(pool, table, [&operands[0], &operands[1], &results[0]], origin)?
                }
                Work::Dequantize(format) => quantized::dequantize(pool, format, &operands[0], &results[0])?,
                Work::Matmul { .. } => matmul(pool, [&operands[0], &operands[1], &results[0]], constant, epilogue),
                Work::Convolution { ref slides, .. } => {
                    dense::convolution(pool, slides, [&operands[0], &operands[1], &results[0]], constant, &|block| {
                        epilogue.iter().for_each(|launch| launch.run_part(&block));
                    });
                }
                Work::Host(ref host) => {
                    host::call(pool, host, host.function(self.arguments.functions), operands, results, origin)?
                }
                Work::Attention(options) => {
                    dense::attention(pool, &Attention::new(options, &operands[..3], operands.get(3), results));
                }
                Work::AttentionGradient(options) => {
                    let forward = Attention::new(options, &operands[..3], operands.get(6), &operands[3..5]);
                    dense::attention_gradient(pool, &AttentionGradient::new(forward, &operands[5], results));
                }
                Work::Scan(op, axis) => scan::scan(pool, op, &operands[0], &results[0], axis),
                Work::Sort { axis, descending } => {
                    sort::sort(pool, &operands[0], [&results[0], &results[1]], axis, descending)?;
                }
                Work::Gather(axis) => {
                    Indexing::new([&operands[1], &results[0], &operands[0]], axis, origin).gather(pool)?
                }
                Work::WeightedGather(axis) => {
                    weighted_gather(pool, [&operands[0], &operands[1], &operands[2], &results[0]], axis, origin)?
                }
                Work::Scatter { axis, accumulate } => {
                    let is_expendable = !matches!(self.places[step.results[0].buffer], Place::Input(_));
                    let indexing = Indexing::new([&operands[0], &operands[1], &results[0]], axis, origin);
                    indexing.scatter(pool, accumulate, is_expendable)?;
                }
            }
        }
        Ok(())
    }

    fn operand(&self, region: &Region) -> Operand {
        Operand::bound(self.addresses[region.buffer], region, self.arguments.bindings)
    }

    /// # Safety
    /// The region must lie inside its buffer, and nothing may be writing it.
    pub unsafe fn read(&self, region: &Region) -> Vec<u8> {
        let operand = self.operand(region);
        let byte_count = operand.sizes.iter().product::<usize>() * region.dtype.size_in_bytes();
        // Words, so that every element is aligned.
        let mut words = vec![0u64; byte_count.div_ceil(8)];
        let bytes = &mut bytemuck::cast_slice_mut(&mut words)[..byte_count];
        // SAFETY: the caller's promise.
        unsafe { operand.copy_to(bytes) };
        bytes.to_vec()
    }
}

unsafe fn matmul(
    pool: &Pool,
    [left, right, result]: [&Operand; 3],
    constant: Option<&HostMemory>,
    epilogue: Option<&Launch>,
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
    let is_shared = batch.iter().zip(&right.strides).all(|(&size, &stride)| size == 1 || stride == 0);
    // SAFETY: the caller vouches for the operands, and the epilogue of a block touches only that block of its outputs.
    unsafe {
        dense::matmul(pool, &product, constant.filter(|_| is_shared), &|batch, rows, columns| {
            if let Some(launch) = epilogue {
                launch.run_part(&[batch..batch + 1, rows, columns]);
            }
        });
    }
}
