//! What differs between CUDA and wgpu.

use frit_ir::Result;

use crate::operand::Location;
use crate::program::Program;
use crate::recipe::Command;

/// Commands, and the arguments of the run that they are part of.
pub struct Submission<'a, Memory> {
    pub commands: &'a [&'a Command],
    pub memory: &'a dyn Fn(Location) -> &'a Memory,
    pub scalars: &'a [u64],
}

/// A device with one queue. Each call takes effect after all that came before it, so memory may be used again as soon
/// as the last command that needs it has been submitted.
pub trait Driver: Send + Sync + 'static {
    type Memory: Send + Sync;
    type Kernel: Send + Sync;
    /// What it keeps between submissions of much the same commands.
    type Replay: Default + Send;

    /// `bytes` is a multiple of 256.
    fn allocate(&self, bytes: usize) -> Result<Self::Memory>;

    /// Writes at the start.
    fn write(&self, memory: &Self::Memory, bytes: &[u8]) -> Result<()>;

    fn read(&self, memory: &Self::Memory, start: usize, target: &mut [u8]) -> Result<()>;

    fn compile(&self, program: &Program) -> Result<Self::Kernel>;

    /// Every program has been compiled. Returns without waiting.
    fn submit(&self, submission: Submission<'_, Self::Memory>, replay: &mut Self::Replay) -> Result<()>;

    fn wait(&self) -> Result<()>;

    fn kernel(program: &Program) -> &Self::Kernel {
        program.compiled.get().and_then(|kernel| kernel.downcast_ref()).expect("it is compiled before it is submitted")
    }
}
