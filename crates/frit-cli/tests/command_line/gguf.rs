//! Writing GGUF files, and running them.

use std::fs;

use frit::Quantization;
use serde_json::json;

use crate::program::{Run, frit};
use crate::support::TinyModel;

#[test]
fn a_quantized_file_needs_nothing_else() {
    let model = TinyModel::with(json!({"hidden_size": 32})).write();
    let (model, folder) = (model.path().to_str().unwrap(), tempfile::tempdir().unwrap());
    let run = |arguments: &[&str]| frit(arguments).current_dir(folder.path()).text();
    let generate = |model| run(&["generate", "x", "--temperature=0", "--max-tokens=6", "--json", "--model", model]);
    let format_of = |file| frit::load(folder.path().join(file)).unwrap().get("blk.0.attn_q.weight").quantization();

    assert_eq!(run(&["quantize", model, "a.gguf", "--type", "f32"]), "");
    assert_eq!(generate("a.gguf"), generate(model));
    run(&["quantize", "a.gguf", "b.gguf"]);
    run(&["quantize", "a.gguf", "a.gguf", "--type", "Q4_0"]);
    assert_eq!(["a.gguf", "b.gguf"].map(format_of), [Some(Quantization::Q4_0), Some(Quantization::Q8_0)]);
    assert!(run(&["bench", "a.gguf", "--prompt-tokens=4", "--new-tokens=2"]).contains("decode"));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
}

#[test]
fn a_wrong_output_or_type_is_refused_before_the_model_is_sought() {
    let folder = tempfile::tempdir().unwrap();
    for (arguments, status, expected) in [
        (&["a.gguf", "--type=q4_k"][..], 2, r#"as "q4_k", only as f32, f16, bf16, q8_0"#),
        (&["model.safetensors"], 2, "does not end in `.gguf`"),
        (&["absent/a.gguf"], 1, "its folder does not exist"),
        (&["a.gguf"], 1, "`absent.gguf` is not a file"),
    ] {
        frit(&["quantize", "absent.gguf"]).args(arguments).current_dir(folder.path()).fails(status, expected);
    }
}
