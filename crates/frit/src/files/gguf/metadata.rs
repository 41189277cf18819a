//! The keys and values in a file's header.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use frit_ir::{Error, ErrorKind, Result};

use super::convert::Item;
use super::{FromValue, Value};
use crate::files::failure::{invalid, printable};

/// A GGUF file's values by key, such as `general.architecture`.
///
/// ```
/// let mut metadata = frit::gguf::Metadata::new();
/// metadata.insert("llama.block_count", 30u32);
/// metadata.insert("tokenizer.ggml.tokens", vec!["a", "b"]);
///
/// assert_eq!(metadata.get::<usize>("llama.block_count")?, 30);
/// assert_eq!(metadata.get::<Vec<&str>>("tokenizer.ggml.tokens")?, ["a", "b"]);
/// assert_eq!(metadata.optional::<f32>("llama.rope.freq_base")?, None);
/// # frit::Result::Ok(())
/// ```
#[derive(Clone, Default)]
pub struct Metadata {
    path: Option<PathBuf>,
    values: BTreeMap<String, Value>,
}

impl Metadata {
    /// With no keys.
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn of_file(path: &Path) -> Self {
        Self { path: Some(path.into()), ..Self::default() }
    }

    /// The value of `key`, as any type that it [converts to](FromValue).
    ///
    /// # Errors
    ///
    /// If it is absent or does not convert. The error names the file, the key and what was found.
    pub fn get<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<T> {
        self.optional(key)?.ok_or_else(|| self.error(format_args!("`{key}` is missing")))
    }

    /// As [`get`](Self::get), but `None` if the key is absent.
    pub fn optional<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<Option<T>> {
        let convert = |value| {
            T::convert(Item::of(value))
                .ok_or_else(|| self.error(format_args!("`{key}` is {value}, which is not {}", T::name())))
        };
        self.value(key).map(convert).transpose()
    }

    /// The value of `key`, in the type that it is stored as.
    pub fn value(&self, key: &str) -> Option<&Value> {
        self.values.get(key)
    }

    /// Sets `key`, and returns the value that it had. The Rust type decides the type in the file, and other programs
    /// mostly expect `u32` and `f32`.
    pub fn insert(&mut self, key: impl Into<String>, value: impl Into<Value>) -> Option<Value> {
        self.values.insert(key.into(), value.into())
    }

    /// Takes `key` out, and returns its value.
    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.values.remove(key)
    }

    /// Every key with its value, in sorted order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.values.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// An error that names the file, for a `problem` that the caller has found in its values.
    pub fn error(&self, problem: impl fmt::Display) -> Error {
        let place = self.path.as_ref().map_or("GGUF metadata".into(), |path| path.display().to_string());
        Error::new(ErrorKind::Format, printable(&format!("{place}: {problem}")))
    }

    /// What the start of each tensor's bytes is a multiple of.
    pub(super) fn alignment(&self) -> io::Result<u64> {
        const KEY: &str = "general.alignment";
        match self.value(KEY) {
            None => Ok(32),
            Some(&Value::U32(bytes)) if bytes.is_power_of_two() => Ok(bytes.into()),
            Some(value) => Err(invalid(format!("`{KEY}` is {value}, and not a `u32` power of two"))),
        }
    }
}

/// Where it was loaded from makes no difference.
impl PartialEq for Metadata {
    fn eq(&self, other: &Self) -> bool {
        self.values == other.values
    }
}

impl fmt::Debug for Metadata {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut map = formatter.debug_map();
        self.iter().fold(&mut map, |map, (key, value)| map.entry(&key, &format_args!("{value}"))).finish()
    }
}
