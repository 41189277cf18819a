//! Products by the device's library.

use frit_ir::kernel::Operation;
use frit_ir::{DType, Number, Result, ScalarOp};

use super::{Ending, FEW, Shape};
use crate::kernels::loops::{self, Nest};
use crate::limits::Limits;
use crate::operand::{Operand, coalesced, row_major};
use crate::recipe::{Command, Launcher};

/// Under this many multiplications, one fused launch is quicker than the library's and an epilogue's.
const LIBRARY_WORK: i64 = 1 << 19;

/// How many `bf16` hold the digits of an `f32`.
const PARTS: i64 = 3;

impl Shape {
    pub fn suits_library(self, limits: &Limits) -> bool {
        let Self { items, rows, columns, depth } = self;
        // The library counts in 32 bits, and puts the batch on an axis of its grid that is shorter still.
        let fits = (PARTS * items * rows).max(columns).max(depth) <= i32::MAX.into() && items <= u16::MAX.into();
        let is_large =
            rows.min(columns) > FEW && depth > 1 && (items * rows * columns).saturating_mul(depth) >= LIBRARY_WORK;
        limits.has_product_library && fits && is_large
    }
}

pub fn matmul(launcher: &mut Launcher<'_>, operands: [&Operand; 3], shape: Shape, ending: &Ending<'_>) -> Result<()> {
    let [left, right, result] = operands;
    let rank = right.sizes.len() - 2;
    let is_shared = right.strides[..rank].iter().all(|&stride| stride == 0);
    if (left.dtype, right.dtype) == (DType::F32, DType::BF16) && is_shared {
        return in_parts(launcher, [left, right], shape, ending);
    }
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
    launcher.recipe.commands.push(Command::Product(Box::new([left, right, target])));
    ending.afterwards().filter(|_| narrow.is_none()).map_or(Ok(()), |nest| loops::launch(launcher, nest))
}

/// `f32` times a `bf16` weight. The left side is cut into parts that sum to it, so that tensor cores take the weight as
/// it lies and nothing is rounded away.
fn in_parts(
    launcher: &mut Launcher<'_>,
    [left, right]: [&Operand; 2],
    shape: Shape,
    ending: &Ending<'_>,
) -> Result<()> {
    let Shape { items, rows, columns, depth } = shape;
    let map = |nest: &mut Nest<'_>, op, operands: &[_]| nest.add(Operation::Map(op), operands, DType::F32);
    let constant = |nest: &mut Nest<'_>, value| {
        nest.add(Operation::Constant(Number::Float(value).to_bits(DType::F32)), &[], DType::F32)
    };
    let part = |whole: &Operand, number: i64, sizes: &[i64]| Operand {
        offset: number * whole.count() / PARTS,
        ..whole.viewed(sizes, &row_major(sizes))
    };
    let (parts, mut nest) = (launcher.scratch(DType::BF16, &[1, PARTS * items * rows, depth]), Nest::over(&left.sizes));
    let mut rest = nest.load(left);
    for number in 0..PARTS {
        // The first part is taken a little short, since the largest numbers would round to infinity.
        let share = constant(&mut nest, if number == 0 { 255.0 / 256.0 } else { 1.0 });
        let wanted = map(&mut nest, ScalarOp::Mul, &[rest, share]);
        let narrow = nest.add(Operation::Map(ScalarOp::Cast), &[wanted], DType::BF16);
        nest.store(&part(&parts, number, &left.sizes), narrow);
        let taken = map(&mut nest, ScalarOp::Cast, &[narrow]);
        rest = map(&mut nest, ScalarOp::Sub, &[rest, taken]);
    }
    loops::launch(launcher, nest)?;

    let rank = right.sizes.len() - 2;
    let right = for_library(launcher, &right.viewed(&right.sizes[rank..], &right.strides[rank..]), DType::BF16)?;
    let products = launcher.scratch(DType::F32, &[1, PARTS * items * rows, columns]);
    launcher.recipe.commands.push(Command::Product(Box::new([parts, right, products.clone()])));

    let mut nest = ending.nest.clone();
    nest.substitute(|nest, id| {
        (id == ending.product).then(|| {
            let [high, middle, low] = [0, 1, 2].map(|it| nest.load(&part(&products, it, &[items, rows, columns])));
            let (rest, infinity) = (map(nest, ScalarOp::Add, &[middle, low]), constant(nest, f64::INFINITY));
            let (sum, size) = (map(nest, ScalarOp::Add, &[high, rest]), map(nest, ScalarOp::Abs, &[high]));
            // Beside an infinity, the other parts would make NaN.
            let is_finite = nest.add(Operation::Map(ScalarOp::Lt), &[size, infinity], DType::Bool);
            map(nest, ScalarOp::Select, &[is_finite, sum, high])
        })
    });
    loops::launch(launcher, nest)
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
