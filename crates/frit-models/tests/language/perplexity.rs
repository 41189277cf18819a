//! Perplexity, against the logits of whole windows.

use std::fs;

use frit::Result;
use frit::prelude::*;
use frit_models::LanguageModel;
use serde_json::{Value, json};

use crate::support::{START_TOKEN, TinyModel, VOCABULARY_SIZE};

fn text(length: usize) -> String {
    (0..length).map(|index| char::from(b'a' + (index * index % 23) as u8)).collect()
}

/// The perplexity of each window's tokens from `first_label` on.
fn expected(model: &LanguageModel, windows: &[Vec<u32>], first_label: usize) -> f64 {
    let mut losses = Vec::new();
    for window in windows {
        let logits: Vec<f32> = model.forward(&Tensor::from_vec(window.clone(), [1, window.len()])).to_vec().unwrap();
        for (row, &label) in logits.chunks(VOCABULARY_SIZE).zip(&window[1..]).skip(first_label - 1) {
            let total: f64 = row.iter().map(|&logit| f64::from(logit).exp()).sum();
            losses.push(total.ln() - f64::from(row[label as usize]));
        }
    }
    (losses.iter().sum::<f64>() / losses.len() as f64).exp()
}

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((found / expected - 1.0).abs() < 1e-5, "{found} is not {expected}");
}

fn started(window: &[u32]) -> Vec<u32> {
    [&[START_TOKEN], &window[1..]].concat()
}

#[test]
fn the_second_half_of_each_whole_window_is_scored_after_a_start_token() -> Result<()> {
    let folder = TinyModel::new().write();
    let (model, text) = (LanguageModel::load(folder.path())?, text(1100));
    let windows = |length| model.encode(&text).unwrap().chunks_exact(length).map(started).collect::<Vec<_>>();
    assert_near(model.perplexity(&text)?, expected(&model, &windows(512), 257));

    // Here the scored half begins inside one chunk and ends in another.
    let running: Vec<f64> = model.running_perplexity(&text, 301)?.collect::<Result<_>>()?;
    assert_eq!(running.len(), 3);
    for (last, so_far) in running.into_iter().enumerate() {
        assert_near(so_far, expected(&model, &windows(301)[..=last], 151));
    }
    Ok(())
}

#[test]
fn a_model_without_a_start_token_reads_its_windows_as_they_are() -> Result<()> {
    let folder = TinyModel::with(json!({"max_position_embeddings": 10})).write();
    let path = folder.path().join("tokenizer.json");
    let mut tokenizer: Value = serde_json::from_slice(&fs::read(&path)?).unwrap();
    tokenizer["post_processor"].take();
    fs::write(path, tokenizer.to_string())?;

    let (model, text) = (LanguageModel::load(folder.path())?, text(25));
    let windows: Vec<_> = model.encode(&text)?.chunks_exact(10).map(<[u32]>::to_vec).collect();
    assert_near(model.perplexity(&text)?, expected(&model, &windows, 6));
    Ok(())
}

#[test]
fn a_short_text_is_one_window() -> Result<()> {
    let folder = TinyModel::new().write();
    let model = LanguageModel::load(folder.path())?;
    for (length, first_label) in [(1, 1), (2, 2), (20, 11)] {
        assert_near(model.perplexity(&text(length))?, expected(&model, &[model.encode(&text(length))?], first_label));
    }
    Ok(())
}

#[test]
fn what_has_no_perplexity_is_an_error() -> Result<()> {
    let mut tiny = TinyModel::new();
    tiny.weights.get_mut("model.norm.weight").unwrap().values[0] = f32::NAN;
    let folder = tiny.write();
    let model = LanguageModel::load(folder.path())?;
    for (error, expected) in [
        (model.perplexity("").err(), "at least 2 tokens, but the text has 1"),
        (model.running_perplexity("abc", 0).err(), "at least 2 tokens, but the window has 0"),
        (model.perplexity("abc").err(), "its weights may be damaged"),
    ] {
        assert!(error.as_ref().is_some_and(|error| error.to_string().contains(expected)), "{error:?}");
    }
    Ok(())
}
