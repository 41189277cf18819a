//! The environment variables that Hugging Face's clients share.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use frit::{Error, Result};

use crate::files::read_text;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_TIMEOUT_SECONDS: u32 = 30;
const MOST_TOKEN_BYTES: usize = 100_000;

pub struct Settings {
    pub cache: PathBuf,
    pub endpoint: String,
    pub token: Option<String>,
    pub offline: bool,
    pub show_progress: bool,
    /// How long the server may stay silent.
    pub timeout: Duration,
}

impl Settings {
    pub fn from_environment() -> Result<Self> {
        Self::from_variables(|name| env::var_os(name), env::home_dir())
    }

    fn from_variables(variable: impl Fn(&str) -> Option<OsString>, user_home: Option<PathBuf>) -> Result<Self> {
        let variable = |name| variable(name).filter(|value| !value.is_empty());
        let text = |name| variable(name).map(|value| value.to_string_lossy().into_owned());
        let flag = |name| text(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()));
        let path = |name| {
            let path = PathBuf::from(variable(name)?);
            match (path.strip_prefix("~"), &user_home) {
                (Ok(rest), Some(user_home)) => Some(user_home.join(rest)),
                _ => Some(path),
            }
        };

        let caches = path("XDG_CACHE_HOME").or_else(|| Some(user_home.as_ref()?.join(".cache")));
        let home = path("HF_HOME").or_else(|| Some(caches?.join("huggingface")));
        let in_home = |name| Some(home.as_ref()?.join(name));
        let cache = path("HF_HUB_CACHE")
            .or_else(|| path("HUGGINGFACE_HUB_CACHE"))
            .or_else(|| in_home("hub"))
            .ok_or_else(|| Error::msg("there is no home folder to keep models in: set HF_HOME"))?;
        let token = text("HF_TOKEN")
            .or_else(|| read_text(&path("HF_TOKEN_PATH").or_else(|| in_home("token"))?, MOST_TOKEN_BYTES).ok())
            .map(|token| token.trim().to_owned())
            .filter(|token| !token.is_empty());
        let seconds = match text("HF_HUB_DOWNLOAD_TIMEOUT") {
            None => DEFAULT_TIMEOUT_SECONDS,
            Some(value) => value.parse().ok().filter(|&seconds| seconds > 0).ok_or_else(|| {
                Error::msg(format!("HF_HUB_DOWNLOAD_TIMEOUT must be a whole number of seconds above 0, not `{value}`"))
            })?,
        };
        Ok(Self {
            cache,
            endpoint: text("HF_ENDPOINT").as_deref().unwrap_or(DEFAULT_ENDPOINT).trim_end_matches('/').into(),
            token,
            offline: flag("HF_HUB_OFFLINE"),
            show_progress: !flag("HF_HUB_DISABLE_PROGRESS_BARS"),
            timeout: Duration::from_secs(seconds.into()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(variables: &[(&str, &str)]) -> Result<Settings> {
        let variable = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into());
        Settings::from_variables(variable, Some("/nobody".into()))
    }

    #[test]
    fn the_most_specific_variable_places_the_cache() {
        let cases: [(&[_], _); 6] = [
            (&[], "/nobody/.cache/huggingface/hub"),
            (&[("HF_HOME", "")], "/nobody/.cache/huggingface/hub"),
            (&[("XDG_CACHE_HOME", "/x")], "/x/huggingface/hub"),
            (&[("XDG_CACHE_HOME", "/x"), ("HF_HOME", "/h")], "/h/hub"),
            (&[("HF_HOME", "/h"), ("HF_HUB_CACHE", "/c")], "/c"),
            (&[("HF_HOME", "~/models")], "/nobody/models/hub"),
        ];
        for (variables, expected) in cases {
            assert_eq!(settings(variables).unwrap().cache, PathBuf::from(expected), "{variables:?}");
        }
    }

    #[test]
    fn the_token_variable_wins_over_the_token_file() {
        let home = tempfile::tempdir().unwrap();
        std::fs::write(home.path().join("token"), "\u{feff}from-file\r\n").unwrap();
        let home = ("HF_HOME", home.path().to_str().unwrap());
        assert_eq!(settings(&[home]).unwrap().token.unwrap(), "from-file");
        assert_eq!(settings(&[home, ("HF_TOKEN", "from-variable")]).unwrap().token.unwrap(), "from-variable");
    }

    #[test]
    fn flags_and_numbers_are_read_as_python_reads_them() {
        for (value, expected) in [("1", true), ("True", true), ("ON", true), ("0", false), ("false", false)] {
            assert_eq!(settings(&[("HF_HUB_OFFLINE", value)]).unwrap().offline, expected, "{value}");
        }
        assert_eq!(settings(&[("HF_HUB_DOWNLOAD_TIMEOUT", "5")]).unwrap().timeout, Duration::from_secs(5));
        assert!(settings(&[("HF_HUB_DOWNLOAD_TIMEOUT", "soon")]).is_err());
    }
}
