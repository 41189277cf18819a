//! A GGUF file's metadata as JSON, so that the same edits serve both.

use std::fs;

use frit::gguf::{self, Array, Metadata};
use libfuzzer_sys::arbitrary::Result;
use serde_json::Value;

/// The keys are shown without the architecture's name, which those that need it get back.
pub fn as_json(contents: &mut Vec<u8>, edit: impl FnOnce(&mut Value) -> Result<()>) -> Result<()> {
    let path = frit_fuzz::folder().join("edited.gguf");
    fs::write(&path, &contents).unwrap();
    let Ok((old, tensors)) = gguf::load(&path) else { return Ok(()) };
    let prefix = format!("{}.", old.get::<&str>("general.architecture").unwrap_or_default());
    let mut json: Value = old.iter().map(|(key, value)| (key.trim_start_matches(&prefix), to_json(value))).collect();
    edit(&mut json)?;

    let (mut new, architecture) = (Metadata::new(), json["general.architecture"].as_str().unwrap_or_default());
    for (key, value) in json.as_object().unwrap() {
        let is_general = ["general.", "split.", "tokenizer."].iter().any(|start| key.starts_with(start));
        new.insert(if is_general { key.clone() } else { format!("{architecture}.{key}") }, from_json(value));
    }
    if gguf::save(&path, &new, tensors).is_ok() {
        *contents = fs::read(path).unwrap();
    }
    Ok(())
}

fn to_json(value: &gguf::Value) -> Value {
    match value {
        gguf::Value::Array(items) => items.iter().map(|item| to_json(&item)).collect(),
        gguf::Value::String(text) => text.as_str().into(),
        gguf::Value::F32(number) => (*number).into(),
        other => other.to_string().parse().unwrap_or_default(),
    }
}

/// What GGUF has no type for becomes NaN.
fn from_json(value: &Value) -> gguf::Value {
    let float = |value: &Value| value.as_f64().unwrap_or(f64::NAN) as f32;
    match value {
        Value::Bool(flag) => (*flag).into(),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => gguf::Value::Array(match items.first() {
            Some(Value::String(_)) => items.iter().map(|item| item.as_str().unwrap_or_default()).collect(),
            Some(Value::Bool(_)) => items.iter().map(|item| *item == true).collect(),
            Some(first) if first.is_i64() => items.iter().map(|item| item.as_i64().unwrap_or(-1)).collect(),
            _ => items.iter().map(float).collect::<Array>(),
        }),
        _ => value.as_i64().map_or_else(|| float(value).into(), Into::into),
    }
}
