//! `frit quantize`.

use frit_models::{LanguageModel, WeightFormat};

use crate::arguments::Quantize;
use crate::{Failure, files};

pub fn run(Quantize { model, output, format }: Quantize) -> Result<(), Failure> {
    let format: WeightFormat = format.parse().map_err(Failure::WrongCall)?;
    // Arguments in the wrong order must not cost a model its weights.
    if !files::has_extension(&output, "gguf") {
        return Err(Failure::WrongCall(files::cannot_write(&output, "its name does not end in `.gguf`")));
    }
    // Before a download that may be long.
    files::folder_beside(&output)?;
    Ok(LanguageModel::load(model)?.save_gguf(output, format)?)
}
