//! The decoder's numbers, against plain loops.

use frit::Tensor;
use frit_models::{LanguageModel, Session};
use serde_json::json;

use crate::reference;
use crate::support::{TinyModel, tokens};

/// How far a logit may be off in `f32`.
pub const EXACT: f64 = 3e-4;
/// The same, where keys and values are rounded to `f16`.
pub const HALF_CACHE: f64 = 5e-3;

/// How far one may be off after a long prompt, with weights of `bf16`.
pub fn bf16_tolerance() -> f64 {
    if rounds_to_bf16() { 0.15 } else { 2.0 * HALF_CACHE }
}

fn rounds_to_bf16() -> bool {
    Tensor::zeros([1]).device().unwrap().has_fast_bf16().unwrap() && !frit::is_exact()
}

/// Gives one session each of `sequences` in turn, and compares every result with the reference.
#[track_caller]
fn check(model: &TinyModel, sequences: &[Vec<u32>]) {
    check_within(model, sequences, if model.dtype == "F32" { EXACT } else { HALF_CACHE });
}

#[track_caller]
fn check_within(model: &TinyModel, sequences: &[Vec<u32>], tolerance: f64) {
    let folder = model.write();
    let mut session = Session::new(&LanguageModel::load(folder.path()).unwrap());
    for sequence in sequences {
        let logits: Vec<f32> = session.logits(sequence).unwrap().to_vec().unwrap();
        let case = format!("{} tokens, {}", sequence.len(), model.config);
        assert_close(&logits, &reference::logits(model, sequence), tolerance, &case);
    }
}

#[track_caller]
pub fn assert_close(logits: &[f32], expected: &[f64], tolerance: f64, case: &str) {
    assert_eq!(logits.len(), expected.len());
    for (&logit, expected) in logits.iter().zip(expected) {
        assert!((f64::from(logit) - expected).abs() < tolerance, "{logit} is not {expected}: {case}");
    }
}

#[test]
fn every_supported_configuration_matches() {
    // With these, the fastest rotation is kept, the next is blended and the last is slowed.
    let llama3 = json!({
        "rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
        "original_max_position_embeddings": 128,
    });
    for changes in [
        json!({}),
        json!({"tie_word_embeddings": true}),
        json!({"num_key_value_heads": 4}),
        json!({"num_key_value_heads": 1, "head_dim": 16}),
        json!({"attention_bias": true}),
        json!({"mlp_bias": true, "rms_norm_eps": 0.1}),
        json!({"rope_theta": null, "rope_parameters": {"rope_type": "default", "rope_theta": 50}}),
        json!({"rope_scaling": {"type": "linear", "factor": 4}}),
        json!({"rope_scaling": llama3}),
        json!({"rope_parameters": llama3}),
    ] {
        check(&TinyModel::with(changes), &[tokens(19), tokens(20)]);
    }
}

/// In two parts, the second mask must be `[[1, 1, 1, 0], [1, 1, 1, 1]]`. Its first row reaches the last logits through the
/// second layer's keys.
#[test]
fn four_tokens_fed_in_any_parts_match_one_pass() {
    for dtype in ["F32", "BF16", "F16"] {
        let model = TinyModel { dtype, ..TinyModel::new() };
        check(&model, &[tokens(4)]);
        check(&model, &[tokens(2), tokens(4)]);
        check(&model, &[1, 2, 3, 4].map(tokens));
    }
}

#[test]
fn only_a_long_prompt_is_rounded_to_meet_bf16_weights() {
    let model = TinyModel { dtype: "BF16", ..TinyModel::new() };
    check(&model, &[tokens(15), tokens(30), tokens(31)]);
    check_within(&model, &[tokens(16), tokens(17), tokens(300)], bf16_tolerance());

    let folder = model.write();
    let loaded = LanguageModel::load(folder.path()).unwrap();
    let products_of_bf16 = |length| {
        let report = frit::explain([Session::new(&loaded).logits(&tokens(length)).unwrap()]).unwrap().to_string();
        let kernels = report.lines().zip(report.lines().skip(1));
        kernels.filter(|(work, operands)| work.contains("matmul") && operands.trim().starts_with("bf16[")).count()
    };
    let in_two_layers = if rounds_to_bf16() { 2 * 7 } else { 0 };
    assert_eq!([15, 16].map(products_of_bf16), [0, in_two_layers]);
}

#[test]
fn a_prompt_of_several_chunks_matches() {
    check(&TinyModel::new(), &[tokens(530)]);
}

#[test]
fn the_cache_keeps_its_contents_when_it_grows() {
    for dtype in ["F32", "F16"] {
        check(&TinyModel { dtype, ..TinyModel::new() }, &[255, 256, 257, 258].map(tokens));
    }
}

#[test]
fn a_sequence_may_repeat_shrink_or_change() {
    check(&TinyModel::new(), &[tokens(9), tokens(9), tokens(3), [tokens(2), vec![7, 8, 9]].concat(), vec![5]]);
}

#[test]
fn sharded_weights_match() {
    check(&TinyModel { sharded: true, ..TinyModel::new() }, &[tokens(5)]);
}

#[test]
fn logits_that_are_read_late_are_still_those_of_their_own_sequence() {
    let model = TinyModel::new();
    let folder = model.write();
    let mut session = Session::new(&LanguageModel::load(folder.path()).unwrap());
    let sequences = [tokens(6), tokens(7), vec![1, 2, 3]];
    let pending = sequences.each_ref().map(|sequence| session.logits(sequence).unwrap());
    for (sequence, logits) in sequences.iter().zip(pending).rev() {
        assert_close(&logits.to_vec().unwrap(), &reference::logits(&model, sequence), EXACT, &format!("{sequence:?}"));
    }
}
