//! Tiny ResNets against what the pipeline of `transformers` gives for them.

use frit::prelude::*;
use frit_models::ImageClassifier;
use serde_json::{Value, json};

use crate::{assert_close, assert_fails, assert_predicts, recorded, tiny};

#[test]
fn every_block_and_setting_gives_the_recorded_labels() {
    for case in recorded::<Vec<Value>>("labels.json") {
        let folder = tiny::changed(case["model"].as_str().unwrap(), &case["changes"]);
        let found = ImageClassifier::load(folder.path()).unwrap().classify(tiny::image("large.png"), 5).unwrap();
        let expected = serde_json::from_value(case["best"].clone()).unwrap();
        assert_predicts(found, expected, 1e-4, json!([case["model"], case["changes"]]));
    }
}

#[test]
fn forward_takes_a_batch_and_gives_the_logits_behind_the_scores() {
    let model = ImageClassifier::load(tiny::model("bottleneck")).unwrap();
    let images = ["tall.png", "rgb.jpg"].map(tiny::image);
    let pixels = Tensor::stack(images.iter().map(|image| model.preprocess(image).unwrap()), 0);
    for (image, scores) in images.iter().zip(model.forward(&pixels).softmax(1).unbind(0)) {
        let mut all = model.classify(image, usize::MAX).unwrap();
        all.sort_by_key(|prediction| model.labels().iter().position(|label| *label == prediction.label));
        let found: Vec<_> = all.iter().map(|prediction| prediction.score).collect();
        assert_close(&found, &scores.to_vec().unwrap(), 1e-6, image.display());
    }
    assert_fails(model.forward(&Tensor::zeros([3, 15, 15])).check(), "[3, 15, 15]");
    assert_fails(model.forward(&Tensor::zeros([1, 4, 15, 15])).check(), "[1, 4, 15, 15]");
}

#[test]
fn it_begins_frozen_with_the_names_of_the_checkpoint_and_can_be_trained() {
    let model = ImageClassifier::load(tiny::model("basic")).unwrap();
    let file = frit::load(tiny::model("basic").join("model.safetensors")).unwrap();
    assert_eq!(model.state_dict().names().collect::<Vec<_>>(), file.names().collect::<Vec<_>>());
    assert!(model.parameters().is_empty());

    model.set_trainable(true);
    model.set_training(true);
    let grads = model.forward(&Tensor::randn([2, 3, 15, 15])).square().sum(..).backward().unwrap();
    assert_eq!(
        grads.iter().len(),
        file.names().filter(|name| name.ends_with("weight") || name.ends_with("bias")).count()
    );
    let count = model.state_dict().get("resnet.embedder.embedder.normalization.num_batches_tracked");
    assert_eq!(count.item::<i64>().unwrap(), 1);
}
