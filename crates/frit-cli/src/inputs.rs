//! The tensors that `--input` names for an ONNX model.

use std::path::Path;

use frit::{Error, Tensor};
use frit_onnx::Model;

use crate::Failure;
use crate::files::has_extension;

pub type Named = Vec<(String, Tensor)>;

/// Reads the files now, so that no later timing includes that.
pub fn read(model: &Model, arguments: &[String]) -> Result<Named, Failure> {
    let mut inputs = Vec::new();
    for argument in arguments {
        match split(model, argument) {
            Some((name, path)) => inputs.push((name.into(), one_tensor(name, path)?)),
            None if has_extension(argument.as_ref(), "npy") => {
                let needed = model.inputs().iter().find(|input| !input.is_optional());
                let name = needed.map_or("NAME", |input| input.name());
                let problem = format!("a `.npy` file needs NAME= before it, as in --input {name}={argument}");
                return Err(Failure::WrongCall(Error::msg(problem)));
            }
            None => inputs.extend(frit::load(argument)?),
        }
    }
    frit::eval(inputs.iter().map(|(_, tensor)| tensor))?;
    Ok(inputs)
}

/// `NAME=FILE`, where both may contain `=`. `None` if all of it is a path.
fn split<'a>(model: &Model, argument: &'a str) -> Option<(&'a str, &'a str)> {
    let exists = |path: &str| Path::new(path).exists();
    if exists(argument) && !has_extension(argument.as_ref(), "npy") {
        return None;
    }
    let cuts = argument.rmatch_indices('=').map(|(at, _)| (&argument[..at], &argument[at + 1..]));
    let likelihood = |&(name, path): &(&str, &str)| (model.inputs().iter().any(|it| it.name() == name), exists(path));
    cuts.filter(|cut| likelihood(cut) != (false, false)).max_by_key(likelihood)
}

/// The file's tensor of this name, or its only one.
fn one_tensor(name: &str, path: &str) -> frit::Result<Tensor> {
    let tensors = frit::load(path)?;
    let only = tensors.names().next().filter(|_| tensors.len() == 1);
    Ok(tensors.get(only.unwrap_or(name)))
}
