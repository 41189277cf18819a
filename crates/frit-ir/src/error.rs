//! The one error type.

use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, io};

/// The result of anything in frit that can fail.
pub type Result<T> = std::result::Result<T, Error>;

/// What sort of thing went wrong.
// Users can cast a variant to a number, so new ones go last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Sizes or axes do not fit together.
    Shape,
    /// An operation was given an element type that it does not take.
    DType,
    /// An index is out of range.
    Index,
    /// A device is unknown or unusable.
    Device,
    /// There is not enough memory.
    OutOfMemory,
    /// Reading or writing failed.
    Io,
    /// A file or a name is damaged, or is not what it should be.
    Format,
    /// The ranks of a job disagree, or one of them has failed or ended.
    Distributed,
    /// Anything else, including users' own errors.
    Other,
}

/// An error, with the line of the caller's code that caused it where there is one. Cheap to clone.
#[derive(Clone)]
pub struct Error(Arc<Details>);

struct Details {
    kind: ErrorKind,
    cause: Cause,
    location: Option<&'static Location<'static>>,
    /// Orders errors by when they were made.
    serial: u64,
}

enum Cause {
    Message(String),
    Foreign(Box<dyn std::error::Error + Send + Sync>),
    /// Words before another error's.
    Context(String, Error),
}

impl Error {
    /// An error with a message of your own.
    pub fn msg(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Other, message)
    }

    /// As [`msg`](Self::msg), with a kind of your choice.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self::from_parts(kind, Cause::Message(message.to_string()), None)
    }

    /// The same error, with `context` and a colon before its message.
    #[must_use]
    pub fn context(self, context: impl fmt::Display) -> Self {
        let Details { kind, location, serial, .. } = *self.0;
        Self(Arc::new(Details { kind, cause: Cause::Context(context.to_string(), self), location, serial }))
    }

    /// Wraps another library's error.
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::from_parts(ErrorKind::Other, Cause::Foreign(error.into()), None)
    }

    /// The error that was given to [`other`](Self::other), or the `io::Error` that was converted, if it is an `E`.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.foreign()?.downcast_ref()
    }

    fn foreign(&self) -> Option<&(dyn std::error::Error + Send + Sync + 'static)> {
        match &self.0.cause {
            Cause::Message(_) => None,
            Cause::Foreign(error) => Some(&**error),
            Cause::Context(_, inner) => inner.foreign(),
        }
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The line that recorded the faulty operation.
    pub fn location(&self) -> Option<&'static Location<'static>> {
        self.0.location
    }

    fn from_parts(kind: ErrorKind, cause: Cause, location: Option<&'static Location<'static>>) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        Self(Arc::new(Details { kind, cause, location, serial: SERIAL.fetch_add(1, Ordering::Relaxed) }))
    }
}

/// An error of the given kind that points at `location`.
#[cold]
pub fn at(location: &'static Location<'static>, kind: ErrorKind, message: impl fmt::Display) -> Error {
    Error::from_parts(kind, Cause::Message(message.to_string()), Some(location))
}

/// The error of an index that a tensor holds.
pub fn out_of_range(chosen: i64, axis: usize, size: i64, location: &'static Location<'static>) -> Error {
    at(location, ErrorKind::Index, format!("index {chosen} is out of range for axis {axis}, which has size {size}"))
}

/// What an error says, without its line.
pub fn message(error: &Error) -> &dyn fmt::Display {
    &error.0.cause
}

/// A number that is unique to this error and its clones, and greater for errors made later.
pub fn serial(error: &Error) -> u64 {
    error.0.serial
}

impl fmt::Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Message(message) => formatter.write_str(message),
            Self::Foreign(error) => write!(formatter, "{error}"),
            Self::Context(context, inner) => write!(formatter, "{context}: {}", message(inner)),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.cause.fmt(formatter)?;
        self.0.location.map_or(Ok(()), |location| write!(formatter, "\n  at {location}"))
    }
}

/// The same as `Display`, because `unwrap` and a `main` that returns `Result` print this.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.foreign()?.source()
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::from_parts(ErrorKind::Io, Cause::Foreign(error.into()), None)
    }
}
