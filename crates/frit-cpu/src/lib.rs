//! frit's CPU back end: a JIT and an interpreter for fused loop nests, tuned kernels for the rest, and their threads.
//!
//! This crate is internal to frit and may change in any release. Use the `frit` crate.
//!
//! It trusts what `frit` gives it: plans from `frit-compiler`, and buffers with the layouts that they were made with.

mod dense;
mod executable;
mod host;
mod indexing;
mod interpreter;
mod isa;
mod jit;
mod loan;
mod loops;
mod memory;
mod operand;
mod pool;
mod program;
mod scan;
mod scratch;
mod sort;
mod strided;
mod vector;
mod weighted;

use std::slice;
use std::sync::Arc;

use frit_ir::backend::{Backend, Buffer, Capabilities, Executable, HostVector};
use frit_ir::plan::Plan;
use frit_ir::{DType, Error, Layout, Result};

use crate::executable::CpuPlan;
pub use crate::isa::Isa;
use crate::loops::KernelCache;
use crate::memory::HostMemory;
use crate::operand::Operand;
use crate::pool::Pool;

/// What runs fused loop nests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Executor {
    /// Generated machine code, and the interpreter for the kernels and hosts that it does not cover.
    Jit,
    /// The interpreter alone.
    Interpreter,
}

/// The processor as a device.
pub struct Cpu {
    pool: Arc<Pool>,
    kernels: KernelCache,
}

impl Cpu {
    /// A back end that uses up to `threads` threads, the caller's among them.
    pub fn new(executor: Executor, threads: usize) -> Self {
        Self { pool: Arc::new(Pool::new(threads)), kernels: KernelCache::new(executor) }
    }
}

impl Backend for Cpu {
    fn capabilities(&self) -> Capabilities {
        // Past a few dozen streams the prefetchers lose track, and two passes are quicker than one.
        Capabilities { max_kernel_inputs: 48, wants_notes: false, has_f64: true, has_fast_bf16: isa::multiplies_bf16() }
    }

    fn allocate(&self, byte_count: usize) -> Result<Buffer> {
        HostMemory::buffer(byte_count)
    }

    fn upload(&self, vector: HostVector) -> Result<Buffer> {
        Ok(Arc::new(HostMemory::adopt(vector)))
    }

    fn write(&self, buffer: &mut Buffer, fill: &mut dyn FnMut(&mut [u8]) -> Result<()>) -> Result<()> {
        let byte_count = Arc::get_mut(buffer).ok_or_else(|| Error::msg("cannot write a shared buffer"))?.byte_count();
        let memory = HostMemory::of(buffer)?;
        memory.forget_packed_forms();
        // SAFETY: the bytes are initialised, and nothing else holds the buffer.
        fill(unsafe { slice::from_raw_parts_mut(memory.address(), byte_count) })
    }

    fn read(&self, buffer: &Buffer, dtype: DType, layout: &Layout<i64>, target: &mut [u8]) -> Result<()> {
        // SAFETY: the layout came with the buffer.
        unsafe { Operand::new(HostMemory::of(buffer)?.address(), dtype, layout).copy_to(target) };
        Ok(())
    }

    fn prepare(&self, plan: Arc<Plan>) -> Result<Box<dyn Executable>> {
        Ok(Box::new(CpuPlan::new(plan, self.pool.clone(), &self.kernels)))
    }
}
