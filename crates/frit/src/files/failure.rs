//! Errors. Readers and writers give only the cause, as an `io::Error`, and the file's name is added here.

use std::io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof, Unsupported};
use std::path::Path;
use std::{fmt, io};

use frit_ir::{Error, ErrorKind};

use crate::Tensor;

/// The contents are not what the format allows.
pub(super) fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(InvalidData, cause.into())
}

/// A sound tensor that frit cannot hold. It does not spoil the rest of its file.
pub(super) fn unsupported(cause: impl Into<String>) -> io::Error {
    io::Error::new(Unsupported, cause.into())
}

pub(super) fn missing_dtype(name: impl fmt::Display) -> io::Error {
    unsupported(format!("has the dtype {name}, which frit does not have"))
}

/// Names the tensor in a cause such as "has too large a shape". One that is [`unsupported`] gives a failed tensor.
pub(super) fn about_tensor(path: &Path, name: &str, outcome: io::Result<Tensor>) -> io::Result<Tensor> {
    outcome.or_else(|cause| {
        let named = invalid(format!("the tensor `{name}` {cause}"));
        match cause.kind() {
            Unsupported => Ok(Err(cannot_load(path, named)).into()),
            InvalidData => Err(named),
            _ => Err(cause),
        }
    })
}

pub(super) fn cannot_load(path: &Path, cause: io::Error) -> Error {
    match cause.kind() {
        InvalidData | InvalidInput => failure(ErrorKind::Format, "load", path, cause),
        UnexpectedEof => failure(ErrorKind::Format, "load", path, "it is cut off"),
        _ => failure(ErrorKind::Io, "read", path, cause),
    }
}

pub(super) fn cannot_save(path: &Path, cause: io::Error) -> Error {
    // An error from computing a tensor is no fault of the file's, and is passed on as it is.
    cause.downcast().unwrap_or_else(|cause| match cause.kind() {
        InvalidData => failure(ErrorKind::Format, "save", path, cause),
        _ => failure(ErrorKind::Io, "write", path, cause),
    })
}

fn failure(kind: ErrorKind, verb: &str, path: &Path, cause: impl fmt::Display) -> Error {
    Error::new(kind, printable(&format!("cannot {verb} {}: {cause}", path.display())))
}

/// Escapes control characters, since text from a file must not command the terminal that shows an error.
pub(crate) fn printable(text: &str) -> String {
    text.chars().map(|it| if it.is_control() { it.escape_debug().to_string() } else { it.into() }).collect()
}
