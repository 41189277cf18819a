//! Writing a file whole or not at all.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use frit::{Error, ErrorKind, Result};

/// A file that gets its real name only when it is finished, and is otherwise removed.
pub struct PendingFile {
    file: File,
    temporary: PathBuf,
    destination: PathBuf,
    _lock: Option<File>,
}

impl PendingFile {
    /// The holder of the `lock` uses a fixed temporary name, and so overwrites what a killed download left behind.
    pub fn create(destination: PathBuf, lock: Option<File>) -> Result<Self> {
        let temporary = destination.with_added_extension(match lock {
            Some(_) => "incomplete".into(),
            None => format!("{:x}.incomplete", RandomState::new().hash_one(())),
        });
        let file = create(&temporary).map_err(cannot_write(&destination))?;
        Ok(Self { file, temporary, destination, _lock: lock })
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(cannot_write(&self.destination))
    }

    pub fn finish(self) -> Result<()> {
        self.file.sync_all().map_err(cannot_write(&self.destination))?;
        fs::rename(&self.temporary, &self.destination).map_err(cannot_write(&self.destination))
    }
}

impl Drop for PendingFile {
    fn drop(&mut self) {
        // After `finish` there is nothing to remove.
        let _ = fs::remove_file(&self.temporary);
    }
}

/// An empty file, and the folders that lead to it.
pub fn create(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::create(path)
}

pub fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::new(ErrorKind::Io, format!("cannot write {}: {error}", path.display()))
}
