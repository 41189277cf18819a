//! Puts each value in the outermost loop that it can go in, and cuts the nest into blocks.

use frit_ir::ReduceOp;
use frit_ir::kernel::{Axis, AxisSet, Kernel};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::legalize::{LaneKernel, Value};
use super::{
    Block, Emit, Fold, Frame, Id, Instruction, Lane, LaneOp, Location, Operation, Order, Program, Slot, Statement,
    Variant, combine,
};

/// A value that took at least this many instructions is kept in a row for later loops, not computed again.
const WORTH_KEEPING: u32 = 6;

/// The most reductions that share a loop over a tile, where each keeps one or two registers to itself.
const MOST_FOLDS: usize = 4;

pub(super) fn schedule(kernel: &Kernel, legal: &LaneKernel, variant: Variant) -> Program {
    let axes = (kernel.output_axes() | kernel.reduced_axes()).iter().last().map_or(0, |last| last + 1);
    let frame = Frame { axes, accesses: kernel.accesses.len(), cells: legal.scalar_count, rows: 0 };
    let (accesses, blocks, statements) = (kernel.accesses.clone(), Vec::new(), Vec::new());
    let mut scheduler = Scheduler {
        values: &legal.values,
        facts: Facts::of(kernel, legal),
        program: Program { variant, accesses, blocks, statements, frame },
        scopes: vec![Scope::default()],
        in_block: FxHashMap::default(),
    };
    for level in &kernel.levels {
        let (vector, scalar): (Vec<_>, Vec<_>) = level.iter().partition(|&axis| Some(axis) == variant.vector_axis);
        scalar.into_iter().chain(vector).for_each(|axis| scheduler.open(axis));
    }
    legal.stores.iter().for_each(|store| scheduler.compute(store.2));
    for &(access, dtype, value) in &legal.stores {
        let axes = kernel.accesses[access];
        let block = scheduler.block(scheduler.home(axes), scheduler.varies(axes));
        let value = scheduler.fetch(value, block);
        scheduler.program.blocks[block].writes.push((Location::Memory(access, dtype), value));
    }
    while scheduler.scopes.len() > 1 {
        scheduler.close(Vec::new());
    }
    scheduler.scopes[0].end_segment();
    Program { statements: scheduler.scopes.remove(0).statements, ..scheduler.program }
}

#[derive(Clone, Copy, Default)]
struct Facts {
    axes: AxisSet,
    /// The most reductions on any path to here. Reductions of equal depth are independent and can share a loop.
    depth: u32,
    /// Roughly the instructions that it takes, counting only those that vary with all its axes.
    work: u32,
}

impl Facts {
    fn of(kernel: &Kernel, legal: &LaneKernel) -> Vec<Self> {
        let mut all: Vec<Self> = Vec::with_capacity(legal.values.len());
        for value in &legal.values {
            let operands = || value.operands().iter().map(|&operand| all[operand]);
            let axes = operands().fold(AxisSet::EMPTY, |axes, operand| axes | operand.axes);
            let depth = operands().map(|operand| operand.depth).max().unwrap_or(0);
            let work = operands().filter(|operand| operand.axes == axes).map(|operand| operand.work).max();
            all.push(match value {
                Value::Reduce { axis, .. } => {
                    Self { axes: axes - AxisSet::of(*axis), depth: depth + 1, work: WORTH_KEEPING }
                }
                Value::Plain(instruction) => match instruction.operation {
                    Operation::Read(Location::Memory(access, _)) | Operation::Position(access) => {
                        Self { axes: kernel.accesses[access], ..Self::default() }
                    }
                    Operation::Apply(LaneOp::Div | LaneOp::Sqrt | LaneOp::Call(_), _) => {
                        Self { axes, depth, work: WORTH_KEEPING }
                    }
                    _ => Self { axes, depth, work: work.map_or(0, |work| work + 1) },
                },
            });
        }
        all
    }
}

/// Where a computed value can be found.
#[derive(Clone, Copy)]
enum Place {
    Block(usize, Id),
    Slot(Slot),
}

/// The body of a loop that is being written.
#[derive(Default)]
struct Scope {
    axis: Option<Axis>,
    open: AxisSet,
    statements: Vec<Statement>,
    /// The blocks since the last inner loop: one that runs once, and then one that runs over the tile.
    segment: [Option<usize>; 2],
    computed: FxHashMap<Id, Place>,
    /// What finished loops over the vector axis left in rows, or could be made to.
    kept: FxHashMap<Id, Place>,
}

impl Scope {
    fn end_segment(&mut self) {
        self.statements.extend(self.segment.iter_mut().filter_map(Option::take).map(Statement::Block));
    }
}

struct Scheduler<'a> {
    values: &'a [Value],
    facts: Vec<Facts>,
    program: Program,
    scopes: Vec<Scope>,
    in_block: FxHashMap<(usize, Id), Id>,
}

/// The running state of one reduction.
struct Accumulator<'a> {
    value: Id,
    op: ReduceOp,
    operands: &'a [Id],
    lanes: &'a [Lane],
    over_tile: bool,
    slots: SmallVec<[Slot; 2]>,
    /// For a float sum that takes one term at a time: the sum of its finished blocks.
    total: Option<Slot>,
}

impl<'a> Scheduler<'a> {
    fn varies(&self, axes: AxisSet) -> bool {
        self.program.variant.vector_axis.is_some_and(|axis| axes.contains(axis))
    }

    fn home(&self, axes: AxisSet) -> usize {
        self.scopes
            .iter()
            .position(|scope| axes.is_within(scope.open))
            .expect("a value's axes are open where it is used")
    }

    fn innermost(&self) -> usize {
        self.scopes.len() - 1
    }

    fn open(&mut self, axis: Axis) {
        let open = self.scopes[self.innermost()].open | AxisSet::of(axis);
        self.scopes.push(Scope { axis: Some(axis), open, ..Scope::default() });
    }

    /// Whether a value is at hand in a scope, perhaps from an earlier loop over the same tile.
    fn is_computed(&mut self, value: Id, scope: usize) -> bool {
        let is_tile_loop = self.scopes[scope].axis.is_some_and(|axis| self.varies(AxisSet::of(axis)));
        if is_tile_loop && let Some(&place) = self.scopes[scope - 1].kept.get(&value) {
            self.scopes[scope].computed.entry(value).or_insert(place);
        }
        self.scopes[scope].computed.contains_key(&value)
    }

    fn close(&mut self, flush: Vec<Statement>) {
        let Some(mut scope @ Scope { axis: Some(axis), .. }) = self.scopes.pop() else { return };
        let (is_vector_axis, outer) = (self.varies(AxisSet::of(axis)), self.innermost());
        let outer = &mut self.scopes[outer];
        scope.end_segment();
        outer.end_segment();
        if is_vector_axis && self.program.variant.single_tile {
            outer.kept.extend(scope.computed.into_iter().filter(|(value, _)| self.facts[*value].work >= WORTH_KEEPING));
        }
        let body = scope.statements;
        outer.statements.push(if is_vector_axis {
            Statement::Tiles(axis, body)
        } else {
            Statement::Loop { axis, body, flush }
        });
    }

    /// The block that new code for a scope goes in.
    fn block(&mut self, scope: usize, over_tile: bool) -> usize {
        *self.scopes[scope].segment[usize::from(over_tile)].get_or_insert_with(|| {
            self.program.blocks.push(Block { over_tile, ..Block::default() });
            self.program.blocks.len() - 1
        })
    }

    fn slot(&mut self, over_tile: bool) -> Slot {
        let Frame { cells, rows, .. } = &mut self.program.frame;
        let count = if over_tile { rows } else { cells };
        *count += 1;
        if over_tile { Slot::Row(*count - 1) } else { Slot::Cell(*count - 1) }
    }

    fn push(&mut self, block: usize, instruction: Instruction) -> Id {
        self.program.blocks[block].instructions.push(instruction);
        self.program.blocks[block].instructions.len() - 1
    }

    fn read(&mut self, block: usize, slot: Slot, lane: Lane) -> Id {
        self.push(
            block,
            Instruction { operation: Operation::Read(Location::Slot(slot)), operands: SmallVec::new(), lane },
        )
    }

    fn write(&mut self, block: usize, slot: Slot, value: Id) {
        self.program.blocks[block].writes.push((Location::Slot(slot), value));
    }

    /// Makes sure that `root` and all that it needs are computed. Values without operands are left to `fetch`.
    fn compute(&mut self, root: Id) {
        let mut pending = vec![(root, false)];
        while let Some((value, operands_done)) = pending.pop() {
            let (axes, operands) = (self.facts[value].axes, self.values[value].operands());
            let home = self.home(axes);
            if operands.is_empty() || self.is_computed(value, home) {
                continue;
            }
            match &self.values[value] {
                Value::Reduce { axis, .. } => {
                    let inner = self.scopes.split_off(home + 1);
                    self.reduce(value, *axis);
                    self.scopes.extend(inner);
                }
                Value::Plain(instruction) if operands_done => {
                    let block = self.block(home, self.varies(axes));
                    let operands = operands.iter().map(|&operand| self.fetch(operand, block)).collect();
                    let id = self.push(block, Instruction { operands, ..*instruction });
                    self.in_block.insert((block, value), id);
                    self.scopes[home].computed.insert(value, Place::Block(block, id));
                }
                Value::Plain(_) => {
                    pending.push((value, true));
                    // Deeper operands go first, so that a loop does not come between a value and its use.
                    let first = pending.len();
                    pending.extend(operands.iter().rev().map(|&operand| (operand, false)));
                    pending[first..].sort_by_key(|&(operand, _)| self.facts[operand].depth);
                }
            }
        }
    }

    /// Brings a computed value into a block, through the frame if it comes from another.
    fn fetch(&mut self, value: Id, block: usize) -> Id {
        if let Some(&id) = self.in_block.get(&(block, value)) {
            return id;
        }
        let id = match &self.values[value] {
            Value::Plain(leaf) if leaf.operands.is_empty() => self.push(block, leaf.clone()),
            computed => {
                let home = self.home(self.facts[value].axes);
                let slot = match self.scopes[home].computed[&value] {
                    Place::Slot(slot) => slot,
                    Place::Block(source, id) => {
                        let slot = self.slot(self.program.blocks[source].over_tile);
                        self.write(source, slot, id);
                        self.scopes[home].computed.insert(value, Place::Slot(slot));
                        slot
                    }
                };
                self.read(block, slot, computed.lane())
            }
        };
        self.in_block.insert((block, value), id);
        id
    }

    /// Writes the loop of a reduction at the end of the innermost scope, with any others that can share it.
    fn reduce(&mut self, first: Id, axis: Axis) {
        let (outer, across_lanes) = (self.innermost(), self.varies(AxisSet::of(axis)));
        let accumulators = self.accumulators(first, axis);
        self.open(axis);
        accumulators.iter().flat_map(|accumulator| accumulator.operands).for_each(|&operand| self.compute(operand));

        let mut flush = Scope::default();
        for &Accumulator { op, operands, lanes, over_tile, ref slots, total, .. } in &accumulators {
            let before = self.block(outer, over_tile);
            for (part, slot) in slots.iter().copied().enumerate().chain(total.map(|total| (0, total))) {
                let identity = self.program.blocks[before].constant(lanes[part], lanes[part].identity(op, part));
                self.write(before, slot, identity);
            }
            let body = self.block(outer + 1, over_tile || across_lanes);
            let inputs: SmallVec<_> = operands.iter().map(|&operand| self.fetch(operand, body)).collect();
            if across_lanes {
                let cells = slots.iter().map(|(Slot::Cell(cell) | Slot::Row(cell))| *cell).collect();
                self.program.blocks[body].folds.push(Fold { op, lanes: lanes.into(), inputs, cells });
                continue;
            }
            let state: Vec<Id> = slots.iter().zip(lanes).map(|(&slot, &lane)| self.read(body, slot, lane)).collect();
            let next = combine(&mut self.program.blocks[body], op, lanes, [&state, &inputs], Order::RightIsLater);
            slots.iter().zip(next).for_each(|(&slot, next)| self.write(body, slot, next));
            if let Some(total) = total {
                self.scopes.push(flush);
                let (block, sum) = self.add_slots([total, slots[0]], lanes[0], over_tile);
                let zero = self.program.blocks[block].constant(lanes[0], 0);
                self.write(block, total, sum);
                self.write(block, slots[0], zero);
                flush = self.scopes.pop().unwrap_or_default();
            }
        }
        flush.end_segment();
        self.close(flush.statements);

        for Accumulator { value, lanes, over_tile, slots, total, .. } in accumulators {
            let place = total.map_or(Place::Slot(slots[slots.len() - 1]), |total| {
                let (block, sum) = self.add_slots([total, slots[0]], lanes[0], over_tile);
                self.in_block.insert((block, value), sum);
                Place::Block(block, sum)
            });
            self.scopes[outer].computed.insert(value, place);
        }
    }

    fn accumulators(&mut self, first: Id, looped: Axis) -> Vec<Accumulator<'a>> {
        let (Facts { axes, depth, .. }, outer) = (self.facts[first], self.innermost());
        let (over_tile, across_lanes) = (self.varies(axes), self.varies(AxisSet::of(looped)));
        let mut accumulators = Vec::new();
        for (value, candidate) in self.values.iter().enumerate() {
            let Value::Reduce { op, axis, operands, lanes } = candidate else { continue };
            // Another belongs here for certain only if it varies with every open loop.
            let is_sibling = (*axis, self.facts[value].axes, self.facts[value].depth) == (looped, axes, depth)
                && axes == self.scopes[outer].open
                && (!across_lanes || accumulators.len() + usize::from(value < first) < MOST_FOLDS)
                && !self.is_computed(value, outer);
            if value == first || is_sibling {
                let slots = lanes.iter().map(|_| self.slot(over_tile)).collect();
                let total =
                    (*op == ReduceOp::Sum && lanes[0].is_float() && !across_lanes).then(|| self.slot(over_tile));
                accumulators.push(Accumulator { value, op: *op, operands, lanes, over_tile, slots, total });
            }
        }
        accumulators
    }

    /// Adds two slots in the innermost scope, and gives the block and the sum.
    fn add_slots(&mut self, slots: [Slot; 2], lane: Lane, over_tile: bool) -> (usize, Id) {
        let block = self.block(self.innermost(), over_tile);
        let terms = slots.map(|slot| self.read(block, slot, lane));
        (block, self.program.blocks[block].apply(LaneOp::Add, lane, &terms))
    }
}
