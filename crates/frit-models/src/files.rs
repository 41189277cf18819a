//! Reading a model's small files, with errors that name the file and the setting.

use std::fmt::Display;
use std::fs;
use std::path::Path;

use frit::{Error, Result};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// An error about the file or folder at `path`.
pub fn error_in(path: &Path, problem: impl Display) -> Error {
    Error::msg(format!("{}: {problem}", path.display()))
}

/// The text of a file, without the byte order mark that some editors add.
pub fn read_text(path: &Path) -> Result<String> {
    let text = fs::read_to_string(path).map_err(|error| error_in(path, error))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// A JSON object of settings. A setting that is `null` counts as absent.
#[derive(Default)]
pub struct Json {
    /// Where the object is: its file, then the keys that lead to it.
    place: String,
    fields: Map<String, Value>,
}

impl Json {
    pub fn read(path: &Path) -> Result<Self> {
        let fields = serde_json::from_str(&read_text(path)?)
            .map_err(|error| error_in(path, format!("not a valid JSON object: {error}")))?;
        Ok(Self { place: path.display().to_string(), fields })
    }

    pub fn value(&self, key: &str) -> Option<&Value> {
        self.fields.get(key).filter(|value| !value.is_null())
    }

    pub fn optional<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let parse = |value| T::deserialize(value).map_err(|error| self.error(format!("`{key}`: {error}")));
        self.value(key).map(parse).transpose()
    }

    pub fn required<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.optional(key)?.ok_or_else(|| self.error(format!("`{key}` is missing")))
    }

    /// The object under `key`.
    pub fn section(&self, key: &str) -> Result<Option<Self>> {
        Ok(self.optional(key)?.map(|fields| Self { place: format!("{}: in `{key}`", self.place), fields }))
    }

    pub fn error(&self, problem: impl Display) -> Error {
        Error::msg(format!("{}: {problem}", self.place))
    }
}
