//! A model that would give wrong answers is refused, with the setting or the tensor by name.

use frit::DType;
use frit_models::{EmbeddingModel, ImageClassifier};
use serde_json::{Value, json};

use crate::{assert_fails, tiny};

fn modules(classes: &[(&str, &str)]) -> Value {
    let entry = |(class, path): &(&str, &str)| json!({"type": format!("sentence_transformers.{class}"), "path": path});
    classes.iter().map(entry).collect()
}

#[test]
fn embedding_settings() {
    let encoder = ("Transformer", "");
    let cases = [
        ("config.json", json!({"model_type": "llama"}), r#"`model_type` "llama" is not supported, only "bert", "#),
        ("config.json", json!({"model_type": null}), "`model_type` is missing"),
        ("config.json", json!({"position_embedding_type": "alibi"}), r#"`position_embedding_type` "alibi""#),
        ("config.json", json!({"hidden_act": "mish"}), r#"`hidden_act` "mish" is not supported"#),
        ("config.json", json!({"is_decoder": true}), "`is_decoder` true is not supported"),
        ("config.json", json!({"num_attention_heads": 3}), "(8) is not a multiple of `num_attention_heads` (3)"),
        ("config.json", json!({"num_attention_heads": 0}), "`num_attention_heads`"),
        ("config.json", json!({"pad_token_id": 80}), "`pad_token_id` 80 is not one of 80 tokens"),
        ("config.json", json!({"layer_norm_eps": -1}), "`layer_norm_eps` must be from 0 to 1"),
        ("config.json", json!({"layer_norm_eps": 1e300}), "`layer_norm_eps` must be from 0 to 1"),
        ("modules.json", modules(&[encoder; 1001]), "it lists 1001 modules, but the limit is 1000"),
        ("1_Pooling/config.json", json!({"pooling_mode": vec!["cls"; 7]}), "lists 7 modes, but there are 6"),
        ("config.json", json!({"num_hidden_layers": u32::MAX}), "4294967295 layers, but the limit is"),
        (
            "config.json",
            json!({"num_hidden_layers": 3}),
            "`encoder.layer.2.attention.output.LayerNorm.bias` is missing",
        ),
        ("config.json", json!({"num_hidden_layers": 1}), "is no part of the model in config.json"),
        ("config.json", json!({"vocab_size": 81}), "[80, 8], but config.json calls for [81, 8]"),
        ("config.json", json!({"vocab_size": u32::MAX}), "has an impossible size in config.json"),
        ("tokenizer.json", Value::Null, "the model has no tokenizer.json"),
        ("sentence_bert_config.json", json!({"max_seq_length": 1}), "leaves no room for text beside its 2 markers"),
        ("sentence_bert_config.json", json!({"transformer_task": "fill-mask"}), r#"`transformer_task` "fill-mask""#),
        ("sentence_bert_config.json", json!({"tokenizer_args": {"a": 1}}), "`tokenizer_args`"),
        ("config_sentence_transformers.json", json!({"model_type": "SparseEncoder"}), "SparseEncoder"),
        ("config_sentence_transformers.json", json!({"default_prompt_name": "x"}), "is not among the `prompts`"),
        ("modules.json", json!([3]), "modules.json: not a valid JSON list"),
        ("modules.json", modules(&[encoder]), "the modules [Transformer] are not supported"),
        ("modules.json", modules(&[encoder, ("LSTM", "a")]), r#"in entry 1: `type` "LSTM" is not supported"#),
        ("modules.json", modules(&[encoder, ("Pooling", "../a")]), r#"`path` "../a" is not a plain folder name"#),
        ("1_Pooling/config.json", Value::Null, "the model has no 1_Pooling/config.json"),
        ("1_Pooling/config.json", json!({"pooling_mode": "median"}), r#"`pooling_mode` "median" is not supported"#),
        ("2_Dense/config.json", json!({"in_features": 9}), "`in_features` is 9, but the module before gives 8"),
        ("2_Dense/config.json", json!({"bias": false}), "`bias` is no part of the model"),
        ("2_Dense/config.json", json!({"use_residual": true}), "`use_residual` true is not supported"),
        ("2_Dense/config.json", json!({"module_input_name": "token_embeddings"}), "`module_input_name`"),
    ];
    for (file, change, expected) in cases {
        assert_fails(EmbeddingModel::load(tiny::changed("bert", &json!({file: change})).path()), expected);
    }
}

#[test]
fn classifier_settings() {
    let (config, preprocessor) = ("config.json", "preprocessor_config.json");
    let cases = [
        (config, json!({"model_type": "vit"}), r#"`model_type` "vit" is not supported, only "resnet""#),
        (config, json!({"architectures": ["ResNetModel"]}), "ResNetModel"),
        (config, json!({"layer_type": "wide"}), r#"`layer_type` "wide" is not supported"#),
        (config, json!({"depths": [1]}), "`hidden_sizes` [12, 16] and `depths` [1] differ in length"),
        (config, json!({"depths": [1, u32::MAX]}), "layers, but the limit is"),
        (config, json!({"hidden_sizes": [1, 16]}), "but config.json calls for"),
        (config, json!({"hidden_sizes": [u32::MAX, u32::MAX]}), "config.json"),
        (config, json!({"id2label": {"0": "a", "2": "b"}}), "`id2label` has no label for class 1"),
        (config, json!({"id2label": null}), "has the shape [7], but config.json calls for [2]"),
        (preprocessor, Value::Null, "the model has no preprocessor_config.json"),
        (preprocessor, json!({"image_processor_type": "ViTImageProcessor"}), r#""ViTImageProcessor" is not supported"#),
        (preprocessor, json!({"size": {"height": 9, "width": 9}}), "in `size`: `shortest_edge` is missing"),
        (preprocessor, json!({"size": 0}), "`size`"),
        (preprocessor, json!({"crop_pct": 0}), "`crop_pct` must be from 0.01 to 1, not 0"),
        (preprocessor, json!({"size": 5000}), "`size` is 5000, but the limit is"),
        (preprocessor, json!({"resample": 1}), "`resample` 1 is not supported"),
        (preprocessor, json!({"image_mean": [0.5, 0.5]}), "`image_mean`"),
        (preprocessor, json!({"image_std": 0}), "has a zero"),
        (preprocessor, json!({"image_std": 1e300}), "`image_std` must hold finite numbers"),
        (preprocessor, json!({"rescale_factor": 0}), "`rescale_factor` must be a finite number above 0"),
    ];
    for (file, change, expected) in cases {
        assert_fails(ImageClassifier::load(tiny::changed("bottleneck", &json!({file: change})).path()), expected);
    }
}

#[test]
fn weights_must_be_floats_and_give_finite_results() {
    let table = "embeddings.word_embeddings.weight";
    let integers = tiny::with_tensor("mpnet", table, |table| table.to_dtype(DType::I8));
    assert_fails(EmbeddingModel::load(integers.path()), "is i8, but weights must be floats");

    let damaged = tiny::with_tensor("mpnet", table, |table| table * f32::NAN);
    assert_fails(EmbeddingModel::load(damaged.path()).unwrap().embed(["a"]), "its weights may be damaged");
    let damaged = tiny::with_tensor("basic", "classifier.1.bias", |bias| bias * f32::NAN);
    let model = ImageClassifier::load(damaged.path()).unwrap();
    assert_fails(model.classify(tiny::image("rgb.png"), 1), "its weights may be damaged");
}

#[test]
fn a_token_that_the_model_lacks_is_named() {
    let tokenizer = json!({"model": {"type": "WordLevel", "vocab": {"a": 999}, "unk_token": "a"}, "added_tokens": []});
    let model = EmbeddingModel::load(tiny::changed("bert", &json!({"tokenizer.json": tokenizer}))).unwrap();
    assert_fails(model.embed(["a"]), "the token 999 is outside the model's vocabulary of 80");
}

#[test]
fn halves_are_widened() {
    let halved = tiny::with_tensor("basic", "classifier.1.bias", |bias| bias.to_dtype(DType::BF16));
    let weights = frit::Persist::state_dict(&ImageClassifier::load(halved.path()).unwrap());
    assert_eq!(weights.get("classifier.1.bias").dtype().unwrap(), DType::F32);
}
