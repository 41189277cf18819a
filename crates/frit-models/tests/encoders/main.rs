//! Sentence embeddings and image classifiers through the public API.

mod classifier;
mod embedding;
mod images;
mod pretrained;
mod refusals;
#[path = "../support/tiny.rs"]
mod tiny;

use std::fmt::{Debug, Display};
use std::fs;

use frit_models::Prediction;
use serde::de::DeserializeOwned;

fn recorded<T: DeserializeOwned>(file: &str) -> T {
    serde_json::from_slice(&fs::read(tiny::fixture(file)).unwrap()).unwrap()
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32], tolerance: f32, case: impl Display) {
    assert_eq!(found.len(), expected.len(), "{case}");
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= tolerance, "{case}: number {index} is {found}, not {expected}");
    }
}

#[track_caller]
fn assert_predicts(found: Vec<Prediction>, expected: Vec<(String, f32)>, tolerance: f32, case: impl Display) {
    let (labels, scores): (Vec<_>, Vec<_>) = found.into_iter().map(|found| (found.label, found.score)).unzip();
    let (expected_labels, expected_scores): (Vec<_>, Vec<_>) = expected.into_iter().unzip();
    assert_eq!(labels, expected_labels, "{case}");
    assert_close(&scores, &expected_scores, tolerance, case);
}

#[track_caller]
fn assert_fails(result: frit::Result<impl Debug>, expected: &str) {
    let message = result.expect_err(expected).to_string();
    assert!(message.contains(expected), "{message:?} does not say {expected:?}");
}
