//! What a device must do to run plans.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::time::Duration;

use smallvec::SmallVec;

use crate::host::Closure;
use crate::plan::{Plan, Region, Step, Work};
use crate::symbols::Bindings;
use crate::{DType, Dim, Layout, Result};

/// Memory on a device. Only the back end that made it looks inside.
pub trait Memory: Any + Send + Sync {
    /// How many bytes were asked for.
    fn byte_count(&self) -> usize;
}

/// Shared memory on a device.
pub type Buffer = Arc<dyn Memory>;

/// The outputs of a run, on the stack when they are few.
pub type Buffers = SmallVec<[Buffer; 2]>;

/// A `Vec` of any element type, which a back end may adopt without a copy.
pub struct HostVector {
    _owner: Box<dyn Any + Send + Sync>,
    address: AtomicPtr<u8>,
    byte_count: usize,
}

impl HostVector {
    /// Takes over `elements`.
    pub fn new<T: bytemuck::NoUninit + Send + Sync>(mut elements: Vec<T>) -> Self {
        let (address, byte_count) = (AtomicPtr::new(elements.as_mut_ptr().cast()), size_of_val(elements.as_slice()));
        Self { _owner: Box::new(elements), address, byte_count }
    }

    /// The first byte. It may be read and written for as long as `self` lives.
    pub fn address(&self) -> *mut u8 {
        self.address.load(Ordering::Relaxed)
    }

    /// The size in bytes.
    pub fn byte_count(&self) -> usize {
        self.byte_count
    }
}

/// What the compiler may ask of a back end.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// How many buffers one kernel should read. The compiler cuts longer expressions at about this many.
    pub max_kernel_inputs: usize,
    /// Whether plans carry [notes](crate::notes), which reports and checks need and running does not.
    pub wants_notes: bool,
    /// Whether it computes in `f64` itself.
    pub has_f64: bool,
    /// Whether it multiplies two matrices of `bf16` faster than two of `f32`.
    pub has_fast_bf16: bool,
}

impl Capabilities {
    /// Whether the host does this step, on copies of its operands if the device is another.
    pub fn leaves_to_host(self, step: &Step) -> bool {
        let regions = step.operands.iter().chain(&step.results).map(|region| region.dtype);
        let values = step.loops().into_iter().flat_map(|nest| &nest.kernel.values).map(|value| value.dtype);
        matches!(step.work, Work::Host(_)) || (!self.has_f64 && regions.chain(values).any(|it| it == DType::F64))
    }
}

/// A device that can hold tensors and run plans.
pub trait Backend: Send + Sync {
    /// What the compiler may ask of it.
    fn capabilities(&self) -> Capabilities;

    /// Memory with unspecified contents.
    fn allocate(&self, byte_count: usize) -> Result<Buffer>;

    /// Memory that holds `vector`.
    fn upload(&self, vector: HostVector) -> Result<Buffer>;

    /// Has `fill` write all of a buffer that nothing else holds.
    fn write(&self, buffer: &mut Buffer, fill: &mut dyn FnMut(&mut [u8]) -> Result<()>) -> Result<()>;

    /// Copies a tensor into `target` in row-major order, once the work that makes it is done.
    fn read(&self, buffer: &Buffer, dtype: DType, layout: &Layout<i64>, target: &mut [u8]) -> Result<()>;

    /// A row-major copy of a tensor, in a buffer of its own.
    fn copy(&self, buffer: &Buffer, dtype: DType, layout: &Layout<i64>) -> Result<Buffer> {
        let mut copy = self.allocate(layout.element_count() * dtype.size_in_bytes())?;
        self.write(&mut copy, &mut |bytes| self.read(buffer, dtype, layout, bytes))?;
        Ok(copy)
    }

    /// Returns once all that has been started is done.
    fn wait(&self) -> Result<()> {
        Ok(())
    }

    /// Readies a plan to be run many times.
    fn prepare(&self, plan: Arc<Plan>) -> Result<Box<dyn Executable>>;
}

/// What differs between the runs of a plan.
#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    /// The buffer of each input.
    pub inputs: &'a [Buffer],
    /// The bits of each scalar.
    pub scalars: &'a [u64],
    /// The function of each host node.
    pub functions: &'a [Closure],
    /// The value of each symbolic size.
    pub bindings: &'a Bindings,
    /// Told of each step as it ends.
    pub observer: Option<&'a dyn Observer>,
}

/// The same inputs, with a copy in place of each that `plan` overwrites, so that a run leaves the originals as they
/// are.
pub fn spare_inputs(backend: &dyn Backend, plan: &Plan, inputs: &[Buffer]) -> Result<Vec<Buffer>> {
    let mut spared = inputs.to_vec();
    for input in plan.overwritten_arguments() {
        let layout = Layout::stored(&[Dim::new(inputs[input].byte_count() as i64)]);
        spared[input] = backend.copy(&inputs[input], DType::U8, &layout)?;
    }
    Ok(spared)
}

/// Watches a run, to time it or to check it.
pub trait Observer {
    /// Called when the step with this number has finished, before the next one starts. An error ends the run.
    ///
    /// `read` copies out any region of the plan as it is now, in row-major order.
    fn after_step(&self, step: usize, elapsed: Duration, read: &dyn Fn(&Region) -> Result<Vec<u8>>) -> Result<()>;
}

/// A plan that is ready to run, from any number of threads at once.
pub trait Executable: Send + Sync {
    /// Starts the plan and gives the buffer of each output. After an error every input is as it was.
    fn run(&self, arguments: Arguments<'_>) -> Result<Buffers>;
}
