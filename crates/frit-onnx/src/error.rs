//! Making errors, and saying where they arose.

use std::fmt::Display;
use std::path::Path;

use frit::{Error, Result};

/// Returns an error of this kind, with this message.
macro_rules! refuse {
    ($kind:ident, $($message:tt)*) => {
        return Err(frit::Error::new(frit::ErrorKind::$kind, format_args!($($message)*)))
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

pub trait Context<T> {
    /// Puts `place` in front of the error's message.
    fn within(self, place: impl Display) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for std::result::Result<T, E> {
    fn within(self, place: impl Display) -> Result<T> {
        self.map_err(|error| without_line(error.into()).context(place))
    }
}

/// A line of this crate means nothing to the owner of the model. One of the caller's, which made an input, is kept.
pub fn without_line(error: Error) -> Error {
    let sources = Path::new(file!()).with_file_name("");
    let Some(location) = error.location().filter(|at| Path::new(at.file()).starts_with(&sources)) else { return error };
    Error::new(error.kind(), error.to_string().trim_end_matches(&format!("\n  at {location}")))
}
