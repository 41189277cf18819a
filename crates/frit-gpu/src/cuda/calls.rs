//! Commands with their addresses filled in, and the graphs that replay them.
//!
//! When a submission repeats an earlier one's kernels and products, it is captured as a CUDA graph. After that it costs
//! one call, and one more for each kernel whose arguments have changed.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUstream};
use frit_ir::Result;
use smallvec::SmallVec;

use super::Cuda;
use super::blas::{self, Blas, Matrices};
use super::context::{Handle, Memory, check, output};
use crate::driver::{Driver, Submission};
use crate::program::Program;
use crate::recipe::Command;

/// Fewer calls than this are as quick one by one.
const FEWEST_CALLS: usize = 4;

/// How many ways of running one submission are remembered. Its buffers often take turns.
const VARIANTS: usize = 4;

pub enum Call {
    /// The arguments are the address of each binding, and then the kernel's `Given`.
    Kernel {
        program: Arc<Program>,
        groups: u32,
        arguments: Vec<u8>,
    },
    Product {
        algorithm: Arc<blas::Algorithm>,
        addresses: [u64; 3],
    },
}

impl Call {
    pub fn of(command: &Command, submission: &Submission<'_, Memory>, blas: Option<&Blas>) -> Result<Self> {
        match command {
            Command::Launch(launch) => {
                let mut arguments = Vec::with_capacity(256);
                launch.locations.iter().for_each(|&at| arguments.extend((submission.memory)(at).address.to_le_bytes()));
                launch.write_given(submission.scalars, &mut arguments);
                Ok(Self::Kernel {
                    program: launch.program.clone(),
                    groups: launch.groups.try_into().unwrap_or(u32::MAX),
                    arguments,
                })
            }
            Command::Product(operands) => {
                let algorithm =
                    blas.expect("a product brings the library").algorithm(operands.each_ref().map(Matrices::of))?;
                let addresses = operands.each_ref().map(|operand| {
                    (submission.memory)(operand.location).address
                        + operand.offset as u64 * operand.dtype.size_in_bytes() as u64
                });
                Ok(Self::Product { algorithm, addresses })
            }
        }
    }

    /// Whether a graph's node for this call can be made to serve the other.
    fn fits(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Kernel { program, .. }, Self::Kernel { program: other, .. }) => Arc::ptr_eq(program, other),
            (Self::Product { algorithm, addresses }, Self::Product { algorithm: other, addresses: others }) => {
                Arc::ptr_eq(algorithm, other) && addresses == others
            }
            _ => false,
        }
    }

    /// Gives `body` the parameters of a kernel, which are valid until it returns. A product has none.
    fn with_parameters(&self, body: impl FnOnce(&sys::CUDA_KERNEL_NODE_PARAMS) -> sys::CUresult) -> Result<()> {
        let Self::Kernel { program, groups, arguments } = self else { return Ok(()) };
        let pointer = |number: usize| arguments[8 * number..].as_ptr().cast_mut().cast();
        let mut pointers: SmallVec<[*mut c_void; 16]> = (0..=program.signature.bindings.len()).map(pointer).collect();
        check(body(&sys::CUDA_KERNEL_NODE_PARAMS {
            func: Cuda::kernel(program).function.0,
            gridDimX: *groups,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: program.signature.threads as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            kernelParams: pointers.as_mut_ptr(),
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        }))
    }

    /// # Safety
    /// As for [`Replay::run`].
    unsafe fn issue(&self, stream: CUstream, blas: Option<&Blas>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if let (Self::Product { algorithm, addresses }, Some(blas)) = (self, blas) {
                return blas.multiply(algorithm, *addresses, stream);
            }
            self.with_parameters(|it| {
                sys::cuLaunchKernel(
                    it.func,
                    it.gridDimX,
                    1,
                    1,
                    it.blockDimX,
                    1,
                    1,
                    0,
                    stream,
                    it.kernelParams,
                    null_mut(),
                )
            })
        }
    }
}

struct Graph {
    graph: Handle<sys::CUgraph>,
    executable: Handle<sys::CUgraphExec>,
    /// The last node of each call.
    nodes: Vec<Handle<sys::CUgraphNode>>,
}

impl Graph {
    /// # Safety
    /// As for [`Replay::run`].
    unsafe fn capture(calls: &[Call], stream: CUstream, blas: Option<&Blas>) -> Result<Self> {
        // SAFETY: the caller's promise, each call writes its results, and a stream that has had a call depends on a
        // node.
        unsafe {
            check(sys::cuStreamBeginCapture_v2(stream, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED))?;
            let node = |call: &Call| {
                call.issue(stream, blas)?;
                let (mut status, mut last, mut count) =
                    (sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE, std::ptr::null(), 0);
                let mut edges = std::ptr::null();
                check(sys::cuStreamGetCaptureInfo_v3(
                    stream,
                    &mut status,
                    null_mut(),
                    null_mut(),
                    &mut last,
                    &mut edges,
                    &mut count,
                ))?;
                Ok(Handle(if count > 0 { *last } else { null_mut() }))
            };
            let nodes = calls.iter().map(node).collect::<Result<Vec<_>>>();
            let graph = Handle(output(|graph| sys::cuStreamEndCapture(stream, graph))?);
            let mut this = Self { graph, executable: Handle(null_mut()), nodes: Vec::new() };
            this.nodes = nodes?;
            check(sys::cuGraphInstantiateWithFlags(&mut this.executable.0, graph.0, 0))?;
            Ok(this)
        }
    }

    /// # Safety
    /// As for [`Replay::run`]. `old` must be what the graph holds, and `new` must fit it.
    unsafe fn update(&self, old: &[Call], new: &[Call]) -> Result<()> {
        for ((old, new), node) in old.iter().zip(new).zip(&self.nodes) {
            if let (Call::Kernel { groups, arguments, .. }, Call::Kernel { groups: other, arguments: others, .. }) =
                (old, new)
                && (groups, arguments) != (other, others)
            {
                // SAFETY: the node is this kernel's.
                new.with_parameters(|it| unsafe {
                    sys::cuGraphExecKernelNodeSetParams_v2(self.executable.0, node.0, it)
                })?;
            }
        }
        Ok(())
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: this is their only owner, and the driver lets a launch that is under way finish.
        unsafe {
            if !self.executable.0.is_null() {
                sys::cuGraphExecDestroy(self.executable.0);
            }
            sys::cuGraphDestroy(self.graph.0);
        }
    }
}

/// Earlier ways of running a submission, the latest last, each with its graph once it has come twice.
#[derive(Default)]
pub struct Replay(Vec<(Option<Graph>, Vec<Call>)>);

impl Replay {
    /// `unneeded` gets the earlier calls that it forgets. Dropping one may unload a kernel, so the context must be left
    /// first.
    ///
    /// # Safety
    /// The context must have been entered, and all that the calls reach must lie inside their memory.
    pub unsafe fn run(
        &mut self,
        calls: Vec<Call>,
        stream: CUstream,
        blas: Option<&Blas>,
        unneeded: &mut Vec<Call>,
    ) -> Result<()> {
        let fits =
            |known: &[Call]| known.len() == calls.len() && known.iter().zip(&calls).all(|(old, new)| old.fits(new));
        let known = self.0.iter().position(|known| fits(&known.1)).map(|position| self.0.remove(position));
        let (is_known, mut graph);
        (is_known, (graph, *unneeded)) = (known.is_some(), known.unwrap_or_default());
        // SAFETY: the caller's promise.
        unsafe {
            match &graph {
                Some(graph) => graph.update(unneeded, &calls)?,
                None if is_known => graph = Some(Graph::capture(&calls, stream, blas)?),
                None => calls.iter().try_for_each(|call| call.issue(stream, blas))?,
            }
            graph.iter().try_for_each(|graph| check(sys::cuGraphLaunch(graph.executable.0, stream)))?;
        }
        if self.0.len() == VARIANTS {
            unneeded.extend(self.0.remove(0).1);
        }
        self.0.extend((calls.len() >= FEWEST_CALLS).then_some((graph, calls)));
        Ok(())
    }
}
