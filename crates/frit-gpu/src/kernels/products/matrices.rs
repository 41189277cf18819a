//! Products of plain matrices: by the device's library, as a loop nest, or in tiles.

use frit_ir::kernel::AxisSet;
use frit_ir::{DType, PerAxis, Result};

use super::{Ending, FEW, Method, Shape};
use crate::kernels::loops;
use crate::limits::Limits;
use crate::operand::{Operand, coalesced, row_major};
use crate::program::Template;
use crate::recipe::{Command, Launcher, Product};
use crate::signature::Arguments;

/// Under this many multiplications, one fused launch is quicker than the library's and an epilogue's.
const LIBRARY_WORK: i64 = 1 << 19;

#[derive(Hash)]
struct Matrices;

impl Template for Matrices {
    fn text(&self, _: &Limits) -> String {
        let function = |side: &str, [line, term]: [usize; 2]| {
            let at = format!("place_{side}(item) + own * {side}_stride{line} + term * {side}_stride{term}");
            format!("fn {side}(item: Index, own: Index, term: Index) -> Real {{ return load_{side}({at}); }}\n")
        };
        function("left", [0, 1]) + &function("right", [1, 0])
    }
}

pub fn matmul(launcher: &mut Launcher<'_>, [left, right, result]: [&Operand; 3], ending: Ending<'_>) -> Result<()> {
    let rank = result.sizes.len() - 2;
    let (batch, depth) = (&result.sizes[..rank], left.sizes[rank + 1]);
    let shape =
        Shape { items: batch.iter().product(), rows: result.sizes[rank], columns: result.sizes[rank + 1], depth };
    if shape.rows.min(shape.columns) <= FEW {
        return as_loops(launcher, [left, right], batch, ending);
    } else if shape.suits_library(launcher.limits()) {
        return by_library(launcher, [left, right, result], shape, &ending);
    }
    let describe = |arguments: &mut Arguments| {
        for (name, side) in [("left", left), ("right", right)] {
            arguments.read(name, side);
            arguments.walk(name, batch, &side.strides[..rank]);
            arguments.strides(name, &side.strides[rank..]);
        }
    };
    let method = Method::of(shape, [left.strides[rank + 1] == 1, right.strides[rank] == 1], launcher.limits());
    super::launch(launcher, (&Matrices, &describe), shape, method, &ending)
}

impl Shape {
    pub fn suits_library(self, limits: &Limits) -> bool {
        let Self { items, rows, columns, depth } = self;
        // The library counts in 32 bits, and puts the batch on an axis of its grid that is shorter still.
        let fits = (items * rows).max(columns).max(depth) <= i32::MAX.into() && items <= u16::MAX.into();
        let is_large =
            rows.min(columns) > FEW && depth > 1 && (items * rows * columns).saturating_mul(depth) >= LIBRARY_WORK;
        limits.has_product_library && fits && is_large
    }
}

/// A few rows or columns are bound by memory, and a nest reads that in vectors, whichever way it lies.
fn as_loops(launcher: &mut Launcher<'_>, sides: [&Operand; 2], batch: &[i64], ending: Ending<'_>) -> Result<()> {
    let (dtype, Ending { mut nest, product }, rank) = (ending.dtype(), ending, batch.len());
    // The ending's axes are item, row and column. The operands may need each axis of the batch.
    let mut axes: Vec<Option<usize>> = batch.iter().map(|&size| (size > 1).then(|| nest.split(0, size))).collect();
    let depth = nest.add_axis(sides[0].sizes[rank + 1]);
    let kernel = nest.kernel.to_mut();
    kernel.levels.iter_mut().chain(&mut kernel.accesses).for_each(|set| *set = *set - AxisSet::of(0));
    let mut side = |side: &Operand, own: [usize; 2]| {
        axes.splice(rank.., own.map(Some));
        let mut strides: PerAxis<i64> = nest.sizes.iter().map(|_| 0).collect();
        axes.iter().zip(&side.strides).for_each(|(axis, &stride)| axis.iter().for_each(|&axis| strides[axis] = stride));
        side.viewed(&nest.sizes, &strides)
    };
    let (left, right) = (side(sides[0], [1, depth]), side(sides[1], [depth, 2]));
    nest.substitute(|nest, id| (id == product).then(|| nest.dot([&left, &right], depth, dtype)));
    loops::launch(launcher, nest)
}

fn by_library(launcher: &mut Launcher<'_>, operands: [&Operand; 3], shape: Shape, ending: &Ending<'_>) -> Result<()> {
    let [left, right, result] = operands;
    let dtype = if left.dtype == right.dtype { left.dtype } else { DType::F32 };
    let [mut left, right] = [for_library(launcher, left, dtype)?, for_library(launcher, right, dtype)?];
    let mut sizes = [shape.items, shape.rows, shape.columns];
    // A batch that shares its right side is one tall product.
    if right.strides[0] == 0 && left.strides[2] == 1 && left.strides[0] == shape.rows * left.strides[1] {
        sizes = [1, shape.items * shape.rows, shape.columns];
        left = left.viewed(&[1, sizes[1], shape.depth], &left.strides);
    }
    let narrow = ending.cast_target(dtype);
    let target = narrow.as_ref().unwrap_or(result).viewed(&sizes, &row_major(&sizes));
    launcher.recipe.commands.push(Command::Product(Product([left, right, target])));
    ending.afterwards().filter(|_| narrow.is_none()).map_or(Ok(()), |nest| loops::launch(launcher, nest))
}

/// The operand as `[items, rows, columns]` of `dtype`, copied if the library could not read it where it lies.
fn for_library(launcher: &mut Launcher<'_>, operand: &Operand, dtype: DType) -> Result<Operand> {
    let rank = operand.sizes.len() - 2;
    let (sizes, strides) = (&operand.sizes[rank..], &operand.strides[rank..]);
    let batch = coalesced(&operand.sizes[..rank], &operand.strides[..rank]);
    let is_dense = |along: usize| strides[along] == 1 && (sizes[along]..=i32::MAX.into()).contains(&strides[1 - along]);
    if let [(items, step @ 0..)] = batch[..]
        && operand.dtype == dtype
        && (is_dense(0) || is_dense(1))
    {
        return Ok(operand.viewed(&[items, sizes[0], sizes[1]], &[step, strides[0], strides[1]]));
    }
    // A matrix that the whole batch shares is copied once, and one that lies by columns stays so.
    let (items, is_shared) = (operand.sizes[..rank].iter().product(), matches!(batch[..], [(_, 0)]));
    let whole = if is_shared { operand.viewed(sizes, strides) } else { operand.clone() };
    let (mut copy, own) =
        (launcher.scratch(dtype, &whole.sizes), if is_dense(0) { [1, sizes[0]] } else { [sizes[1], 1] });
    copy.strides[whole.sizes.len() - 2..].copy_from_slice(&own);
    loops::copy(launcher, &whole, &copy)?;
    let step = if is_shared { 0 } else { sizes[0] * sizes[1] };
    Ok(Operand { sizes: [items, sizes[0], sizes[1]][..].into(), strides: [step, own[0], own[1]][..].into(), ..copy })
}
