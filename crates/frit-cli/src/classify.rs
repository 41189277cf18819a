//! `frit classify`.

use frit_models::{ImageClassifier, Prediction};
use serde_json::{Value, json};

use crate::arguments::Classify;
use crate::{Failure, output};

const LABELS: usize = 5;

pub fn run(Classify { images, model, json }: Classify) -> Result<(), Failure> {
    let model = ImageClassifier::load(model)?;
    let results = images.iter().map(|image| Ok((image.to_string_lossy(), model.classify(image, LABELS)?)));
    if json {
        let images: frit::Result<Vec<_>> =
            results.map(|result| result.map(|(path, best)| entry(&path, &best))).collect();
        return output::print_json(json!({"images": images?}));
    }
    for result in results {
        let (path, predictions) = result?;
        output::print(format_args!("{}\n", output::printable(&path)))?;
        for Prediction { label, score, .. } in predictions {
            output::print(format_args!("  {score:.4}  {}\n", output::printable(&label)))?;
        }
    }
    Ok(())
}

fn entry(path: &str, predictions: &[Prediction]) -> Value {
    let label = |Prediction { label, score, .. }: &Prediction| json!({"label": label, "score": score});
    json!({"path": path, "labels": predictions.iter().map(label).collect::<Value>()})
}
