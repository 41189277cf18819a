//! What a plan costs and holds when it is run again and again. The counters are the whole process's, so the tests take
//! turns.

mod allocations;
mod constants;
#[cfg(target_os = "linux")]
mod refusal;
mod watching;

use std::panic::Location;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use frit_cpu::Cpu;
use frit_ir::backend::{Arguments, Backend, Buffer, Executable, HostVector};
use frit_ir::diagnostics::LIVE_BYTES;
use frit_ir::graph::{Graph, Input, Node, NodeId, Op, Slide};
use frit_ir::plan::Plan;
use frit_ir::symbols::Bindings;
use frit_ir::{DType, Dim, Layout, ScalarOp, Shape};

fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn live_bytes() -> u64 {
    LIVE_BYTES.load(Relaxed)
}

fn shape(sizes: &[i64]) -> Shape {
    sizes.iter().map(|&size| Dim::new(size)).collect()
}

/// How an argument is passed.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Plain,
    Constant,
    Donated,
}

#[derive(Default)]
struct Builder {
    graph: Graph,
    inputs: usize,
}

impl Builder {
    fn typed(&mut self, op: Op, inputs: &[NodeId], dtype: DType, shape: &[Dim]) -> NodeId {
        self.graph.nodes.push(Node {
            op,
            inputs: inputs.into(),
            dtype,
            shape: shape.into(),
            origin: Location::caller(),
        });
        self.graph.nodes.len() - 1
    }

    fn node(&mut self, op: Op, inputs: &[NodeId], shape: &[Dim]) -> NodeId {
        self.typed(op, inputs, DType::F32, shape)
    }

    /// A node with the shape of its first input.
    fn like(&mut self, op: Op, inputs: &[NodeId]) -> NodeId {
        self.node(op, inputs, &self.graph.nodes[inputs[0]].shape.clone())
    }

    fn input(&mut self, dtype: DType, shape: &[Dim], role: Role) -> NodeId {
        let (index, layout) = (self.inputs, Layout::row_major(shape));
        self.inputs += 1;
        let input = Input { index, layout, donated: role == Role::Donated, is_constant: role == Role::Constant };
        self.typed(Op::Input(Box::new(input)), &[], dtype, shape)
    }

    /// A 3 by 3 convolution that keeps the shape.
    fn convolve(&mut self, image: NodeId, weight: NodeId) -> NodeId {
        let slide = Slide { stride: 1, dilation: 1, spread: 1, padding: 1 };
        self.like(Op::Convolution([slide; 2].into()), &[image, weight])
    }

    fn plan(mut self, cpu: &Cpu, output: NodeId) -> Arc<Plan> {
        self.graph.outputs.push(output);
        Arc::new(frit_compiler::compile(&self.graph, cpu.capabilities()))
    }
}

fn filled(cpu: &Cpu, count: usize, value: f32) -> Buffer {
    cpu.upload(HostVector::new(vec![value; count])).unwrap()
}

/// The only output.
fn run(executable: &dyn Executable, inputs: &[Buffer], bindings: &Bindings) -> Buffer {
    executable.run(Arguments { inputs, scalars: &[], functions: &[], bindings, observer: None }).unwrap().remove(0)
}

fn floats(cpu: &Cpu, buffer: &Buffer) -> Vec<f32> {
    let mut values = vec![0f32; buffer.byte_count() / 4];
    let layout = Layout::stored(&shape(&[values.len() as i64]));
    cpu.read(buffer, DType::F32, &layout, bytemuck::cast_slice_mut(&mut values)).unwrap();
    values
}
