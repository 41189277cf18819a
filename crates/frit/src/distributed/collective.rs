//! A collective as a node of the graph, and its gradient, which is another.

use std::sync::Arc;

use frit_ir::graph::{Op, Origin};
use frit_ir::host::{Closure, Host};
use frit_ir::{DType, Shape};
use frit_mpi::{Job, Request, Transfer};

use super::rank;
use crate::host_call::refuse_in_host_op;
use crate::job::{job, note_failure};
use crate::ops::elementwise::widened;
use crate::record::{in_name_of, named, node, origin};
use crate::{Result, Tensor, no_grad};

/// What the ranks do together. With only one, each method gives its tensor back.
#[derive(Clone)]
pub(super) struct Collective {
    name: &'static str,
    origin: Origin,
    /// What the ranks must agree on. The shape of each tensor is added when it is sent.
    description: Arc<str>,
    job: Option<&'static dyn Job>,
}

impl Collective {
    /// Runs `body` as the operation `name`, which other ranks may be waiting for.
    #[track_caller]
    pub fn call<T>(name: &'static str, body: impl FnOnce(Self) -> Result<T>) -> Result<T> {
        named(name, || {
            refuse_in_host_op("call a collective")?;
            body(Self { name, origin: origin(), description: name.into(), job: job()? }).inspect_err(note_failure)
        })
    }

    /// With more for the ranks to agree on.
    pub fn and(&self, more: impl std::fmt::Display) -> Self {
        Self { description: format!("{}{more}", self.description).into(), ..*self }
    }

    pub fn on(&self, x: &Tensor) -> Result<Self> {
        Ok(self.and(format_args!(" of {}", x.dtype()?)))
    }

    /// Waits for every rank.
    pub fn meet(&self) -> Result<()> {
        self.job.map_or(Ok(()), |job| self.record(job, Transfer::Nothing, None, Shape::new()).map(drop))
    }

    pub fn sum(&self, x: &Tensor) -> Result<Tensor> {
        self.summing(Transfer::Sum, x, x.value()?.shape().clone())
    }

    pub fn broadcast(&self, x: &Tensor, root: usize) -> Result<Tensor> {
        self.exchange(Transfer::Broadcast(root), x, x.value()?.shape().clone())
    }

    /// The elements of each rank in turn, in this shape.
    pub fn gather(&self, x: &Tensor, shape: Shape) -> Result<Tensor> {
        self.exchange(Transfer::Gather, x, shape)
    }

    /// This rank's part of the elements of the sum, in this shape.
    pub fn sum_and_scatter(&self, x: &Tensor, shape: Shape) -> Result<Tensor> {
        self.summing(Transfer::SumAndScatter, x, shape)
    }

    fn summing(&self, transfer: fn(DType) -> Transfer, x: &Tensor, shape: Shape) -> Result<Tensor> {
        let dtype = x.dtype()?;
        let wide = if dtype.is_float() { widened(dtype) } else { DType::I64 };
        Ok(self.exchange(transfer(wide), &x.to_dtype(wide), shape)?.to_dtype(dtype))
    }

    fn exchange(&self, transfer: Transfer, x: &Tensor, shape: Shape) -> Result<Tensor> {
        let Some(job) = self.job else { return x.reshaped(shape) };
        let forward = self.clone();
        let result = no_grad(|| self.record(job, transfer, Some(x), shape))?;
        result.with_gradient([x], move |[x], _, gradient| Ok([forward.pull_back(transfer, x, gradient)?]))
    }

    /// The gradient of the sum of all the ranks' losses.
    fn pull_back(&self, transfer: Transfer, x: &Tensor, gradient: &Tensor) -> Result<Tensor> {
        // So that it is never paired with the forward collective of a rank that has no gradient here.
        let this = Self { description: format!("the gradient of {}", self.description).into(), ..*self };
        let shape = x.value()?.shape().clone();
        in_name_of(Some((self.name, self.origin)), || match transfer {
            Transfer::Nothing => unreachable!("a meeting has no input"),
            Transfer::Sum(_) => this.sum(gradient),
            // Every rank's result depends on the sum, so that a higher derivative has the same collectives on all.
            Transfer::Broadcast(root) => Ok(Tensor::full((), rank() == root).select(this.sum(gradient)?, 0)),
            Transfer::Gather => this.sum_and_scatter(gradient, shape),
            Transfer::SumAndScatter(_) => this.gather(gradient, shape),
        })
    }

    fn record(&self, job: &'static dyn Job, transfer: Transfer, x: Option<&Tensor>, shape: Shape) -> Result<Tensor> {
        let input = x.map(Tensor::value).transpose()?;
        let (description, own_axes) = (self.description.clone(), input.map_or(0, |input| input.rank()));
        let closure: Closure = Arc::new(move |operands, results| {
            let output = &mut *results[0].bytes;
            let [operand] = operands else {
                return job.exchange(Request { description: &description, transfer, items: 0, input: &[], output });
            };
            // Under `vmap` the operand has more axes in front.
            let items = operand.shape[..operand.shape.len() - own_axes].iter().product();
            let description = &format!("{description}{:?}", operand.shape);
            job.exchange(Request { description, transfer, items, input: operand.bytes, output })
        });
        let host = Host { is_effect: true, ..Host::new(self.name, closure) };
        node(Op::Host(Box::new(host)), input, input.map_or(DType::Bool, |input| input.dtype()), shape)
    }
}
