//! Which elements are shown, and where each goes on the page.

use std::fmt::{self, Write};
use std::slice;

use frit_ir::graph::Op;
use frit_ir::{Dim, Result, Shape, View};

use super::{PrintOptions, numbers};
use crate::Tensor;
use crate::record::{node, require};

const GAP: &str = "...";

/// Each takes some sixty bytes as text, and a lack of memory for those would abort.
const MOST_SHOWN: usize = 1 << 24;

/// The elements that are shown, as text.
pub(super) struct Grid {
    axes: Vec<Axis>,
    items: Vec<String>,
    item_width: usize,
    line_width: usize,
}

#[derive(Clone, Copy)]
enum Axis {
    Whole(usize),
    /// This many positions at each end.
    Edges(usize),
}

impl Grid {
    pub fn new(tensor: &Tensor, options: PrintOptions) -> Result<Self> {
        let (shape, edge) = (tensor.shape()?, options.edge_items);
        let is_large = shape.iter().product::<usize>() > options.threshold;
        let axis =
            |&size| if is_large && size > edge.saturating_mul(2) { Axis::Edges(edge) } else { Axis::Whole(size) };
        let axes: Vec<Axis> = if shape.contains(&0) { vec![Axis::Whole(0)] } else { shape.iter().map(axis).collect() };
        let count = |axis: &Axis| match *axis {
            Axis::Whole(size) => size,
            Axis::Edges(edge) => 2 * edge,
        };
        let shown: usize = axes.iter().map(count).product();
        require!(
            shown <= MOST_SHOWN,
            OutOfMemory,
            "out of memory: cannot print {shown} elements, but at most {MOST_SHOWN}"
        );
        let is_cut = axes.iter().any(|axis| matches!(axis, Axis::Edges(_)));
        let items = numbers::texts(&if is_cut { edges(tensor, &axes)? } else { tensor.clone() }, options)?;
        let item_width = items.iter().map(String::len).max().unwrap_or(0);
        Ok(Self { axes, items, item_width, line_width: options.line_width })
    }

    /// Writes the part of the tensor that has `depth` axes around it, and takes its elements from `items`.
    fn write_block(&self, out: &mut fmt::Formatter<'_>, depth: usize, items: &mut slice::Iter<String>) -> fmt::Result {
        let (count, gap) = match self.axes.get(depth) {
            None => (1, None),
            Some(&Axis::Whole(size)) => (size, None),
            Some(&Axis::Edges(edge)) => (2 * edge + 1, Some(edge)),
        };
        let (is_row, indent) = (depth + 1 >= self.axes.len(), " ".repeat(depth + 1));
        let mut line = 0;
        out.write_char('[')?;
        for place in 0..count {
            let is_gap = gap == Some(place);
            let width = if is_gap { GAP.len() } else { self.item_width } + ", ".len();
            line += width;
            if place > 0 && is_row && line <= self.line_width {
                out.write_str(", ")?;
            } else if place > 0 {
                let comma = if !is_row && gap == Some(place - 1) { "" } else { "," };
                write!(out, "{comma}\n{indent}")?;
                line = width;
            }
            match (is_gap, is_row) {
                (true, _) => out.write_str(GAP)?,
                (_, true) => items.next().map_or(Ok(()), |item| write!(out, "{item:>0$}", self.item_width))?,
                (_, false) => self.write_block(out, depth + 1, items)?,
            }
        }
        out.write_char(']')
    }
}

impl fmt::Display for Grid {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_block(formatter, 0, &mut self.items.iter())
    }
}

/// The elements that `axes` show. They are one view, so the rest need never be computed.
fn edges(tensor: &Tensor, axes: &[Axis]) -> Result<Tensor> {
    let source = tensor.value()?;
    let (mut view, mut shape) = (View::of_axes(axes.len(), []), Shape::new());
    for (number, (&axis, &size)) in axes.iter().zip(source.shape()).enumerate() {
        let (ends, run) = match axis {
            Axis::Whole(_) => (1, size),
            Axis::Edges(edge) => (2, Dim::new(edge as i64)),
        };
        // Leaving out the axes of size 1 keeps the view within the limit on axes.
        for (count, step) in [(Dim::new(ends), size - run), (run, Dim::ONE)].into_iter().filter(|part| part.0 != 1) {
            view.steps.push(Some((number, step)));
            shape.push(count);
        }
    }
    node(Op::View(Box::new(view)), [source], source.dtype(), shape)
}
