//! Taking a model's weights from a checkpoint, whose every tensor must be what the configuration says.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use frit::prelude::*;
use frit::{Error, Result, Tensors};

use crate::files::{Json, error_in};

/// Layers are built before the checkpoint can contradict their number, so that needs a bound of its own.
pub const MOST_LAYERS: usize = 1000;

/// Checks a number of layers that `key` calls for.
pub fn layer_count(json: &Json, key: &str, count: usize) -> Result<usize> {
    match count {
        ..=MOST_LAYERS => Ok(count),
        _ => Err(json.error(format!("`{key}` calls for {count} layers, but the limit is {MOST_LAYERS}"))),
    }
}

/// The tensors of a file that have not been taken yet.
pub struct Checkpoint<'a> {
    path: &'a Path,
    /// What errors call the configuration.
    settings: &'static str,
    tensors: BTreeMap<String, Tensor>,
}

impl<'a> Checkpoint<'a> {
    pub fn new(path: &'a Path, settings: &'static str, tensors: Tensors) -> Self {
        Self { path, settings, tensors: tensors.into_iter().collect() }
    }

    /// The weights beside a `config.json`. `rename` gives the model's name for a tensor in the file, or `None` if the
    /// model has no use for it.
    pub fn open(path: &'a Path, rename: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let tensors = frit::load(path)?.into_iter().filter_map(|(name, tensor)| Some((rename(&name)?, tensor)));
        Ok(Self { path, settings: "config.json", tensors: tensors.collect() })
    }

    pub fn contains(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    pub fn take(&mut self, name: &str, expected: &[usize]) -> Result<Tensor> {
        let (tensor, settings) = (self.tensors.remove(name), self.settings);
        let tensor = tensor.ok_or_else(|| self.error(name, format!("is missing, though {settings} calls for it")))?;
        match tensor.shape()? {
            shape if shape == expected => Ok(tensor),
            shape => Err(self.error(name, format!("has the shape {shape:?}, but {settings} calls for {expected:?}"))),
        }
    }

    /// A tensor that is left over means that the file holds some other model.
    pub fn finish(self) -> Result<()> {
        let refuse = |name: &String| Err(self.error(name, format!("is no part of the model in {}", self.settings)));
        self.tensors.keys().next().map_or(Ok(()), refuse)
    }

    pub fn error(&self, name: &str, problem: impl Display) -> Error {
        error_in(self.path, format!("`{}` {problem}", name.escape_debug()))
    }
}

/// Builds a module and gives it the weights at `path`, as `f32`. It is left frozen and in evaluation mode.
///
/// `rename` is as for [`Checkpoint::open`].
pub fn load<M: Module>(path: &Path, build: impl FnOnce() -> M, rename: impl Fn(&str) -> Option<String>) -> Result<M> {
    // The initial values are never computed, so they should not move the caller's generator either.
    let generator = frit::rng_state();
    let module = build();
    frit::set_rng_state(&generator)?;
    module.set_trainable(false);
    module.set_training(false);

    let (mut checkpoint, mut tensors) = (Checkpoint::open(path, rename)?, Vec::new());
    for (name, wanted) in module.state_dict() {
        let shape = wanted.shape().map_err(|_| checkpoint.error(&name, "has an impossible size in config.json"))?;
        let tensor = checkpoint.take(&name, &shape)?;
        let dtype = tensor.dtype()?;
        if wanted.dtype()?.is_float() && !dtype.is_float() {
            return Err(checkpoint.error(&name, format!("is {dtype}, but weights must be floats")));
        }
        tensors.push((name, tensor));
    }
    checkpoint.finish()?;
    module.load_state_dict(tensors).map(|()| module)
}
