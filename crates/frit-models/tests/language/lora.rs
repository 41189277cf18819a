//! The model as a module, and fine-tuning it with adapters.

use std::fs;

use frit::prelude::*;
use frit::{Result, nn, optim};
use frit_models::{GenerateOptions, LanguageModel, LoraOptions, Session};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::logits::{EXACT, HALF_CACHE, assert_close};
use crate::reference;
use crate::support::{TinyModel, VOCABULARY_SIZE, spelled, tokens};

pub const PROJECTIONS: [&str; 7] = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"];

/// The folder must outlive the model, whose weights are read when they are needed.
fn load(tiny: &TinyModel) -> (TempDir, LanguageModel) {
    let folder = tiny.write();
    let model = LanguageModel::load(folder.path()).unwrap();
    (folder, model)
}

pub fn batch(sequences: &[&[u32]]) -> Tensor {
    Tensor::from_vec(sequences.concat(), [sequences.len(), sequences[0].len()])
}

pub fn loss(model: &LanguageModel, ids: &Tensor) -> Tensor {
    nn::cross_entropy(model.forward(&ids.slice(s![.., ..-1])).flatten_axes(0, 1), ids.slice(s![.., 1..]).flatten())
}

pub fn with_random_adapters(model: &LanguageModel, options: &LoraOptions) -> Result<LanguageModel> {
    frit::seed(1);
    let adapted = model.with_lora(options)?;
    adapted.parameters().iter().try_for_each(|var| var.set(var.get().randn_like() * 0.1))?;
    Ok(adapted)
}

#[test]
fn the_weights_have_their_names_in_the_file_and_begin_frozen() {
    let tiny = TinyModel::with(json!({"attention_bias": true}));
    let (_folder, model) = load(&tiny);
    assert!(model.state_dict().names().eq(tiny.weights.keys()));
    assert!(model.parameters().is_empty());
    model.set_trainable(true);
    assert_eq!(loss(&model, &batch(&[&tokens(4)])).backward().unwrap().iter().len(), tiny.weights.len());
}

#[test]
fn a_batch_has_the_logits_of_every_prefix() -> Result<()> {
    let (tiny, sequences) = (TinyModel::new(), [&tokens(3)[..], &[9, 8, 7]]);
    let (_folder, model) = load(&tiny);
    let logits = model.with_lora(&LoraOptions::new())?.forward(&batch(&sequences));
    assert_eq!(logits.shape()?, [2, 3, VOCABULARY_SIZE]);
    for (at, found) in logits.to_vec::<f32>()?.chunks(VOCABULARY_SIZE).enumerate() {
        assert_close(found, &reference::logits(&tiny, &sequences[at / 3][..=at % 3]), EXACT, &format!("position {at}"));
    }
    Ok(())
}

#[test]
fn saved_adapters_have_pefts_names_and_add_their_scaled_product_to_each_weight() -> Result<()> {
    let mut tiny = TinyModel::new();
    let ((_folder, model), saved) = (load(&tiny), tempfile::tempdir()?);
    let options = LoraOptions::new().rank(3).alpha(6.0).targets(PROJECTIONS);
    with_random_adapters(&model, &options)?.save_lora(saved.path().join("new"))?;

    let adapters = frit::load(saved.path().join("new/adapter_model.safetensors"))?;
    assert_eq!(adapters.len(), 2 * 7 * 2);
    for (name, weight) in tiny.weights.iter_mut().filter(|(name, _)| name.ends_with("_proj.weight")) {
        let [down, up] = ["lora_A.weight", "lora_B.weight"]
            .map(|part| adapters.get(&format!("base_model.model.{}", name.replace("weight", part))));
        let change = (up.matmul(down) * 2).to_vec::<f32>()?;
        weight.values.iter_mut().zip(change).for_each(|(value, change)| *value += change);
    }
    let logits = Session::new(&model.load_lora(saved.path().join("new"))?).logits(&tokens(6))?;
    assert!(!logits.requires_grad());
    assert_close(&logits.to_vec()?, &reference::logits(&tiny, &tokens(6)), EXACT, "merged");
    Ok(())
}

#[test]
fn the_gradient_agrees_with_a_difference_of_losses() -> Result<()> {
    let (_folder, model) = load(&TinyModel::new());
    let model = with_random_adapters(&model, &LoraOptions::new().targets(PROJECTIONS))?;
    let ids = batch(&[&tokens(6), &[5, 4, 3, 2, 1, 0]]);
    let grads = loss(&model, &ids).backward()?;
    frit::eval(grads.iter().map(|(_, gradient)| gradient))?;
    let slope: f32 = grads.norm().item()?;
    let loss_after = |distance: f32| {
        grads.iter().try_for_each(|(var, gradient)| var.set(var.get() + gradient * (distance / slope)))?;
        loss(&model, &ids).item::<f32>()
    };
    let measured = (loss_after(0.005)? - loss_after(-0.01)?) / 0.01;
    assert!((measured / slope - 1.0).abs() < 0.01, "{measured} is not {slope}");
    Ok(())
}

#[test]
fn training_teaches_a_text_and_leaves_the_base_as_it_was() -> Result<()> {
    let tiny = TinyModel { dtype: "BF16", ..TinyModel::with(json!({"tie_word_embeddings": true})) };
    let (_folder, base) = load(&tiny);
    frit::seed(2);
    let tuned = base.with_lora(&LoraOptions::new().targets(PROJECTIONS))?;
    let (optimizer, ids) = (optim::AdamW::new(tuned.parameters(), 0.02), batch(&[&spelled("[ground glass")]));
    (0..30).try_for_each(|_| optimizer.step(&loss(&tuned, &ids).backward()?))?;

    let (prompt, greedy) = (spelled("[g"), GenerateOptions::new().temperature(0.0).max_tokens(11));
    assert_eq!(Session::new(&tuned).generate(&prompt, &greedy)?.collect::<Result<String>>()?, "round glass");
    assert_close(
        &Session::new(&base).logits(&prompt)?.to_vec()?,
        &reference::logits(&tiny, &prompt),
        HALF_CACHE,
        "base",
    );
    Ok(())
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T>, message: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(message), "{error}");
}

#[test]
fn wrong_options_and_batches_are_refused() {
    let (folder, model) = load(&TinyModel::new());
    assert_refused(model.with_lora(&LoraOptions::new().rank(0)), "a rank from 1 to 4096");
    assert_refused(model.with_lora(&LoraOptions::new().targets([""; 0])), "at least one target");
    assert_refused(model.with_lora(&LoraOptions::new().targets(["q_proj", "proj"])), "the LoRA target \"proj\" is not");
    assert_refused(model.save_lora(folder.path()), "no adapters");
    assert_refused(model.load_lora(folder.path()), "adapter_config.json");
    assert_refused(model.forward(&tensor![1, 2]).check(), "expected 2 axes");
    assert_refused(model.forward(&tensor![[1.0]]).check(), "token ids are integers, not f32");
    assert_refused(model.forward(&batch(&[&tokens(601)])).check(), "601 tokens, but the model's context holds 600");
    assert_refused(frit::eval([model.forward(&tensor![[259]])]), "259");
}

#[test]
fn adapters_that_would_give_wrong_text_are_refused() -> Result<()> {
    let (folder, model) = load(&TinyModel::new());
    model.with_lora(&LoraOptions::new().targets(["layers.1.mlp.up_proj"]))?.save_lora(folder.path())?;
    let path = folder.path().join("adapter_config.json");
    let saved: Value = serde_json::from_slice(&fs::read(&path)?).unwrap();
    let load_with = |key: &str, value: Value| {
        let mut settings = saved.clone();
        settings[key] = value;
        fs::write(&path, settings.to_string())?;
        model.load_lora(folder.path())
    };
    assert_eq!(load_with("alpha_pattern", json!({}))?.parameters().len(), 2);
    assert_refused(load_with("use_rslora", json!(true)), "`use_rslora` is not supported");
    assert_refused(load_with("init_lora_weights", json!("pissa")), "\"pissa\" is not supported");
    assert_refused(load_with("peft_type", json!("IA3")), "\"IA3\" is not supported");
    assert_refused(load_with("r", json!(4)), "wrong shape");
    assert_refused(load_with("r", json!(u32::MAX)), "a rank from 1 to 4096");
    assert_refused(load_with("lora_alpha", json!(1e300)), "a finite alpha");
    assert_refused(load_with("target_modules", json!(["up_proj"])), "missing");
    Ok(())
}
