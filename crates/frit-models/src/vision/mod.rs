//! Image classifiers: from a file to its likeliest labels.

mod image;
mod orientation;
mod preprocessor;
mod resize;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use frit::prelude::*;
use frit::{Error, Result, Visitor};

use preprocessor::Preprocessor;

use crate::files::Json;
use crate::resnet::{Config, ResNet};
use crate::source::Source;

/// A pretrained ResNet with its labels and its way of preparing an image.
///
/// It is a [`Module`] with Hugging Face's tensor names, which begins frozen and in evaluation mode, and a [`Layer`]
/// from pixels to logits. Clones share the weights, and any number of threads can use them at once.
///
/// ```no_run
/// let model = frit_models::ImageClassifier::load("microsoft/resnet-50")?;
/// for prediction in model.classify("cat.jpg", 5)? {
///     println!("{:.3} {}", prediction.score, prediction.label);
/// }
/// # Ok::<(), frit::Error>(())
/// ```
#[derive(Clone)]
pub struct ImageClassifier(Arc<Parts>);

struct Parts {
    preprocessor: Preprocessor,
    network: ResNet,
    labels: Vec<String>,
    /// From one image's logits to its scores.
    scores: fn(&Tensor) -> Tensor,
}

/// A label, and how well it fits an image.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// The model's name for the class.
    pub label: String,
    /// The probability of the class, or for a regression model its plain output.
    pub score: f32,
}

impl ImageClassifier {
    /// Loads a model from a folder, a file in one, or a Hugging Face name, as
    /// [`LanguageModel::load`](crate::LanguageModel::load) does.
    ///
    /// # Errors
    ///
    /// If the model cannot be found or downloaded, a file is damaged, or the configuration is not supported.
    pub fn load(model: impl AsRef<Path>) -> Result<Self> {
        let source = Source::find(model.as_ref(), &["config.json", "preprocessor_config.json"])?;
        let settings = Json::read(&source.required("config.json")?)?;
        let (config, labels) = (Config::parse(&settings)?, labels(&settings)?);
        let usual: fn(&Tensor) -> Tensor =
            if labels.len() == 1 { Tensor::sigmoid } else { |logits| logits.softmax(-1) };
        let problems = [
            ("single_label_classification", usual),
            ("multi_label_classification", Tensor::sigmoid),
            ("regression", Tensor::clone),
        ];
        let scores = settings.choice("problem_type", &problems)?;
        let preprocessor = Preprocessor::parse(&Json::read(&source.required("preprocessor_config.json")?)?)?;
        let network = ResNet::load(&config, labels.len(), &source.weights()?)?;
        Ok(Self(Arc::new(Parts { preprocessor, network, labels, scores })))
    }

    /// The name of each class, in the order of the logits.
    pub fn labels(&self) -> &[String] {
        &self.0.labels
    }

    /// The `count` labels that fit a JPEG or PNG file best, or all if the model has fewer. The best comes first.
    ///
    /// # Errors
    ///
    /// Those of [`preprocess`](Self::preprocess), and if a score is not finite.
    pub fn classify(&self, image: impl AsRef<Path>, count: usize) -> Result<Vec<Prediction>> {
        let pixels = self.preprocess(image)?.unsqueeze(0);
        let scores: Vec<f32> =
            (self.0.scores)(&frit::no_grad(|| self.forward(&pixels))).to_dtype(DType::F32).to_vec()?;
        if !scores.iter().all(|score| score.is_finite()) {
            return Err(Error::msg("the model gave a score that is not finite; its weights may be damaged"));
        }
        let mut ranking: Vec<_> = self.labels().iter().zip(scores).collect();
        ranking.sort_by(|first, second| second.1.total_cmp(&first.1));
        Ok(ranking.into_iter().take(count).map(|(label, score)| Prediction { label: label.clone(), score }).collect())
    }

    /// A JPEG or PNG file as the model expects it: upright, resized, cropped and normalised `f32`, `[3, size, size]`.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, is damaged or of another format, or has too many pixels. The error names the file.
    pub fn preprocess(&self, image: impl AsRef<Path>) -> Result<Tensor> {
        let path = image.as_ref();
        image::read(path)
            .and_then(|image| self.0.preprocessor.apply(&image))
            .map_err(|error| error.context(path.display()))
    }
}

/// A configuration that names no labels has two.
fn labels(settings: &Json) -> Result<Vec<String>> {
    let Some(mut names) = settings.optional::<BTreeMap<String, String>>("id2label")? else {
        return Ok(vec!["LABEL_0".into(), "LABEL_1".into()]);
    };
    let missing = |class| settings.error(format!("`id2label` has no label for class {class}"));
    (0..names.len().max(1)).map(|class| names.remove(&class.to_string()).ok_or_else(|| missing(class))).collect()
}

impl Module for ImageClassifier {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.0.network.visit(visitor);
    }
}

impl Layer for ImageClassifier {
    /// From prepared pixels `[batch, 3, height, width]` to logits `[batch, labels]`. It can be differentiated.
    #[track_caller]
    fn forward(&self, pixels: &Tensor) -> Tensor {
        pixels.dims::<4>().map(|_| self.0.network.forward(pixels)).into()
    }
}

impl fmt::Debug for ImageClassifier {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("ImageClassifier").field("labels", &self.labels().len()).finish_non_exhaustive()
    }
}
