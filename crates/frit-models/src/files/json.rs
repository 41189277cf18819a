//! Settings in JSON, with errors that name the file and the setting.

use std::fmt::Display;
use std::num::NonZeroU32;
use std::path::Path;

use frit::{Error, ErrorKind, Result};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{error_in, read_text};

/// The largest real ones are the indexes of shards, with a line for each tensor.
const MOST_BYTES: usize = 32_000_000;

/// A JSON object of settings. A setting that is `null` counts as absent.
#[derive(Default)]
pub struct Json {
    /// Where the object is: its file, then the keys that lead to it.
    place: String,
    fields: Map<String, Value>,
}

impl Json {
    pub fn new(place: String, fields: Map<String, Value>) -> Self {
        Self { place, fields }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let fields = serde_json::from_str(&read_text(path, MOST_BYTES)?)
            .map_err(|error| error_in(path, format!("not a valid JSON object: {error}")))?;
        Ok(Self { place: path.display().to_string(), fields })
    }

    /// The objects in a file that is a list of them.
    pub fn read_list(path: &Path) -> Result<Vec<Self>> {
        let objects: Vec<_> = serde_json::from_str(&read_text(path, MOST_BYTES)?)
            .map_err(|error| error_in(path, format!("not a valid JSON list of objects: {error}")))?;
        let entry = |(number, fields)| Self { place: format!("{}: in entry {number}", path.display()), fields };
        Ok(objects.into_iter().enumerate().map(entry).collect())
    }

    /// Fills in the settings that are left out. One that is `null` stays so.
    pub fn with_defaults<'a>(mut self, defaults: impl IntoIterator<Item = (&'a str, Value)>) -> Self {
        for (key, value) in defaults {
            self.fields.entry(key).or_insert(value);
        }
        self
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

    /// A count that is above 0.
    pub fn size(&self, key: &str) -> Result<usize> {
        self.required(key).map(|size: NonZeroU32| size.get() as usize)
    }

    pub fn size_or(&self, key: &str, default: usize) -> Result<usize> {
        self.value(key).map_or(Ok(default), |_| self.size(key))
    }

    /// A finite number that is above 0.
    pub fn positive(&self, key: &str) -> Result<f32> {
        match self.required::<f32>(key)? {
            value if value > 0.0 && value.is_finite() => Ok(value),
            value => Err(self.error(format!("`{key}` must be a finite number above 0, not {value}"))),
        }
    }

    pub fn positive_or(&self, key: &str, default: f32) -> Result<f32> {
        self.value(key).map_or(Ok(default), |_| self.positive(key))
    }

    /// What a norm adds to the variance. A large one would quietly turn every state to zeros.
    pub fn epsilon(&self, key: &str) -> Result<f64> {
        match self.required(key)? {
            epsilon @ 0.0..=1.0 => Ok(epsilon),
            epsilon => Err(self.error(format!("`{key}` must be from 0 to 1, not {epsilon:?}"))),
        }
    }

    /// A switch that is off unless it is set.
    pub fn flag(&self, key: &str) -> Result<bool> {
        self.optional(key).map(Option::unwrap_or_default)
    }

    /// What `choices` pairs with the value of `key`. The first choice is the default.
    pub fn choice<T: Copy>(&self, key: &str, choices: &[(impl Copy + Into<Value>, T)]) -> Result<T> {
        self.value(key).map_or(Ok(choices[0].1), |value| self.look_up(key, value, choices))
    }

    /// What `choices` pairs with `value`, which was found under `key`.
    pub fn look_up<T: Copy>(&self, key: &str, value: &Value, choices: &[(impl Copy + Into<Value>, T)]) -> Result<T> {
        let known: Vec<Value> = choices.iter().map(|choice| choice.0.into()).collect();
        known.iter().position(|known| known == value).map(|index| choices[index].1).ok_or_else(|| {
            let known: Vec<_> = known.iter().map(Value::to_string).collect();
            self.error(format!("`{key}` {value} is not supported, only {}", known.join(", ")))
        })
    }

    /// Refuses each of these settings unless it is absent or has the value that is given here.
    pub fn allow_only<'a>(&self, supported: impl IntoIterator<Item = (&'a str, Value)>) -> Result<()> {
        supported.into_iter().try_for_each(|(key, supported)| match self.value(key) {
            Some(_) if supported.is_null() => Err(self.error(format!("`{key}` is not supported"))),
            Some(value) if *value != supported => {
                Err(self.error(format!("`{key}` {value} is not supported, only {supported}")))
            }
            _ => Ok(()),
        })
    }

    /// The object under `key`.
    pub fn section(&self, key: &str) -> Result<Option<Self>> {
        Ok(self.optional(key)?.map(|fields| Self { place: format!("{}: in `{key}`", self.place), fields }))
    }

    pub fn error(&self, problem: impl Display) -> Error {
        Error::new(ErrorKind::Format, format!("{}: {problem}", self.place))
    }
}
