//! A device as a back end.

use std::slice;
use std::sync::Arc;

use frit_ir::backend::{Backend, Buffer, Capabilities, Executable, HostVector};
use frit_ir::plan::{Place, Plan};
use frit_ir::{DType, Layout, Result};

use crate::driver::Driver;
use crate::executable::GpuPlan;
use crate::gpu::{Gpu, host_words};
use crate::operand::{Location, Operand};

/// Bindings that the compiler leaves free: for a product's operands, the guard, stores, and its own rough counting.
const SPARE_BINDINGS: usize = 6;

fn stored(dtype: DType, layout: &Layout<i64>) -> Operand {
    Operand::new(Location::Planned(Place::Input(0)), dtype, layout.clone())
}

impl<D: Driver> Backend for Gpu<D> {
    fn capabilities(&self) -> Capabilities {
        let max_kernel_inputs = self.programs.limits.bindings.saturating_sub(SPARE_BINDINGS).clamp(2, 48);
        let limits = &self.programs.limits;
        Capabilities {
            max_kernel_inputs,
            wants_notes: false,
            has_f64: limits.has_f64,
            has_fast_bf16: limits.has_tensor_cores,
        }
    }

    fn allocate(&self, byte_count: usize) -> Result<Buffer> {
        Ok(Arc::new(self.pool.lease(byte_count)?))
    }

    fn upload(&self, vector: HostVector) -> Result<Buffer> {
        let lease = self.pool.lease(vector.byte_count())?;
        // SAFETY: the vector lives, and its elements have no padding.
        let bytes = unsafe { slice::from_raw_parts(vector.address(), vector.byte_count()) };
        self.pool.driver.write(lease.memory(), bytes)?;
        Ok(Arc::new(lease))
    }

    fn write(&self, buffer: &mut Buffer, fill: &mut dyn FnMut(&mut [u8]) -> Result<()>) -> Result<()> {
        let mut words = host_words(buffer.byte_count())?;
        let bytes = &mut bytemuck::cast_slice_mut(&mut words)[..buffer.byte_count()];
        fill(bytes)?;
        self.pool.driver.write(self.pool.of(buffer)?, bytes)
    }

    fn read(&self, buffer: &Buffer, dtype: DType, layout: &Layout<i64>, target: &mut [u8]) -> Result<()> {
        self.download(self.pool.of(buffer)?, &stored(dtype, layout), target)
    }

    fn copy(&self, buffer: &Buffer, dtype: DType, layout: &Layout<i64>) -> Result<Buffer> {
        Ok(Arc::new(self.row_major_copy(self.pool.of(buffer)?, &stored(dtype, layout))?))
    }

    fn wait(&self) -> Result<()> {
        self.pool.driver.wait()
    }

    fn prepare(&self, plan: Arc<Plan>) -> Result<Box<dyn Executable>> {
        Ok(Box::new(GpuPlan::new(self.clone(), plan)?))
    }
}
