//! A loop nest while it is being grown, from its result back towards its inputs.

use frit_ir::graph::{NodeId, Origin};
use frit_ir::kernel::{Axis, AxisSet};
use frit_ir::notes::{Cut, Stored};
use frit_ir::view::reshape_groups;
use frit_ir::{Dim, Layout, PerAxis};
use smallvec::SmallVec;

use crate::LONGEST_REDUCTION;
use crate::affine::{Affine, Index, address, axes_of};

/// Longer expressions are cut, which bounds the time and the stack that one kernel takes to compile.
pub(super) const MOST_USES: usize = 256;

/// The longest axis that is written out instead of looped over.
const SHORT_AXIS: i64 = 4;
const _: () = assert!(SHORT_AXIS <= 4, "lowering has two bits for a position on an unrolled axis");

/// The most copies of a kernel's body that unrolling may make.
const MOST_COPIES: i64 = 16;

/// Fewer independent pieces than this are too few to share between threads.
const FEW_PIECES: i64 = 16;

/// Cutting rows into short axes slows every operand of a nest, which is worth it only while it has this few.
const FEW_USES: usize = 6;

/// The scope of the output loops. Every other scope is the body of a reduction.
pub(crate) const OUTPUT_SCOPE: usize = 0;

pub(crate) type UseId = usize;

/// One node, needed at one position.
pub(crate) struct Use {
    pub node: NodeId,
    pub index: Index,
    pub scope: usize,
    /// The uses of the node's inputs if it is computed here, and `None` if it is loaded.
    pub operands: Option<SmallVec<[UseId; 3]>>,
    /// The position along the reduced axis, if the node is a reduction.
    pub reduced: Option<Affine>,
}

/// Writes a use into the buffer of `target`.
pub(crate) struct Write {
    pub target: NodeId,
    pub address: Affine,
    pub value: UseId,
}

struct Scope {
    parent: usize,
    /// The axes of this scope's own loops.
    own: AxisSet,
    /// Those and the axes of the loops around it.
    open: AxisSet,
}

pub(crate) struct Nest {
    pub sizes: Vec<Dim>,
    pub uses: Vec<Use>,
    pub writes: Vec<Write>,
    pub unrolled: AxisSet,
    pub origin: Origin,
    /// How many of the uses are computed here.
    computed: usize,
    /// What each write stands for, if notes are wanted.
    pub stores: Vec<Stored>,
    /// Sets of output axes that must be looped over outside the rest. Of any two, one contains the other.
    prefixes: Vec<AxisSet>,
    scopes: Vec<Scope>,
}

impl Nest {
    /// Loops over `shape`, and the position in it.
    pub fn over(shape: &[Dim], origin: Origin) -> (Self, Index) {
        let mut sizes = Vec::new();
        let position = |&size: &Dim| {
            if size == 1 {
                return Affine::constant(Dim::ZERO);
            }
            sizes.push(size);
            Affine::axis(sizes.len() - 1)
        };
        let index: Index = shape.iter().map(position).collect();
        let outputs = axes_of(&index);
        let scopes = vec![Scope { parent: OUTPUT_SCOPE, own: outputs, open: outputs }];
        let (uses, writes, stores, unrolled) = Default::default();
        (Self { sizes, uses, writes, unrolled, origin, computed: 0, stores, prefixes: vec![outputs], scopes }, index)
    }

    /// Has a use computed here from these others, instead of loaded.
    pub fn compute_from(&mut self, id: UseId, operands: SmallVec<[UseId; 3]>) {
        self.computed += usize::from(self.uses[id].operands.replace(operands).is_none());
    }

    /// Whether it can take in another operation.
    pub fn room(&self, most_inputs: usize) -> Result<(), Cut> {
        if self.uses.len() >= MOST_USES {
            Err(Cut::TooLong)
        } else if self.uses.len() >= most_inputs && self.uses.len() - self.computed + self.writes.len() >= most_inputs {
            Err(Cut::TooManyInputs)
        } else {
            self.room_for_axes()
        }
    }

    pub fn output_axes(&self) -> AxisSet {
        self.scopes[OUTPUT_SCOPE].own
    }

    /// The prefixes without their unrolled axes, from the smallest to all the output axes.
    pub fn prefixes(&self) -> Vec<AxisSet> {
        let mut prefixes: Vec<_> = self.prefixes.iter().map(|&prefix| prefix - self.unrolled).collect();
        prefixes.sort_by_key(|prefix| prefix.iter().count());
        prefixes.dedup();
        prefixes
    }

    pub fn count(&self, axes: AxisSet) -> Dim {
        axes.iter().map(|axis| self.sizes[axis]).product()
    }

    /// With some to spare, since a reduction is accepted for all its uses before any of them opens a loop.
    fn room_for_axes(&self) -> Result<(), Cut> {
        if self.sizes.len() < AxisSet::CAPACITY * 3 / 4 { Ok(()) } else { Err(Cut::TooManyLoops) }
    }

    /// The outermost scope, from `scope` outwards, in which `index` can be evaluated.
    pub fn home(&self, mut scope: usize, index: &[Affine]) -> usize {
        let axes = axes_of(index);
        while scope != OUTPUT_SCOPE && axes - self.scopes[scope].own == axes {
            scope = self.scopes[scope].parent;
        }
        scope
    }

    /// How many times a use is evaluated with the loops as they stand.
    pub fn evaluations(&self, id: UseId) -> Dim {
        let (axes, scope) = (axes_of(&self.uses[id].index), self.uses[id].scope);
        let looped = axes - self.unrolled;
        let around = match scope {
            _ if looped.is_empty() => AxisSet::EMPTY,
            OUTPUT_SCOPE => self.prefixes().into_iter().find(|&prefix| looped.is_within(prefix)).unwrap_or(looped),
            _ => self.scopes[scope].open - self.unrolled,
        };
        self.count(around | axes)
    }

    /// Tries to arrange the loops so that a use sits inside none that it does not vary with. `work` is the number of
    /// elements that go into the node.
    pub fn place_without_repeats(&mut self, id: UseId, work: Dim) -> Result<(), Cut> {
        let (axes, scope) = (axes_of(&self.uses[id].index), self.uses[id].scope);
        let (looped, prefixes) = (axes - self.unrolled, self.prefixes());
        let starves_threads = |pieces: Dim, work: Dim| work > pieces * LONGEST_REDUCTION && pieces < FEW_PIECES;
        let idle = self.scopes[scope].open - axes - self.unrolled;
        if scope != OUTPUT_SCOPE {
            if starves_threads(self.count(prefixes[0]), work) {
                return Err(Cut::FewPieces);
            }
            return self.unroll(idle).then_some(()).ok_or(Cut::LoopOrder);
        }
        let nests = prefixes.iter().all(|&prefix| prefix.is_within(looped) || looped.is_within(prefix));
        let all_work = self.count(self.output_axes());
        if self.unroll(idle) {
            return Ok(());
        } else if !nests {
            return Err(Cut::LoopOrder);
        } else if starves_threads(self.count(looped), all_work) {
            return Err(Cut::FewPieces);
        }
        self.prefixes.push(looped);
        Ok(())
    }

    /// Opens the loop of a reduction that has been placed. Gives its axis and the scope of its body.
    pub fn open_reduction(&mut self, id: UseId, length: Dim) -> (Axis, usize) {
        let parent = self.uses[id].scope;
        let outside = axes_of(&self.uses[id].index);
        // Loops of one length share a name, so that a value needed in both is seen to be the same value.
        let shared = (0..self.sizes.len()).find(|&axis| !outside.contains(axis) && self.sizes[axis] == length);
        let axis = shared.unwrap_or_else(|| {
            self.sizes.push(length);
            self.sizes.len() - 1
        });
        self.uses[id].reduced = Some(Affine::axis(axis));
        let own = AxisSet::of(axis);
        if self.unroll(own) {
            return (axis, parent);
        }
        self.scopes.push(Scope { parent, own, open: outside | own });
        (axis, self.scopes.len() - 1)
    }

    fn unroll(&mut self, axes: AxisSet) -> bool {
        let unrolled = self.unrolled | axes;
        let fits = axes.iter().all(|axis| self.sizes[axis] <= SHORT_AXIS) && self.count(unrolled) <= MOST_COPIES;
        if fits {
            self.unrolled = unrolled;
        }
        fits
    }

    /// The position in a reshape's source, splitting loops where the source's axes begin. Refused if that would need
    /// a division, as a slice across the source's rows does, or would leave the innermost loop too short.
    pub fn through_reshape(&mut self, id: UseId, shape: &[Dim], source: &[Dim]) -> Result<Index, Cut> {
        let groups = reshape_groups(source, shape);
        'restart: loop {
            let mut index = vec![Affine::constant(Dim::ZERO); source.len()];
            for (sources, targets) in &groups {
                let positions: Index = targets.iter().map(|&axis| self.uses[id].index[axis].clone()).collect();
                let sizes: PerAxis<Dim> = targets.iter().map(|&axis| shape[axis]).collect();
                let mut rest = address(&positions, &Layout::row_major(&sizes));
                for &source_axis in sources[1..].iter().rev() {
                    let (size, is_last) = (source[source_axis], source_axis + 1 == source.len());
                    let mut outer = Affine::constant(rest.constant / size);
                    let mut inner = Affine::constant(rest.constant % size);
                    for &(axis, multiple) in &rest.terms {
                        if multiple % size == 0 {
                            outer.add_term(axis, multiple / size);
                        } else if multiple * (self.sizes[axis] - 1) < size {
                            inner.add_term(axis, multiple);
                        } else if size % multiple != 0 {
                            return Err(Cut::ReshapeDivides);
                        } else if is_last && size <= SHORT_AXIS && self.uses.len() > FEW_USES {
                            return Err(Cut::ShortRows);
                        } else {
                            self.split(axis, size / multiple)?;
                            continue 'restart;
                        }
                    }
                    let (least, greatest) = inner.range(&self.sizes);
                    if least < 0 || greatest >= size {
                        return Err(Cut::ReshapeDivides);
                    }
                    (index[source_axis], rest) = (inner, outer);
                }
                index[sources[0]] = rest;
            }
            return Ok(index);
        }
    }

    /// Turns one loop into two, everywhere.
    fn split(&mut self, axis: Axis, inner_size: Dim) -> Result<(), Cut> {
        if self.sizes[axis] % inner_size != 0 {
            return Err(Cut::ReshapeDivides);
        }
        self.room_for_axes()?;
        let inner = self.sizes.len();
        self.sizes[axis] = self.sizes[axis] / inner_size;
        self.sizes.push(inner_size);

        let positions = self.uses.iter_mut().flat_map(|used| used.index.iter_mut().chain(&mut used.reduced));
        for position in positions.chain(self.writes.iter_mut().map(|write| &mut write.address)) {
            position.split(axis, inner, inner_size);
        }
        let scopes = self.scopes.iter_mut().flat_map(|scope| [&mut scope.own, &mut scope.open]);
        for set in scopes.chain(&mut self.prefixes).chain([&mut self.unrolled]).filter(|set| set.contains(axis)) {
            *set = *set | AxisSet::of(inner);
        }
        Ok(())
    }
}
