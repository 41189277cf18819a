//! A real model against `transformers` in f32, whose results `scripts/make_language_fixtures.py` records.
//!
//! These download the model, so they run only when asked: `cargo test --release -- --ignored`.

use std::sync::LazyLock;

use frit_models::{GenerateOptions, LanguageModel, Message, Session};
use serde_json::{Value, json};

static MODEL: LazyLock<LanguageModel> =
    LazyLock::new(|| LanguageModel::load("HuggingFaceTB/SmolLM2-135M-Instruct").unwrap());

fn check(model: &LanguageModel, name: &str) {
    let cases: Vec<Value> = serde_json::from_str(include_str!("../fixtures/greedy.json")).unwrap();
    let case = cases.iter().find(|case| case["name"] == name).unwrap();

    let prompt = model.encode_chat(&[Message::user(case["prompt"].as_str().unwrap())]).unwrap();
    assert_eq!(json!(prompt), case["prompt_tokens"]);

    let options = GenerateOptions::new().temperature(0.0).max_tokens(case["tokens"].as_array().unwrap().len());
    let mut session = Session::new(model);
    let mut answer = session.generate(&prompt, &options).unwrap();
    let text: String = answer.by_ref().map(Result::unwrap).collect();
    assert_eq!(json!(answer.tokens()), case["tokens"]);
    assert_eq!(text, case["text"]);
}

#[test]
#[ignore = "downloads a model"]
fn a_short_prompt() {
    check(&MODEL, "short");
}

#[test]
#[ignore = "downloads a model"]
fn a_prompt_beyond_ascii() {
    check(&MODEL, "non-ascii");
}

#[test]
#[ignore = "downloads a model"]
fn a_prompt_of_500_tokens() {
    check(&MODEL, "long");
}

#[test]
#[ignore = "downloads a model of 720 MB"]
fn a_larger_model() {
    check(&LanguageModel::load("HuggingFaceTB/SmolLM2-360M-Instruct").unwrap(), "larger");
}

#[test]
#[ignore = "downloads a model"]
fn the_next_turn_begins_with_the_very_tokens_that_the_cache_holds() {
    let mut messages = vec![Message::user("What is the capital of France?")];
    let (mut session, prompt) = (Session::new(&MODEL), MODEL.encode_chat(&messages).unwrap());
    let mut answer = session.generate(&prompt, &GenerateOptions::new().temperature(0.0).max_tokens(20)).unwrap();
    let text: String = answer.by_ref().map(Result::unwrap).collect();
    messages.extend([Message::assistant(text), Message::user("And of Italy?")]);
    assert!(MODEL.encode_chat(&messages).unwrap().starts_with(&[&prompt, answer.tokens()].concat()));
}
