//! Models in GGUF files: those of llama.cpp's converter, which `scripts/make_decoder_fixtures.py` runs, and our own.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use frit::gguf::{self, Metadata, Value};
use frit::prelude::*;
use frit::{Quantization, Result, optim};
use frit_models::{LanguageModel, LoraOptions, Message, WeightFormat};
use serde_json::json;
use tempfile::TempDir;

use crate::families::cases;
use crate::logits::{EXACT, HALF_CACHE, bf16_tolerance};
use crate::lora::{PROJECTIONS, assert_refused, batch, loss, with_random_adapters};
use crate::support::{TinyModel, spelled, tokens};

pub const CONVERTED: [&str; 4] = ["llama", "mistral", "qwen2", "qwen3"];
/// How far a logit may be off with weights of 8 bits, and with activations of 8 bits too. Logits reach 5.
const ROUNDED_WEIGHTS: f64 = 0.15;
const EIGHT_BITS: f64 = 0.4;

fn converted(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/gguf/{name}.gguf"))
}

/// The folder must outlive the file's use.
fn saved(tiny: &TinyModel, format: impl Into<WeightFormat>) -> Result<(TempDir, PathBuf)> {
    let folder = tiny.write();
    let path = folder.path().join("model.gguf");
    LanguageModel::load(folder.path())?.save_gguf(&path, format)?;
    Ok((folder, path))
}

fn largest_difference(left: &Tensor, right: &Tensor) -> f64 {
    (left.to_dtype(DType::F32) - right).abs().max(..).item::<f32>().unwrap().into()
}

fn whole_blocks() -> TinyModel {
    TinyModel::with(json!({"hidden_size": 32, "intermediate_size": 64}))
}

#[test]
fn converted_files_match_transformers_and_have_its_tensors() -> Result<()> {
    for name in CONVERTED {
        let case = cases().into_iter().find(|case| case.name == name).unwrap();
        let model = LanguageModel::load(converted(name))?;
        let is_quantized = name == "llama";
        case.check_one_pass(&model, if is_quantized { EIGHT_BITS } else { EXACT })?;
        let of_floats = if name == "qwen2" { bf16_tolerance() } else { 2.0 * HALF_CACHE };
        case.check_session(&model, if is_quantized { EIGHT_BITS } else { of_floats })?;
        assert_eq!(model.encode_chat(&[Message::user("é")])?, spelled("[u:é]a:"));
        if is_quantized {
            let folder = TempDir::new()?;
            let widened = folder.path().join("f32.gguf");
            model.clone().save_gguf(&widened, WeightFormat::F32)?;
            case.check_session(&LanguageModel::load(widened)?, ROUNDED_WEIGHTS)?;
        }

        let weights = model.state_dict();
        for (name, expected) in case.model.weights {
            let (found, expected) = (weights.get(&name), Tensor::from_vec(expected.values, expected.shape));
            assert_eq!(found.quantization().is_some(), is_quantized && found.shape()?.len() == 2, "{name}");
            assert!(largest_difference(&found, &expected) <= if is_quantized { 0.0025 } else { 0.0 }, "{name}");
        }
    }
    Ok(())
}

#[test]
fn our_files_have_the_converters_tensors_and_settings() -> Result<()> {
    for (name, format) in CONVERTED.into_iter().zip(["q8_0", "f16", "bf16", "f16"]) {
        let case = cases().into_iter().find(|case| case.name == name).unwrap();
        let (_folder, path) = saved(&case.model, format.parse::<WeightFormat>()?)?;
        let ((our_settings, ours), (settings, theirs)) = (gguf::load(path)?, gguf::load(converted(name))?);
        assert!(ours.names().eq(theirs.names()), "{name}");
        for ((name, ours), (_, theirs)) in ours.iter().zip(&theirs) {
            assert_eq!((ours.dtype()?, ours.quantization()), (theirs.dtype()?, theirs.quantization()), "{name}");
            assert!(largest_difference(ours, theirs) < 1e-5, "{name}");
        }
        let prefixes = [settings.get("general.architecture")?, "general.architecture", "general.file_type"];
        for (key, value) in settings.iter().filter(|(key, _)| prefixes.iter().any(|prefix| key.starts_with(prefix))) {
            assert_eq!(our_settings.value(key), Some(value), "{key}");
        }
    }
    Ok(())
}

#[test]
fn every_architecture_survives_being_saved_twice_or_is_refused() -> Result<()> {
    for case in cases() {
        let file = saved(&case.model, WeightFormat::F32);
        match &*case.name {
            "llama-tuned-yarn" => assert_refused(file, "llama.cpp does not run YaRN with its own `beta_slow`"),
            "qwen3-sliding" => assert_refused(file, "llama.cpp does not run Qwen with `attention_bias`"),
            _ => {
                let (_folder, path) = file?;
                LanguageModel::load(&path)?.save_gguf(&path, WeightFormat::F32)?;
                case.check_session(&LanguageModel::load(&path)?, EXACT)?;
            }
        }
    }
    Ok(())
}

#[test]
fn yarns_own_magnitude_is_kept() -> Result<()> {
    let tiny = TinyModel::with(json!({"rope_scaling": {"type": "yarn", "factor": 2, "attention_factor": 0.7}}));
    let (folder, path) = saved(&tiny, WeightFormat::F32)?;
    let [before, after] =
        [folder.path(), &path].map(|it| LanguageModel::load(it).unwrap().forward(&batch(&[&tokens(9)])));
    assert!(largest_difference(&before, &after) < EXACT);
    Ok(())
}

#[test]
fn each_tensor_gets_a_format_that_suits_it() -> Result<()> {
    let (coarse, fine) = (Some(Quantization::Q4_0), Some(Quantization::Q8_0));
    for tied in [false, true] {
        let tiny = TinyModel::with(json!({"hidden_size": 32, "mlp_bias": true, "tie_word_embeddings": tied}));
        let (_folder, path) = saved(&tiny, Quantization::Q4_0)?;
        let tensors = frit::load(&path)?;
        let format = |name| (tensors.get(name).dtype().unwrap(), tensors.get(name).quantization());
        assert_eq!(tensors.contains("output.weight"), !tied);
        assert!(tied || format("output.weight").1 == fine);
        assert_eq!(format("token_embd.weight").1, if tied { fine } else { coarse });
        assert_eq!(format("blk.1.attn_k.weight").1, coarse);
        assert_eq!(format("blk.1.ffn_down.weight"), (DType::F16, None), "its rows have 40 values");
        assert_eq!(["output_norm.weight", "blk.1.ffn_up.bias"].map(format), [(DType::F32, None); 2]);

        LanguageModel::load(&path)?.save_gguf(&path, WeightFormat::F32)?;
        for ((name, floats), (_, blocks)) in frit::load(&path)?.iter().zip(&tensors) {
            assert_eq!((floats.quantization(), largest_difference(blocks, floats)), (None, 0.0), "{name}");
        }
    }
    assert_refused(saved(&whole_blocks(), Quantization::Q4_K), r#"cannot be written as "q4_k""#);
    Ok(())
}

#[test]
fn adapters_mean_the_same_on_a_gguf_base_and_are_merged_when_it_is_saved() -> Result<()> {
    let (folder, path) = saved(&TinyModel::new(), WeightFormat::F32)?;
    let tuned = with_random_adapters(
        &LanguageModel::load(folder.path())?,
        &LoraOptions::new().alpha(4.0).targets(PROJECTIONS),
    )?;
    let ids = batch(&[&tokens(7)]);
    let expected = tuned.forward(&ids);
    assert!(largest_difference(&LanguageModel::load(&path)?.forward(&ids), &expected) > 0.1);

    tuned.save_lora(folder.path())?;
    assert!(
        largest_difference(&LanguageModel::load(&path)?.load_lora(folder.path())?.forward(&ids), &expected) < EXACT
    );
    tuned.clone().save_gguf(&path, WeightFormat::F32)?;
    for model in [LanguageModel::load(&path)?, tuned] {
        assert!(largest_difference(&model.forward(&ids), &expected) < EXACT);
    }
    Ok(())
}

#[test]
fn adapters_train_on_a_quantized_base() -> Result<()> {
    let (_folder, path) = saved(&whole_blocks(), Quantization::Q4_0)?;
    let base = LanguageModel::load(path)?;
    frit::seed(2);
    let tuned = base.with_lora(&LoraOptions::new().targets(PROJECTIONS))?;
    let (optimizer, ids) = (optim::AdamW::new(tuned.parameters(), 0.02), batch(&[&spelled("[ground glass")]));
    let before: f32 = loss(&tuned, &ids).item()?;
    (0..30).try_for_each(|_| optimizer.step(&loss(&tuned, &ids).backward()?))?;
    let after: f32 = loss(&tuned, &ids).item()?;
    assert!(before > 4.0 && after < 0.5, "{before}, then {after}");
    for (name, weight) in base.state_dict() {
        assert_eq!(weight.quantization().is_some(), !name.contains("norm"), "{name}");
    }
    Ok(())
}

/// Loads a converted file after a change.
fn changed(name: &str, change: impl FnOnce(&mut Metadata, &mut BTreeMap<String, Tensor>)) -> Result<LanguageModel> {
    let ((mut metadata, tensors), folder) = (gguf::load(converted(name))?, tempfile::tempdir()?);
    let mut tensors = tensors.into_iter().collect();
    change(&mut metadata, &mut tensors);
    gguf::save(folder.path().join("changed.gguf"), &metadata, tensors)?;
    LanguageModel::load(folder.path().join("changed.gguf"))
}

#[test]
fn settings_that_are_wrong_or_not_supported_are_refused_by_name() {
    let cases: [(&str, Value, &str); 16] = [
        ("general.architecture", "gemma3".into(), r#"`general.architecture` "gemma3" is not supported, only "llama""#),
        ("general.type", "adapter".into(), r#"`general.type` "adapter" is not supported"#),
        ("split.count", 3u16.into(), "it is one of 3 parts"),
        ("llama.expert_count", 8u32.into(), "changed.gguf: in `llama`: `expert_count` 8 is not supported"),
        ("llama.attention.causal", false.into(), "`attention.causal` false is not supported"),
        ("llama.rope.dimension_count", 4u32.into(), "`rope.dimension_count` 4 is not supported, only 8"),
        ("llama.rope.scaling.type", "longrope".into(), r#""longrope" is not supported"#),
        ("llama.rope.scaling.type", "yarn".into(), "`rope_freqs.weight` is not supported together with YaRN"),
        ("llama.rope.freq_base", f32::NAN.into(), "`rope.freq_base`: invalid type"),
        ("llama.attention.head_count", vec![4u32, 2].into(), "`attention.head_count`: invalid type"),
        ("llama.attention.head_count_kv", 0u32.into(), "`attention.head_count_kv`: invalid value"),
        ("llama.attention.sliding_window_pattern", vec![true].into(), "lists 1 layers, but there are 2"),
        ("llama.block_count", u32::MAX.into(), "but the limit is 1000"),
        ("llama.block_count", 3u32.into(), "`blk.2.attn_norm.weight` is missing, though its metadata calls for it"),
        ("llama.block_count", 1u32.into(), "`blk.1.attn_k.bias` is no part of the model"),
        ("llama.feed_forward_length", 64u32.into(), "has the shape [32, 32], but its metadata calls for [64, 32]"),
    ];
    for (key, value, expected) in cases {
        assert_refused(changed("llama", |metadata, _| drop(metadata.insert(key, value))), expected);
    }
    for key in ["general.architecture", "qwen2.context_length", "tokenizer.ggml.tokens"] {
        let expected = format!("{}` is missing", key.trim_start_matches("qwen2."));
        assert_refused(changed("qwen2", |metadata, _| drop(metadata.remove(key))), &expected);
    }
}

#[test]
fn wrong_tensors_are_refused_by_name() {
    for (file, name, tensor, expected) in [
        ("llama", "rope_freqs.weight", Tensor::zeros([4]), "`rope_freqs.weight` must hold finite numbers above 0"),
        ("llama", "rope_freqs.weight", Tensor::ones([3]), "`rope_freqs.weight` has the shape [3]"),
        ("llama", "output_norm.weight", Tensor::arange(32), "`output_norm.weight` is i64"),
        ("qwen2", "output.bias", Tensor::ones([259]), "`output.bias` is no part of the model"),
        ("qwen3", "token_embd.weight", Tensor::ones([259]), "`token_embd.weight` has the shape [259]"),
    ] {
        assert_refused(changed(file, |_, tensors| drop(tensors.insert(name.into(), tensor))), expected);
    }
    assert_refused(changed("qwen3", |_, tensors| tensors.clear()), "no tensor `token_embd.weight`");
}

#[test]
fn a_file_is_known_by_its_contents_and_a_cut_one_is_refused() -> Result<()> {
    let (folder, contents) = (tempfile::tempdir()?, fs::read(converted("qwen3"))?);
    fs::write(folder.path().join("blob"), &contents)?;
    assert_eq!(LanguageModel::load(folder.path().join("blob"))?.context_length(), 600);
    for length in [0, 100, contents.len() - 100] {
        fs::write(folder.path().join("cut.gguf"), &contents[..length])?;
        assert_refused(LanguageModel::load(folder.path().join("cut.gguf")), "cut.gguf");
    }
    Ok(())
}
