//! Single elements of the nodes that have a kernel of their own.

use super::bounds::Bounds;
use super::evaluate::{Evaluator, Position, element_of, moved, position_of};
use super::reductions::{dot, dot_in, reduce};
use crate::Number::Integer;
use crate::graph::{NodeId, Slide};
use crate::host::Host;
use crate::reference::{Array, call, sorted_order};
use crate::{ReduceOp, Result};

impl Evaluator<'_> {
    pub fn sort(
        &mut self,
        input: NodeId,
        axis: usize,
        descending: bool,
        port: usize,
        position: &[i64],
    ) -> Result<Bounds> {
        let sorted = self.kept((port, moved(position, axis, 0)), |this| {
            let line = this.whole_line(input, position, axis)?;
            let order = sorted_order(&line.iter().map(|it| it.value).collect::<Vec<_>>(), descending);
            let output = |at: usize| if port == 0 { line[at] } else { Bounds::exact(Integer(at as i128)) };
            Ok(if line.iter().any(|it| it.is_open) { vec![] } else { order.into_iter().map(output).collect() })
        })?;
        Ok(sorted.get(position[axis] as usize).copied().unwrap_or(Bounds::OPEN))
    }

    pub fn gather(&mut self, inputs: &[NodeId], axis: usize, position: &[i64]) -> Result<Bounds> {
        let chosen = index(self.at(inputs[1], position)?, self.shape(inputs[0])[axis]);
        chosen.map_or(Ok(Bounds::OPEN), |at| self.at(inputs[0], &moved(position, axis, at)))
    }

    pub fn weighted_gather(&mut self, id: NodeId, axis: usize, position: &[i64]) -> Result<Bounds> {
        let (node, row) = (&self.graph.nodes[id], [position[axis], 0]);
        let (table, mut terms) = (node.inputs[0], Vec::new());
        for chosen in self.whole_line(node.inputs[1], &row, 1)? {
            let Some(at) = index(chosen, self.shape(table)[axis]) else { return Ok(Bounds::OPEN) };
            terms.push(self.at(table, &moved(position, axis, at))?.cast(node.dtype));
        }
        Ok(dot_in(node.dtype, &terms, &self.whole_line(node.inputs[2], &row, 1)?))
    }

    pub fn scatter(&mut self, id: NodeId, axis: usize, accumulate: bool, position: &[i64]) -> Result<Bounds> {
        let (inputs, size) = (&self.graph.nodes[id].inputs, self.shape(id)[axis]);
        let mut terms = vec![self.at(inputs[0], position)?];
        let shape = self.shape(inputs[1]);
        if (0..shape.len()).all(|other| other == axis || position[other] < shape[other]) {
            let indices =
                self.kept((0, moved(position, axis, 0)), |this| this.whole_line(inputs[1], position, axis))?;
            self.spent += indices.len() as u64 / 8;
            for (at, &chosen) in indices.iter().enumerate() {
                match index(chosen, size) {
                    Some(chosen) if chosen != position[axis] => {}
                    Some(_) => terms.push(self.at(inputs[2], &moved(position, axis, at as i64))?),
                    None => return Ok(Bounds::OPEN),
                }
            }
        }
        let is_sum = accumulate && terms.len() > 1;
        Ok(if is_sum { reduce(ReduceOp::Sum, &terms, self.graph.nodes[id].dtype) } else { terms[terms.len() - 1] })
    }

    pub fn correlate(&mut self, slides: &[Slide], inputs: &[NodeId], position: &[i64]) -> Result<Bounds> {
        let (image, filter) = (self.shape(inputs[0]), self.shape(inputs[1]));
        let (mut elements, mut weights) = (Vec::new(), Vec::new());
        for tap in (0..filter[2..].iter().product()).map(|tap| position_of(tap, &filter[2..])) {
            let along = |axis: usize| {
                let (window, length) = (position[3 + axis] as usize, image[3 + axis] as usize);
                slides[axis].source(window, tap[1 + axis] as usize, length).map(|at| at as i64)
            };
            let weight = self.at(inputs[1], &[&position[1..3], &tap].concat())?;
            match (0..slides.len()).map(along).collect::<Option<Position>>() {
                Some(pixel) => elements.push(self.at(inputs[0], &[&position[..2], &tap[..1], &pixel].concat())?),
                None if weight.value.float().is_finite() => continue,
                // A kernel may multiply the zeros of the padding, or skip them.
                None => return Ok(Bounds::OPEN),
            }
            weights.push(weight);
        }
        Ok(dot(&elements, &weights))
    }

    /// Calls the function on the item that holds `position`, unless the call would be seen.
    pub fn host(&mut self, id: NodeId, host: &Host, port: usize, position: &[i64]) -> Result<Bounds> {
        if host.is_effect {
            return Ok(Bounds::OPEN);
        }
        let (node, (batch, within)) = (&self.graph.nodes[id], position.split_at(host.batch_rank));
        let further = host.further_outputs.iter().map(|(dtype, shape)| (*dtype, self.sizes(shape)));
        let types: Vec<_> = [(node.dtype, self.shape(id))].into_iter().chain(further).collect();
        let of_item = |shape: &[i64]| shape[batch.len()..].iter().map(|&size| size as usize).collect::<Vec<_>>();
        let item = self.kept((port, batch.into()), |this| {
            let counts = node.inputs.iter().map(|&input| this.shape(input)).chain(types.iter().map(|it| it.1.clone()));
            if !this.can_afford(counts.map(|shape| shape[batch.len()..].iter().product::<i64>()).sum()) {
                return Ok(Vec::new());
            }
            let mut arrays = Vec::new();
            for &input in &node.inputs {
                let shape = this.shape(input);
                let element =
                    |at| Ok(this.at(input, &[batch, &position_of(at, &shape[batch.len()..])].concat())?.value);
                let elements = (0..shape[batch.len()..].iter().product()).map(element).collect::<Result<_>>()?;
                arrays.push(Array { shape: of_item(&shape), elements });
            }
            let operands: Vec<_> =
                node.inputs.iter().map(|&input| this.graph.nodes[input].dtype).zip(&arrays).collect();
            let types: Vec<_> = types.iter().map(|(dtype, shape)| (*dtype, of_item(shape))).collect();
            // If it fails, the step will say so itself.
            let results = call(host.function(this.arguments.functions), 0, &operands, &types);
            Ok(results.iter().flat_map(|results| &results[port].elements).copied().map(Bounds::exact).collect())
        })?;
        Ok(item.get(element_of(within, &types[port].1[batch.len()..]) as usize).copied().unwrap_or(Bounds::OPEN))
    }
}

/// The position that an index names, unless it is out of range, which the step reports itself.
pub(super) fn index(chosen: Bounds, size: i64) -> Option<i64> {
    let at = chosen.value.integer() as i64;
    (!chosen.is_open && (-size..size).contains(&at)).then(|| at.rem_euclid(size))
}
