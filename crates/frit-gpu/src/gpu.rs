//! A device with its memory and its kernels.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Instant;

use frit_ir::backend::Backend;
use frit_ir::diagnostics::{KERNELS_COMPILED, Switch};
use frit_ir::plan::Place;
use frit_ir::{Error, ErrorKind, Result};
use rustc_hash::FxHashSet;

use crate::driver::{Driver, Submission};
use crate::kernels::loops;
use crate::limits::Limits;
use crate::operand::{Location, Operand};
use crate::pool::{Lease, Pool};
use crate::program::{Program, Programs};
use crate::recipe::{Command, Launcher, Recipe};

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
        if missing.is_empty() {
            return Ok(());
        }
        thread::scope(|scope| {
            let count = thread::available_parallelism().map_or(1, usize::from).min(missing.len());
            // The compilers recurse more deeply than the caller's stack may allow.
            let helper = |_| thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, work).ok();
            let helpers: Vec<_> = (0..count).filter_map(helper).collect();
            let joined = |helper: thread::ScopedJoinHandle<'_, _>| {
                helper.join().unwrap_or_else(|it| std::panic::resume_unwind(it))
            };
            // Work is left over only if no thread could be started.
            helpers.into_iter().try_for_each(joined).and_then(|()| work())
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

    pub fn row_major_copy(&self, memory: &D::Memory, source: &Operand) -> Result<Lease<D>> {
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
