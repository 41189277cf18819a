//! Single elements of the nodes that read quantized weights.

use super::bounds::Bounds;
use super::evaluate::{Evaluator, element_of, moved, position_of};
use super::reductions::dot;
use super::whole::index;
use crate::Number::Float;
use crate::Result;
use crate::graph::NodeId;
use crate::quantized::{PANEL_ROWS, Quantization, ROUNDED_GROUP, Table, Weight, decode_panel};

impl Evaluator<'_> {
    pub fn dequantize(&mut self, id: NodeId, format: Quantization, position: &[i64]) -> Result<Bounds> {
        let (panels, shape) = (self.graph.nodes[id].inputs[0], self.shape(id));
        let matrices: i64 = self.shape(panels).iter().rev().skip(2).product();
        let (length, element) = (shape[shape.len() - 1], element_of(position, &shape));
        let rows = shape.iter().product::<i64>() / length / matrices;
        self.weight(panels, format, [element / length / rows, element / length % rows, element % length])
    }

    pub fn quantized_gather(&mut self, inputs: &[NodeId], table: Table, position: &[i64]) -> Result<Bounds> {
        let row = index(self.at(inputs[1], &position[..1])?, table.rows);
        row.map_or(Ok(Bounds::OPEN), |row| self.weight(inputs[0], table.format, [0, row, position[1]]))
    }

    pub fn quantized_matmul(&mut self, inputs: &[NodeId], weight: Weight, position: &[i64]) -> Result<Bounds> {
        let mut row = self.whole_line(inputs[0], position, 1)?;
        let place = |step: i64| if weight.is_transposed { [0, position[1], step] } else { [0, step, position[1]] };
        let column = (0..row.len() as i64).map(|step| self.weight(inputs[1], weight.format, place(step)));
        let column = column.collect::<Result<Vec<_>>>()?;
        if weight.is_transposed {
            row.chunks_mut(ROUNDED_GROUP).for_each(allow_rounding);
        }
        Ok(dot(&row, &column))
    }

    fn weight(&mut self, panels: NodeId, format: Quantization, [matrix, row, column]: [i64; 3]) -> Result<Bounds> {
        let (shape, panel_rows) = (self.shape(panels), PANEL_ROWS as i64);
        let last = shape.len() - 1;
        let start = moved(&position_of(matrix * shape[last - 1] * shape[last], &shape), last - 1, row / panel_rows);
        let weights = self.kept((0, start.clone()), |this| {
            let line = this.whole_line(panels, &start, last)?;
            let bytes: Option<Vec<u8>> =
                line.iter().map(|it| (!it.is_open).then(|| it.value.integer() as u8)).collect();
            let weights = decode_panel(format, &bytes.unwrap_or_default());
            Ok(weights.into_iter().map(|weight| Bounds::exact(Float(weight.into()))).collect())
        })?;
        let at = row % panel_rows * (weights.len() / PANEL_ROWS) as i64 + column;
        Ok(weights.get(at as usize).copied().unwrap_or(Bounds::OPEN))
    }
}

/// Widens each by half a step of 8 bits, and a little for the arithmetic that finds the step.
fn allow_rounding(group: &mut [Bounds]) {
    let is_finite = group.iter().all(|it| !it.is_open && it.value.float().is_finite());
    let greatest = group.iter().map(|it| it.value.float().abs()).fold(0.0, f64::max);
    let error = if greatest < 1e-35 { greatest } else { greatest / 253.9 };
    for bounds in group {
        let value = bounds.value.float();
        *bounds = if is_finite { Bounds::floats(value, value - error, value + error) } else { Bounds::OPEN };
    }
}
