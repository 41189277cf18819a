//! The tiny random encoders and ResNets, and the images, for the tests here and those of the command line.
//!
//! `scripts/make_embedding_fixtures.py` and `scripts/make_vision_fixtures.py` write them.

#![allow(dead_code, reason = "each test program uses its own part")]

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use frit::Tensor;
use serde_json::Value;
use tempfile::TempDir;

pub fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../frit-models/tests/fixtures").join(path)
}

pub fn model(name: &str) -> PathBuf {
    fixture("tiny").join(name)
}

pub fn image(name: &str) -> PathBuf {
    fixture("images").join(name)
}

/// The files in a folder and below it, by their paths from there.
pub fn files(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let (name, path) = (entry.file_name().into_string().unwrap(), entry.path());
        if path.is_dir() {
            found.extend(files(&path).into_iter().map(|(file, contents)| (format!("{name}/{file}"), contents)));
        } else {
            found.insert(name, fs::read(path).unwrap());
        }
    }
    found
}

/// A copy of a model. For each file, `changes` has the settings to put into it, or a list to replace it with, or null
/// to remove it.
pub fn changed(name: &str, changes: &Value) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (file, contents) in files(&model(name)) {
        let contents = match changes.get(&file) {
            None => contents,
            Some(Value::Null) => continue,
            Some(Value::Object(change)) => {
                let mut settings: serde_json::Map<_, _> = serde_json::from_slice(&contents).unwrap();
                settings.extend(change.clone());
                serde_json::to_vec(&settings).unwrap()
            }
            Some(list) => list.to_string().into_bytes(),
        };
        let path = folder.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
    folder
}

/// A copy of a model in which one tensor is changed.
pub fn with_tensor(name: &str, tensor: &str, change: impl Fn(&Tensor) -> Tensor) -> TempDir {
    let (folder, tensors) = (changed(name, &Value::Null), frit::load(model(name).join("model.safetensors")).unwrap());
    let tensors = tensors.iter().map(|(name, it)| (name, if name == tensor { change(it) } else { it.clone() }));
    frit::save(folder.path().join("model.safetensors"), tensors).unwrap();
    folder
}
