//! A tiny model with a few edits to its files. It must be refused, or run, without a failed tensor operation.
#![no_main]

mod edit;
mod metadata;
#[path = "../../../../crates/frit-models/tests/support/mod.rs"]
mod support;
#[path = "../../../../crates/frit-models/tests/support/tiny.rs"]
mod tiny;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use frit::{ErrorKind, Result};
use frit_models::{
    EmbeddingModel, GenerateOptions, ImageClassifier, LanguageModel, LoraOptions, Message, Session, WeightFormat,
};
use libfuzzer_sys::arbitrary::{self, Unstructured};
use serde_json::json;

use support::TinyModel;

const TEXT: &str = "The cat's  12 größer 你🙂\n<s>[SEP]";

type Files = BTreeMap<String, Vec<u8>>;
/// Loads the model in a folder, and runs it a little.
type Use = fn(&Path) -> Result<()>;

static MODELS: LazyLock<Vec<(Files, Use)>> = LazyLock::new(|| {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates/frit-models/tests/fixtures");
    let file = |name: &str, fixture: &str| (name.to_owned(), fs::read(fixtures.join(fixture)).unwrap());
    let folder = |name| tiny::files(&fixtures.join("tiny").join(name));
    let mut models: Vec<(Files, Use)> = Vec::new();
    let yarn = json!({"model_type": "qwen3", "head_dim": 6, "rope_scaling": {"type": "yarn", "factor": 2}});
    for changes in [json!({}), json!({"model_type": "mistral", "sliding_window": 4}), yarn] {
        models.push((decoder(TinyModel::with(changes)), checkpoint));
    }
    for name in ["llama", "mistral", "qwen2", "qwen3"] {
        models.push(([file("model.gguf", &format!("gguf/{name}.gguf"))].into(), gguf));
    }
    models.extend(["bert", "distilbert", "mpnet", "roberta"].map(|name| (folder(name), embed as Use)));
    for (name, image) in [("basic", "turned-6.jpg"), ("basic", "progressive.jpg"), ("bottleneck", "palette.png")] {
        let image = file("image", &format!("images/{image}"));
        models.push((folder(name).into_iter().chain([image]).collect(), classify));
    }
    models
});

/// With adapters, and every optional file.
fn decoder(model: TinyModel) -> Files {
    let folder = TinyModel { sharded: true, ..model }.write();
    LanguageModel::load(&folder).unwrap().with_lora(&LoraOptions::new()).unwrap().save_lora(&folder).unwrap();
    fs::write(folder.path().join("generation_config.json"), r#"{"eos_token_id": [257]}"#).unwrap();
    tiny::files(folder.path())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // After a crash, the folder still holds the model that caused it.
    let folder = tempfile::tempdir_in(frit_fuzz::folder()).unwrap();
    if let Ok(run) = write_model(&mut Unstructured::new(bytes), folder.path()) {
        check(run(folder.path()));
    }
});

fn write_model(input: &mut Unstructured<'_>, folder: &Path) -> arbitrary::Result<Use> {
    let (mut files, run) = input.choose(&MODELS)?.clone();
    let names: Vec<String> = files.keys().filter(|name| !name.ends_with(".safetensors")).cloned().collect();
    for _ in 0..input.int_in_range(1..=4)? {
        let name = input.choose(&names)?;
        edit::file(input, name, files.get_mut(name).unwrap())?;
    }
    for (path, contents) in files.iter().map(|(name, contents)| (folder.join(name), contents)) {
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, contents)).unwrap();
    }
    Ok(run)
}

/// A tensor operation's own error means nothing to someone who has only a model's files.
#[track_caller]
fn check<T>(outcome: Result<T>) {
    if let Err(error) = outcome {
        assert!(!matches!(error.kind(), ErrorKind::Shape | ErrorKind::DType | ErrorKind::Index), "{error}");
    }
}

fn checkpoint(folder: &Path) -> Result<()> {
    let model = LanguageModel::load(folder)?;
    converse(&model.load_lora(folder).unwrap_or_else(|_| model.clone()));
    let path = folder.join("model.gguf");
    model.save_gguf(&path, WeightFormat::F32)?;
    LanguageModel::load(path).expect("frit reads what it writes");
    Ok(())
}

fn gguf(folder: &Path) -> Result<()> {
    LanguageModel::load(folder.join("model.gguf")).map(|model| converse(&model))
}

fn converse(model: &LanguageModel) {
    let options = GenerateOptions::new().max_tokens(2).seed(0);
    let answer = |prompt: Vec<u32>| Session::new(model).generate(&prompt, &options)?.collect::<Result<String>>();
    check(model.encode_chat(&[Message::system("Hi"), Message::user(TEXT)]).and_then(answer));
    check(model.encode(TEXT).and_then(|tokens| model.decode(&tokens)));
    check(model.perplexity("A 1 é"));
}

fn embed(folder: &Path) -> Result<()> {
    EmbeddingModel::load(folder)?.embed([TEXT, ""])?.check()
}

fn classify(folder: &Path) -> Result<()> {
    ImageClassifier::load(folder)?.classify(folder.join("image"), 3).map(drop)
}
