//! The operands of the steps that read quantized weights, as their kernels take them.

use frit_ir::graph::Origin;
use frit_ir::quantized::{Table, Weight};
use frit_ir::{Quantization, Result, diagnostics};

use crate::dense::quantized::{self, Product, Weights};
use crate::dense::{Matrix, Shape, Target};
use crate::loops::Launch;
use crate::operand::Operand;
use crate::pool::Pool;
use frit_ir::error::out_of_range;

/// # Safety
/// In all three, the operands must be those of a step: live, with a result that nothing else touches.
pub unsafe fn matmul(pool: &Pool, weight: Weight, [left, panels, result]: [&Operand; 3], epilogue: Option<&Launch>) {
    let (rows, columns, depth) = (result.sizes[0], result.sizes[1], left.sizes[1]);
    let Weight { format, is_transposed } = weight;
    let product = Product {
        shape: Shape { rows, columns, depth },
        left: Matrix {
            data: left.address,
            dtype: left.dtype,
            row_stride: left.strides[0],
            column_stride: left.strides[1],
        },
        weights: Weights { data: panels.address, format, length: if is_transposed { depth } else { columns } },
        is_transposed,
        out: Target { data: result.at(0), row_stride: columns },
        finished: &|rows, columns| {
            if let Some(launch) = epilogue {
                // SAFETY: the epilogue of a block touches only that block of its outputs.
                unsafe { launch.run_part(&[0..1, rows, columns]) };
            }
        },
    };
    // SAFETY: the caller's promise, and the compiler leaves no empty product.
    unsafe { quantized::matmul(pool, &product, diagnostics::is_exact()) };
}

pub unsafe fn gather(pool: &Pool, table: Table, [panels, index, result]: [&Operand; 3], origin: Origin) -> Result<()> {
    let weights = Weights { data: panels.address, format: table.format, length: result.sizes[1] };
    // SAFETY: the index has an element for each row of the result.
    let choose = |row: usize| match unsafe { index.at::<i64>(row as isize * index.strides[0]).read() } {
        chosen if (-table.rows..table.rows).contains(&chosen) => Ok(chosen.rem_euclid(table.rows) as usize),
        chosen => Err(out_of_range(chosen, 0, table.rows, origin)),
    };
    // SAFETY: the caller's promise, and only rows of the table are chosen.
    unsafe { quantized::gather(pool, weights, result.sizes[0], &choose, result.at(0)) }
}

pub unsafe fn dequantize(pool: &Pool, format: Quantization, panels: &Operand, result: &Operand) -> Result<()> {
    let (matrices, length) = (panels.sizes.iter().rev().skip(2).product(), result.sizes[result.sizes.len() - 1]);
    let rows = result.sizes.iter().product::<usize>() / matrices / length;
    // SAFETY: the caller's promise.
    unsafe {
        quantized::dequantize(pool, Weights { data: panels.address, format, length }, [matrices, rows], result.at(0))
    }
}
