//! The files that arguments name.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use tempfile::TempDir;

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

pub fn is_onnx(path: &Path) -> bool {
    has_extension(path, "onnx") && !path.is_dir()
}

/// A new folder beside `path`, which shows that a file can be written there. It is removed when it is dropped.
pub fn folder_beside(path: &Path) -> frit::Result<TempDir> {
    if path.file_name().is_none() || path.to_string_lossy().ends_with('/') || (path.exists() && !path.is_file()) {
        return Err(cannot_write(path, "it is not a regular file"));
    }
    tempfile::tempdir_in(path.with_file_name(".")).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => cannot_write(path, "its folder does not exist"),
        kind => cannot_write(path, kind),
    })
}

pub fn cannot_write(path: &Path, problem: impl Display) -> frit::Error {
    frit::Error::new(frit::ErrorKind::Io, format_args!("cannot write {}: {problem}", path.display()))
}

/// Writes a file whole or not at all, so that after an error an old one is as it was.
pub fn replace(path: &Path, contents: &str) -> frit::Result<()> {
    // A link stays a link.
    let target = path.canonicalize().unwrap_or_else(|_| path.into());
    let folder = folder_beside(&target)?;
    let temporary = folder.path().join("new");
    let write = || {
        let mut file = File::create(&temporary)?;
        target.metadata().map_or(Ok(()), |old| file.set_permissions(old.permissions()))?;
        file.write_all(contents.as_bytes())?;
        file.sync_all()?;
        fs::rename(&temporary, &target)
    };
    write().map_err(|error| cannot_write(path, error))
}
