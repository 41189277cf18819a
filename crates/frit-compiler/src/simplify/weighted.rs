//! Finds weighted sums of gathered slices, as in resizing or a bag of embeddings, so that the slices are never stored.

use frit_ir::dtype::is_half;
use frit_ir::graph::{Node, NodeId, Op};
use frit_ir::{DType, Dim, ReduceOp, ScalarOp, Shape, View};
use smallvec::smallvec;

use super::Rewriter;

/// The kernel adds terms one after another, which would drift over more than this.
const MOST_TERMS: i64 = 1024;

/// An `index_select` by a matrix of positions.
struct Selection {
    table: NodeId,
    /// Of the gather's shape, and changing only along `axis`.
    index: NodeId,
    axis: usize,
}

impl Rewriter {
    /// What stands for `node`, if it sums one axis of a selection's matrix, times weights that follow only that matrix.
    pub(super) fn weighted_gather(&mut self, node: &Node) -> Option<NodeId> {
        let terms = &self.nodes[node.inputs[0]];
        let (&Op::Reduce(ReduceOp::Sum, summed), Op::Map(ScalarOp::Mul)) = (&node.op, &terms.op) else { return None };
        let (Selection { table, index, axis }, weights) =
            (0..2).find_map(|side| Some((self.as_selection(terms.inputs[side], terms)?, terms.inputs[1 - side])))?;
        let (shape, own) = (terms.shape.clone(), self.nodes[weights].shape.clone());
        let (pair, added) = ([axis, axis + 1], shape.len() - own.len());
        let follows_pair = (added..).zip(&own).all(|(at, &size)| pair.contains(&at) || size == 1);
        if !pair.contains(&summed) || !follows_pair || shape[summed] < 2 || shape[summed] > MOST_TERMS {
            return None;
        }

        let mut add = |op, input: NodeId, shape: &[Dim]| {
            self.add(Node {
                op,
                inputs: smallvec![input],
                shape: shape.into(),
                dtype: self.nodes[input].dtype,
                ..*node
            })
        };
        let view = |rank, axes: &[Option<usize>]| Op::View(Box::new(View::of_axes(rank, axes.iter().copied())));
        let order = [2 * axis + 1 - summed, summed];
        let matrix = order.map(|at| shape[at]);
        let index = add(view(shape.len() - 1, &[Some(axis)]), index, &[matrix[0] * matrix[1]]);
        let index = add(Op::Reshape, index, &shape[axis..axis + 2]);
        let index = add(view(2, &order.map(|at| Some(at - axis))), index, &matrix);
        let moves = order.map(|at| at.checked_sub(added).filter(|&at| own[at] != 1));
        let weights = add(view(own.len(), &moves), weights, &matrix);

        let shape: Shape = [&shape[..summed], &shape[summed + 1..]].concat().into();
        let inputs = smallvec![table, index, weights];
        let sums = self.intern(Node { op: Op::WeightedGather(axis), inputs, shape, ..*node });
        Some(self.add(Node { op: Op::Reshape, inputs: smallvec![sums], ..node.clone() }))
    }

    /// It must have the shape and dtype of `terms`, or be widened to them.
    fn as_selection(&self, factor: NodeId, terms: &Node) -> Option<Selection> {
        let mut chosen = &self.nodes[factor];
        if chosen.op == Op::Map(ScalarOp::Cast) {
            chosen = &self.nodes[chosen.inputs[0]];
        }
        let is_readable = match terms.dtype {
            DType::F32 => matches!(chosen.dtype, DType::F32 | DType::U8) || is_half(chosen.dtype),
            dtype => dtype == DType::F64 && chosen.dtype == dtype,
        };
        let gather = &self.nodes[*chosen.inputs.first().filter(|_| is_readable && chosen.op == Op::Reshape)?];
        let (Op::Gather(axis), &[table, index]) = (&gather.op, &gather.inputs[..]) else { return None };
        let (axis, rank) = (*axis, gather.shape.len());
        let is_whole_slice = |at: usize| {
            matches!(&self.nodes[index].op, Op::View(view) if view.steps[at].is_none())
                && self.nodes[table].shape[at] == gather.shape[at]
                && chosen.shape[at + usize::from(at > axis)] == gather.shape[at]
        };
        let fits = chosen.shape.len() == rank + 1 && (0..rank).all(|at| at == axis || is_whole_slice(at));
        (fits && chosen.shape == terms.shape).then_some(Selection { table, index, axis })
    }
}
