//! A driver as a back end.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;
use std::{slice, thread};

use frit_ir::backend::{Backend, Buffer, Capabilities, Executable, HostVector};
use frit_ir::diagnostics::{KERNELS_COMPILED, Switch};
use frit_ir::plan::{Place, Plan};
use frit_ir::{DType, Error, ErrorKind, Layout, Result};
use rustc_hash::FxHashSet;

use crate::driver::{Driver, Submission};
use crate::executable::GpuPlan;
use crate::kernels::loops;
use crate::limits::Limits;
use crate::operand::{Location, Operand};
use crate::pool::{Lease, Pool};
use crate::program::{Program, Programs};
use crate::recipe::{Command, Launcher, Recipe};

/// Bindings that the compiler leaves free: for a product's operands, the guard, stores, and its own rough counting.
const SPARE_BINDINGS: usize = 6;

pub struct Gpu<D: Driver> {
    pub pool: Arc<Pool<D>>,
    pub programs: Arc<Programs>,
    /// For the steps in `f64`, if the device lacks that.
    pub stand_in: Option<Arc<dyn Backend>>,
}

impl<D: Driver> Clone for Gpu<D> {
    fn clone(&self) -> Self {
        Self { pool: self.pool.clone(), programs: self.programs.clone(), stand_in: self.stand_in.clone() }
    }
}

/// The devices of one driver that are open. They stay so, since their tensors may outlive any back end.
pub struct Opened<D: Driver>(Mutex<Vec<(usize, Gpu<D>)>>);

impl<D: Driver> Opened<D> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub fn get(&self, number: usize, open: impl FnOnce() -> Result<Gpu<D>>) -> Result<Box<dyn Backend>> {
        let mut opened = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, gpu)) = opened.iter().find(|opened| opened.0 == number) {
            return Ok(Box::new(gpu.clone()));
        }
        let gpu = open()?;
        opened.push((number, gpu.clone()));
        Ok(Box::new(gpu))
    }
}

/// The error for a device number that is too high.
pub fn no_such_device(kind: &str, number: usize, names: &[String]) -> Error {
    let known: Vec<String> =
        names.iter().enumerate().map(|(number, name)| format!("`{kind}:{number}` ({name})")).collect();
    Error::new(ErrorKind::Device, format!("there is no `{kind}:{number}`: choose from {}", known.join(", ")))
}

/// Zeros in the host's memory, as words so that they are aligned for any dtype.
pub fn host_words(byte_count: usize) -> Result<Vec<u64>> {
    let failure = |()| Error::new(ErrorKind::OutOfMemory, format!("out of memory for {byte_count} bytes on the host"));
    bytemuck::try_zeroed_vec(byte_count.div_ceil(8)).map_err(failure)
}

impl<D: Driver> Gpu<D> {
    pub fn new(driver: D, limits: Limits) -> Self {
        Self { pool: Pool::new(driver), programs: Arc::new(Programs::new(limits)), stand_in: None }
    }

    /// Compiles what these commands still lack, on all cores.
    pub fn compile(&self, commands: &[&Command]) -> Result<()> {
        let (mut seen, mut missing) = (FxHashSet::default(), Vec::new());
        for command in commands {
            if let Command::Launch(launch) = command
                && launch.program.compiled.get().is_none()
                && seen.insert(Arc::as_ptr(&launch.program))
            {
                missing.push(&*launch.program);
            }
        }
        let next = AtomicUsize::new(0);
        let work =
            || std::iter::from_fn(|| missing.get(next.fetch_add(1, Relaxed))).try_for_each(|it| self.compile_one(it));
        if missing.len() < 2 {
            return work();
        }
        thread::scope(|scope| {
            let count = thread::available_parallelism().map_or(1, usize::from).min(missing.len());
            // The compilers recurse deeply.
            let helper = |_| thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, work).ok();
            let helpers: Vec<_> = (1..count).filter_map(helper).collect();
            let joined = |helper: thread::ScopedJoinHandle<'_, _>| {
                helper.join().unwrap_or_else(|it| std::panic::resume_unwind(it))
            };
            work().and_then(|()| helpers.into_iter().try_for_each(joined))
        })
    }

    fn compile_one(&self, program: &Program) -> Result<()> {
        let (_span, started) = (tracing::debug_span!("compile_kernel").entered(), Instant::now());
        Switch::Assembly.report(format_args!("{}\n", program.source));
        let kernel = self.pool.driver.compile(program)?;
        Switch::Timings.report(format_args!("{:>10.1?}  compiling a kernel\n", started.elapsed()));
        KERNELS_COMPILED.fetch_add(program.compiled.set(Box::new(kernel)).is_ok().into(), Relaxed);
        Ok(())
    }

    fn row_major_copy(&self, memory: &D::Memory, source: &Operand) -> Result<Lease<D>> {
        let copy = self.pool.lease(source.count() as usize * source.dtype.size_in_bytes())?;
        let target = Operand::row_major(Location::Scratch(0), source.dtype, &source.sizes);
        let mut launcher =
            Launcher { recipe: Recipe::default(), programs: &self.programs, step: 0, follows_checks: false };
        loops::copy(
            &mut launcher,
            &Operand { location: Location::Planned(Place::Input(0)), ..source.clone() },
            &target,
        )?;
        let commands: Vec<&Command> = launcher.recipe.commands.iter().collect();
        self.compile(&commands)?;
        let memory = &|location| if location == target.location { copy.memory() } else { memory };
        self.pool.driver.submit(Submission { commands: &commands, memory, scalars: &[] }, &mut D::Replay::default())?;
        Ok(copy)
    }

    /// Copies out a tensor in row-major order.
    pub fn download(&self, memory: &D::Memory, source: &Operand, target: &mut [u8]) -> Result<()> {
        if target.is_empty() {
            Ok(())
        } else if source.is_row_major() {
            self.pool.driver.read(memory, source.offset as usize * source.dtype.size_in_bytes(), target)
        } else {
            self.pool.driver.read(self.row_major_copy(memory, source)?.memory(), 0, target)
        }
    }
}

fn stored(dtype: DType, layout: &Layout<i64>) -> Operand {
    Operand::new(Location::Planned(Place::Input(0)), dtype, layout.clone())
}

impl<D: Driver> Backend for Gpu<D> {
    fn capabilities(&self) -> Capabilities {
        let max_kernel_inputs = self.programs.limits.bindings.saturating_sub(SPARE_BINDINGS).clamp(2, 48);
        Capabilities { max_kernel_inputs, wants_notes: false, has_f64: self.programs.limits.has_f64 }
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
