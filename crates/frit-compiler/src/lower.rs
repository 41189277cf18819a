//! Turns each launch into a step of the plan, and each nest into kernel IR.

use std::cmp::Reverse;

use frit_ir::graph::{Graph, Op};
use frit_ir::kernel::{Axis, AxisSet, Operation, Store, Value, ValueId};
use frit_ir::plan::{Access, LoopNest, Region, Step, Work};
use frit_ir::{DType, ReduceOp, ScalarOp};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::affine::{Affine, address, axes_of};
use crate::coalesce::coalesce;
use crate::fuse::{Launch, Nest, Use, UseId};
use crate::storage::Storage;

pub(crate) fn lower(graph: &Graph, storage: &Storage, launch: &Launch) -> Step {
    let id = match launch {
        Launch::Whole(id) => *id,
        Launch::Nest(nest) => {
            let work = Work::Loops(coalesce(Lowering::run(graph, storage, nest)));
            return Step { work, operands: Vec::new(), results: Vec::new(), origin: nest.origin, notes: None };
        }
    };
    let node = &graph.nodes[id];
    let (work, operands) = match node.op {
        Op::Matmul => (Work::Matmul { weight: None, epilogue: None }, &node.inputs[..]),
        Op::QuantizedMatmul(weight) => (Work::Matmul { weight: Some(weight), epilogue: None }, &node.inputs[..]),
        Op::QuantizedGather(table) => (Work::QuantizedGather(table), &node.inputs[..]),
        Op::Dequantize(format) => (Work::Dequantize(format), &node.inputs[..]),
        Op::Convolution(ref slides) => (Work::Convolution { slides: slides.clone(), epilogue: None }, &node.inputs[..]),
        Op::Host(ref host) => (Work::Host(host.clone()), &node.inputs[..]),
        Op::Attention(options) => (Work::Attention(options), &node.inputs[..]),
        Op::AttentionGradient(options) => (Work::AttentionGradient(options), &node.inputs[..]),
        Op::Scan(op, axis) => (Work::Scan(op, axis), &node.inputs[..]),
        Op::Sort { axis, descending } => (Work::Sort { axis, descending }, &node.inputs[..]),
        Op::Gather(axis) => (Work::Gather(axis), &node.inputs[..]),
        Op::WeightedGather(axis) => (Work::WeightedGather(axis), &node.inputs[..]),
        Op::Scatter { axis, accumulate } => (Work::Scatter { axis, accumulate }, &node.inputs[1..]),
        _ => unreachable!("the fuser puts {:?} in a nest", node.op),
    };
    let operands = operands.iter().map(|&operand| storage.region(operand).clone()).collect();
    let results = [storage.region(id)].into_iter().chain(storage.further_outputs(id)).cloned().collect();
    Step { work, operands, results, origin: node.origin, notes: None }
}

/// One copy of an unrolled body: two bits for the value of each unrolled axis.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Unrolling(u128);

impl Unrolling {
    fn get(self, axis: Axis) -> i64 {
        (self.0 >> (2 * axis) & 3) as i64
    }

    fn with(self, axis: Axis, value: i64) -> Self {
        Self(self.0 & !(3 << (2 * axis)) | (value as u128) << (2 * axis))
    }
}

struct Lowering<'a> {
    graph: &'a Graph,
    storage: &'a Storage,
    nest: &'a Nest,
    /// The nest's axes that stay loops, in the kernel's numbering: by falling stride of the result.
    loops: Vec<Axis>,
    result: LoopNest,
    lowered: FxHashMap<(UseId, Unrolling), ValueId>,
    known: FxHashMap<Value, ValueId>,
}

impl<'a> Lowering<'a> {
    fn run(graph: &'a Graph, storage: &'a Storage, nest: &'a Nest) -> LoopNest {
        let mut loops: Vec<Axis> = (0..nest.sizes.len()).filter(|&axis| !nest.unrolled.contains(axis)).collect();
        loops.sort_by_key(|&axis| Reverse(nest.writes[0].address.multiple(axis).hint().abs()));
        let result = LoopNest { sizes: loops.iter().map(|&axis| nest.sizes[axis]).collect(), ..LoopNest::default() };
        let (lowered, known) = Default::default();
        let mut lowering = Self { graph, storage, nest, loops, result, lowered, known };

        let mut outer = AxisSet::EMPTY;
        for prefix in nest.prefixes() {
            let level = (prefix - outer).iter().map(|axis| lowering.renamed(axis)).collect();
            lowering.result.kernel.levels.push(level);
            outer = prefix;
        }
        for write in &nest.writes {
            let mut copies = vec![Unrolling::default()];
            for axis in write.address.axes().iter().filter(|&axis| nest.unrolled.contains(axis)) {
                copies = copies.iter().flat_map(|&copy| lowering.copies(copy, axis)).collect();
            }
            for copy in copies {
                let value = lowering.value(write.value, copy);
                let access = lowering.access(Some(storage.region(write.target)), &write.address, copy);
                lowering.result.kernel.stores.push(Store { access, value });
            }
        }
        lowering.result
    }

    fn renamed(&self, axis: Axis) -> Axis {
        self.loops.iter().position(|&looped| looped == axis).expect("the axis is not unrolled")
    }

    fn copies(&self, copy: Unrolling, axis: Axis) -> Vec<Unrolling> {
        (0..self.nest.sizes[axis].get()).map(|value| copy.with(axis, value)).collect()
    }

    fn value(&mut self, id: UseId, copy: Unrolling) -> ValueId {
        let used @ Use { index, .. } = &self.nest.uses[id];
        let relevant = axes_of(index).iter().fold(Unrolling::default(), |kept, axis| kept.with(axis, copy.get(axis)));
        if let Some(&value) = self.lowered.get(&(id, relevant)) {
            return value;
        }
        let value = self.lower_use(used, relevant);
        self.lowered.insert((id, relevant), value);
        value
    }

    fn lower_use(&mut self, used: &Use, copy: Unrolling) -> ValueId {
        let node = &self.graph.nodes[used.node];
        let Some(operands) = &used.operands else {
            let region = self.storage.region(used.node);
            let access = self.access(Some(region), &address(&used.index, &region.layout), copy);
            return self.add(Operation::Load(access), &[], node.dtype);
        };
        match (&node.op, &used.reduced) {
            (Op::Constant(bits), _) => self.add(Operation::Constant(*bits), &[], node.dtype),
            (Op::Scalar(slot), _) => {
                let local = position_or_push(&mut self.result.scalars, *slot);
                self.add(Operation::Scalar(local), &[], node.dtype)
            }
            (Op::Iota, _) => self.position(&used.index[0], copy),
            (Op::Map(op), _) => {
                let operands: SmallVec<[_; 3]> = operands.iter().map(|&operand| self.value(operand, copy)).collect();
                self.add(Operation::Map(*op), &operands, node.dtype)
            }
            (Op::Reduce(op, _), Some(reduced)) => {
                let mut axes = reduced.terms.clone();
                axes.sort_by_key(|&(_, multiple)| Reverse(multiple.hint()));
                let axes: Vec<Axis> = axes.iter().map(|term| term.0).collect();
                self.reduce(*op, operands[0], reduced, &axes, copy)
            }
            _ => self.value(operands[0], copy),
        }
    }

    /// Reduces over `axes`, outermost first. A reduction has several once its loop has been split.
    fn reduce(&mut self, op: ReduceOp, body: UseId, position: &Affine, axes: &[Axis], copy: Unrolling) -> ValueId {
        let Some((&axis, inner)) = axes.split_first() else {
            return if op.gives_position() { self.position(position, copy) } else { self.value(body, copy) };
        };
        let unrolled = self.nest.unrolled.contains(axis);
        let copies = if unrolled { self.copies(copy, axis) } else { vec![copy] };
        let mut each = |op| copies.iter().map(|&copy| self.reduce(op, body, position, inner, copy)).collect::<Vec<_>>();
        let values = each(op.of_values());
        let positions = if op.gives_position() { each(op) } else { Vec::new() };
        let dtype = self.result.kernel.values[values[0]].dtype;
        if !unrolled {
            let dtype = if op.gives_position() { DType::I64 } else { dtype };
            return self.add(Operation::Reduce(op, self.renamed(axis)), &[values, positions].concat(), dtype);
        }

        let mut map = |op, operands: &[ValueId], dtype| self.add(Operation::Map(op), operands, dtype);
        let total = values[1..].iter().fold(values[0], |total, &value| map(op.combiner(), &[total, value], dtype));
        let Some((&last, earlier)) = positions.split_last() else { return total };
        earlier.iter().zip(&values).rev().fold(last, |later, (&position, &value)| {
            let equal = map(ScalarOp::Eq, &[value, total], DType::Bool);
            let is_nan = map(ScalarOp::Ne, &[value, value], DType::Bool);
            let wins = map(ScalarOp::Or, &[equal, is_nan], DType::Bool);
            map(ScalarOp::Select, &[wins, position, later], DType::I64)
        })
    }

    fn position(&mut self, position: &Affine, copy: Unrolling) -> ValueId {
        let access = self.access(None, position, copy);
        self.add(Operation::Index(access), &[], DType::I64)
    }

    fn access(&mut self, region: Option<&Region>, address: &Affine, copy: Unrolling) -> usize {
        let (fixed, moving): (Vec<_>, Vec<_>) =
            address.terms.iter().partition(|term| self.nest.unrolled.contains(term.0));
        let access = Access {
            buffer: region.map(|region| (region.buffer, region.dtype)),
            strides: self.loops.iter().map(|&axis| address.multiple(axis)).collect(),
            offset: fixed.iter().fold(address.constant, |offset, &(axis, multiple)| offset + multiple * copy.get(axis)),
        };
        let id = position_or_push(&mut self.result.accesses, access);
        if id == self.result.kernel.accesses.len() {
            let axes = moving.iter().map(|&(axis, _)| self.renamed(axis)).collect();
            self.result.kernel.accesses.push(axes);
        }
        id
    }

    fn add(&mut self, operation: Operation, operands: &[ValueId], dtype: DType) -> ValueId {
        let values = &mut self.result.kernel.values;
        *self.known.entry(Value { operation, operands: operands.into(), dtype }).or_insert_with_key(|value| {
            values.push(value.clone());
            values.len() - 1
        })
    }
}

fn position_or_push<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|known| *known == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}
