//! Our files in llama.cpp, and its files here. This needs `llama-perplexity` and `llama-quantize` on the `PATH`.

use std::fs;
use std::process::Command;

use frit::{Quantization, Result};
use frit_models::{LanguageModel, WeightFormat};
use serde_json::json;

use crate::families::cases;
use crate::gguf::CONVERTED;
use crate::support::TinyModel;

const WINDOW: usize = 64;

/// All that the program printed.
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}: {text}");
    text
}

#[test]
#[ignore = "needs llama.cpp"]
fn both_programs_give_a_file_the_same_perplexity_whichever_wrote_it() -> Result<()> {
    let text: String = (0..8 * WINDOW).map(|index| char::from(b'a' + (index * index % 251 % 26) as u8)).collect();
    for case in cases().into_iter().filter(|case| CONVERTED.contains(&&*case.name)) {
        // Wide enough for the K formats, with weights that keep the activations as large as in the narrow models.
        let wide = case.model.claiming(json!({"hidden_size": 256, "intermediate_size": 256, "head_dim": 64}));
        let mut tiny = TinyModel::with(wide.config);
        let matrices = tiny.weights.values_mut().filter(|weight| weight.shape.len() == 2);
        matrices.flat_map(|weight| &mut weight.values).for_each(|value| *value /= 4.0);
        let folder = tiny.write();
        let path = |name: &str| folder.path().join(name);
        fs::write(path("text"), &text)?;

        let model = LanguageModel::load(folder.path())?;
        model.clone().save_gguf(path("f16.gguf"), WeightFormat::F16)?;
        model.save_gguf(path("q4_0.gguf"), Quantization::Q4_0)?;
        run(Command::new("llama-quantize").args(["f16.gguf", "q4_k_m.gguf", "q4_k_m"]).current_dir(&folder));
        for file in ["f16.gguf", "q4_0.gguf", "q4_k_m.gguf"] {
            let arguments = ["--model", file, "--file", "text", "--ctx-size", &WINDOW.to_string()];
            let figure = |_| {
                let printed = run(Command::new("llama-perplexity").args(arguments).current_dir(&folder));
                printed.split_once("PPL = ")?.1.split(' ').next()?.parse().ok()
            };
            // It sometimes ends before its logging thread has written the last lines.
            let theirs: f64 = (0..20).find_map(figure).expect("llama-perplexity printed no figure");
            let ours = LanguageModel::load(path(file))?.running_perplexity(&text, WINDOW)?.last().unwrap()?;
            let tolerance = if file == "f16.gguf" { 0.001 } else { 0.01 };
            assert!((ours / theirs - 1.0).abs() < tolerance, "{}, {file}: {ours}, not {theirs}", case.name);
        }
    }
    Ok(())
}
