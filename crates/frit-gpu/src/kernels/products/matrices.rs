//! Products of plain matrices: by the device's library, as a loop nest, or in tiles.

use frit_ir::kernel::AxisSet;
use frit_ir::{PerAxis, Result};

use super::{Ending, FEW, Method, Shape, library};
use crate::kernels::loops;
use crate::limits::Limits;
use crate::operand::Operand;
use crate::program::Template;
use crate::recipe::Launcher;
use crate::signature::Arguments;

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
        return library::matmul(launcher, [left, right, result], shape, &ending);
    }
    let describe = |arguments: &mut Arguments| {
        for (name, side) in [("left", left), ("right", right)] {
            arguments.read(name, side);
            arguments.walk(name, batch, &side.strides[..rank]);
            arguments.strides(name, &side.strides[rank..]);
        }
    };
    let along_terms = [left.strides[rank + 1] == 1, right.strides[rank] == 1];
    let method = Method::of(shape, [left, right], along_terms, launcher.limits());
    super::launch(launcher, (&Matrices, &describe), shape, method, &ending)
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
