//! Writes out a loop nest.
//!
//! A value is written when it is first needed, into the outermost block in which all its axes have a position.

use frit_ir::kernel::{Axis, AxisSet, Kernel, Operation, Store, ValueId};
use frit_ir::{DType, ReduceOp, ScalarOp};
use rustc_hash::FxHashMap;

use super::nest::NEAR_BITS;
use super::reductions::{Reduction, reductions};
use super::schedule::Schedule;
use crate::language::{computing_type, emit, values};

/// Where the loop over an axis stands. Its variable is `at` and its number.
#[derive(Clone, Copy, Default)]
struct Position {
    number: usize,
    block: usize,
    /// Whether the members of a team stand at different places.
    is_shared: bool,
}

/// The name of each lane of a value, or one name for them all.
type Lanes = Vec<String>;

fn lane(lanes: &Lanes, lane: usize) -> &str {
    &lanes[lane % lanes.len()]
}

/// The running result of a reduction.
struct Total {
    op: ReduceOp,
    dtype: DType,
    values: Lanes,
    /// Empty unless it gives a position.
    positions: Lanes,
}

pub struct Renderer<'a> {
    kernel: &'a Kernel,
    schedule: &'a Schedule,
    free: Vec<AxisSet>,
    reductions: Vec<Reduction>,
    /// The text of each open block, outermost first.
    blocks: Vec<String>,
    positions: Vec<Position>,
    /// By the number of the position of each of the value's axes.
    known: FxHashMap<(ValueId, Vec<usize>), Lanes>,
    /// For each iteration of the loops that are written out: its positions, and whether it is one of the loop's.
    trips: Vec<(Vec<(Axis, Position)>, String)>,
    names: usize,
}

impl<'a> Renderer<'a> {
    fn new(kernel: &'a Kernel, schedule: &'a Schedule) -> Self {
        let axes = schedule.order.len();
        let positions = (0..axes).map(|number| Position { number, ..Position::default() }).collect();
        let (free, reductions, blocks) = (kernel.free_axes(), reductions(kernel), vec![String::new()]);
        Self {
            kernel,
            schedule,
            free,
            reductions,
            blocks,
            positions,
            known: FxHashMap::default(),
            trips: vec![],
            names: axes,
        }
    }

    /// The function `run`. It takes the number `sizeN`, the steps along each axis.
    pub fn kernel(kernel: &'a Kernel, schedule: &'a Schedule) -> String {
        let mut this = Self::new(kernel, schedule);
        this.line("let member = team_member(thread);\nvar rest = team_number(group, thread);\nvar is_real = true;");
        for &(axis, extent) in &schedule.tile {
            this.line(&format!("let within{axis} = modulo(rest, {extent});\nrest = quotient(rest, {extent});"));
        }
        let axes = this.ordered(kernel.levels[0]);
        for &axis in &axes {
            let extent = schedule.tile_extent(axis);
            let tiles = format!("quotient(size{axis} + {}, {extent})", extent - 1);
            let tile = if Some(&axis) == axes.last() { "rest".to_owned() } else { format!("modulo(rest, {tiles})") };
            let within = if extent == 1 { String::new() } else { format!(" * {extent} + within{axis}") };
            this.line(&format!("let step{axis} = {tile}{within};\nrest = quotient(rest, {tiles});"));
            // A thread too many repeats the work of another, since all must come to each barrier.
            this.line(&format!("is_real = is_real && step{axis} < size{axis};"));
            this.line(&format!("let at{axis} = min(step{axis}, size{axis} - 1) * {};", this.width(AxisSet::of(axis))));
        }
        if axes.is_empty() {
            this.line("is_real = rest == 0;");
        }
        this.level(0, "is_real");
        format!("fn run(group: Index, thread: Index) {{\n{}}}\n", this.blocks[0])
    }

    /// The function `finish(at0, at1, .., product)`, which does the nest's work at one point.
    pub fn ending(kernel: &'a Kernel, schedule: &'a Schedule, product: ValueId) -> String {
        let mut this = Self::new(kernel, schedule);
        this.known.insert(this.key(product), vec!["product".to_owned()]);
        this.stores(&kernel.stores, "true");
        let positions: String = (0..schedule.order.len()).map(|axis| format!("at{axis}: Index, ")).collect();
        format!("fn finish({positions}product: {}) {{\n{}}}\n", kernel.values[product].dtype, this.blocks[0])
    }

    fn ordered(&self, axes: AxisSet) -> Vec<Axis> {
        self.schedule.order.iter().copied().filter(|&axis| axes.contains(axis)).collect()
    }

    fn width(&self, axes: AxisSet) -> usize {
        if self.schedule.has_lanes(axes) { self.schedule.lanes } else { 1 }
    }

    fn line(&mut self, lines: &str) {
        self.line_in(self.blocks.len() - 1, lines);
    }

    fn line_in(&mut self, block: usize, lines: &str) {
        lines.lines().for_each(|line| emit!(self.blocks[block], "{}{line}", "    ".repeat(block + 1)));
    }

    fn define(&mut self, keyword: &str, block: usize, expression: &str) -> String {
        self.names += 1;
        self.line_in(block, &format!("{keyword} v{} = {expression};", self.names));
        format!("v{}", self.names)
    }

    /// The stores of a level and of those inside it, made where `condition` holds.
    fn level(&mut self, level: usize, condition: &str) {
        let levels = &self.kernel.levels;
        let open = |count: usize| levels[..count].iter().fold(AxisSet::EMPTY, |axes, &level| axes | level);
        let belongs = |store: &Store| {
            let axes = self.kernel.accesses[store.access] | self.free[store.value];
            axes.is_within(open(level + 1)) && (level == 0 || !axes.is_within(open(level)))
        };
        let stores: Vec<Store> = self.kernel.stores.iter().copied().filter(belongs).collect();
        // An inner store may overwrite what these read.
        stores.iter().for_each(|store| drop(self.value(store.value)));
        if let Some(&axes) = levels.get(level + 1) {
            self.repeat(axes, level == 0, &mut |this, is_due| {
                this.level(level + 1, &format!("{condition} && {is_due}"))
            });
        }
        self.stores(&stores, &if level == 0 { format!("{condition} && member == 0") } else { condition.to_owned() });
    }

    fn stores(&mut self, stores: &[Store], condition: &str) {
        let values: Vec<Lanes> = stores.iter().map(|store| self.value(store.value)).collect();
        if stores.is_empty() {
            return;
        }
        self.blocks.push(String::new());
        for (&Store { access, value }, lanes) in stores.iter().zip(values) {
            let each = 0..self.width(self.kernel.accesses[access]);
            if self.schedule.is_vector[access] {
                let kind = computing_type(self.kernel.values[value].dtype);
                let vector = self.define("var", self.blocks.len() - 1, &format!("array<{kind}, {}>()", each.len()));
                each.for_each(|at| self.line(&format!("{vector}[{at}] = {};", lane(&lanes, at))));
                self.line(&format!("stores_a{access}({}, {vector});", self.address(access, 0)));
            } else {
                each.for_each(|at| {
                    self.line(&format!("store_a{access}({}, {});", self.address(access, at), lane(&lanes, at)))
                });
            }
        }
        self.close_block(&format!("if ({condition}) {{"));
    }

    /// Only now is its first line written, after whatever it needed from outside.
    fn close_block(&mut self, opening: &str) {
        let inner = self.blocks.pop().expect("the block is open");
        self.line(opening);
        *self.blocks.last_mut().expect("the function's block stays open") += &inner;
        self.line("}");
    }

    /// Writes one loop over all of `axes`. `body` is given the condition under which an iteration counts.
    fn repeat(&mut self, axes: AxisSet, is_shared: bool, body: &mut dyn FnMut(&mut Self, &str)) {
        let (outside, team) = (self.positions.clone(), self.schedule.team.size);
        let steps = axes.iter().map(|axis| format!("size{axis}")).collect::<Vec<_>>().join(" * ");
        match self.schedule.unrolled {
            Some((unrolled, trips)) if is_shared && unrolled == axes => {
                for trip in 0..trips {
                    if trip == self.trips.len() {
                        let step = self.define("let", 0, &format!("member + {}", trip * team));
                        let is_due = self.define("let", 0, &format!("{step} < {steps}"));
                        let positions = self.enter(axes, &format!("min({step}, {steps} - 1)"), true);
                        self.trips.push((positions, is_due));
                    }
                    let (positions, is_due) = self.trips[trip].clone();
                    positions.into_iter().for_each(|(axis, position)| self.positions[axis] = position);
                    body(self, &is_due);
                }
            }
            _ => {
                let (step, first, stride) = (format!("k{}", self.blocks.len()), ["0", "member"], [1, team]);
                let (first, stride) = (first[usize::from(is_shared)], stride[usize::from(is_shared)]);
                let hint = if self.kernel.values.len() * self.schedule.lanes <= 128 { " // unroll 4" } else { "" };
                let opening =
                    format!("for (var {step} = Index({first}); {step} < {steps}; {step} += {stride}) {{{hint}");
                self.blocks.push(String::new());
                self.enter(axes, &step, is_shared).into_iter().for_each(|(axis, it)| self.positions[axis] = it);
                body(self, "true");
                self.close_block(&opening);
            }
        }
        self.positions = outside;
    }

    /// The position along each of `axes` at one step of their loop.
    fn enter(&mut self, axes: AxisSet, step: &str, is_shared: bool) -> Vec<(Axis, Position)> {
        let (order, block, mut rest) = (self.ordered(axes), self.blocks.len() - 1, step.to_owned());
        let position = |&axis: &Axis| {
            let own = if Some(&axis) == order.last() { rest.clone() } else { format!("modulo({rest}, size{axis})") };
            (self.names, rest) = (self.names + 1, format!("quotient({rest}, size{axis})"));
            self.line(&format!("let at{} = {own} * {};", self.names, self.width(AxisSet::of(axis))));
            (axis, Position { number: self.names, block, is_shared })
        };
        order.iter().map(position).collect()
    }

    fn address(&self, access: usize, lane: usize) -> String {
        let term = |axis: Axis| match (self.positions[axis].number, self.schedule.has_lanes(AxisSet::of(axis))) {
            (number, true) if self.schedule.is_vector[access] => format!("at{number}"),
            (number, true) => format!("(at{number} + {lane}) * a{access}_stride{axis}"),
            (number, false) => format!("at{number} * a{access}_stride{axis}"),
        };
        self.kernel.accesses[access].iter().map(term).reduce(|sum, term| sum + " + " + &term).unwrap_or("0".into())
    }

    fn key(&self, id: ValueId) -> (ValueId, Vec<usize>) {
        (id, self.free[id].iter().map(|axis| self.positions[axis].number).collect())
    }

    fn value(&mut self, id: ValueId) -> Lanes {
        if let Some(lanes) = self.known.get(&self.key(id)) {
            return lanes.clone();
        }
        let (value, each) = (&self.kernel.values[id], 0..self.width(self.free[id]));
        let block = self.free[id].iter().map(|axis| self.positions[axis].block).max().unwrap_or(0);
        let expressions: Vec<String> = match value.operation {
            Operation::Load(access) if self.schedule.is_vector[access] => {
                let vector = self.define("let", block, &format!("loads_a{access}({})", self.address(access, 0)));
                each.map(|at| format!("{vector}[{at}]")).collect()
            }
            Operation::Load(access) => each.map(|at| format!("load_a{access}({})", self.address(access, at))).collect(),
            Operation::Index(access) => {
                let far = format!("i64(a{access}_far) * {}", 1 << NEAR_BITS);
                each.map(|at| format!("{far} + i64(a{access}_offset + {})", self.address(access, at))).collect()
            }
            Operation::Scalar(slot) => vec![format!("decode_{}(scalar{slot}_low, scalar{slot}_high)", value.dtype)],
            Operation::Constant(bits) if value.dtype.is_float() => {
                vec![format!("opaque_{}({})", computing_type(value.dtype), values::constant(bits, value.dtype))]
            }
            Operation::Constant(bits) => vec![values::constant(bits, value.dtype)],
            Operation::Map(op) => {
                let operands: Vec<Lanes> = value.operands.iter().map(|&operand| self.value(operand)).collect();
                let types = [self.kernel.values[value.operands[value.operands.len() - 1]].dtype, value.dtype];
                each.map(|at| values::map(op, &operands.iter().map(|it| lane(it, at)).collect::<Vec<_>>(), types))
                    .collect()
            }
            Operation::Reduce(..) => {
                let inner_blocks = self.blocks.split_off(block + 1);
                self.reduce(id);
                self.blocks.extend(inner_blocks);
                return self.value(id);
            }
        };
        let lanes: Lanes = expressions.iter().map(|expression| self.define("let", block, expression)).collect();
        self.known.insert(self.key(id), lanes.clone());
        lanes
    }

    /// Makes a reduction known, and all that can share its loop.
    fn reduce(&mut self, id: ValueId) {
        let first = self.reductions.iter().find(|it| it.id == id).expect("it is a reduction").clone();
        let is_wanted = |it: &&Reduction| it.shares_loop_with(&first) && !self.known.contains_key(&self.key(it.id));
        let group: Vec<Reduction> = self.reductions.iter().filter(is_wanted).cloned().collect();
        let is_shared = self.blocks.len() == 1 && first.free.iter().all(|axis| !self.positions[axis].is_shared);
        // One loop for nested reductions gives a team more to share. A thread alone would only pay for the divisions.
        let is_merged = is_shared && self.schedule.team.size > 1;
        let axes = if is_merged { first.axes } else { AxisSet::of(first.axis) };
        let terms = |it: &Reduction| &self.kernel.values[if is_merged { it.innermost } else { it.id }].operands[..];
        let terms: Vec<_> = group.iter().map(terms).collect();

        let width = self.width(axes | first.free);
        let start =
            |(it, terms): (&Reduction, &&[ValueId])| self.start(it.op, self.kernel.values[terms[0]].dtype, width);
        let totals: Vec<Total> = group.iter().zip(&terms).map(start).collect();
        self.repeat(axes, is_shared, &mut |this, is_due| {
            for (total, terms) in totals.iter().zip(&terms) {
                let terms: Vec<Lanes> = terms.iter().map(|&term| this.value(term)).collect();
                (0..width).for_each(|at| {
                    this.join(total, at, [lane(&terms[0], at), lane(&terms[terms.len() - 1], at)], is_due)
                });
            }
        });
        for (reduction, total) in group.iter().zip(totals) {
            let kept = self.width(first.free);
            for at in kept..width {
                self.join(&total, 0, [&total.values[at], total.positions.get(at).map_or("", |it| it)], "true");
            }
            let lanes = (0..kept).map(|at| self.finish(&total, at, is_merged)).collect();
            self.known.insert(self.key(reduction.id), lanes);
        }
    }

    fn start(&mut self, op: ReduceOp, dtype: DType, width: usize) -> Total {
        let block = self.blocks.len() - 1;
        let mut lanes = |start: String, width| (0..width).map(|_| self.define("var", block, &start)).collect();
        let values = lanes(values::identity(op, dtype), width);
        let positions = lanes(values::identity(ReduceOp::Min, DType::I64), width * usize::from(op.gives_position()));
        Total { op, dtype, values, positions }
    }

    fn join(&mut self, total: &Total, lane: usize, [value, position]: [&str; 2], is_due: &str) {
        let (kind, best) = (computing_type(total.dtype), &total.values[lane]);
        self.line(&match total.positions.get(lane) {
            Some(at) => {
                let wins = format!("{}_{kind}({value}, {position}, {best}, {at})", total.op.name());
                format!("if ({is_due} && {wins}) {{ {best} = {value}; {at} = {position}; }}")
            }
            None => {
                let joined = format!("{}_{kind}({best}, {value})", total.op.combiner().name());
                format!("{best} = select({best}, {joined}, {is_due});")
            }
        });
    }

    fn finish(&mut self, total: &Total, lane: usize, is_shared: bool) -> String {
        let (kind, own, block) = (computing_type(total.dtype), &total.values[lane], self.blocks.len() - 1);
        let gathered = |op: ScalarOp, kind: DType, value: &str| match is_shared {
            true => format!("team_{}_{kind}({value}, thread)", op.name()),
            false => value.to_owned(),
        };
        let best = self.define("let", block, &values::fit(&gathered(total.op.combiner(), kind, own), total.dtype));
        let Some(at) = total.positions.get(lane) else { return best };
        let candidate =
            format!("select({}, {at}, ties_{kind}({own}, {best}))", values::identity(ReduceOp::Min, DType::I64));
        self.define("let", block, &gathered(ScalarOp::Min, DType::I64, &candidate))
    }
}
