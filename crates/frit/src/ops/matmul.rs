//! Matrix products.

use frit_ir::dim::element_count;
use frit_ir::graph::Op;
use frit_ir::{DType, Dim, ReduceOp, Result, Shape};

use super::elementwise::widened;
use super::view::{broadcast_with, joined};
use crate::arguments::Argument;
use crate::arguments::sealed::Operand as _;
use crate::record::{node, record, require, values};
use crate::{Operand, Tensor};

/// # Products
impl Tensor {
    /// The matrix product, by NumPy's rules: a vector is a row on the left and a column on the right, and leading axes
    /// are batches that broadcast.
    ///
    /// Products of `f32`, `f16` and `bf16` in any mix use the tuned kernels, which read halves where they lie and sum
    /// in `f32`. `f64` has a tuned kernel of its own. Integers are fused multiplications and sums, and are much slower.
    ///
    /// ```
    /// use frit::prelude::*;
    ///
    /// let weight = tensor![[1.0, 0.0], [1.0, 1.0], [0.0, 2.0]].to_dtype(DType::BF16);
    /// assert_eq!(tensor![3.0, 4.0].matmul(weight.t()).to_vec::<f32>()?, [3.0, 7.0, 8.0]);
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn matmul(&self, other: impl Operand) -> Self {
        record("matmul", || {
            let other = other.tensor();
            let [left, right] = values([self, &other])?.map(|value| value.shape());
            let refusal = format_args!("cannot multiply {left:?} by {right:?}");
            require!(!left.is_empty() && !right.is_empty(), Shape, "{refusal}: a scalar is multiplied with `*`");
            let (depth, other_depth) = (left[left.len() - 1], right[right.len().saturating_sub(2)]);
            require!(depth == other_depth, Shape, "{refusal}: the inner sizes {depth} and {other_depth} differ");

            let (left_batch, rows) = left[..left.len() - 1].split_at(left.len().saturating_sub(2));
            let (right_batch, columns) = (&right[..right.len().saturating_sub(2)], &right[right.len().max(2) - 1..]);
            let mut pairs = left_batch.iter().rev().zip(right_batch.iter().rev());
            let agree = pairs.all(|(left, right)| left == right || *left == 1 || *right == 1);
            require!(agree, Shape, "{refusal}: the batches {left_batch:?} and {right_batch:?} do not broadcast");
            let mut batch = Shape::from_slice(left_batch);
            broadcast_with(&mut batch, right_batch)?;

            let matrices = |tensor: &Self, own: &[Dim], batch: &[Dim], sizes: [Dim; 2]| {
                tensor.reshaped(joined(&[own, &sizes]))?.broadcast_to(&joined(&[batch, &sizes]))
            };
            let right_sizes = [depth, element_count(columns)];
            let product = if right_batch.is_empty() {
                // One tall product packs the right side once, where a batch would pack it for each member.
                let tall = matrices(self, &[], &[], [element_count(&left[..left.len() - 1]), depth])?;
                product(&tall, &matrices(&other, &[], &[], right_sizes)?)
            } else {
                let left = matrices(self, left_batch, &batch, [element_count(rows), depth])?;
                product(&left, &matrices(&other, right_batch, &batch, right_sizes)?)
            };
            product?.reshaped(joined(&[&batch, rows, columns]))
        })
    }

    /// The dot product of two vectors.
    #[track_caller]
    pub fn dot(&self, other: impl Operand) -> Self {
        record("dot", || Ok(self.matmul(self.and_vector(other)?)))
    }

    /// The matrix of each element of this vector times each of another.
    #[track_caller]
    pub fn outer(&self, other: impl Operand) -> Self {
        record("outer", || Ok(self.unsqueeze(-1) * self.and_vector(other)?))
    }

    fn and_vector(&self, other: impl Operand) -> Result<Self> {
        let other = other.tensor();
        let [left, right] = values([self, &other])?.map(|value| value.shape());
        require!(left.len() == 1 && right.len() == 1, Shape, "takes two vectors, not {left:?} and {right:?}");
        Ok(other)
    }
}

/// The product of matrices with equal batch axes.
fn product(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    let dtype = Argument::common_dtype(&[left.argument(), right.argument()])?;
    require!(dtype != DType::Bool, DType, "does not take bool: use `to_dtype` first");
    if dtype.is_integer() {
        // Sums wrap to the same low bits at any width, so they are taken at the one that fits most in a vector.
        let lane = if dtype.size_in_bytes() <= 4 { DType::I32 } else { dtype };
        let [left, right] = [left, right].map(|operand| operand.to_dtype(dtype).to_dtype(lane));
        return Ok((left.unsqueeze(-1) * right.unsqueeze(-3)).reduce(ReduceOp::Sum, &-2)?.to_dtype(dtype));
    }
    let operand = |it: &Tensor| if dtype == DType::F64 { Ok(it.to_dtype(dtype)) } else { it.float_or(dtype) };
    let (left, right) = (operand(left)?, operand(right)?);
    let [left, right] = values([&left, &right])?;
    let shape = joined(&[&left.shape()[..left.rank() - 1], &right.shape()[right.rank() - 1..]]);
    Ok(node(Op::Matmul, [left, right], widened(dtype), shape)?.to_dtype(dtype))
}
