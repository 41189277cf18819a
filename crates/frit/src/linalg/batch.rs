//! Records a kernel as a node that runs on each matrix of a batch.

use std::array;
use std::sync::Arc;

use frit_ir::graph::Op;
use frit_ir::host::{Function, Host};
use frit_ir::{DType, Dim, Result, Shape};

use crate::Tensor;
use crate::node::{Content, Input, Type};
use crate::record::{check_float, check_shape, node_of, require};

/// A tensor of floats whose last two axes are a matrix.
pub(super) struct Matrices {
    /// The operation that was given it.
    name: &'static str,
    pub tensor: Tensor,
    pub batch: Shape,
    pub rows: Dim,
    pub columns: Dim,
}

impl Matrices {
    pub fn new(name: &'static str, tensor: Tensor) -> Result<Self> {
        let (shape, dtype) = (tensor.value()?.shape(), tensor.dtype()?);
        check_float(dtype)?;
        require!(shape.len() >= 2, Shape, "takes matrices, but the shape {shape:?} has fewer than two axes");
        let (batch, sizes) = shape.split_at(shape.len() - 2);
        Ok(Self { name, batch: batch.into(), rows: sizes[0], columns: sizes[1], tensor })
    }

    pub fn square(name: &'static str, tensor: Tensor) -> Result<Self> {
        let matrices = Self::new(name, tensor)?;
        let shape = matrices.tensor.value()?.shape();
        require!(matrices.rows == matrices.columns, Shape, "takes square matrices, but the shape is {shape:?}");
        Ok(matrices)
    }

    /// The length of the diagonal.
    pub fn diagonal(&self) -> Dim {
        if self.rows < self.columns { self.rows } else { self.columns }
    }

    /// The results of `kernel` on each matrix, in this tensor's dtype. `shapes` leaves out their batch axes.
    pub fn apply<const N: usize>(&self, kernel: Function, shapes: [&[Dim]; N]) -> Result<[Tensor; N]> {
        let dtype = self.tensor.dtype()?;
        Ok(self.apply_with(kernel, None, shapes)?.map(|result| result.to_dtype(dtype)))
    }

    /// `result`, with `rule` to take this tensor and the result's gradient to this tensor's.
    pub fn derived(&self, result: Tensor, rule: fn(&Tensor, &Tensor) -> Tensor) -> Tensor {
        result.with_gradient([&self.tensor], move |[a], _, gradient| Ok([rule(a, gradient)])).into()
    }

    /// As [`Self::apply`], but the results stay `f64`, and there may be another operand with the same batch axes.
    pub fn apply_with<const N: usize>(
        &self,
        function: Function,
        other: Option<&Tensor>,
        shapes: [&[Dim]; N],
    ) -> Result<[Tensor; N]> {
        let shapes = shapes.map(|shape| Shape::from([&self.batch, shape].concat()));
        shapes.iter().try_for_each(|shape| check_shape(shape))?;
        let further_outputs = shapes[1..].iter().map(|shape| (DType::F64, shape.clone())).collect();
        let host = Host { batch_rank: self.batch.len(), further_outputs, ..Host::new(self.name, Arc::new(function)) };

        let operands = [&self.tensor].into_iter().chain(other);
        let inputs = operands.map(|operand| operand.to_dtype(DType::F64).0.map(Input::Value)).collect::<Result<_>>()?;
        let outputs = shapes.into_iter().map(|shape| Type { dtype: DType::F64, shape }).collect();
        let first = node_of(Some(Op::Host(Box::new(host))), Content::Pending(inputs), outputs)?;
        Ok(array::from_fn(|port| first.sibling(port).into()))
    }
}
