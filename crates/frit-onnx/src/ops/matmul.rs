//! Products of matrices.

use frit::{DType, Result, Tensor, host_op};

use super::attention::written;
use super::node::{Node, needed};
use super::{ANY, Call, Lowering, Operator, biased, one, op};
use crate::error::require;
use crate::memory;
use crate::value::{shared_dtype, sizes};

pub const OPERATORS: &[Operator] = &[
    op("MatMul", 2..=2, |_| one(written::matmul)),
    op("Gemm", 2..=3, gemm),
    op("GroupedMatMul", 3..=4, grouped),
    op("Einsum", 1..=ANY, |node| {
        let equation = needed("equation", node.text("equation")?)?;
        one(move |call| {
            let operands = (0..call.inputs.len()).map(|position| call.tensor(position)).collect::<Result<Vec<_>>>()?;
            Ok(Tensor::einsum(&equation, operands).to_dtype(shared_dtype(&call.inputs)?))
        })
    }),
    op("Det", 1..=1, |_| one(determinant)),
];

/// Leaves the dtype alone, and records nothing for a factor of 1.
pub fn scaled(tensor: Tensor, factor: f64) -> Result<Tensor> {
    Ok(if factor == 1.0 { tensor } else { (&tensor * factor).to_dtype(tensor.dtype()?) })
}

/// A vector is left as it is.
pub fn transposed_if(matrices: Tensor, is_transposed: bool) -> Tensor {
    if is_transposed && matrices.rank().is_ok_and(|rank| rank > 1) { matrices.transpose(-1, -2) } else { matrices }
}

fn gemm(node: &mut Node<'_>) -> Result<Lowering> {
    let (alpha, beta) = (node.float("alpha", 1.0)?, node.float("beta", 1.0)?);
    let transposes = [node.integer("transA", 0)? != 0, node.integer("transB", 0)? != 0];
    one(move |call| {
        let [left, right] = call.alike()?;
        let [_, _] = right.dims()?;
        let product = transposed_if(left, transposes[0]).matmul(transposed_if(right, transposes[1]));
        let bias = call.optional(2)?.filter(|_| beta != 0.0).map(|bias| scaled(bias, beta)).transpose()?;
        biased(scaled(product, alpha)?, bias)
    })
}

/// Every group's product is taken and the wanted ones kept, since to take only those would need the indices now.
fn grouped(node: &mut Node<'_>) -> Result<Lowering> {
    let is_transposed = node.integer("transB", 0)? != 0;
    one(move |call| {
        let ([input, weights], groups) = (call.alike()?, call.tensor(2)?);
        let ([rows, _], [_, _, _], [_, chosen]) = (input.dims()?, weights.dims()?, groups.dims()?);
        let all = biased(input.matmul(transposed_if(weights, is_transposed)).transpose(0, 1), call.optional(3)?)?;
        Ok(all.gather(1, groups.unsqueeze(-1).expand([rows, chosen, all.size(2)])))
    })
}

fn determinant(call: &Call) -> Result<Tensor> {
    let matrices = call.tensor(0)?;
    let shape = sizes(&matrices)?;
    require!(shape.len() >= 2 && matrices.size(-1) == matrices.size(-2), Shape, "{shape:?} is not of square matrices");
    let size = matrices.size(-1).get()?;
    // The determinant is the product of the pivots.
    let pivots = host_op(
        "Det",
        [matrices.to_dtype(DType::F64)],
        &shape[..shape.len() - 1],
        move |[all]: [&[f64]; 1], pivots: &mut [f64]| {
            let mut copy = memory::zeros((size * size) as u64)?;
            for (matrix, pivots) in all.chunks(size * size).zip(pivots.chunks_mut(size)) {
                copy.copy_from_slice(matrix);
                eliminate(copy.chunks_mut(size).collect(), pivots);
            }
            Ok(())
        },
    );
    Ok(pivots.prod(-1).to_dtype(matrices.dtype()?))
}

/// Gaussian elimination. A pivot is negated if rows were swapped to get it.
fn eliminate(mut rows: Vec<&mut [f64]>, pivots: &mut [f64]) {
    for (column, pivot) in pivots.iter_mut().enumerate().rev() {
        let best = (0..=column).max_by(|&a, &b| rows[a][column].abs().total_cmp(&rows[b][column].abs())).unwrap_or(0);
        let chosen = rows.swap_remove(best);
        *pivot = if best == column { chosen[column] } else { -chosen[column] };
        for row in rows.iter_mut().filter(|_| chosen[column] != 0.0) {
            let factor = row[column] / chosen[column];
            row.iter_mut().zip(&*chosen).for_each(|(element, other)| *element -= factor * other);
        }
    }
}
