//! The code for each kernel, made when first needed and shared by every plan that has that kernel.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use frit_ir::DType;
use frit_ir::cache::Cache;
use frit_ir::diagnostics::{KERNELS_COMPILED, Switch};
use frit_ir::kernel::{AxisSet, Kernel, Operation};

use crate::Executor;
use crate::interpreter::Interpreter;
use crate::jit::Code;
use crate::program::{Program, Variant};

/// Each takes a few pages, and a large model has a few dozen.
const MOST_KERNELS: usize = 2048;

pub struct KernelCache {
    executor: Executor,
    kernels: Mutex<Cache<Kernel, Arc<CompiledKernel>>>,
}

impl KernelCache {
    pub fn new(executor: Executor) -> Self {
        Self { executor, kernels: Mutex::new(Cache::new(MOST_KERNELS)) }
    }

    pub fn get(&self, kernel: &Kernel) -> Arc<CompiledKernel> {
        let mut kernels = self.kernels.lock().unwrap_or_else(PoisonError::into_inner);
        kernels.get(kernel).cloned().unwrap_or_else(|| {
            let compiled = Arc::new(CompiledKernel::new(kernel.clone(), self.executor));
            kernels.insert(kernel.clone(), compiled.clone(), 1);
            compiled
        })
    }
}

/// The values of a kernel that vary with the same axes.
pub struct Group {
    pub axes: AxisSet,
    /// The instructions that they take together.
    pub instructions: usize,
    /// The axes over which some of them are reduced.
    pub reduced: AxisSet,
}

pub struct CompiledKernel {
    pub kernel: Kernel,
    pub groups: Vec<Group>,
    /// The dtype of each scalar argument.
    pub scalars: Vec<DType>,
    executor: Executor,
    variants: Mutex<Vec<Arc<CompiledVariant>>>,
}

impl CompiledKernel {
    fn new(kernel: Kernel, executor: Executor) -> Self {
        let (mut groups, mut scalars) = (Vec::<Group>::new(), Vec::new());
        let mut count = |axes, instructions, reduced| match groups.iter_mut().find(|group| group.axes == axes) {
            Some(group) => {
                (group.instructions, group.reduced) = (group.instructions + instructions, group.reduced | reduced)
            }
            None => groups.push(Group { axes, instructions, reduced }),
        };
        for (value, axes) in kernel.values.iter().zip(kernel.free_axes()) {
            match value.operation {
                Operation::Reduce(op, axis) => {
                    count(axes | AxisSet::of(axis), if op.gives_position() { 8 } else { 2 }, AxisSet::of(axis));
                }
                Operation::Map(op) => count(axes, op.cost() as usize, AxisSet::EMPTY),
                Operation::Scalar(slot) => {
                    scalars.resize(scalars.len().max(slot + 1), value.dtype);
                    scalars[slot] = value.dtype;
                }
                _ => count(axes, 1, AxisSet::EMPTY),
            }
        }
        kernel.stores.iter().for_each(|store| count(kernel.accesses[store.access], 2, AxisSet::EMPTY));
        Self { kernel, groups, scalars, executor, variants: Mutex::default() }
    }

    /// Its source and its target, if all that it does is copy.
    pub fn copied_accesses(&self) -> Option<[usize; 2]> {
        let ([value], [store]) = (&self.kernel.values[..], &self.kernel.stores[..]) else { return None };
        if let Operation::Load(source) = value.operation { Some([source, store.access]) } else { None }
    }

    pub fn variant(&self, variant: Variant) -> Arc<CompiledVariant> {
        let mut variants = self.variants.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = variants.iter().find(|known| known.program.variant == variant) {
            return known.clone();
        }
        let _span = tracing::debug_span!("compile_kernel", values = self.kernel.values.len(), ?variant).entered();
        let started = Instant::now();
        let program = Program::new(&self.kernel, variant);
        Switch::Assembly.report(format_args!("{program}"));
        let code = (self.executor == Executor::Jit).then(|| Code::generate(&program)).flatten();
        let engine = code.map_or_else(|| Engine::Interpreted(Interpreter::new(&program)), Engine::Generated);
        KERNELS_COMPILED.fetch_add(1, Ordering::Relaxed);
        Switch::Timings.report(format_args!("compiled a kernel in {:.1?}\n", started.elapsed()));
        let executable = Arc::new(CompiledVariant { program, engine });
        variants.push(executable.clone());
        executable
    }
}

pub struct CompiledVariant {
    pub program: Program,
    engine: Engine,
}

enum Engine {
    Generated(Code),
    Interpreted(Interpreter),
}

impl CompiledVariant {
    pub fn is_generated(&self) -> bool {
        matches!(self.engine, Engine::Generated(_))
    }

    pub fn frame_words(&self) -> usize {
        match &self.engine {
            Engine::Generated(code) => code.frame_words,
            Engine::Interpreted(_) => self.program.frame.end(),
        }
    }

    /// # Safety
    /// As for [`Code::run`].
    #[inline]
    pub unsafe fn run(&self, frame: &mut [u64]) {
        // SAFETY: the caller's promise.
        unsafe {
            match &self.engine {
                Engine::Generated(code) => code.run(frame),
                Engine::Interpreted(interpreter) => interpreter.run(&self.program, frame),
            }
        }
    }
}
