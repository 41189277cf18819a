//! Files that stay open until their tensors are needed, and the runs of bytes in them.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

use flate2::CrcReader;
use flate2::read::DeflateDecoder;
use rawzip::{RangeReader, ReaderAt};

use super::failure::invalid;
use crate::lock::lock;

/// Kept open, so that it can still be read after another file has been renamed over it.
pub(super) struct OpenFile {
    pub path: PathBuf,
    file: Mutex<File>,
    stamp: Stamp,
}

/// The length and the time of the last change.
type Stamp = (u64, Option<SystemTime>);

fn stamp(file: &File) -> io::Result<Stamp> {
    file.metadata().map(|metadata| (metadata.len(), metadata.modified().ok()))
}

impl OpenFile {
    pub fn open(path: &Path) -> io::Result<Arc<Self>> {
        // Opening a pipe would wait for a writer.
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let file = File::open(path)?;
        let file = Self { path: path.into(), stamp: stamp(&file)?, file: Mutex::new(file) };
        if file.starts_with(b"version ")? {
            return Err(invalid("it is a Git LFS pointer, and not the file that it points to"));
        }
        Ok(Arc::new(file))
    }

    pub fn length(&self) -> u64 {
        self.stamp.0
    }

    pub fn starts_with(&self, prefix: &[u8]) -> io::Result<bool> {
        let mut start = Vec::new();
        RangeReader::new(self, 0..self.length().min(prefix.len() as u64)).read_to_end(&mut start)?;
        Ok(start == prefix)
    }

    /// Everything from `start` on, for reading in small pieces.
    pub fn reader(&self, start: u64) -> BufReader<impl Read> {
        BufReader::new(RangeReader::new(self, start.min(self.length())..self.length()))
    }

    fn lock(&self) -> MutexGuard<'_, File> {
        lock(&self.file)
    }
}

impl ReaderAt for OpenFile {
    fn read_at(&self, target: &mut [u8], offset: u64) -> io::Result<usize> {
        // A damaged offset may be further than the system can seek.
        if offset >= self.length() {
            return Ok(0);
        }
        let mut file = self.lock();
        file.seek(SeekFrom::Start(offset))?;
        file.read(target)
    }
}

/// Bytes that are known to lie within a file: a plain range of it, or a member of a zip archive.
#[derive(Clone)]
pub(super) struct Span {
    pub file: Arc<OpenFile>,
    pub range: Range<u64>,
    /// How many bytes it gives, after any inflating.
    pub length: u64,
    pub is_deflated: bool,
    pub checksum: Option<u32>,
}

impl Span {
    pub fn whole(file: &Arc<OpenFile>) -> Self {
        let length = file.length();
        Self { file: file.clone(), range: 0..length, length, is_deflated: false, checksum: None }
    }

    /// `None` if the file ends too soon.
    pub fn plain(file: &Arc<OpenFile>, start: u64, length: u64) -> Option<Self> {
        let end = start.checked_add(length).filter(|&end| end <= file.length())?;
        Some(Self { range: start..end, length, ..Self::whole(file) })
    }

    /// For a look at the first bytes. Nothing is checked.
    pub fn reader(&self) -> io::Take<Box<dyn Read + '_>> {
        let stored = RangeReader::new(&*self.file, self.range.clone());
        let reader: Box<dyn Read> =
            if self.is_deflated { Box::new(DeflateDecoder::new(stored)) } else { Box::new(stored) };
        reader.take(self.length)
    }

    /// Fills `target` from `start` on, and checks that the bytes are the ones that were saved.
    pub fn read(&self, start: u64, target: &mut [u8]) -> io::Result<()> {
        let outcome = self.read_and_compare(start, target);
        if stamp(&self.file.lock())? != self.file.stamp {
            return Err(io::Error::other("it has changed since it was opened"));
        }
        outcome
    }

    fn read_and_compare(&self, start: u64, target: &mut [u8]) -> io::Result<()> {
        if !self.is_deflated && self.checksum.is_none() {
            let rest = self.range.start.saturating_add(start).min(self.range.end)..self.range.end;
            return RangeReader::new(&*self.file, rest).read_exact(target);
        }
        let mut fill = |reader: &mut dyn Read| skip(&mut *reader, start).and_then(|()| reader.read_exact(target));
        let Some(checksum) = self.checksum else { return fill(&mut self.reader()) };
        let mut reader = CrcReader::new(self.reader());
        fill(&mut reader)?;
        io::copy(&mut reader, &mut io::sink())?;
        if reader.crc().sum() == checksum { Ok(()) } else { Err(invalid("it is damaged: a checksum does not match")) }
    }
}

pub(super) fn read_array<const N: usize>(reader: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes).map(|()| bytes)
}

/// An unsigned little-endian integer of up to 8 bytes.
pub(super) fn read_integer(reader: &mut impl Read, width: usize) -> io::Result<u64> {
    let mut bytes = [0; 8];
    reader.read_exact(&mut bytes[..width]).map(|()| u64::from_le_bytes(bytes))
}

/// Allocates only as the bytes arrive, so a false count costs nothing.
pub(super) fn read_bytes(reader: &mut impl Read, count: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let found = reader.take(count).read_to_end(&mut bytes)?;
    if found as u64 == count { Ok(bytes) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

pub(super) fn skip(reader: impl Read, count: u64) -> io::Result<()> {
    let found = io::copy(&mut reader.take(count), &mut io::sink())?;
    if found == count { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}
