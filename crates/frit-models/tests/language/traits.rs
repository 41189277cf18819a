//! What each public type promises, which a change to its private fields could take away unseen.

use std::fmt::Debug;
use std::hash::Hash;

use frit_models::*;

fn shareable<T: Debug + Send + Sync + Unpin>() {}
fn model<T: Clone + Debug + frit::Module + Unpin + 'static>() {}
fn value<T: Clone + Debug + PartialEq + Send + Sync + Unpin + 'static>() {}
fn key<T: Clone + Debug + Eq + Hash + Send + Sync + Unpin + 'static>() {}

#[test]
fn every_type_can_be_shown_and_shared() {
    let _ = [shareable::<Session>, shareable::<Generation<'_>>];
    let _ = [model::<LanguageModel>, model::<EmbeddingModel>, model::<ImageClassifier>];
    let _ = [value::<GenerateOptions>, value::<LoraOptions>, value::<Prediction>, value::<Speed>];
    let _ = [key::<Message>, key::<StopReason>, key::<WeightFormat>];
    let _ = |model: &LanguageModel| {
        let _: &(dyn Send + Sync) = &model.running_perplexity("", 2);
    };
}
