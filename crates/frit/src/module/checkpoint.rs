//! All that a training run needs in order to go on, in one file.

use std::path::Path;

use super::loading::Loading;
use super::{Module, Persist, Visitor};
use crate::files::is_safetensors;
use crate::record::{fault, named, require};
use crate::{ErrorKind, Result, Var, rng_state, set_rng_state};

struct Checkpoint<'a> {
    model: &'a dyn Module,
    optimizer: &'a dyn Module,
    generator: Var,
    step: Var,
}

/// These names are in users' files, so they never change.
impl Module for Checkpoint<'_> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.field("model", self.model);
        visitor.field("optimizer", self.optimizer);
        visitor.field("generator", &self.generator);
        visitor.field("step", &self.step);
    }
}

impl<'a> Checkpoint<'a> {
    fn new(model: &'a dyn Module, optimizer: &'a dyn Module, step: usize) -> Self {
        Self { model, optimizer, generator: Var::new(rng_state()), step: Var::new(step) }
    }
}

/// Saves a model, its optimizer, this thread's generator and the number of steps taken, as one `.safetensors` file.
///
/// The file takes an older one's place only when it is whole, so a crash at any moment leaves a good checkpoint. For
/// several models or optimizers, or further state of your own, give a tuple.
///
/// ```
/// use frit::{optim, prelude::*};
/// use std::path::Path;
///
/// # let folder = tempfile::tempdir()?;
/// # std::env::set_current_dir(&folder)?;
/// let model = Var::param(Tensor::ones([3]));
/// let optimizer = optim::Adam::new(model.parameters(), 0.1);
///
/// let path = Path::new("run.safetensors");
/// let done = if path.exists() { frit::load_checkpoint(path, &model, &optimizer)? } else { 0 };
/// for step in done..5 {
///     optimizer.step(&(&model * Tensor::randn([3])).sum(..).backward()?)?;
///     frit::save_checkpoint(path, &model, &optimizer, step + 1)?;
/// }
/// assert_eq!(frit::load_checkpoint(path, &model, &optimizer)?, 5);
/// # frit::Result::Ok(())
/// ```
#[track_caller]
pub fn save_checkpoint(
    path: impl AsRef<Path>,
    model: &(impl Module + ?Sized),
    optimizer: &(impl Module + ?Sized),
    step: usize,
) -> Result<()> {
    let path = path.as_ref();
    named("save_checkpoint", || {
        // No other format has a place for the version.
        require!(is_safetensors(path), Format, "a checkpoint is a `.safetensors` file, not {}", path.display());
        Checkpoint::new(&model, &optimizer, step).save(path)
    })
}

/// Puts back what [`save_checkpoint`] saved, and gives the number of steps taken.
///
/// It is as strict as [`load_state_dict`](Persist::load_state_dict). After an error nothing has changed.
#[track_caller]
pub fn load_checkpoint(
    path: impl AsRef<Path>,
    model: &(impl Module + ?Sized),
    optimizer: &(impl Module + ?Sized),
) -> Result<usize> {
    let path = path.as_ref();
    named("load_checkpoint", || {
        let (tensors, checkpoint) = (crate::load(path)?, Checkpoint::new(&model, &optimizer, 0));
        // These two are read first, since nothing may fail once the model has changed.
        let read = |name| tensors.contains(name).then(|| tensors.get(name).to_vec::<i64>().ok()).flatten();
        let step = read("generator").and(read("step")).and_then(|step| usize::try_from(*step.first()?).ok());
        let step = step.ok_or_else(|| {
            let cause = "is not a checkpoint: it lacks a valid `step` or `generator`";
            fault(ErrorKind::Format, format_args!("{} {cause}", path.display()))
        })?;
        Loading::new(&checkpoint, tensors)?.strictly(path.display())?;
        set_rng_state(&checkpoint.generator).map(|()| step)
    })
}
