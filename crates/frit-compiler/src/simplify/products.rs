//! Matrix products that are quicker as loops, which need no packing, fill their vectors along any axis, and fuse.

use frit_ir::dim::element_count;
use frit_ir::graph::{Node, NodeId, Op};
use frit_ir::{DType, Dim, ReduceOp, ScalarOp, Shape, View};

/// Under this many multiplications in all, either way takes microseconds.
const LEAST_WORK: i64 = 1 << 14;

/// The most multiplications in a product that takes less time than starting the tuned kernel on it.
const TINY: i64 = 128;

/// The most rows or columns of `f64` for which packing the other operand costs more than it saves.
const FEW: i64 = 2;

/// Whether a product of `left`, into `result`, has a shape that would leave the tuned kernel's tiles nearly empty.
pub(crate) fn suits_loops(left: &Node, result: &Node) -> bool {
    let (&[.., rows, columns], &[.., depth]) = (&result.shape[..], &left.shape[..]) else { return false };
    // The columns come first, since they are the least likely to be a symbol.
    let is_dot = columns == 1 && rows == 1;
    let is_tiny =
        result.shape.len() > 2 && columns <= TINY && columns * depth <= TINY && columns * depth * rows <= TINY;
    let is_thin = result.dtype == DType::F64 && (columns <= FEW || rows <= FEW);
    (is_dot || is_tiny || is_thin || depth == 1) && element_count(&result.shape) >= Dim::new(LEAST_WORK) / depth
}

/// Adds the nodes that multiply `[.., rows, depth, columns]` elements and sum them. Gives the last.
pub(crate) fn as_loops(product: &Node, operands: [Node; 2], mut add: impl FnMut(Node) -> NodeId) -> NodeId {
    let rank = product.shape.len();
    let with_depth =
        |depth: Dim| -> Shape { [&product.shape[..rank - 1], &[depth], &product.shape[rank - 1..]].concat().into() };
    let terms = with_depth(operands[0].shape[rank - 1]);
    let mut node = |op, inputs: &[NodeId], shape: &Shape| {
        add(Node { op, inputs: inputs.into(), shape: shape.clone(), ..*product })
    };
    let factors = [0, 1].map(|side| {
        let widened = node(Op::Map(ScalarOp::Cast), &product.inputs[side..=side], &operands[side].shape);
        let mut view = View::identity(rank);
        view.steps.insert(if side == 0 { rank } else { rank - 2 }, None);
        node(Op::View(Box::new(view)), &[widened], &terms)
    });
    let terms = node(Op::Map(ScalarOp::Mul), &factors, &terms);
    let sums = node(Op::Reduce(ReduceOp::Sum, rank - 1), &[terms], &with_depth(Dim::ONE));
    node(Op::Reshape, &[sums], &product.shape)
}
