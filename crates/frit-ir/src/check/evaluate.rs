//! Works out single elements of the nodes that a step computes, from those that it loads.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::bounds::{Bounds, map};
use super::memory::{Read, Reader};
use super::reductions::{dot_in, reduce};
use crate::Number::{self, Integer};
use crate::backend::Arguments;
use crate::graph::{Graph, NodeId, Op};
use crate::notes::{StepNotes, Stored};
use crate::{Dim, PerAxis, ReduceOp, Result, View};

/// An element that takes more values than this to work out is not checked.
const MOST_EFFORT: u64 = 1 << 21;

pub(super) type Position = PerAxis<i64>;

/// The position of an element, given its number in row-major order.
pub(super) fn position_of(mut element: i64, shape: &[i64]) -> Position {
    let mut position: Position = smallvec![0; shape.len()];
    for (at, size) in position.iter_mut().zip(shape).rev() {
        (*at, element) = (element % size, element / size);
    }
    position
}

pub(super) fn element_of(position: &[i64], shape: &[i64]) -> i64 {
    position.iter().zip(shape).fold(0, |element, (at, size)| element * size + at)
}

pub(super) fn moved(position: &[i64], axis: usize, at: i64) -> Position {
    let mut position = Position::from_slice(position);
    position[axis] = at;
    position
}

pub(super) struct Evaluator<'a> {
    pub graph: &'a Graph,
    pub arguments: Arguments<'a>,
    read: Read<'a>,
    loads: FxHashMap<NodeId, Reader<'a>>,
    /// Elements of the nodes that may be asked for again.
    known: FxHashMap<(NodeId, i64), Bounds>,
    /// How many of the step's nodes read each node.
    readers: FxHashMap<NodeId, usize>,
    /// What is worked out for a whole line or item at once, by the number of the output and where the line starts.
    lines: FxHashMap<(usize, Position), Rc<[Bounds]>>,
    /// How many values it has worked out or loaded.
    pub spent: u64,
    limit: u64,
}

impl<'a> Evaluator<'a> {
    pub fn new(graph: &'a Graph, notes: &'a StepNotes, arguments: Arguments<'a>, read: Read<'a>) -> Self {
        let loads = notes.loads.iter().map(|(id, region)| (*id, Reader::new(region, arguments.bindings))).collect();
        let mut readers = FxHashMap::default();
        for &input in notes.computed(graph).into_iter().flat_map(|id| &graph.nodes[id].inputs) {
            *readers.entry(input).or_default() += 1;
        }
        let (known, lines) = Default::default();
        Self { graph, arguments, read, loads, known, readers, lines, spent: 0, limit: 0 }
    }

    /// Whether the element in hand can have this many more values. If not, it is given up.
    pub fn can_afford(&mut self, values: i64) -> bool {
        let fits = values as u64 <= self.limit.saturating_sub(self.spent);
        self.spent = if fits { self.spent } else { self.spent.max(self.limit) };
        fits
    }

    /// What a store should write at a position of its region.
    pub fn stored(&mut self, stored: &Stored, position: &[i64]) -> Result<Bounds> {
        self.spent += 1;
        self.limit = self.spent + MOST_EFFORT;
        let position = self.through(&stored.view, position);
        if stored.port == 0 {
            self.at(stored.node, &position)
        } else {
            self.compute(stored.node, stored.port, &position)
        }
    }

    pub fn shape(&self, id: NodeId) -> Position {
        self.sizes(&self.graph.nodes[id].shape)
    }

    pub fn sizes(&self, dims: &[Dim]) -> Position {
        dims.iter().map(|&dim| self.arguments.bindings.value(dim)).collect()
    }

    pub fn at(&mut self, id: NodeId, position: &[i64]) -> Result<Bounds> {
        self.spent += 1;
        if self.spent > self.limit {
            return Ok(Bounds::OPEN);
        } else if let Some(reader) = self.loads.get_mut(&id) {
            return reader.at(position, self.read).map(Bounds::exact);
        }
        // What feeds one elementwise operation is not kept, or the table would grow with every term of a sum.
        let is_cheap = matches!(self.graph.nodes[id].op, Op::Map(_) | Op::View(_) | Op::Reshape | Op::Scalar(_));
        if is_cheap && self.readers.get(&id).is_none_or(|&readers| readers == 1) {
            return self.compute(id, 0, position);
        }
        let key = (id, element_of(position, &self.shape(id)));
        if let Some(&bounds) = self.known.get(&key) {
            return Ok(bounds);
        }
        let bounds = self.compute(id, 0, position)?;
        self.known.insert(key, bounds);
        Ok(bounds)
    }

    /// An element of an operand that is broadcast.
    pub fn broadcast(&mut self, id: NodeId, position: &[i64]) -> Result<Bounds> {
        let mut own = self.shape(id);
        let position = &position[position.len() - own.len()..];
        own.iter_mut().zip(position).for_each(|(size, &at)| *size = if *size == 1 { 0 } else { at });
        self.at(id, &own)
    }

    /// The first `length` elements along `axis` of the line through `position`.
    pub fn line(&mut self, id: NodeId, position: &[i64], axis: usize, length: i64) -> Result<Vec<Bounds>> {
        if !self.can_afford(length) {
            return Ok(vec![Bounds::OPEN]);
        }
        (0..length).map(|at| self.at(id, &moved(position, axis, at))).collect()
    }

    pub fn whole_line(&mut self, id: NodeId, position: &[i64], axis: usize) -> Result<Vec<Bounds>> {
        self.line(id, position, axis, self.shape(id)[axis])
    }

    /// A line that is worked out only once.
    pub fn kept(
        &mut self,
        key: (usize, Position),
        work_out: impl FnOnce(&mut Self) -> Result<Vec<Bounds>>,
    ) -> Result<Rc<[Bounds]>> {
        if let Some(line) = self.lines.get(&key) {
            return Ok(line.clone());
        }
        let line: Rc<[Bounds]> = work_out(self)?.into();
        self.lines.insert(key, line.clone());
        Ok(line)
    }

    fn through(&self, view: &View, position: &[i64]) -> Position {
        let mut source = self.sizes(&view.starts);
        for (at, step) in position.iter().zip(&view.steps) {
            step.iter().for_each(|&(axis, step)| source[axis] += at * self.arguments.bindings.value(step));
        }
        source
    }

    /// The position in the source of a node that only rearranges it.
    fn in_source(&self, id: NodeId, position: &[i64]) -> Option<Position> {
        let node = &self.graph.nodes[id];
        match &node.op {
            Op::View(view) => Some(self.through(view, position)),
            Op::Reshape => Some(position_of(element_of(position, &self.shape(id)), &self.shape(node.inputs[0]))),
            _ => None,
        }
    }

    fn compute(&mut self, id: NodeId, port: usize, position: &[i64]) -> Result<Bounds> {
        let node = &self.graph.nodes[id];
        let (inputs, dtype) = (&node.inputs[..], node.dtype);
        if let Some(position) = self.in_source(id, position) {
            return self.at(inputs[0], &position);
        }
        Ok(match &node.op {
            Op::Scalar(slot) => Bounds::exact(Number::from_bits(self.arguments.scalars[*slot], dtype)),
            Op::Constant(bits) => Bounds::exact(Number::from_bits(*bits, dtype)),
            Op::Iota => Bounds::exact(Integer(position[0].into())),
            Op::Map(op) => {
                let operands = inputs.iter().map(|&input| self.broadcast(input, position));
                map(*op, &operands.collect::<Result<SmallVec<[_; 3]>>>()?, dtype)
            }
            Op::Reduce(op, axis) if op.gives_position() => {
                reduce(*op, &self.whole_line(inputs[0], position, *axis)?, dtype)
            }
            Op::Reduce(op, _) => {
                let mut terms = Vec::new();
                self.gather_terms(*op, id, position, &mut terms)?;
                reduce(*op, &terms, dtype)
            }
            Op::Scan(op, axis) => reduce(*op, &self.line(inputs[0], position, *axis, position[*axis] + 1)?, dtype),
            Op::Sort { axis, descending } => self.sort(inputs[0], *axis, *descending, port, position)?,
            Op::Gather(axis) => self.gather(inputs, *axis, position)?,
            Op::WeightedGather(axis) => self.weighted_gather(id, *axis, position)?,
            Op::Scatter { axis, accumulate } => self.scatter(id, *axis, *accumulate, position)?,
            Op::Matmul => {
                let row = self.whole_line(inputs[0], position, position.len() - 1)?;
                dot_in(dtype, &row, &self.whole_line(inputs[1], position, position.len() - 2)?)
            }
            Op::Dequantize(format) => self.dequantize(id, *format, position)?,
            Op::QuantizedMatmul(weight) => self.quantized_matmul(inputs, *weight, position)?,
            Op::QuantizedGather(table) => self.quantized_gather(inputs, *table, position)?,
            Op::Convolution(slides) => self.correlate(slides, inputs, position)?,
            Op::Attention(options) => self.attention(*options, inputs, port, position)?,
            Op::AttentionGradient(options) => self.attention_gradient(*options, inputs, port, position)?,
            Op::Host(host) => self.host(id, host, port, position)?,
            op => unreachable!("no step computes {op:?}, which is loaded or written in parts"),
        })
    }

    /// The terms of a reduction, and of those like it that it directly encloses, since the compiler may merge them.
    fn gather_terms(&mut self, op: ReduceOp, id: NodeId, position: &[i64], terms: &mut Vec<Bounds>) -> Result<()> {
        let (node, is_computed) = (&self.graph.nodes[id], !self.loads.contains_key(&id));
        match (&node.op, self.in_source(id, position)) {
            (_, Some(position)) if is_computed => self.gather_terms(op, node.inputs[0], &position, terms)?,
            (&Op::Reduce(inner, axis), _) if is_computed && inner == op => {
                for at in 0..self.shape(node.inputs[0])[axis] {
                    self.gather_terms(op, node.inputs[0], &moved(position, axis, at), terms)?;
                    if terms.last().is_some_and(|term| term.is_open) {
                        break;
                    }
                }
            }
            _ => terms.push(self.at(id, position)?),
        }
        Ok(())
    }
}
