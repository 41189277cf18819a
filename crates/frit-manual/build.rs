//! Makes a function of each Rust snippet in the README and the manual.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// What a snippet may use without making it.
const GIVEN: &str = "x: Tensor, images: Tensor, labels: Tensor, optimizer: optim::AdamW, path: &Path, step: usize, \
                     steps: usize";
const GIVEN_FOR_LANGUAGE: &str = "model: LanguageModel, base: LanguageModel, batches: Batches<1>";
const GIVEN_ELSEWHERE: &str = "model: nn::Sequential, batches: Batches<2>";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=../../docs\ncargo::rerun-if-changed=../../README.md");
    let mut pages = fs::read_dir("../../docs")?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    pages.retain(|page| page.extension().is_some_and(|extension| extension == "md"));
    pages.push("../../README.md".into());
    let functions: String = pages.iter().map(|page| functions(page)).collect::<io::Result<_>>()?;
    fs::write(PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it")).join("snippets.rs"), functions)
}

/// Each is named after its page and its place there, so that the compiler's errors say where to look.
fn functions(page: &Path) -> io::Result<String> {
    let name = page.file_stem().unwrap_or_default().to_string_lossy().to_lowercase().replace('-', "_");
    let more = if name == "language_models" { GIVEN_FOR_LANGUAGE } else { GIVEN_ELSEWHERE };
    let condition = if name == "linear_algebra" { "#[cfg(feature = \"linalg\")]" } else { "" };
    let text = fs::read_to_string(page)?;
    let snippets = text.split("```rust").skip(1).filter_map(|rest| rest.split_once('\n')?.1.split("```").next());
    let function = |(snippet, number)| {
        format!("{condition} fn {name}_{number}({GIVEN}, {more}) -> frit::Result<()> {{\n{snippet}Ok(())\n}}\n")
    };
    Ok(snippets.zip(1..).map(function).collect())
}
