//! What each kernel of a plan computes, and which tensors pass between them.

use std::fmt;

use frit_ir::graph::{Graph, NodeId, Op, Origin};
use frit_ir::notes::{Cut, StepNotes, operation_name, summary};
use frit_ir::plan::{BufferId, Place, Plan, Step};
use frit_ir::symbols::Bindings;
use frit_ir::{DType, Dim};
use rustc_hash::FxHashMap;

use super::cost::Cost;
use super::reasons::Reason;
use super::report::End;
use super::words::printable;

/// The tensor in one buffer.
#[derive(Clone, Default)]
pub(super) struct Held {
    pub name: Option<String>,
    /// Such as `f32[2, 3]`.
    pub kind: String,
    pub bytes: f64,
    pub is_input: bool,
    pub is_output: bool,
    /// The first and last kernels that touch it.
    pub life: Option<(usize, usize)>,
}

#[derive(Clone)]
pub(super) struct Kernel {
    pub summary: String,
    /// Each after its operands.
    pub operations: Vec<Operation>,
    pub reads: Vec<Read>,
    pub writes: Vec<Write>,
    /// The lines that recorded its operations, in order.
    pub lines: Vec<Origin>,
    pub cost: Cost,
}

/// A position among a kernel's reads or operations.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    Read(usize),
    Operation(usize),
}

#[derive(Clone)]
pub(super) struct Operation {
    pub name: String,
    pub kind: String,
    pub origin: Origin,
    /// But for numbers.
    pub operands: Vec<Source>,
}

#[derive(Clone)]
pub(super) struct Read {
    pub tensor: BufferId,
    /// The kernel that last wrote it.
    pub writer: Option<usize>,
}

#[derive(Clone)]
pub(super) struct Write {
    pub tensor: BufferId,
    /// What is written, and the tensor that it is a part of if that is already there.
    pub sources: Vec<Source>,
    pub reason: Reason,
    pub first_reader: Option<usize>,
}

pub(super) struct Dataflow {
    pub kernels: Vec<Kernel>,
    pub tensors: Vec<Held>,
    pub ends: FxHashMap<End, BufferId>,
}

struct Builder<'a> {
    plan: &'a Plan,
    graph: &'a Graph,
    bindings: &'a Bindings,
    /// For the target of a copy that was dropped, its source.
    sources: FxHashMap<BufferId, BufferId>,
    /// The node of each argument.
    inputs: FxHashMap<usize, NodeId>,
    writers: Vec<Option<usize>>,
    flow: Dataflow,
}

impl Dataflow {
    /// `None` if the plan has no notes.
    pub fn of(plan: &Plan, bindings: &Bindings) -> Option<Self> {
        let (notes, count) = (plan.notes.as_ref()?, plan.places.len());
        let argument =
            |id: NodeId| if let Op::Input(it) = &notes.graph.nodes[id].op { Some((it.index, id)) } else { None };
        let mut builder = Builder {
            plan,
            graph: &notes.graph,
            bindings,
            sources: notes.dropped_copies.iter().map(|&(source, target)| (target, source)).collect(),
            inputs: (0..notes.graph.nodes.len()).filter_map(argument).collect(),
            writers: vec![None; count],
            flow: Self { kernels: Vec::new(), tensors: vec![Held::default(); count], ends: FxHashMap::default() },
        };
        for step in &plan.steps {
            let kernel = builder.kernel(step, step.notes.as_ref()?);
            builder.flow.kernels.push(kernel);
        }
        for (position, output) in plan.outputs.iter().enumerate() {
            let buffer = builder.holder(output.buffer);
            let (kind, bytes) = builder.describe(output.dtype, &output.layout.shape);
            let tensor = &mut builder.flow.tensors[buffer];
            tensor.is_output = true;
            // The shape that was asked for, where the kernel writes it under another.
            if bytes == tensor.bytes && !tensor.is_input {
                tensor.kind = kind;
            }
            builder.flow.ends.insert(End::Output(position), buffer);
        }
        Some(builder.flow)
    }
}

impl Builder<'_> {
    fn kernel(&mut self, step: &Step, notes: &StepNotes) -> Kernel {
        let (graph, number, computed) = (self.graph, self.flow.kernels.len(), notes.computed(self.graph));
        let (mut reads, mut operations, mut sources) = (Vec::new(), Vec::new(), FxHashMap::default());
        for (id, region) in &notes.loads {
            sources.insert(*id, Source::Read(self.read(region.buffer, &mut reads)));
        }
        for &id in &computed {
            let node = &graph.nodes[id];
            let operands: Vec<Source> = node.inputs.iter().filter_map(|input| sources.get(input).copied()).collect();
            if let Some(name) = operation_name(&node.op) {
                sources.insert(id, Source::Operation(operations.len()));
                let kind = self.describe(node.dtype, &node.shape).0;
                operations.push(Operation { name: printable(name), kind, origin: node.origin, operands });
            } else if let Some(&source) = operands.first() {
                sources.insert(id, source);
            }
        }

        let mut writes = Vec::new();
        for stored in &notes.stores {
            let (tensor, region) = (stored.region.buffer, &stored.region);
            // Writing a part of a tensor carries on from what wrote the rest.
            let carries_on = self.writers[tensor].is_some() || self.sources.contains_key(&tensor);
            let base = carries_on.then(|| Source::Read(self.read(tensor, &mut reads)));
            let whole = if let Cut::PartOf(id) = stored.cut { &graph.nodes[id].shape } else { &region.layout.shape };
            self.touch(tensor, region.dtype, whole);
            self.writers[tensor] = Some(number);
            let sources = sources.get(&stored.node).copied().into_iter().chain(base).collect();
            writes.push(Write { tensor, sources, reason: Reason::of(stored, graph), first_reader: None });
        }
        step.results.iter().for_each(|result| self.touch(result.buffer, result.dtype, &result.layout.shape));

        let mut lines: Vec<Origin> = operations.iter().map(|operation| operation.origin).collect();
        lines.extend(lines.is_empty().then_some(step.origin));
        lines.sort_by_key(|origin| (origin.file(), origin.line()));
        lines.dedup_by_key(|origin| (origin.file(), origin.line()));
        let summary = printable(&summary(graph, &computed));
        Kernel { summary, operations, reads, writes, lines, cost: Cost::of(step, self.bindings) }
    }

    /// The buffer whose tensor is now in `buffer`.
    fn holder(&self, mut buffer: BufferId) -> BufferId {
        while let (None, Some(&source)) = (self.writers[buffer], self.sources.get(&buffer)) {
            buffer = source;
        }
        buffer
    }

    /// Gives the position of the read.
    fn read(&mut self, buffer: BufferId, reads: &mut Vec<Read>) -> usize {
        let (tensor, number) = (self.holder(buffer), self.flow.kernels.len());
        let writer = self.writers[tensor];
        if let Some(writer) = writer {
            for write in self.flow.kernels[writer].writes.iter_mut().filter(|write| write.tensor == tensor) {
                write.first_reader.get_or_insert(number);
            }
        } else if let Place::Input(input) = self.plan.places[tensor] {
            let node = &self.graph.nodes[self.inputs[&input]];
            self.touch(tensor, node.dtype, &node.shape);
            self.flow.tensors[tensor].is_input = true;
            self.flow.ends.insert(End::Input(input), tensor);
        }
        self.flow.tensors[tensor].life.iter_mut().for_each(|life| life.1 = number);
        reads.iter().position(|read| read.tensor == tensor).unwrap_or_else(|| {
            reads.push(Read { tensor, writer });
            reads.len() - 1
        })
    }

    /// Describes a tensor when a kernel first touches it.
    fn touch(&mut self, buffer: BufferId, dtype: DType, shape: &[Dim]) {
        if self.flow.tensors[buffer].life.is_none() {
            let ((kind, bytes), number) = (self.describe(dtype, shape), self.flow.kernels.len());
            self.flow.tensors[buffer] = Held { kind, bytes, life: Some((number, number)), ..Held::default() };
        }
    }

    fn describe(&self, dtype: DType, shape: &[Dim]) -> (String, f64) {
        let shape: Vec<i64> = shape.iter().map(|&size| self.bindings.value(size)).collect();
        let count: f64 = shape.iter().map(|&size| size as f64).product();
        (format!("{dtype}{shape:?}"), count * dtype.size_in_bytes() as f64)
    }
}

impl Kernel {
    /// Its lines, with each file named once: `src/model.rs:12,14 src/main.rs:7`. Only `folders` of a path are kept.
    pub fn source_lines(&self, folders: usize) -> String {
        let describe = |lines: &[Origin]| {
            let path = lines[0].file();
            let start = path.rmatch_indices(['/', '\\']).nth(folders).map_or(0, |separator| separator.0 + 1);
            let numbers: Vec<String> = lines.iter().map(|origin| origin.line().to_string()).collect();
            format!("{}:{}", printable(&path[start..]), numbers.join(","))
        };
        self.lines.chunk_by(|left, right| left.file() == right.file()).map(describe).collect::<Vec<_>>().join(" ")
    }

    /// The kernels whose results it reads, each once.
    pub fn writers(&self) -> Vec<usize> {
        let mut writers: Vec<usize> = self.reads.iter().filter_map(|read| read.writer).collect();
        writers.sort_unstable();
        writers.dedup();
        writers
    }
}

impl fmt::Display for Held {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.iter().try_for_each(|name| write!(formatter, "{name} "))?;
        formatter.write_str(&self.kind)
    }
}
