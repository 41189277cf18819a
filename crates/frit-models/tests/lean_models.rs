//! What a model holds in memory. The counter that this test reads is per process, so it has a program to itself.

mod support;

use std::fs;

use frit::prelude::*;
use frit::{Quantization, Result, nn, optim};
use frit_models::{LanguageModel, LoraOptions, Session};
use serde_json::json;

use support::{TinyModel, tokens};

fn live_bytes() -> u64 {
    frit::stats().live_bytes
}

#[test]
fn a_quantized_model_holds_its_blocks_once_and_a_cache_of_halves() -> Result<()> {
    let sizes = json!({"hidden_size": 256, "intermediate_size": 512, "tie_word_embeddings": true});
    let folder = TinyModel::with(sizes).write();
    let path = folder.path().join("model.gguf");
    LanguageModel::load(folder.path())?.save_gguf(&path, Quantization::Q4_0)?;
    let (before, file_bytes) = (live_bytes(), fs::metadata(&path)?.len());

    let model = LanguageModel::load(&path)?;
    frit::eval(model.state_dict().iter().map(|(_, weight)| weight))?;
    let loaded = live_bytes();
    assert!(loaded - before <= file_bytes, "{} bytes for a file of {file_bytes}", loaded - before);

    let mut session = Session::new(&model);
    [3, 4, 5].into_iter().try_for_each(|length| frit::eval([session.logits(&tokens(length))?]))?;
    let with_session = live_bytes();
    drop(session);
    // Keys and values, in 2 layers, for 256 positions, of 128 halves.
    let cache_bytes = if frit::is_exact() { 2 } else { 1 } * 2 * 2 * 256 * 128 * 2;
    let freed = with_session - live_bytes();
    assert!((cache_bytes..cache_bytes * 5 / 4).contains(&freed), "{freed} bytes for a cache of {cache_bytes}");

    let tuned = model.with_lora(&LoraOptions::new().rank(1))?;
    let (optimizer, ids) = (optim::AdamW::new(tuned.parameters(), 0.01), tensor![[1, 2, 3]]);
    for _ in 0..3 {
        optimizer.step(&nn::cross_entropy(tuned.forward(&ids).squeeze(0), tensor![2, 3, 4]).backward()?)?;
    }
    // As `f32`, one matrix of a feed-forward layer would be more than this.
    assert!(live_bytes() - loaded < file_bytes / 4, "{} more bytes after training", live_bytes() - loaded);
    Ok(())
}
