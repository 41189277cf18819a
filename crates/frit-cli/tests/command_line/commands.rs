//! Each command, on a model in a folder.

use std::fs;
use std::process::Command;

use frit_models::{GenerateOptions, LanguageModel, Message, Session};
use serde_json::json;
use tempfile::TempDir;

use crate::program::{Run, frit, success};
use crate::support::{TinyModel, spelled};

fn with_model(folder: &TempDir, arguments: &[&str]) -> Command {
    let mut command = frit(arguments);
    command.arg("--model").arg(folder.path());
    command
}

/// What the library answers.
fn answer(folder: &TempDir, messages: &[Message], options: &GenerateOptions) -> String {
    let model = LanguageModel::load(folder.path()).unwrap();
    Session::new(&model).generate(&model.encode_chat(messages).unwrap(), options).unwrap().map(Result::unwrap).collect()
}

#[test]
fn generate_streams_the_text_that_its_json_holds() {
    let folder = TinyModel::new().write();
    let generate = || with_model(&folder, &["generate", "hé", "--system=x", "--temperature=0", "--max-tokens=9"]);
    let result = generate().arg("--json").json();
    assert_eq!(result["prompt_tokens"], json!(spelled("[s:x]u:hé]a:")));
    assert_eq!(result["tokens"].as_array().unwrap().len(), 9);
    let streamed = generate().args(["--threads=1", "--device=cpu"]).text();
    assert_eq!(streamed, format!("{}\n", result["text"].as_str().unwrap()));
}

#[test]
fn sampling_options_reach_the_model() {
    let folder = TinyModel::new().write();
    let options = GenerateOptions::new().temperature(3.0).top_k(20).top_p(0.5).seed(4).max_tokens(30);
    let arguments = ["generate", "x", "--temperature=3", "--top-k=20", "--top-p=0.5", "--seed=4", "--max-tokens=30"];
    assert_eq!(with_model(&folder, &arguments).text(), answer(&folder, &[Message::user("x")], &options) + "\n");
}

#[test]
fn a_model_without_a_chat_template_runs_only_raw() {
    let folder = TinyModel::new().write();
    fs::remove_file(folder.path().join("tokenizer_config.json")).unwrap();
    let result = with_model(&folder, &["generate", "ab", "--raw", "--json", "--max-tokens=1"]).json();
    assert_eq!(result["prompt_tokens"], json!(spelled("[ab")));
    with_model(&folder, &["generate", "ab"]).fails(1, "--raw");
    with_model(&folder, &["chat"]).fails(1, "no chat template");
}

#[test]
fn a_bare_file_name_finds_the_current_folder() {
    let folder = TinyModel::new().write();
    let mut command = frit(&["generate", "x", "--json", "--max-tokens=2", "--model=model.safetensors"]);
    assert_eq!(command.current_dir(folder.path()).json()["tokens"].as_array().unwrap().len(), 2);
}

#[test]
fn a_full_context_ends_the_answer_with_a_note() {
    let folder = TinyModel::with(json!({"max_position_embeddings": 12})).write();
    let output = with_model(&folder, &["generate", "x"]).with_input("");
    assert_eq!(output.stderr, b"[stopped: the model's context is full]\n");
    assert!(success(output).ends_with('\n'));
}

#[test]
fn chat_remembers_until_it_is_cleared() {
    let folder = TinyModel::new().write();
    let options = GenerateOptions::new().temperature(0.0).max_tokens(8);
    let first = answer(&folder, &[Message::user("one")], &options);
    let second = answer(&folder, &[Message::user("one"), Message::assistant(&first), Message::user("two")], &options);
    let fresh = answer(&folder, &[Message::user("two")], &options);
    assert_ne!(second, fresh);

    let mut chat = with_model(&folder, &["chat", "--temperature=0", "--max-tokens=8"]);
    let output = success(chat.with_input("one\n\ntwo\r\n/clear\ntwo\n/exit\nthree\n"));
    assert_eq!(output, format!("{first}\n{second}\n{fresh}\n"));
}

#[test]
fn bench_reports_both_rates() {
    let folder = TinyModel::new().write();
    let bench = || frit(&["bench", folder.path().to_str().unwrap(), "--new-tokens=3"]);
    let result = bench().arg("--json").json();
    for key in ["prefill_tokens_per_s", "decode_tokens_per_s", "first_decode_ms"] {
        assert!(result[key].as_f64().unwrap() > 0.0, "{result}");
    }
    assert!(bench().text().starts_with("prefill    256 tokens"));
    bench().arg("--prompt-tokens=598").fails(1, "do not fit the model's context of 600");
}

#[test]
fn perplexity_is_the_librarys_for_the_window_that_is_asked_for() {
    let (folder, text) = (TinyModel::new().write(), "Frit is glass that has been ground.");
    let model = LanguageModel::load(folder.path()).unwrap();
    let file = folder.path().join("text.txt");
    let perplexity = || with_model(&folder, &["perplexity", file.to_str().unwrap()]);
    perplexity().fails(1, "text.txt");

    fs::write(&file, text).unwrap();
    assert_eq!(perplexity().text(), format!("{:.4}\n", model.perplexity(text).unwrap()));
    let expected = model.running_perplexity(text, 8).unwrap().last().unwrap().unwrap();
    let found = perplexity().args(["--window=8", "--json"]).json()["perplexity"].as_f64().unwrap();
    assert!((found / expected - 1.0).abs() < 1e-9, "{found} is not {expected}");
    perplexity().arg("--window=1").fails(2, "--window");

    fs::write(&file, "").unwrap();
    perplexity().fails(1, "at least 2 tokens, but the text has 1");
    fs::write(&file, [0xff]).unwrap();
    perplexity().fails(1, "UTF-8");
}

#[test]
fn bad_input_is_one_message_and_status_1() {
    let folder = TinyModel::new().write();
    with_model(&folder, &["generate", ""]).fails(1, "the prompt is empty");
    with_model(&folder, &["generate", "", "--raw"]).fails(1, "the prompt is empty");
    with_model(&folder, &["generate", &"x".repeat(600), "--raw"])
        .fails(1, "601 tokens, but the model's context holds 600");
    with_model(&folder, &["generate", "x", "--device=abacus"]).fails(1, "abacus");
    frit(&["generate", "x", "--model=./absent"]).fails(1, "`./absent` is not a folder");

    let mut damaged = TinyModel::new();
    damaged.weights.get_mut("model.norm.weight").unwrap().values[0] = f32::NAN;
    for (model, expected) in [
        (damaged, "its weights may be damaged"),
        (TinyModel::new().claiming(json!({"model_type": "bert"})), r#"`model_type` "bert" is not supported"#),
        (TinyModel::new().claiming(json!({"vocab_size": 7})), "config.json calls for [7, 24]"),
    ] {
        with_model(&model.write(), &["generate", "x"]).fails(1, expected);
    }
    fs::write(folder.path().join("model.safetensors"), "cut").unwrap();
    with_model(&folder, &["generate", "x"]).fails(1, "model.safetensors");
}

#[test]
fn a_wrong_call_is_status_2_before_any_model_is_sought() {
    let cases: [(&[_], _); 11] = [
        (&["dance"], "dance"),
        (&["generate"], "<PROMPT>"),
        (&["generate", "x", "--temperature", "-1"], "the temperature must be"),
        (&["generate", "x", "--temperature", "inf"], "the temperature must be"),
        (&["chat", "--top-p", "1.5"], "top-p must be"),
        (&["generate", "x", "--top-k", "-1"], "--top-k"),
        (&["generate", "x", "--max-tokens", "many"], "--max-tokens"),
        (&["generate", "x", "--raw", "--system", "y"], "cannot be used with"),
        (&["--threads", "0", "chat"], "--threads"),
        (&["--threads", "9999999", "chat"], "the number of threads must be"),
        (&["bench", "--new-tokens", "0"], "--new-tokens"),
    ];
    for (arguments, expected) in cases {
        frit(arguments).fails(2, expected);
    }
}
