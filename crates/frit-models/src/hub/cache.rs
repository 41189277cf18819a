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

use std::fs;
use std::path::{Path, PathBuf};

use frit::Result;

use super::is_plain_name;
use crate::files::{PendingFile, cannot_write, create};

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
