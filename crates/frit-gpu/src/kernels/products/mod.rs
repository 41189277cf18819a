//! Products of matrices, of quantized ones, and convolutions.
//!
//! All are sums over `left(item, row, term) * right(item, column, term)`, and differ in those two functions.

mod convolution;
mod ending;
mod library;
mod matrices;

use frit_ir::kernel::Kernel;
use frit_ir::{DType, Result};

pub use self::convolution::convolution;
pub use self::ending::Ending;
pub use self::matrices::matmul;
use super::team::Team;
use super::{dtype_on_cores, tensor_cores};
use crate::language::emit;
use crate::limits::Limits;
use crate::operand::{Operand, power_of_two, runs};
use crate::program::Template;
use crate::recipe::{Launcher, THREADS};
use crate::signature::Arguments;

/// As in `tile.wgsl`.
pub const TILE: i64 = 64;
const TERMS: i64 = 16;

/// The most rows or columns for which tiles would be mostly empty.
pub const FEW: i64 = 4;

/// The most terms that a thread sums, so that the sum does not drift.
const MOST_TERMS: i64 = 2048;

/// The fewest terms that are worth a slice of their own.
const FEWEST_TERMS: i64 = 128;

#[derive(Clone, Copy)]
pub struct Shape {
    pub items: i64,
    pub rows: i64,
    pub columns: i64,
    pub depth: i64,
}

#[derive(Clone, Copy, Hash)]
pub enum Method {
    /// With whether neighbouring terms of the left side, and of the right, are neighbours in memory, and the dtype of
    /// both if tensor cores multiply them.
    Tiles([bool; 2], Option<DType>),
    Dots(Team),
}

impl Method {
    pub fn of(shape: Shape, sides: [&Operand; 2], along_terms: [bool; 2], limits: &Limits) -> Self {
        let Shape { items, rows, columns, depth } = shape;
        if rows.min(columns) > FEW && items * rows * columns * depth >= 16 * limits.small_work {
            return Self::Tiles(along_terms, dtype_on_cores(&sides, limits));
        }
        let filling = power_of_two(limits.busy_threads / (items * rows * columns));
        Self::Dots(Team::of_neighbours(filling.min(power_of_two(depth / 32)).min(THREADS)))
    }
}

/// A product whose terms may be cut into slices. Its sums go to the ending if it has one, and else to `partial`.
#[derive(Hash)]
struct Sums<'a, F> {
    factors: &'a F,
    method: Method,
    real: DType,
    /// The kernel of an [`Ending`], its number of axes, and its product.
    ending: Option<(&'a Kernel, usize, usize)>,
}

impl<F: Template> Template for Sums<'_, F> {
    fn text(&self, limits: &Limits) -> String {
        let (mut text, real) = (self.factors.text(limits), self.real);
        emit!(text, "alias Real = {real};\nfn deliver(slice: Index, row: Index, column: Index, sum: Real) {{");
        match self.ending {
            None => emit!(text, "    store_partial((slice * rows + row) * columns + column, sum);\n}}"),
            Some((_, 3, _)) => emit!(text, "    finish(slice, row, column, sum);\n}}"),
            Some(_) => {
                emit!(text, "    finish(quotient(column, pixels), slice, row, modulo(column, pixels), sum);\n}}")
            }
        }
        text.extend(self.ending.map(|(kernel, axes, product)| super::loops::ending(kernel, axes, product)));
        match self.method {
            Method::Tiles([left, right], on_cores) => {
                text.extend(on_cores.map(|dtype| tensor_cores(dtype) + include_str!("cores.wgsl")));
                emit!(text, "const LEFT_ALONG_TERMS = {left};\nconst RIGHT_ALONG_TERMS = {right};");
                text + include_str!("tiles.wgsl") + include_str!("../tile.wgsl")
            }
            Method::Dots(team) => {
                emit!(text, "const TEAM = {};", team.size);
                emit!(text, "fn team_sum(sum: Real, thread: Index) -> Real {{ return team_add_{real}(sum, thread); }}");
                text + &team.items("team", limits) + include_str!("dots.wgsl")
            }
        }
    }
}

/// The sums of the slices, as the terms of one more product.
#[derive(Hash)]
struct Partials;

impl Template for Partials {
    fn text(&self, _: &Limits) -> String {
        let body = "load_partials(((term * items + item) * rows + row) * columns + column)";
        format!("fn term_at(item: Index, row: Index, column: Index, term: Index) -> Real {{ return {body}; }}\n")
    }
}

/// `factors` defines `left` and `right`, or for dots just `term_at`, over the arguments that `describe` gives.
pub fn launch(
    launcher: &mut Launcher<'_>,
    (factors, describe): (&impl Template, &dyn Fn(&mut Arguments)),
    shape: Shape,
    method: Method,
    ending: &Ending<'_>,
) -> Result<()> {
    let Shape { items, rows, columns, depth } = shape;
    let (threads, team) = match method {
        Method::Tiles(..) => (items * runs(rows, TILE) * runs(columns, TILE) * THREADS as i64, 1),
        Method::Dots(team) => (items * rows * columns * team.size as i64, team.size as i64),
    };
    let filling = (launcher.limits().busy_threads / threads).min(depth / team / FEWEST_TERMS);
    // Partial sums for the sake of accuracy alone are kept to a small multiple of what fills the device.
    let accurate = runs(depth / team, MOST_TERMS).min(64 * launcher.limits().busy_threads / threads);
    let slice_depth = runs(runs(depth, filling.max(accurate).max(1)), TERMS) * TERMS;
    let (slices, real) = (runs(depth, slice_depth), ending.dtype());
    let partial = (slices > 1).then(|| launcher.scratch(real, &[slices, items, rows, columns]));

    let own = (&*ending.nest.kernel, ending.nest.sizes.len(), ending.product);
    let sums = Sums { factors, method, real, ending: partial.is_none().then_some(own) };
    let numbers = |arguments: &mut Arguments, slices, depth, slice_depth| {
        let names = ["items", "rows", "columns", "depth", "slices", "slice_depth", "pixels"];
        let pixels = ending.nest.sizes[ending.nest.sizes.len() - 1];
        let values = [items, rows, columns, depth, slices, slice_depth, pixels];
        names.into_iter().zip(values).for_each(|(name, value)| arguments.number(name, value));
    };
    launcher.launch(&sums, runs(slices * threads, THREADS as i64), THREADS, |arguments| {
        numbers(arguments, slices, depth, slice_depth);
        describe(arguments);
        match &partial {
            Some(partial) => arguments.write("partial", partial),
            None => ending.nest.describe(arguments, |_| 1),
        }
    })?;
    let Some(partial) = partial else { return Ok(()) };
    let size = power_of_two(slices / 8).min(32);
    let team = if size == 1 { Team::ALONE } else { Team { size, spacing: THREADS / size } };
    let sums = Sums { factors: &Partials, method: Method::Dots(team), real, ending: Some(own) };
    launcher.launch(&sums, runs(items * rows * columns, (THREADS / size) as i64), THREADS, |arguments| {
        numbers(arguments, 1, slices, slices);
        arguments.read("partials", &partial);
        ending.nest.describe(arguments, |_| 1);
    })
}
