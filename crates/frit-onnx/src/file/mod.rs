//! The file format: protobuf messages, and the tensors in and beside them.

mod external;
pub mod proto;
mod tensor;
mod wire;

use std::fs;
use std::io::{BufReader, Cursor};
use std::path::{Path, PathBuf};

use frit::Result;

pub use self::tensor::dtype;
use self::wire::Stream;
use crate::error::require;

/// A model's bytes. They are read as a stream, so that each weight goes straight to the memory that keeps it.
pub struct File<'a> {
    stream: Box<dyn Stream + 'a>,
    length: u64,
    /// Where the model is, if it is on a disk.
    path: Option<PathBuf>,
}

impl<'a> File<'a> {
    pub fn open(path: &Path) -> Result<Self> {
        let (file, length) = open_regular(path)?;
        Ok(Self { stream: Box::new(BufReader::new(file)), length, path: Some(path.into()) })
    }

    pub fn from_bytes(bytes: &'a [u8]) -> Self {
        Self { stream: Box::new(Cursor::new(bytes)), length: bytes.len() as u64, path: None }
    }

    /// Everything but the elements of large tensors.
    pub fn model(&mut self) -> Result<proto::Model> {
        wire::read(&mut *self.stream, self.length)
    }
}

/// A file and its length. Opening a pipe could wait for ever.
fn open_regular(path: &Path) -> Result<(fs::File, u64)> {
    let metadata = fs::metadata(path)?;
    require!(metadata.is_file(), Io, "it is not a regular file");
    Ok((fs::File::open(path)?, metadata.len()))
}
