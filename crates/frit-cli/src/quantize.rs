//! `frit quantize`.

use frit_models::{LanguageModel, WeightFormat};

use crate::arguments::Quantize;
use crate::{Failure, output};

pub fn run(Quantize { model, output, format }: Quantize) -> Result<(), Failure> {
    let format: WeightFormat = format.parse().map_err(Failure::WrongCall)?;
    // Arguments in the wrong order must not cost a model its weights.
    if !output.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf")) {
        return Err(Failure::WrongCall(output::cannot_write(&output, "its name does not end in `.gguf`")));
    }
    // Before a download that may be long.
    output::folder_beside(&output)?;
    Ok(LanguageModel::load(model)?.save_gguf(output, format)?)
}
