//! Why neighbouring kernels are not one, and what the user can do about it.

use frit_ir::graph::{Graph, NodeId, Op};
use frit_ir::notes::{Cut, Stored, operation_name};
use rustc_hash::FxHashMap;

use super::Report;
use super::words::printable;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Reason {
    /// In a few words.
    pub cause: String,
    pub advice: &'static str,
}

/// All the places in a plan that have one reason.
pub(super) struct Boundaries<'a> {
    pub reason: &'a Reason,
    /// A kernel, and the first that reads what it stores.
    pub pairs: Vec<(usize, usize)>,
    pub bytes: f64,
}

impl Reason {
    pub fn of(stored: &Stored, graph: &Graph) -> Self {
        let name = |id: NodeId| printable(operation_name(&graph.nodes[id].op).unwrap_or("its reader"));
        let is_set_apart =
            |id: NodeId| matches!(graph.nodes[id].op, Op::Concat(_)) && graph.nodes[id].inputs.len() == 1;
        let (cause, advice): (String, _) = match stored.cut {
            Cut::Wanted => (
                "it is a result too".into(),
                "It is stored anyway, so later kernels read it. If you do not need it, leave it out of the evaluation \
                 and drop the tensor.",
            ),
            Cut::WantedWhole => (
                "it is a result too, and its reader cannot store it".into(),
                "Its reader reduces, broadcasts or slices it, so does not pass over each element just once. If you do \
                 not need it, leave it out of the evaluation and drop the tensor.",
            ),
            Cut::OperandOf(id) => (
                format!("{} reads its operands from memory", name(id)),
                "Only views can be folded into an operand. Apply elementwise work to the result instead where that \
                 gives the same value, and prepare weights once, ahead of time.",
            ),
            Cut::OwnKernel => (
                format!("{} is a kernel of its own", name(stored.node)),
                "Its result is stored as it is. One call on a larger batch costs less than many small ones.",
            ),
            Cut::PartOf(id) if is_set_apart(id) => (
                "it is set apart in a buffer of its own".into(),
                "That is done for the operand of a host function, for an update that reads the tensor that it \
                 overwrites, and for the partial sums of long columns. There is nothing to change.",
            ),
            Cut::PartOf(id) => (
                format!("{} is written a part at a time", name(id)),
                "Each part is computed straight into its place, and readers wait for the whole. Work that is applied \
                 to the parts, before they are joined, fuses with them.",
            ),
            Cut::Repeated { times, is_shared: true } => (
                format!("several kernels need it, and would compute it {times} times"),
                "Storing it once costs less. Readers fuse with it when they are parts of one expression.",
            ),
            Cut::Repeated { times, is_shared: false } => (
                format!("its reader would compute each element {times} times"),
                "It is broadcast, or read at several positions, and is too dear to repeat. Storing it costs less. If \
                 it is the same in every call, compute it once and keep it.",
            ),
            Cut::TooLong => (
                "the expression is too long for one kernel".into(),
                "A kernel holds about 250 operations and operands. If a loop in your code unrolls into this, put its \
                 steps along an axis and use `sum`, `cumsum` or `matmul`.",
            ),
            Cut::TooManyInputs => (
                "its reader has too many inputs".into(),
                "Past a few dozen streams, two passes are quicker than one. Keep such inputs as one tensor, and \
                 reduce along its axis.",
            ),
            Cut::TooManyLoops => (
                "its reader has too many loops".into(),
                "Merge neighbouring axes with `reshape` before you reduce or rearrange them.",
            ),
            Cut::LoopOrder => (
                "no order of its reader's loops would run this reduction only once".into(),
                "The reader also reduces along another axis, as when rows and then columns are normalized. Reductions \
                 fuse when they share an axis, or when one is inside the other.",
            ),
            Cut::FewPieces => (
                "a long reduction is split so that threads can share it".into(),
                "In one kernel it would run on one thread, or on few. There is nothing to change.",
            ),
            Cut::ReshapeDivides => (
                "a reshape cuts across the rows that its reader walks".into(),
                "A reshape fuses where it only splits or merges whole axes of the loops. Slice or transpose before \
                 you reshape, or choose sizes that divide one another.",
            ),
            Cut::ShortRows => (
                "a reshape would leave its reader rows of 4 elements or fewer".into(),
                "Such rows waste the vector lanes. Put the short axis first, or keep its parts as separate tensors.",
            ),
            Cut::ProductShared => (
                "the product is read more than once".into(),
                "Only a sole reader runs inside a product. Add the bias and the activation before you split it.",
            ),
            Cut::ProductReduced => (
                "the product's reader reduces".into(),
                "A product is made a block at a time, and a reduction needs whole rows. Elementwise work runs inside \
                 the product only if its kernel has no reduction.",
            ),
            Cut::ProductRearranged => (
                "the product's reader slices, broadcasts or reverses it".into(),
                "Elementwise work runs inside a product if it takes each element once. Slice the operands instead, \
                 which also saves arithmetic, or do the work before you rearrange.",
            ),
            Cut::OtherProduct => (
                "its reader already runs inside another product".into(),
                "A sum of products can be one product: join the operands along the inner axis, with weights that are \
                 joined ahead of time.",
            ),
        };
        Self { cause, advice }
    }
}

impl Report {
    /// Those that pass the most bytes through memory come first.
    pub(super) fn boundaries(&self) -> Vec<Boundaries<'_>> {
        let (mut groups, mut positions) = (Vec::new(), FxHashMap::default());
        let mut is_counted = vec![false; self.tensors.len()];
        for (number, kernel) in self.kernels.iter().enumerate() {
            for (write, reader) in kernel.writes.iter().filter_map(|write| Some((write, write.first_reader?))) {
                let position = *positions.entry(&write.reason).or_insert_with(|| {
                    groups.push(Boundaries { reason: &write.reason, pairs: Vec::new(), bytes: 0.0 });
                    groups.len() - 1
                });
                groups[position].pairs.push((number, reader));
                if !std::mem::replace(&mut is_counted[write.tensor], true) {
                    groups[position].bytes += self.tensors[write.tensor].bytes;
                }
            }
        }
        groups.iter_mut().for_each(|group| group.pairs.dedup());
        groups.sort_by(|left, right| right.bytes.total_cmp(&left.bytes));
        groups
    }
}
