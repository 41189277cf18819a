//! One model's part of the cache.
//!
//! ```text
//! models--OWNER--MODEL/
//!     refs/main               the latest commit
//!     blobs/ETAG              a file's contents
//!     snapshots/COMMIT/FILE   a link to a blob
//!     .no_exist/COMMIT/FILE   an empty file: this commit has no FILE
//! .locks/models--OWNER--MODEL/ETAG.lock
//! ```
//!
//! Everything appears by one atomic step, so other processes, and later ones after a crash, see it whole or not at all.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use frit::{Error, ErrorKind, Result};

use super::is_plain_name;

pub struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub fn new(root: &Path, model: &str) -> Self {
        let name = format!("models--{}", model.replace('/', "--"));
        Self { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    pub fn latest_snapshot(&self) -> Option<Snapshot> {
        let commit = fs::read_to_string(self.folder.join("refs/main")).ok()?;
        is_plain_name(commit.trim()).then(|| self.snapshot(commit.trim()))
    }

    pub fn set_latest_commit(&self, commit: &str) -> Result<()> {
        let mut reference = PendingFile::create(self.folder.join("refs/main"), None)?;
        reference.append(commit.as_bytes())?;
        reference.finish()
    }

    pub fn snapshot(&self, commit: &str) -> Snapshot {
        Snapshot {
            folder: self.folder.join("snapshots").join(commit),
            absent: self.folder.join(".no_exist").join(commit),
        }
    }

    pub fn has_blob(&self, etag: &str, size: u64) -> bool {
        self.folder.join("blobs").join(etag).metadata().is_ok_and(|metadata| metadata.len() == size)
    }

    /// If another process is fetching the same blob, both do: waiting for it could take for ever.
    pub fn create_blob(&self, etag: &str) -> Result<PendingFile> {
        let lock = create(&self.locks.join(format!("{etag}.lock"))).ok().filter(|lock| lock.try_lock().is_ok());
        PendingFile::create(self.folder.join("blobs").join(etag), lock)
    }
}

/// What the cache holds of one commit.
pub struct Snapshot {
    folder: PathBuf,
    absent: PathBuf,
}

impl Snapshot {
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.join(file)
    }

    pub fn has(&self, file: &str) -> bool {
        self.path(file).is_file()
    }

    /// Whether `file` is here or is known not to exist.
    pub fn knows(&self, file: &str) -> bool {
        self.has(file) || self.absent.join(file).exists()
    }

    pub fn mark_absent(&self, file: &str) -> Result<()> {
        let marker = self.absent.join(file);
        create(&marker).map(drop).map_err(cannot_write(&marker))
    }

    pub fn link(&self, file: &str, etag: &str) -> Result<()> {
        let path = self.path(file);
        let folder = path.parent().unwrap_or(&self.folder);
        let blob: PathBuf = file.split('/').map(|_| "..").chain(["..", "blobs", etag]).collect();
        fs::create_dir_all(folder).map_err(cannot_write(&path))?;
        #[cfg(unix)]
        let linked = std::os::unix::fs::symlink(&blob, &path);
        #[cfg(windows)]
        let linked = std::os::windows::fs::symlink_file(&blob, &path);
        if linked.is_ok() || self.has(file) {
            return Ok(());
        }
        // Where links are not allowed, the snapshot holds the file itself.
        fs::rename(folder.join(blob), &path).map_err(cannot_write(&path))
    }
}

/// A file that gets its real name only when it is finished, and is otherwise removed.
pub struct PendingFile {
    file: File,
    temporary: PathBuf,
    destination: PathBuf,
    _lock: Option<File>,
}

impl PendingFile {
    /// The holder of the `lock` uses a fixed temporary name, and so overwrites what a killed download left behind.
    fn create(destination: PathBuf, lock: Option<File>) -> Result<Self> {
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

fn create(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::create(path)
}

fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::new(ErrorKind::Io, format!("cannot write {}: {error}", path.display()))
}
