//! Making errors, and saying where they arose.

use std::fmt::Display;
use std::path::Path;

use frit::{Error, ErrorKind, Result};

/// A longer part of a message loses its middle.
const MOST_CHARACTERS: usize = 4000;

/// Returns an error of this kind, with this message.
macro_rules! refuse {
    ($kind:ident, $($message:tt)*) => {
        return Err(frit::Error::new(frit::ErrorKind::$kind, $crate::error::legible(format_args!($($message)*))))
    };
}
pub(crate) use refuse;

/// As `refuse!`, unless the condition holds.
macro_rules! require {
    ($condition:expr, $kind:ident, $($message:tt)*) => {{
        let holds: bool = $condition;
        if !holds {
            $crate::error::refuse!($kind, $($message)*);
        }
    }};
}
pub(crate) use require;

/// Messages quote the file, whose names and lists may be of any length, and may hold commands for a terminal.
pub fn legible(text: impl Display) -> String {
    let (text, mut legible) = (text.to_string(), String::new());
    let (count, half) = (text.chars().count(), MOST_CHARACTERS / 2);
    for (position, character) in text.chars().enumerate() {
        match character {
            _ if position >= half && count - position > half => legible.extend((position == half).then_some('…')),
            _ if character.is_control() => legible.extend(character.escape_default()),
            _ => legible.push(character),
        }
    }
    legible
}

pub trait Context<T> {
    /// Puts `place` in front of the error's message.
    fn within(self, place: impl Display) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for std::result::Result<T, E> {
    fn within(self, place: impl Display) -> Result<T> {
        self.map_err(|error| without_line(error.into()).context(legible(place)))
    }
}

/// While a model loads, sizes or types that do not fit are a fault of its file.
pub fn as_format(error: Error) -> Error {
    let is_misfit = matches!(error.kind(), ErrorKind::Shape | ErrorKind::DType);
    if is_misfit { Error::new(ErrorKind::Format, error) } else { error }
}

/// A line of this crate means nothing to the owner of the model. One of the caller's, which made an input, is kept.
pub fn without_line(error: Error) -> Error {
    let sources = Path::new(file!()).with_file_name("");
    let Some(location) = error.location().filter(|at| Path::new(at.file()).starts_with(&sources)) else { return error };
    Error::new(error.kind(), error.to_string().trim_end_matches(&format!("\n  at {location}")))
}
