//! Checkpoints that only rank 0 reads and writes, so that hosts need share no files.

use std::path::Path;

use super::collective::Collective;
use super::rank;
use super::replicas::copy_from_first_rank;
use crate::generator::Generator;
use crate::record::fault;
use crate::{Element, Error, ErrorKind, Module, Result, Tensor};

/// Has rank 0 call [`frit::save_checkpoint`](crate::save_checkpoint). The others wait, and fail if it does.
///
/// The file says nothing of ranks, so any number of them can resume from it.
#[track_caller]
pub fn save_checkpoint(
    path: impl AsRef<Path>,
    model: &(impl Module + ?Sized),
    optimizer: &(impl Module + ?Sized),
    step: usize,
) -> Result<()> {
    Collective::call("save_checkpoint", |collective| {
        let save = || crate::save_checkpoint(path, model, optimizer, step);
        on_first_rank(&collective.and(format_args!(" at step {step}\n")), save)
    })
}

/// Readies every rank to train, and gives the number of steps that have been taken.
///
/// Rank 0 [loads](crate::load_checkpoint) the checkpoint at `path`, if there is one. Either way, the others then get
/// its model and its optimizer.
///
/// Each rank's generator goes on from the checkpoint. A rank whose seed was not rank 0's when it called this keeps its
/// own seed, so that ranks which draw their own batches go on drawing different ones.
///
/// ```
/// use frit::{distributed, optim, prelude::*};
///
/// # let folder = tempfile::tempdir()?;
/// # std::env::set_current_dir(&folder)?;
/// let model = Var::param(Tensor::randn([3]));
/// let optimizer = optim::Adam::new(model.parameters(), 0.1);
/// for step in distributed::resume("run.safetensors", &model, &optimizer)?..5 {
///     let loss = model.get().square().mean(..);
///     optimizer.step(&distributed::average(loss.backward()?, &model)?)?;
///     distributed::save_checkpoint("run.safetensors", &model, &optimizer, step + 1)?;
/// }
/// assert_eq!(distributed::resume("run.safetensors", &model, &optimizer)?, 5);
/// # frit::Result::Ok(())
/// ```
#[track_caller]
pub fn resume(
    path: impl AsRef<Path>,
    model: &(impl Module + ?Sized),
    optimizer: &(impl Module + ?Sized),
) -> Result<usize> {
    let (path, before) = (path.as_ref(), Generator::current());
    let load = || {
        let unreachable = |cause| fault(ErrorKind::Io, format_args!("cannot look for {}: {cause}", path.display()));
        path.try_exists().map_err(unreachable)?.then(|| crate::load_checkpoint(path, model, optimizer)).transpose()
    };
    Collective::call("resume", |collective| {
        let step = on_first_rank(&collective, load)?;
        copy_from_first_rank(&collective, &(model, optimizer))?;
        if !of_first_rank(&collective, step.is_some())? {
            return Ok(0);
        }
        let (loaded, own_seed) = (Generator::current(), before.seed.unwrap_or(0));
        let shares_seed = of_first_rank(&collective, own_seed)? == own_seed;
        let seed = of_first_rank(&collective, loaded.seed.unwrap_or(0))?;
        let draws = of_first_rank(&collective, loaded.draws)?;
        Generator { seed: Some(if shares_seed { seed } else { own_seed }), draws }.install();
        Ok(of_first_rank(&collective, step.unwrap_or(0) as u64)? as usize)
    })
}

fn of_first_rank<T: Element>(collective: &Collective, value: T) -> Result<T> {
    collective.broadcast(&Tensor::from_vec(vec![value], ()), 0)?.item()
}

/// Runs `body` on rank 0 alone. If it fails, every rank does.
fn on_first_rank<T: Default>(collective: &Collective, body: impl FnOnce() -> Result<T>) -> Result<T> {
    const KINDS: [ErrorKind; 4] = [ErrorKind::Other, ErrorKind::Io, ErrorKind::Format, ErrorKind::Shape];
    let outcome = if rank() == 0 { body() } else { Ok(T::default()) };
    let error = outcome.as_ref().err();
    let mut message = error.map_or(Vec::new(), |error| format!("on rank 0, {error}").into_bytes());
    let length = of_first_rank(collective, message.len() as u64)? as usize;
    if length == 0 {
        return outcome;
    }
    let kind = KINDS.iter().position(|&kind| Some(kind) == error.map(Error::kind)).unwrap_or(0);
    let kind = KINDS[usize::from(of_first_rank(collective, kind as u8)?)];
    message.resize(length, 0);
    let message = collective.broadcast(&Tensor::from_vec(message, [length]), 0)?.to_vec()?;
    outcome.and(Err(Error::new(kind, String::from_utf8_lossy(&message))))
}
