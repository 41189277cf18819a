//! The steps that read quantized weights. Activations are never rounded here.

use frit_ir::quantized::{PANEL_ROWS, Table, Weight};
use frit_ir::{DType, Quantization, Result};

use super::for_each_thread;
use super::indexing::{self, CHECKED};
use super::products::{self, Ending, FEW, Method, Shape};
use super::team::Team;
use crate::language::emit;
use crate::limits::Limits;
use crate::operand::{Operand, power_of_two};
use crate::program::Template;
use crate::recipe::{Launcher, THREADS};
use crate::signature::Arguments;

/// The weights in each term of a product with few rows.
const RUN: i64 = 32;

#[derive(Hash)]
enum Purpose {
    Factors {
        is_transposed: bool,
    },
    /// With the elements in each load of the left side.
    Runs(usize),
    /// With the function that each thread calls.
    Elements(&'static str),
}

#[derive(Hash)]
struct Panels(Quantization, Purpose);

impl Template for Panels {
    fn text(&self, _: &Limits) -> String {
        let (Self(format, purpose), mut text) = (self, String::new());
        emit!(text, "const PARTS = {};", format.block_length() as i64 / RUN);
        emit!(text, "const BLOCK_WORDS = {};", format.block_bytes() * PANEL_ROWS / 4);
        emit!(text, "fn weight_in_block(block: Index, lane: Index, part: Index, within: Index) -> f32 {{");
        emit!(text, "    return weight_{format}(block, lane, part, within);\n}}");
        match *purpose {
            Purpose::Factors { is_transposed } => emit!(text, "const IS_TRANSPOSED = {is_transposed};"),
            Purpose::Runs(lanes) => {
                emit!(text, "const LANES = {lanes};");
                emit!(text, "fn term_at(item: Index, row: Index, column: Index, term: Index) -> f32 {{");
                emit!(text, "    return dot_of_run(row, column, term);\n}}");
            }
            Purpose::Elements(function) => text += &(for_each_thread(function) + CHECKED),
        }
        text + include_str!("quantized.wgsl")
    }
}

/// Panels are row-major, and each is a whole number of words.
fn describe(arguments: &mut Arguments, panels: &Operand) {
    let words = Operand { dtype: DType::U32, offset: panels.offset / 4, ..panels.viewed(&[panels.count() / 4], &[1]) };
    arguments.read("panels", &words);
    arguments.number("panel_words", panels.sizes[panels.sizes.len() - 1] / 4);
}

pub fn matmul(launcher: &mut Launcher<'_>, weight: Weight, operands: [&Operand; 3], ending: Ending<'_>) -> Result<()> {
    let ([left, panels, result], Weight { format, is_transposed }) = (operands, weight);
    let mut shape = Shape { items: 1, rows: result.sizes[0], columns: result.sizes[1], depth: left.sizes[1] };
    let Shape { rows, columns, depth, .. } = shape;
    if shape.suits_library(launcher.limits()) {
        let matrix = launcher.scratch(DType::F32, &if is_transposed { [columns, depth] } else { [depth, columns] });
        dequantize(launcher, format, panels, &matrix)?;
        let right = if is_transposed { matrix.viewed(&[depth, columns], &[1, depth]) } else { matrix };
        return products::matmul(launcher, [left, &right, result], ending);
    }
    let (mut purpose, mut lanes) = (Purpose::Factors { is_transposed }, 1);
    let mut method = Method::of(shape, [left, panels], [left.strides[1] == 1, false], launcher.limits());
    if is_transposed && rows <= FEW {
        // Neighbouring threads take the rows of a panel, whose words are neighbours.
        let size = power_of_two(depth / RUN / 2).min(THREADS / PANEL_ROWS);
        lanes = if left.has_vectors(1, 4) { 4 } else { 1 };
        (purpose, shape.depth) = (Purpose::Runs(lanes), depth / RUN);
        method = Method::Dots(Team { size, spacing: if size == 1 { 1 } else { THREADS / size } });
    }
    let describe = |arguments: &mut Arguments| {
        describe(arguments, panels);
        arguments.vectors("left", left, lanes, false);
        arguments.strides("left", &left.strides);
    };
    products::launch(launcher, (&Panels(format, purpose), &describe), shape, method, &ending)
}

pub fn dequantize(launcher: &mut Launcher<'_>, format: Quantization, panels: &Operand, result: &Operand) -> Result<()> {
    let (batch, matrix) = panels.sizes.split_at(panels.sizes.len() - 2);
    let length = result.sizes[result.sizes.len() - 1];
    launcher.spread(&Panels(format, Purpose::Elements("dequantize_at")), result.count(), |arguments| {
        describe(arguments, panels);
        arguments.write("result", result);
        arguments.number("length", length);
        arguments.number("rows", result.count() / batch.iter().product::<i64>() / length);
        arguments.number("padded_rows", matrix[0] * PANEL_ROWS as i64);
    })
}

pub fn gather(launcher: &mut Launcher<'_>, table: Table, [panels, index, result]: [&Operand; 3]) -> Result<()> {
    let step = launcher.step;
    launcher.spread(&Panels(table.format, Purpose::Elements("gather_at")), result.count(), |arguments| {
        describe(arguments, panels);
        indexing::describe_check(arguments, index, table.rows, step);
        arguments.strides("index", &index.strides);
        arguments.write("result", result);
        arguments.number("length", result.sizes[1]);
    })
}
