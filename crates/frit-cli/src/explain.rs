//! `frit explain`.

use std::fs;

use frit_onnx::Model;

use crate::arguments::Explain;
use crate::{Failure, inputs, output};

pub fn run(Explain { file, inputs, html }: Explain) -> Result<(), Failure> {
    html.as_deref().map(output::folder_beside).transpose()?;
    let model = Model::load(&file)?;
    let report = model.profile(inputs::read(&model, &inputs.files)?)?.title(file.to_string_lossy());
    if let Some(path) = html {
        fs::write(&path, report.to_html()).map_err(|error| output::cannot_write(&path, error))?;
    }
    output::print(format_args!("{}\n", report.to_string().trim_end()))
}
