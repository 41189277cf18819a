//! Compiled kernels on disk, since NVRTC takes tens of milliseconds over each.
//!
//! A file holds a checksum, its whole key and a cubin. Whatever goes wrong here, the kernel is just compiled again.

use std::hash::BuildHasher;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{env, fs, io, process};

use rustc_hash::FxBuildHasher;

/// Past this many bytes, the older half of the files goes.
const CAPACITY: u64 = 256 << 20;

/// How many files a process writes between its looks at the size of the folder.
const WRITES_BETWEEN_LOOKS: u64 = 512;

const EXTENSION: &str = "frit-cubin";

pub struct DiskCache {
    folder: PathBuf,
    capacity: u64,
    writes: AtomicU64,
}

impl DiskCache {
    /// In `FRIT_CUDA_CACHE`, or else in the user's folder of caches. `FRIT_CUDA_CACHE=0` turns it off.
    pub fn chosen() -> Option<Self> {
        let path = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let caches =
            || path("XDG_CACHE_HOME").or_else(|| path("LOCALAPPDATA")).or_else(|| Some(path("HOME")?.join(".cache")));
        let folder = path("FRIT_CUDA_CACHE").or_else(|| Some(caches()?.join("frit").join("cuda")))?;
        (folder.as_os_str() != "0").then(|| Self { folder, capacity: CAPACITY, writes: AtomicU64::new(0) })
    }

    fn path(&self, key: &str) -> PathBuf {
        self.folder.join(format!("{:016x}.{EXTENSION}", FxBuildHasher.hash_one(key)))
    }

    pub fn get(&self, key: &str) -> Option<Vec<u8>> {
        let file = fs::read(self.path(key)).ok()?;
        let (checksum, rest) = file.split_first_chunk()?;
        let cubin = rest.strip_prefix(key.as_bytes())?.strip_prefix(&[0])?;
        (u64::from_le_bytes(*checksum) == FxBuildHasher.hash_one(cubin)).then(|| cubin.to_vec())
    }

    pub fn put(&self, key: &str, cubin: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let (path, number) = (self.path(key), self.writes.fetch_add(1, Relaxed));
        if number % WRITES_BETWEEN_LOOKS == 0 {
            self.trim()?;
        }
        let unfinished = path.with_extension(format!("{}-{number}.{EXTENSION}", process::id()));
        fs::write(&unfinished, [&FxBuildHasher.hash_one(cubin).to_le_bytes(), key.as_bytes(), &[0], cubin].concat())?;
        fs::rename(unfinished, path)
    }

    fn trim(&self) -> io::Result<()> {
        let paths = fs::read_dir(&self.folder)?.flatten().map(|entry| entry.path());
        let facts = |path: PathBuf| path.metadata().and_then(|it| Ok((it.modified()?, it.len(), path))).ok();
        let mut files: Vec<_> =
            paths.filter(|it| it.extension() == Some(EXTENSION.as_ref())).filter_map(facts).collect();
        if files.iter().map(|file| file.1).sum::<u64>() > self.capacity {
            files.sort();
            files[..files.len() / 2].iter().try_for_each(|file| fs::remove_file(&file.2))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_file_is_ignored_and_only_its_own_files_are_trimmed() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let cache = DiskCache { folder: folder.path().join("new"), capacity: 100, writes: AtomicU64::new(0) };
        cache.put("key", b"code")?;
        assert_eq!((cache.get("key"), cache.get("other")), (Some(b"code".to_vec()), None));
        let whole = fs::read(cache.path("key"))?;
        for damaged in [&whole[..whole.len() - 1], &whole[..3], &[&whole[..], b"!"].concat()] {
            fs::write(cache.path("key"), damaged)?;
            assert_eq!(cache.get("key"), None);
        }

        fs::write(cache.folder.join("notes.txt"), [0; 200])?;
        (0..9).try_for_each(|key| cache.put(&key.to_string(), &[0; 20]))?;
        cache.trim()?;
        assert!(fs::read_dir(&cache.folder)?.count() == 6 && cache.folder.join("notes.txt").exists());
        Ok(())
    }
}
