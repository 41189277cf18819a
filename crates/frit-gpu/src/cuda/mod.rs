//! NVIDIA GPUs. The driver, NVRTC and cuBLASLt are loaded when they are first needed, so nothing is needed to build.

mod blas;
mod cache;
mod calls;
mod compiler;
mod context;

use std::ffi::c_int;
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::{self};
use frit_ir::backend::Backend;
use frit_ir::{Error, ErrorKind, Result};

use self::blas::Blas;
use self::cache::DiskCache;
use self::calls::{Call, Replay};
pub use self::compiler::Compiler;
use self::context::{Context, Kernel, Memory, check};
use crate::devices::{Opened, no_such_device};
use crate::driver::{Driver, Submission};
use crate::gpu::Gpu;
use crate::limits::Limits;
use crate::program::Program;
use crate::recipe::Command;

/// A line about each device, in the order of their numbers.
pub fn devices() -> Result<Vec<String>> {
    let (driver, names) = context::devices()?;
    let libraries = match compiler_for(driver) {
        Err(lack) => format!(". Unusable: {lack}"),
        Ok(Compiler { version: [major, minor] }) if blas::is_usable(driver) => {
            format!(", NVRTC {major}.{minor}, cuBLASLt")
        }
        Ok(Compiler { version: [major, minor] }) => format!(
            ", NVRTC {major}.{minor}. Without a cuBLASLt that suits the driver, large products are slow: install the CUDA toolkit, \
             or `pip install nvidia-cublas` and put its libraries on LD_LIBRARY_PATH (PATH on Windows)"
        ),
    };
    Ok(names.iter().map(|name| format!("{name}, driver {}.{}{libraries}", driver / 1000, driver % 1000 / 10)).collect())
}

/// The device with this number.
pub fn open(number: usize) -> Result<Box<dyn Backend>> {
    static OPENED: Opened<Cuda> = Opened::new();
    OPENED.get(number, || Cuda::open(number))
}

fn compiler_for(driver: c_int) -> Result<Compiler> {
    let (compiler, major) = (Compiler::find()?, driver / 1000);
    if compiler.version[0] > major {
        let advice = format!("update the driver, or install the NVRTC of CUDA {major}");
        return Err(Error::new(
            ErrorKind::Device,
            format!("NVRTC {} is too new for the driver: {advice}", compiler.version[0]),
        ));
    }
    Ok(compiler)
}

struct Cuda {
    context: Arc<Context>,
    compiler: Compiler,
    architecture: c_int,
    cache: Option<DiskCache>,
    blas: OnceLock<Blas>,
}

impl Cuda {
    fn open(number: usize) -> Result<Gpu<Self>> {
        let (driver, names) = context::devices()?;
        if number >= names.len() {
            return Err(no_such_device("cuda", number, &names));
        }
        let (compiler, context) = (compiler_for(driver)?, Context::new(number)?);
        let architecture = 10 * context.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + context.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let multiprocessors = context.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        let limits = Limits::cuda(multiprocessors.into(), architecture, blas::is_usable(driver)).adjusted()?;
        Ok(Gpu::new(
            Self { context, compiler, architecture, cache: DiskCache::chosen(), blas: OnceLock::new() },
            limits,
        ))
    }
}

impl Driver for Cuda {
    type Memory = Memory;
    type Kernel = Kernel;
    type Replay = Replay;

    fn allocate(&self, bytes: usize) -> Result<Memory> {
        Memory::new(&self.context, bytes)
    }

    fn write(&self, memory: &Memory, bytes: &[u8]) -> Result<()> {
        let stream = self.context.enter()?;
        // SAFETY: the back end writes only what fits, and the driver is done with pageable bytes when it returns.
        check(unsafe { sys::cuMemcpyHtoDAsync_v2(memory.address, bytes.as_ptr().cast(), bytes.len(), stream.0) })
    }

    fn read(&self, memory: &Memory, start: usize, target: &mut [u8]) -> Result<()> {
        let stream = self.context.enter()?;
        // SAFETY: the bytes lie inside the memory, and the copy is over before this returns.
        unsafe {
            check(sys::cuMemcpyDtoHAsync_v2(
                target.as_mut_ptr().cast(),
                memory.address + start as u64,
                target.len(),
                stream.0,
            ))?;
            check(sys::cuStreamSynchronize(stream.0))
        }
    }

    fn compile(&self, program: &Program) -> Result<Kernel> {
        let key =
            format!("{:?} {:?} {}\n{}", self.compiler.version, compiler::OPTIONS, self.architecture, program.source);
        let cubin = match self.cache.as_ref().and_then(|cache| cache.get(&key)) {
            Some(cubin) => cubin,
            None => {
                let cubin = self.compiler.cubin(&program.source, self.architecture, &[])?;
                self.cache.iter().for_each(|cache| drop(cache.put(&key, &cubin)));
                cubin
            }
        };
        // SAFETY: NVRTC made it, since the cache's folder is trusted and a damaged entry is passed over.
        unsafe { Kernel::load(&self.context, &cubin) }
    }

    fn submit(&self, submission: Submission<'_, Memory>, replay: &mut Replay) -> Result<()> {
        if self.blas.get().is_none() && submission.commands.iter().any(|it| matches!(it, Command::Product(_))) {
            drop(self.blas.set(Blas::new(&self.context)?));
        }
        let (blas, mut unneeded) = (self.blas.get(), Vec::new());
        let stream = self.context.enter()?;
        let calls = submission.commands.iter().map(|it| Call::of(it, &submission, blas)).collect::<Result<_>>()?;
        // SAFETY: the compiler keeps every access inside its buffer, and kernels check indices.
        unsafe { replay.run(calls, stream.0, blas, &mut unneeded) }
    }

    fn wait(&self) -> Result<()> {
        let stream = self.context.enter()?;
        // SAFETY: the stream is never destroyed.
        check(unsafe { sys::cuStreamSynchronize(stream.0) })
    }
}
