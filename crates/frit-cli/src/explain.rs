//! `frit explain`.

use frit_onnx::Model;

use crate::arguments::Explain;
use crate::{Failure, files, inputs, output};

pub fn run(Explain { file, inputs, html }: Explain) -> Result<(), Failure> {
    if let Some(path) = &html {
        // A forgotten name must not cost a model or its inputs.
        if ["onnx", "npy", "npz", "safetensors"].iter().any(|extension| files::has_extension(path, extension)) {
            return Err(Failure::WrongCall(files::cannot_write(
                path,
                "that is a name for tensors, not for a web page",
            )));
        }
        files::folder_beside(path)?;
    }
    let model = Model::load(&file)?;
    let report = model.profile(inputs::read(&model, &inputs.files)?)?.title(file.to_string_lossy());
    if let Some(path) = html {
        files::replace(&path, &report.to_html())?;
    }
    output::print(format_args!("{}\n", report.to_string().trim_end()))
}
