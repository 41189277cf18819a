//! Finding a model on disk, and refusing one that is damaged or not supported.

use std::fs;
use std::path::Path;

use frit_models::{LanguageModel, Session};
use serde_json::json;

use crate::support::{SHARDS, TinyModel, tokens};

#[track_caller]
pub fn assert_refused(model: &Path, expected: &str) {
    let error = LanguageModel::load(model).unwrap_err().to_string();
    assert!(error.contains(expected), "{error:?} does not say {expected:?}");
}

fn logits(model: &Path) -> Vec<f32> {
    Session::new(&LanguageModel::load(model).unwrap()).logits(&tokens(3)).unwrap().to_vec().unwrap()
}

#[test]
fn a_file_stands_for_its_folder() {
    let folder = TinyModel { sharded: true, ..TinyModel::new() }.write();
    let expected = logits(folder.path());
    for file in ["config.json", "model.safetensors.index.json", SHARDS[1]] {
        assert_eq!(logits(&folder.path().join(file)), expected, "{file}");
    }
}

#[test]
fn named_weights_win_over_the_usual_ones() {
    let mut tuned = TinyModel::new();
    tuned.add("model.norm.weight".into(), &[24], 0.0);
    let (folder, tuned) = (TinyModel::new().write(), tuned.write());
    fs::copy(tuned.path().join("model.safetensors"), folder.path().join("tuned.safetensors")).unwrap();
    assert_eq!(logits(&folder.path().join("tuned.safetensors")), logits(tuned.path()));
    assert_ne!(logits(folder.path()), logits(tuned.path()));
}

#[test]
fn settings_that_are_wrong_or_not_supported_are_refused_by_name() {
    for (changes, expected) in [
        (json!({"model_type": "gpt2"}), r#"`model_type` "gpt2" is not supported"#),
        (json!({"model_type": null}), "`model_type` is missing"),
        (json!({"architectures": ["LlamaForSequenceClassification"]}), "LlamaForSequenceClassification"),
        (json!({"hidden_act": "gelu"}), r#"`hidden_act` "gelu" is not supported"#),
        (json!({"sliding_window": 128}), "`sliding_window` is not supported"),
        (json!({"layer_types": ["full_attention", "sliding_attention"]}), "sliding_attention"),
        (json!({"quantization_config": {"bits": 4}}), "`quantization_config` is not supported"),
        (json!({"rope_interleaved": true}), "`rope_interleaved` true is not supported"),
        (json!({"partial_rotary_factor": 0.5}), "`partial_rotary_factor`"),
        (json!({"rope_parameters": {"partial_rotary_factor": 0.5}}), "`partial_rotary_factor`"),
        (json!({"rope_scaling": {"rope_type": "dynamic", "factor": 2}}), r#"`rope_type` "dynamic" is not supported"#),
        (json!({"rope_scaling": {"type": "yarn", "factor": 2, "mscale": 1}}), "`mscale` is not supported"),
        (json!({"rope_scaling": {"type": "yarn", "factor": 2, "beta_fast": 1}}), "`beta_fast` must be greater than"),
        (json!({"model_type": "qwen3_moe"}), r#"`model_type` "qwen3_moe" is not supported"#),
        (json!({"model_type": "qwen2", "architectures": ["LlamaForCausalLM"]}), r#"only ["Qwen2ForCausalLM"]"#),
        (json!({"model_type": "mistral", "sliding_window": 0}), "`sliding_window`: invalid value"),
        (json!({"model_type": "mistral", "layer_types": ["full_attention"]}), "lists 1 layers, but there are 2"),
        (json!({"num_hidden_layers": u32::MAX}), "but the limit is 1000"),
        (json!({"rope_scaling": {"factor": 2}}), "`rope_type` is missing"),
        (json!({"rope_scaling": {"type": "linear"}}), "in `rope_scaling`: `factor` is missing"),
        (json!({"rope_theta": 0}), "`rope_theta` must be a finite number above 0"),
        (json!({"rms_norm_eps": -1}), "`rms_norm_eps` must be from 0 to 1"),
        (json!({"rms_norm_eps": 1e300}), "`rms_norm_eps` must be from 0 to 1, not 1e300"),
        (json!({"rope_theta": 1e-40}), "the rotary embedding's base must be above 1"),
        (json!({"rope_scaling": {"type": "linear", "factor": 1e-40}}), "scaling factor must be at least"),
        (json!({"rope_scaling": {"type": "yarn", "factor": 2, "attention_factor": 1e30}}), "attention factor must be"),
        (json!({"hidden_size": null}), "`hidden_size` is missing"),
        (json!({"hidden_size": "24"}), "`hidden_size`: invalid type"),
        (json!({"num_attention_heads": 0}), "`num_attention_heads`: invalid value"),
        (json!({"num_key_value_heads": 3}), "is not a multiple of `num_key_value_heads` (3)"),
        (json!({"head_dim": 5}), "`head_dim` must be even"),
        (json!({"eos_token_id": -1}), "`eos_token_id`"),
    ] {
        assert_refused(TinyModel::new().claiming(changes).write().path(), expected);
    }
}

#[test]
fn weights_are_checked_against_the_configuration() {
    let claiming = |changes| TinyModel::new().claiming(changes);
    for (model, expected) in [
        (claiming(json!({"intermediate_size": 8})), "has the shape [40, 24], but config.json calls for [8, 24]"),
        (claiming(json!({"num_hidden_layers": 3})), "`model.layers.2.input_layernorm.weight` is missing"),
        (claiming(json!({"num_hidden_layers": 1})), "is no part of the model"),
        (claiming(json!({"attention_bias": true})), "q_proj.bias` is missing"),
        (claiming(json!({"model_type": "qwen2"})), "q_proj.bias` is missing"),
        (claiming(json!({"model_type": "qwen3", "head_dim": 6})), "q_norm.weight` is missing"),
        (TinyModel::with(json!({"mlp_bias": true})).claiming(json!({"mlp_bias": false})), "bias` is no part of"),
        (TinyModel { dtype: "I32", ..TinyModel::new() }, "is i32, but weights must be f32, bf16 or f16"),
    ] {
        assert_refused(model.write().path(), expected);
    }
}

#[test]
fn missing_and_damaged_files_are_named() {
    for sharded in [false, true] {
        let model = TinyModel { sharded, ..TinyModel::new() };
        for (file, contents) in model.files() {
            let folder = model.write();
            fs::write(folder.path().join(&file), &contents[..contents.len() - 9]).unwrap();
            assert_refused(folder.path(), &file);
            if file != "tokenizer_config.json" {
                fs::remove_file(folder.path().join(&file)).unwrap();
                assert_refused(folder.path(), &file);
            }
        }
    }
}

#[test]
fn a_missing_path_is_not_taken_for_a_name() {
    let folder = tempfile::tempdir().unwrap();
    assert_refused(&folder.path().join("absent"), "is not a folder, a file or a Hugging Face name");
}

#[test]
fn a_byte_order_mark_is_no_obstacle() {
    let model = TinyModel::new();
    let folder = model.write();
    let expected = logits(folder.path());
    for (file, contents) in model.files().into_iter().filter(|(file, _)| file.ends_with(".json")) {
        fs::write(folder.path().join(file), ["\u{feff}".as_bytes(), &contents].concat()).unwrap();
    }
    assert_eq!(logits(folder.path()), expected);
}
