//! Reading and writing a model's small files, with errors that name the file.

mod json;
mod pending;
mod text;

use std::fmt::Display;
use std::path::Path;

use frit::{Error, ErrorKind};

pub use json::Json;
pub use pending::{PendingFile, cannot_write, create};
pub use text::read_text;

/// An error about what the file or folder at `path` holds.
pub fn error_in(path: &Path, problem: impl Display) -> Error {
    Error::new(ErrorKind::Format, format!("{}: {problem}", path.display()))
}
