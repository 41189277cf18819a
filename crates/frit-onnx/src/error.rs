//! Making errors, and saying where they arose.

use std::fmt::{self, Display};

use frit::{Error, Result};

/// Returns an error with this message.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err(frit::Error::msg(format_args!($($message)*)))
    };
}
pub(crate) use refuse;

/// Returns an error with this message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {{
        let holds: bool = $condition;
        if !holds {
            $crate::error::refuse!($($message)*);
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
        self.map_err(|cause| Error::other(Placed { place: place.to_string(), cause: cause.into() }))
    }
}

#[derive(Debug)]
struct Placed {
    place: String,
    cause: Error,
}

impl Display for Placed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A line of this crate means nothing to the owner of the model.
        let cause = self.cause.to_string();
        let line = self.cause.location().map_or(String::new(), |location| format!("\n  at {location}"));
        write!(formatter, "{}: {}", self.place, cause.strip_suffix(&line).unwrap_or(&cause))
    }
}

impl std::error::Error for Placed {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.cause)
    }
}
