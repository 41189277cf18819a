//! Tiny encoders against what `sentence-transformers` gives for them.

use frit::prelude::*;
use frit_models::EmbeddingModel;
use serde_json::{Value, json};

use crate::{assert_close, assert_fails, recorded, tiny};

const FAMILIES: [&str; 4] = ["bert", "distilbert", "mpnet", "roberta"];

fn load(name: &str) -> EmbeddingModel {
    EmbeddingModel::load(tiny::model(name)).unwrap()
}

fn embed(model: &EmbeddingModel, texts: &[impl AsRef<str>]) -> Vec<f32> {
    model.embed(texts).unwrap().to_vec().unwrap()
}

#[test]
fn every_family_and_setting_gives_the_recorded_embeddings() {
    let cases: Vec<Value> = recorded("embeddings.json");
    let texts: Vec<String> = serde_json::from_value(cases[0].clone()).unwrap();
    for case in &cases[1..] {
        let folder = tiny::changed(case["model"].as_str().unwrap(), &case["changes"]);
        let model = EmbeddingModel::load(folder.path()).unwrap();
        let expected: Vec<Vec<f32>> = serde_json::from_value(case["embeddings"].clone()).unwrap();
        assert_eq!(model.dimension(), expected[0].len());
        assert_close(&embed(&model, &texts), &expected.concat(), 2e-5, json!([case["model"], case["changes"]]));
    }
}

#[test]
fn older_files_choose_their_pooling_by_flags() {
    let with = |pooling| {
        let folder = tiny::changed("bert", &json!({"1_Pooling/config.json": pooling}));
        embed(&EmbeddingModel::load(folder.path()).unwrap(), &["the cat"])
    };
    let flags = json!({"pooling_mode": null, "pooling_mode_max_tokens": true, "pooling_mode_mean_tokens": false});
    assert_eq!(with(flags), with(json!({"pooling_mode": "max"})));
    assert_eq!(with(json!({"pooling_mode": null})), with(json!({"pooling_mode": "mean"})));
}

#[test]
fn a_text_gets_the_same_embedding_among_any_others() {
    let model = load("mpnet");
    let texts: Vec<_> = ["a".repeat(90), "the cat".into(), "xy ".repeat(20)].into();
    let alone = texts.iter().flat_map(|text| embed(&model, &[text])).collect::<Vec<_>>();
    let many: Vec<_> = texts.iter().cycle().take(3 * 30).collect();
    assert_close(&embed(&model, &many), &alone.repeat(30), 1e-5, "many");
    assert_eq!(model.embed([""; 0]).unwrap().shape().unwrap(), [0, 8]);
}

#[test]
fn a_limit_beyond_the_positions_is_cut_to_them() {
    for name in ["distilbert", "roberta"] {
        let folder = tiny::changed(name, &json!({"tokenizer_config.json": {"model_max_length": 1e30}}));
        let model = EmbeddingModel::load(folder.path()).unwrap();
        let [ids, mask] = model.tokenize(["a ".repeat(500)]).unwrap();
        assert_eq!(ids.shape().unwrap(), [1, if name == "roberta" { 98 } else { 100 }]);
        frit::eval([model.forward(&ids, &mask)]).unwrap();
    }
}

#[test]
fn forward_gives_what_embed_does_and_can_be_differentiated() {
    let texts = ["the cat sat", "", "a"];
    for name in FAMILIES {
        let model = load(name);
        assert!(model.parameters().is_empty());
        model.set_trainable(true);
        let [ids, mask] = model.tokenize(texts).unwrap();
        let embeddings = model.forward(&ids, &mask.to_dtype(DType::I64));
        let grads = embeddings.narrow(1, 0, 1).sum(..).backward().unwrap();
        assert_eq!(grads.iter().len(), model.parameters().len(), "{name}");
        assert!(grads.norm().item::<f32>().unwrap() > 0.0, "{name}");
        assert_close(&embeddings.to_vec().unwrap(), &embed(&model, &texts), 1e-5, name);
    }
}

#[test]
fn forward_refuses_what_is_not_a_batch_of_tokens() {
    let model = load("bert");
    let ids = |shape: &[usize]| Tensor::full(shape, 7);
    let run = |ids: &Tensor, mask: &Tensor| model.forward(ids, mask).to_vec::<f32>();
    assert_fails(run(&ids(&[1, 101]), &ids(&[1, 101])), "101 tokens, but the model has positions for 100");
    assert_fails(run(&ids(&[3]), &ids(&[3])), "[3]");
    assert_fails(run(&ids(&[2, 3]), &ids(&[3, 2])), "[3, 2]");
    assert_fails(run(&Tensor::ones([1, 3]), &ids(&[1, 3])), "integers");
    assert_fails(run(&Tensor::full([1, 3], 80), &ids(&[1, 3])), "80");
}

#[test]
fn tensors_have_the_names_of_the_checkpoint() {
    for (name, prefix) in [("distilbert", "distilbert."), ("mpnet", ""), ("roberta", "roberta.")] {
        let file = frit::load(tiny::model(name).join("model.safetensors")).unwrap();
        let expected = file.names().filter_map(|name| name.strip_prefix(prefix));
        let expected: Vec<_> = expected.filter(|name| !name.starts_with("pooler.")).collect();
        assert_eq!(load(name).state_dict().names().collect::<Vec<_>>(), expected);
    }
    assert!(load("bert").state_dict().contains("2_Dense.linear.weight"));
}

#[test]
fn loading_leaves_the_generator_alone() {
    let state = || frit::rng_state().to_string();
    let before = state();
    load("bert");
    assert_eq!(state(), before);
}
