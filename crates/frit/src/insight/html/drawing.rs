//! The graph inside one kernel, from left to right.
//!
//! A box keeps its row to itself as far as its last reader, so no line passes behind another box.

use std::fmt::{self, Formatter};

use super::text;
use crate::insight::Report;
use crate::insight::kernels::{Kernel, Source};
use crate::insight::words::shortened;

/// In pixels. The style sheet sets a font whose characters are no wider.
const CHARACTER: f64 = 6.7;
const PADDING: f64 = 14.0;
const GAP: f64 = 22.0;
const BOX_HEIGHT: usize = 20;
const ROW_HEIGHT: usize = 26;

const LONGEST_LABEL: usize = 60;

#[derive(Default)]
struct Tile {
    class: &'static str,
    label: String,
    caption: String,
    operands: Vec<usize>,
    column: usize,
    row: usize,
}

impl Tile {
    fn width(&self) -> f64 {
        (self.label.chars().count() as f64 * CHARACTER + PADDING).round()
    }
}

pub(super) fn write(report: &Report, kernel: &Kernel, out: &mut Formatter<'_>) -> fmt::Result {
    let mut tiles = tiles(report, kernel);
    let rows = arrange(&mut tiles);
    let mut widths = vec![0.0f64; tiles.iter().map(|tile| tile.column + 1).max().unwrap_or(0)];
    tiles.iter().for_each(|tile| widths[tile.column] = widths[tile.column].max(tile.width()));
    let mut starts = vec![1.0];
    for width in widths {
        starts.push(starts[starts.len() - 1] + if width > 0.0 { width + GAP } else { 0.0 });
    }
    let middle = |tile: &Tile| tile.row * ROW_HEIGHT + ROW_HEIGHT / 2;

    let (width, height) = (starts[starts.len() - 1] - GAP + 1.0, rows * ROW_HEIGHT);
    write!(out, "<div class=graph><svg viewBox=\"0 0 {width} {height}\" style=\"--width:{width}px\"><path d=\"")?;
    for tile in &tiles {
        let (x, y) = (starts[tile.column], middle(tile));
        for operand in tile.operands.iter().map(|&operand| &tiles[operand]) {
            let (from, level, bend) = (starts[operand.column] + operand.width(), middle(operand), x - GAP / 2.0);
            write!(out, "M{from} {level}H{}C{bend} {level} {bend} {y} {x} {y}", x - GAP)?;
        }
    }
    writeln!(out, "\"/>")?;
    for tile in &tiles {
        let (x, y, width) = (starts[tile.column], middle(tile), tile.width());
        write!(out, "<g class={}><title>{}</title>", tile.class, text(&tile.caption))?;
        write!(out, "<rect x={x} y={} width={width} height={BOX_HEIGHT} rx=5 />", y - BOX_HEIGHT / 2)?;
        writeln!(out, "<text x={} y={}>{}</text></g>", x + width / 2.0, y + 4, text(&tile.label))?;
    }
    writeln!(out, "</svg></div>")
}

/// The reads, the operations and the writes, each after its operands.
fn tiles(report: &Report, kernel: &Kernel) -> Vec<Tile> {
    let position = |source: &Source| match *source {
        Source::Read(read) => read,
        Source::Operation(operation) => kernel.reads.len() + operation,
    };
    let tile = |class, label: &str, caption, sources: &[Source]| {
        let operands = sources.iter().map(position).collect();
        Tile { class, label: shortened(label, LONGEST_LABEL), caption, operands, ..Tile::default() }
    };
    let reads = kernel.reads.iter().map(|read| {
        let tensor = &report.tensors[read.tensor];
        match read.writer {
            Some(writer) => {
                tile("passed", &format!("#{writer} {tensor}"), format!("{tensor} from kernel {writer}"), &[])
            }
            None => tile("input", &tensor.to_string(), format!("input {tensor}"), &[]),
        }
    });
    let operations = kernel
        .operations
        .iter()
        .map(|it| tile("operation", &it.name, format!("{}\n{}", it.kind, it.origin), &it.operands));
    let writes = kernel.writes.iter().map(|write| {
        let tensor = &report.tensors[write.tensor];
        let (class, role) = if tensor.is_output { ("output", "result") } else { ("passed", "temporary") };
        tile(class, &tensor.to_string(), format!("{role} {tensor}"), &write.sources)
    });
    let mut tiles: Vec<Tile> = reads.chain(operations).chain(writes).collect();

    for at in kernel.reads.len()..tiles.len() {
        tiles[at].column = 1 + tiles[at].operands.iter().map(|&operand| tiles[operand].column).max().unwrap_or(0);
    }
    // Tensors have long labels, which would spread the columns of operations apart.
    let last = tiles.iter().map(|tile| tile.column).max().unwrap_or(0);
    tiles.iter_mut().rev().take(kernel.writes.len()).for_each(|tile| tile.column = last);
    tiles
}

/// Gives each tile a row, that of an operand where it can, and says how many there are.
fn arrange(tiles: &mut [Tile]) -> usize {
    let mut reaches: Vec<usize> = tiles.iter().map(|tile| tile.column + 1).collect();
    for tile in &*tiles {
        tile.operands.iter().for_each(|&operand| reaches[operand] = reaches[operand].max(tile.column));
    }
    let mut order: Vec<usize> = (0..tiles.len()).collect();
    order.sort_by_key(|&at| tiles[at].column);
    // For each row, the column from which it is free.
    let mut free_from: Vec<usize> = Vec::new();
    for at in order {
        let inherited = tiles[at].operands.iter().map(|&operand| tiles[operand].row);
        let is_free = |&row: &usize| free_from[row] <= tiles[at].column;
        let row = inherited.filter(is_free).min().or((0..free_from.len()).find(is_free)).unwrap_or(free_from.len());
        free_from.resize(free_from.len().max(row + 1), 0);
        (tiles[at].row, free_from[row]) = (row, reaches[at]);
    }
    free_from.len()
}
