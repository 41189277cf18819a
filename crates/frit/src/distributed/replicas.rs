//! Giving every rank the same model, and each its own rows.

use rustc_hash::FxHashSet;

use super::collective::Collective;
use super::{rank, size};
use crate::job::job;
use crate::module::saved_members;
use crate::record::{record, require};
use crate::{Module, Operand, Result, Tensor, Var};

/// This rank's part of the rows of `x`, which should be the same on every rank. Nothing is sent.
///
/// The parts follow one another in the order of the ranks, and differ by at most one row. With fewer rows than ranks
/// some are empty, but never that of rank 0. Where they differ, use [`average_weighted`](super::average_weighted).
#[track_caller]
pub fn shard(x: impl Operand) -> Tensor {
    record("shard", || {
        let x = job().map(|_| x.tensor())?;
        require!(x.rank()? > 0, Shape, "a scalar has no rows to share out");
        let start = |rank: usize| (x.size(0) * rank + (size() - 1)) / size();
        Ok(x.narrow(0, start(rank()), start(rank() + 1) - start(rank())))
    })
}

/// Gives each `Var` of `module` that is not transient the values that it has on rank 0. After an error none has changed.
#[track_caller]
pub fn broadcast_module(module: &(impl Module + ?Sized)) -> Result<()> {
    Collective::call("broadcast_module", |collective| copy_from_first_rank(&collective, module))
}

pub(super) fn copy_from_first_rank(collective: &Collective, module: &(impl Module + ?Sized)) -> Result<()> {
    let (mut listing, mut seen, mut vars) = (String::new(), FxHashSet::default(), Vec::new());
    for (name, var) in saved_members(module) {
        let var = var?;
        if seen.insert(var.address()) {
            listing += &line(&name, &var.get())?;
            vars.push(var);
        }
    }
    if size() == 1 {
        return Ok(());
    }
    collective.and(listing).meet()?;
    let update = |var: Var| {
        let old = var.get().detach();
        let new = collective.broadcast(&old.storage(), 0)?;
        match old.quantization() {
            Some(format) => Ok((var, Tensor::from_panels(&new, format, old.value()?.shape().clone())?)),
            None => Ok((var, new)),
        }
    };
    Var::set_all(vars.into_iter().map(update).collect::<Result<_>>()?)
}

/// A line of a description, for one of the tensors that the ranks must all have.
pub(super) fn line(name: &str, tensor: &Tensor) -> Result<String> {
    let dtype = tensor.quantization().map_or(tensor.dtype()?.to_string(), |format| format.to_string());
    Ok(format!("\n{name}: {dtype}{:?}", tensor.shape()?))
}
