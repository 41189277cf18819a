//! A quantized tensor is a node that dequantizes its panels, and that stays pending for good: whatever would store it
//! stores those.

use frit_ir::graph::Op;
use frit_ir::quantized::PANEL_ROWS;
use frit_ir::{Dim, Quantization, Shape};

use super::{Content, Value};

/// The shape of the bytes behind a quantized tensor: its batch axes, a count of panels, and the bytes in each.
pub(crate) fn panel_shape(format: Quantization, shape: &[Dim]) -> Shape {
    let bytes = shape[shape.len() - 1] / format.block_length() as i64 * (format.block_bytes() * PANEL_ROWS) as i64;
    shape[..shape.len().saturating_sub(2)].iter().copied().chain([panel_count(shape), bytes]).collect()
}

/// Of each matrix. A vector is one row.
pub(crate) fn row_count(shape: &[Dim]) -> Dim {
    shape.len().checked_sub(2).map_or(Dim::ONE, |axis| shape[axis])
}

pub(crate) fn panel_count(shape: &[Dim]) -> Dim {
    (row_count(shape) + (PANEL_ROWS as i64 - 1)) / PANEL_ROWS as i64
}

impl Value {
    #[inline]
    pub(crate) fn quantization(&self) -> Option<Quantization> {
        if let Some(Op::Dequantize(format)) = self.node.op { Some(format) } else { None }
    }

    /// What is stored when this is evaluated: its panels if it is quantized, and otherwise itself.
    pub(crate) fn storage(&self) -> Self {
        if self.quantization().is_none() {
            return self.clone();
        }
        let Content::Pending(inputs) = &*self.node.content() else { unreachable!("it is never stored") };
        inputs[0].value().expect("panels are not a number").clone()
    }
}
