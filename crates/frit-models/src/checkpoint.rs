//! Filling a module from a checkpoint, whose every tensor must be what the configuration says.

use std::collections::BTreeMap;
use std::path::Path;

use frit::Result;
use frit::prelude::*;

use crate::files::{Json, error_in};

/// Layers are built before the checkpoint can contradict their number, so that needs a bound of its own.
const MOST_LAYERS: usize = 1000;

/// Checks a number of layers that `key` calls for.
pub fn layer_count(json: &Json, key: &str, count: usize) -> Result<usize> {
    match count {
        ..=MOST_LAYERS => Ok(count),
        _ => Err(json.error(format!("`{key}` calls for {count} layers, but the limit is {MOST_LAYERS}"))),
    }
}

/// Builds a module and gives it the weights at `path`, as `f32`. It is left frozen and in evaluation mode.
///
/// `rename` gives the module's name for a tensor in the file, or `None` if the module has no use for it.
pub fn load<M: Module>(path: &Path, build: impl FnOnce() -> M, rename: impl Fn(&str) -> Option<String>) -> Result<M> {
    // The initial values are never computed, so they should not move the caller's generator either.
    let generator = frit::rng_state();
    let module = build();
    frit::set_rng_state(&generator)?;
    module.set_trainable(false);
    module.set_training(false);

    let file = frit::load(path)?;
    let tensors: BTreeMap<_, _> = file.iter().filter_map(|(name, tensor)| Some((rename(name)?, tensor))).collect();
    let wanted = module.state_dict();
    let wrong = |name: &str, problem: &str| error_in(path, format!("`{}` {problem}", name.escape_debug()));
    for (name, wanted) in wanted.iter() {
        let tensor = tensors.get(name).ok_or_else(|| wrong(name, "is missing, though config.json calls for it"))?;
        let (shape, dtype) = (tensor.shape()?, tensor.dtype()?);
        let expected = wanted.shape().map_err(|_| wrong(name, "has an impossible size in config.json"))?;
        if shape != expected {
            return Err(wrong(name, &format!("has the shape {shape:?}, but config.json calls for {expected:?}")));
        }
        if wanted.dtype()?.is_float() && !dtype.is_float() {
            return Err(wrong(name, &format!("is {dtype}, but weights must be floats")));
        }
    }
    if let Some(name) = tensors.keys().find(|name| !wanted.contains(name)) {
        return Err(wrong(name, "is no part of the model in config.json"));
    }
    module.load_state_dict(tensors).map(|()| module)
}
