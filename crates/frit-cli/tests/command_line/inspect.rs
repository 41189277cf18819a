//! `frit inspect`.

use std::fs;
use std::path::Path;
use std::process::Command;

use frit::prelude::*;
use serde_json::json;
use tempfile::tempdir;

use crate::program::{Run, frit};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../frit/tests/fixtures/files");

/// A relative path is a fixture's.
fn inspect(file: impl AsRef<Path>) -> Command {
    let mut command = frit(&["inspect"]);
    command.arg(file.as_ref()).current_dir(FIXTURES);
    command
}

#[test]
fn the_table_lists_each_tensor_and_the_totals() {
    let expected = "\
model.fc.bias           f32   [2]
model.fc.weight         f32   [2, 3]
optimizer.state.3.step  f32   []
parameters.0            f32   [2]
parameters.1.1          i64   [1]
5 tensors, 12 elements, 52 bytes
";
    assert_eq!(inspect("protocol_2.pt").text(), expected);
    assert_eq!(inspect("f64.npy").text(), "f64  f64   [2]\n1 tensor, 2 elements, 16 bytes\n");
}

#[test]
fn json_says_the_same() {
    let tensor = |name| json!({"name": name, "dtype": "f32", "shape": [2, 3], "bytes": 24});
    for file in ["zip64.npz", "pytorch_model.bin.index.json"] {
        let expected = json!({"tensors": [tensor("first"), tensor("second")], "elements": 12, "bytes": 48});
        assert_eq!(inspect(file).arg("--json").json(), expected);
    }
}

#[test]
fn a_tensor_that_frit_cannot_hold_is_listed_with_the_reason() {
    let text = inspect("legacy_unusual.pt").text();
    assert!(text.contains("has the dtype complex64") && text.ends_with("4 tensors, 6 elements, 24 bytes\n"), "{text}");
    let result = inspect("legacy_unusual.pt").arg("--json").json();
    assert!(result["tensors"][0]["error"].as_str().unwrap().contains("complex64"), "{result}");
}

#[test]
fn a_gguf_file_shows_its_metadata_and_the_true_sizes() -> frit::Result<()> {
    let (folder, mut metadata) = (tempdir()?, frit::gguf::Metadata::new());
    metadata.insert("epsilon", 1e-5f32);
    metadata.insert("name", "a\x1b");
    metadata.insert("tokens", vec!["a", "b", "c", "d", "e"]);
    let (path, weight) = (folder.path().join("x.gguf"), Tensor::ones([3, 64]).quantize(frit::Quantization::Q4_0));
    frit::gguf::save(&path, &metadata, [("weight", weight)])?;
    let expected = r#"epsilon  1e-5
name     "a\u{1b}"
tokens   ["a", "b", "c", "d", ..] (5 items)

weight  q4_0  [3, 64]
1 tensor, 192 elements, 108 bytes
"#;
    assert_eq!(inspect(&path).text(), expected);
    let result = inspect(&path).arg("--json").json();
    assert_eq!(result["metadata"], json!({"epsilon": 1e-5, "name": "a\x1b", "tokens": {"length": 5}}));
    assert_eq!(result["tensors"], json!([{"name": "weight", "dtype": "q4_0", "shape": [3, 64], "bytes": 108}]));
    Ok(())
}

#[test]
fn no_elements_are_read() -> frit::Result<()> {
    let folder = tempdir()?;
    let path = folder.path().join("x.npz");
    Tensor::zeros([1000]).save(&path)?;
    let mut bytes = fs::read(&path)?;
    bytes[2000] = 1;
    fs::write(&path, bytes)?;
    assert!(Tensor::load(&path)?.to_vec::<f32>().is_err());
    assert!(inspect(&path).text().starts_with("x  f32   [1000]\n"));
    Ok(())
}

#[test]
fn control_characters_in_names_are_escaped() -> frit::Result<()> {
    let folder = tempdir()?;
    let (path, name) = (folder.path().join("x.safetensors"), "a\x1b[2J\n\u{9b}é");
    frit::save(&path, [(name, 1), (&"long".repeat(20_000), 2)])?;
    assert!(inspect(&path).text().starts_with(r"a\u{1b}[2J\n\u{9b}é  "));
    assert!(!inspect(&path).arg("--json").text().trim_end().contains(char::is_control));
    assert_eq!(inspect(&path).arg("--json").json()["tensors"][0]["name"], name);
    Ok(())
}

#[test]
fn errors_have_the_usual_statuses() {
    inspect("absent.npz").fails(1, "cannot read absent.npz");
    inspect("module.pt").fails(1, "`model.state_dict()`");
    inspect("notes.txt").fails(1, "frit reads `.safetensors`");
    frit(&["inspect"]).fails(2, "<FILE>");
}
