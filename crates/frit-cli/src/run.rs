//! `frit run`.

use std::collections::BTreeMap;
use std::path::Path;

use frit::{DType, Error, ErrorKind, Tensor};
use frit_onnx::{Model, Port};

use crate::arguments::Run;
use crate::{Failure, files, inputs};

pub fn run(Run { file, inputs, output }: Run) -> Result<(), Failure> {
    let model = Model::load(file)?;
    rehearse(&model, &output)?;
    let outputs = model.run(inputs::read(&model, &inputs.files)?)?;
    // A graph may list an output twice.
    Ok(frit::save(output, BTreeMap::from_iter(outputs.iter()))?)
}

/// Saves empty outputs beside `path`, so that whatever would be refused after the run is refused before it.
fn rehearse(model: &Model, path: &Path) -> Result<(), Failure> {
    let folder = files::folder_beside(path)?;
    let trial = folder.path().join(path.file_name().unwrap_or_default());
    let empty = |port: &Port| Tensor::zeros([0]).to_dtype(port.dtype().unwrap_or(DType::F32));
    let outputs = BTreeMap::from_iter(model.outputs().iter().map(|port| (port.name(), empty(port))));
    frit::save(&trial, outputs).map_err(|error| {
        let message = error.to_string().replace(&*trial.to_string_lossy(), &path.to_string_lossy());
        let failure = if error.kind() == ErrorKind::Format { Failure::WrongCall } else { Failure::Error };
        failure(Error::new(error.kind(), message))
    })
}
