//! `frit embed`.

use std::process::Command;

use frit_models::EmbeddingModel;

use crate::program::{Run, frit};
use crate::tiny;

fn embed(model: &str, arguments: &[&str]) -> Command {
    let mut command = frit(&["embed", "--model"]);
    command.arg(tiny::model(model)).args(arguments);
    command
}

#[test]
fn each_text_gets_the_library_s_vector_as_a_line_or_in_json() {
    let texts = ["a", "", "the cat sat", "-你好"];
    let numbers: Vec<f32> = EmbeddingModel::load(tiny::model("bert")).unwrap().embed(texts).unwrap().to_vec().unwrap();
    let expected: Vec<_> = numbers.chunks(5).collect();

    let json = embed("bert", &["--json", "--"]).args(texts).json();
    assert_eq!(serde_json::from_value::<Vec<Vec<f32>>>(json["embeddings"].clone()).unwrap(), expected);
    let text = embed("bert", &["--"]).args(texts).text();
    let parse = |line: &str| line.split(' ').map(|number| number.parse().unwrap()).collect();
    assert_eq!(text.lines().map(parse).collect::<Vec<Vec<f32>>>(), expected);
}

#[test]
fn bad_input_is_one_message() {
    embed("bert", &[]).fails(2, "<TEXT>");
    embed("basic", &["x"]).fails(1, r#"`model_type` "resnet" is not supported"#);
    embed("absent", &["x"]).fails(1, "is not a folder");
    frit(&["embed", "x"]).fails(1, "cannot get the model sentence-transformers/all-MiniLM-L6-v2");
    let damaged = tiny::with_tensor("mpnet", "embeddings.word_embeddings.weight", |table| table * f32::NAN);
    frit(&["embed", "x", "--model"]).arg(damaged.path()).fails(1, "its weights may be damaged");
}
