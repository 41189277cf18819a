//! A Rust function among the steps of a plan. Its operands are copied to the host, and its results back.

use frit_ir::Result;
use frit_ir::backend::Arguments;
use frit_ir::host::{Host, Item};
use frit_ir::plan::{Region, Step};

use super::{GpuPlan, Placed};
use crate::driver::Driver;
use crate::gpu::host_words;
use crate::operand::Location;

/// A whole operand or result on the host.
struct Batch {
    words: Vec<u64>,
    dtype: frit_ir::DType,
    /// Of one item.
    shape: Vec<usize>,
}

impl Batch {
    fn item_bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.size_in_bytes()
    }

    fn item(&self, number: usize) -> Item<'_, &[u8]> {
        let bytes = &bytemuck::cast_slice(&self.words)[number * self.item_bytes()..][..self.item_bytes()];
        Item { dtype: self.dtype, shape: &self.shape, bytes }
    }

    fn item_mut(&mut self, number: usize) -> Item<'_, &mut [u8]> {
        let length = self.item_bytes();
        let bytes = &mut bytemuck::cast_slice_mut(&mut self.words)[number * length..][..length];
        Item { dtype: self.dtype, shape: &self.shape, bytes }
    }
}

impl<D: Driver> GpuPlan<D> {
    pub(super) fn call(
        &self,
        host: &Host,
        step: &Step,
        placed: &Placed<'_, D>,
        arguments: &Arguments<'_>,
    ) -> Result<()> {
        let sizes = |region: &Region| -> Vec<usize> {
            region.layout.shape.iter().map(|&size| arguments.bindings.value(size) as usize).collect()
        };
        // A batch of empty items takes no memory, so it may be too long to walk.
        if !host.is_effect && step.results.iter().all(|result| sizes(result).contains(&0)) {
            return Ok(());
        }
        let count: usize = sizes(&step.results[0])[..host.batch_rank].iter().product();
        let batch = |region: &Region, words| Batch {
            words,
            dtype: region.dtype,
            shape: sizes(region).split_off(host.batch_rank),
        };
        let operand = |region| Ok(batch(region, self.read(region, placed, arguments.bindings)?.0));
        let result =
            |it: &Region| Ok(batch(it, host_words(sizes(it).iter().product::<usize>() * it.dtype.size_in_bytes())?));
        let operands = step.operands.iter().map(operand).collect::<Result<Vec<_>>>()?;
        let mut results = step.results.iter().map(result).collect::<Result<Vec<_>>>()?;

        for number in 0..count {
            let read: Vec<_> = operands.iter().map(|operand| operand.item(number)).collect();
            let mut written: Vec<_> = results.iter_mut().map(|result| result.item_mut(number)).collect();
            host.function(arguments.functions)(&read, &mut written)
                .map_err(|it| host.failure(number, &it, step.origin))?;
        }
        step.results.iter().zip(&results).try_for_each(|(region, result)| {
            let memory = placed.memory(Location::Planned(self.plan.places[region.buffer]));
            self.gpu.pool.driver.write(memory, &bytemuck::cast_slice(&result.words)[..count * result.item_bytes()])
        })
    }
}
