//! `frit embed`.

use frit_models::EmbeddingModel;
use serde_json::json;

use crate::arguments::Embed;
use crate::{Failure, output};

pub fn run(Embed { texts, model, json }: Embed) -> Result<(), Failure> {
    let model = EmbeddingModel::load(model)?;
    let numbers: Vec<f32> = model.embed(&texts)?.to_vec()?;
    let embeddings: Vec<&[f32]> = numbers.chunks(model.dimension()).collect();
    if json {
        return output::print_json(json!({"embeddings": embeddings}));
    }
    embeddings.iter().try_for_each(|embedding| {
        let numbers: Vec<_> = embedding.iter().map(f32::to_string).collect();
        output::print(numbers.join(" ") + "\n")
    })
}
