//! `scripts/make_tokenizer_fixtures.py` trains the vocabularies, and records what their own libraries give.

mod reading;
mod writing;

use std::fs;
use std::path::{Path, PathBuf};

use frit::gguf::Metadata;
use serde::de::DeserializeOwned;
use serde_json::Value;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/tokenizers").join(name)
}

fn metadata(name: &str) -> Metadata {
    frit::gguf::load(fixture(name).with_extension("gguf")).unwrap().0
}

fn json(name: &str) -> Value {
    serde_json::from_slice(&fs::read(fixture(name).with_extension("json")).unwrap()).unwrap()
}

fn expected<T: DeserializeOwned>(key: &str) -> T {
    T::deserialize(&json("expected")[key]).unwrap()
}

fn texts() -> Vec<String> {
    expected("texts")
}

#[track_caller]
fn assert_fails<T>(outcome: frit::Result<T>, expected: &str) {
    let message = outcome.err().expect(expected).to_string();
    assert!(message.contains(expected), "{message:?} does not say {expected:?}");
}
