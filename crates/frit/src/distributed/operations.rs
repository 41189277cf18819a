//! The collectives on tensors.

use frit_ir::{Dim, Shape};

use super::collective::Collective;
use super::size;
use crate::ops::elementwise::widened;
use crate::ops::view::joined;
use crate::record::{check_float, require};
use crate::{Operand, Result, Tensor};

#[track_caller]
fn on_tensor(name: &'static str, x: impl Operand, body: impl FnOnce(Collective, &Tensor) -> Result<Tensor>) -> Tensor {
    let with_tensor = |collective: Collective| {
        let x = x.tensor();
        body(collective.on(&x)?, &x)
    };
    Collective::call(name, with_tensor).into()
}

fn ranks() -> Dim {
    Dim::new(size() as i64)
}

/// The sum of every rank's `x`, in its dtype. Each rank gets the same bits.
///
/// Halves are added as `f32`, integers wrap, and a `bool` is true if it is on any rank. The gradient, as that of every
/// collective, is that of the sum of all the ranks' losses.
///
/// ```
/// use frit::{distributed, prelude::*};
///
/// let count = distributed::all_reduce(tensor![1]);
/// assert_eq!(count.item::<i64>()?, distributed::size() as i64);
/// # frit::Result::Ok(())
/// ```
#[track_caller]
pub fn all_reduce(x: impl Operand) -> Tensor {
    on_tensor("all_reduce", x, |collective, x| collective.sum(x))
}

/// The mean of every rank's `x`, which holds floats.
#[track_caller]
pub fn all_reduce_mean(x: impl Operand) -> Tensor {
    on_tensor("all_reduce_mean", x, |collective, x| {
        let dtype = x.dtype()?;
        check_float(dtype)?;
        Ok((collective.sum(&x.to_dtype(widened(dtype)))? / size()).to_dtype(dtype))
    })
}

/// The greatest of every rank's `x`, element by element. NaN wins. For a moment each rank holds all of them.
#[track_caller]
pub fn all_reduce_max(x: impl Operand) -> Tensor {
    on_tensor("all_reduce_max", x, |collective, x| Ok(stacked(&collective, x)?.max(0)))
}

/// As [`all_reduce_max`], for the least.
#[track_caller]
pub fn all_reduce_min(x: impl Operand) -> Tensor {
    on_tensor("all_reduce_min", x, |collective, x| Ok(stacked(&collective, x)?.min(0)))
}

/// MPI's own maximum may lose a NaN, or give it to only some of the ranks.
fn stacked(collective: &Collective, x: &Tensor) -> Result<Tensor> {
    collective.gather(x, joined(&[&[ranks()], x.value()?.shape()]))
}

/// The `x` of the rank `root`. The others give any tensor of the same shape and dtype.
#[track_caller]
pub fn broadcast(x: impl Operand, root: usize) -> Tensor {
    let send = |collective: Collective| {
        let x = x.tensor();
        require!(root < size(), Index, "there is no rank {root}: the number of ranks is {}", size());
        collective.and(format_args!(" from rank {root}")).on(&x)?.broadcast(&x, root)
    };
    Collective::call("broadcast", send).into()
}

/// Every rank's `x`, joined along the first axis in the order of the ranks. Scalars become a vector.
///
/// ```
/// use frit::distributed::{all_gather, rank, size};
///
/// assert_eq!(all_gather(rank()).to_vec::<i64>()?, Vec::from_iter(0..size() as i64));
/// # frit::Result::Ok(())
/// ```
#[track_caller]
pub fn all_gather(x: impl Operand) -> Tensor {
    on_tensor("all_gather", x, |collective, x| {
        let (&rows, rest) = x.value()?.shape().split_first().unwrap_or((&Dim::ONE, &[]));
        collective.gather(x, joined(&[&[rows * ranks()], rest]))
    })
}

/// This rank's part of what [`all_reduce`] would give. The number of ranks must divide the first axis.
#[track_caller]
pub fn reduce_scatter(x: impl Operand) -> Tensor {
    on_tensor("reduce_scatter", x, |collective, x| {
        let (mut shape, ranks): (Shape, _) = (x.value()?.shape().clone(), ranks());
        let divides = shape.first().is_some_and(|&rows| rows % ranks == 0);
        require!(divides, Shape, "needs a first axis that is a multiple of {ranks}, but the shape is {shape:?}");
        shape[0] = shape[0] / ranks;
        collective.sum_and_scatter(x, shape)
    })
}

/// Waits until every rank has called it.
#[track_caller]
pub fn barrier() -> Result<()> {
    Collective::call("barrier", |collective| collective.meet())
}
