//! Lets products and row lookups read a quantized matrix where it lies. For any other reader it is dequantized.

use frit_ir::graph::{Node, NodeId, Op};
use frit_ir::quantized::{Quantization, Table, Weight};
use frit_ir::{Dim, ScalarOp, Shape, View};
use smallvec::smallvec;

use super::Rewriter;

impl Rewriter {
    /// What stands for `node`, if it is one that can.
    pub(super) fn reading_quantized(&mut self, node: &Node) -> Option<NodeId> {
        match node.op {
            Op::Matmul if !self.is_empty(node.inputs[0]) => self.quantized_matmul(node),
            Op::Gather(0) => self.quantized_gather(node),
            _ => None,
        }
    }

    /// Either side may be a quantized matrix or its transpose.
    fn quantized_matmul(&mut self, node: &Node) -> Option<NodeId> {
        let product = |this: &mut Self, left: NodeId, panels: NodeId, weight: Weight, shape: Shape| {
            let widened = Node { op: Op::Map(ScalarOp::Cast), inputs: smallvec![left], ..node.clone() };
            let inputs = smallvec![this.add(Node { shape: this.nodes[left].shape.clone(), ..widened }), panels];
            this.intern(Node { op: Op::QuantizedMatmul(weight), inputs, shape, ..*node })
        };
        if let Some((panels, weight)) = self.as_weight(node.inputs[1]) {
            return Some(product(self, node.inputs[0], panels, weight, node.shape.clone()));
        }
        let (panels, weight) = self.as_weight(node.inputs[0])?;
        let (left, weight) =
            (self.transposed(node.inputs[1]), Weight { is_transposed: !weight.is_transposed, ..weight });
        let turned = product(self, left, panels, weight, node.shape.iter().rev().copied().collect());
        Some(self.transposed(turned))
    }

    /// It must take whole rows.
    fn quantized_gather(&mut self, node: &Node) -> Option<NodeId> {
        let (panels, format) = self.as_matrix(node.inputs[0])?;
        let (table, index) = (&self.nodes[node.inputs[0]].shape, &self.nodes[node.inputs[1]]);
        if !matches!(&index.op, Op::View(view) if view.steps[1].is_none()) || node.shape[1] != table[1] {
            return None;
        }
        let op = Op::QuantizedGather(Table { format, rows: table[0].get() });
        let first_column = Op::View(Box::new(View::of_axes(2, [Some(0)])));
        let index =
            Node { op: first_column, inputs: smallvec![node.inputs[1]], shape: smallvec![node.shape[0]], ..*index };
        let inputs = smallvec![panels, self.add(index)];
        Some(self.intern(Node { op, inputs, ..node.clone() }))
    }

    fn as_matrix(&self, id: NodeId) -> Option<(NodeId, Quantization)> {
        match &self.nodes[id] {
            Node { op: Op::Dequantize(format), inputs, shape, .. } if shape.len() == 2 => {
                (self.nodes[inputs[0]].shape.len() == 2).then_some((inputs[0], *format))
            }
            _ => None,
        }
    }

    fn as_weight(&self, id: NodeId) -> Option<(NodeId, Weight)> {
        let node = &self.nodes[id];
        let is_transposed = matches!(&node.op, Op::View(view) if self.is_transpose(view, node));
        let (panels, format) = self.as_matrix(if is_transposed { node.inputs[0] } else { id })?;
        Some((panels, Weight { format, is_transposed }))
    }

    fn is_transpose(&self, view: &View, node: &Node) -> bool {
        let source = &self.nodes[node.inputs[0]];
        let moves_along = |axis: usize, other| view.steps[axis] == Some((other, Dim::ONE)) || node.shape[axis] == 1;
        // The kind of node comes first, since comparing sizes leaves guards.
        matches!(source.op, Op::Dequantize(_))
            && (source.shape.len(), node.shape.len()) == (2, 2)
            && node.shape.iter().eq(source.shape.iter().rev())
            && moves_along(0, 1)
            && moves_along(1, 0)
    }

    fn transposed(&mut self, id: NodeId) -> NodeId {
        let node = &self.nodes[id];
        let (op, shape) = (Op::View(Box::new(View::of_axes(2, [Some(1), Some(0)]))), node.shape.iter().rev().copied());
        self.add(Node { op, inputs: smallvec![id], shape: shape.collect(), ..*node })
    }
}
