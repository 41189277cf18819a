//! Writing a file whole or not at all, and a tensor's elements a piece at a time.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::array::ByteOrder;
use crate::evaluate::stored;
use crate::node::Value;

/// The most of a tensor that is copied out at once.
const MOST_PIECE_BYTES: usize = 1 << 20;

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// Has `encode` write a new file beside `path`, and then renames it, so that the old file is never changed.
pub(super) fn replace(path: &Path, encode: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let path = follow_links(path)?;
    let old = fs::metadata(&path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let (temporary, file) = create_beside(&path)?;
    let finish = || {
        if let Some(old) = old {
            file.set_permissions(old.permissions())?;
        }
        let mut output = BufWriter::new(file);
        encode(&mut output)?;
        output.into_inner()?.sync_all()?;
        fs::rename(&temporary, &path)
    };
    finish().inspect_err(|_| drop(fs::remove_file(&temporary)))?;
    // This makes the rename itself survive a loss of power, on the systems that can sync a folder.
    let _ = File::open(path.with_file_name(".")).and_then(|folder| folder.sync_all());
    Ok(())
}

/// Unlike `fs::canonicalize`, this follows a link to a file that does not exist yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = PathBuf::from(path);
    for _ in 0..MOST_LINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path.set_file_name(target);
    }
    Err(io::Error::other("it is a loop of symbolic links"))
}

fn create_beside(path: &Path) -> io::Result<(PathBuf, File)> {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    loop {
        let temporary = path.with_file_name(format!(".frit-{}-{}.tmp", process::id(), SERIAL.fetch_add(1, Relaxed)));
        match File::create_new(&temporary) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            outcome => return outcome.map(|file| (temporary, file)),
        }
    }
}

/// Writes a tensor row-major and little-endian, once it has been computed here or before.
pub(super) fn write_elements(output: &mut dyn Write, value: &Value) -> io::Result<()> {
    let (dtype, stored) = (value.dtype(), stored(value).map_err(io::Error::other)?);
    let runtime = stored.device.runtime().map_err(io::Error::other)?;
    // Words, so that it is aligned for every dtype.
    let mut scratch: Vec<u64> = Vec::new();
    let mut pieces = vec![stored.layout];
    while let Some(mut piece) = pieces.pop() {
        let byte_count = piece.element_count() * dtype.size_in_bytes();
        if byte_count > MOST_PIECE_BYTES
            && let Some(axis) = piece.shape.iter().position(|&size| size > 1)
        {
            let mut first = piece.clone();
            first.shape[axis] /= 2;
            piece.shape[axis] -= first.shape[axis];
            piece.offset += first.shape[axis] * piece.strides[axis];
            pieces.extend([piece, first]);
            continue;
        }
        scratch.resize(byte_count.div_ceil(size_of::<u64>()), 0);
        let bytes = &mut bytemuck::cast_slice_mut(&mut scratch)[..byte_count];
        runtime.backend.read(&stored.buffer, dtype, &piece, bytes).map_err(io::Error::other)?;
        ByteOrder::Little.convert(dtype, bytes);
        output.write_all(bytes)?;
    }
    Ok(())
}
