//! Text files.

use std::fs;
use std::path::Path;

use frit::{Error, Result};

use super::error_in;

/// The text of a UTF-8 file, without the byte order mark that some editors add.
pub fn read_text(path: &Path, most_bytes: usize) -> Result<String> {
    let unreadable = |error| Error::from(error).context(path.display());
    let metadata = fs::metadata(path).map_err(|error| match path.is_symlink() {
        true => unreadable(error).context("a link is broken"),
        false => unreadable(error),
    })?;
    // A pipe or a device may never end.
    if !metadata.is_file() {
        return Err(error_in(path, "it is not a regular file"));
    }
    if metadata.len() > most_bytes as u64 {
        return Err(error_in(path, format!("it has {} bytes, but the limit is {most_bytes}", metadata.len())));
    }
    // UTF-16 can pass for UTF-8, with a zero beside each letter.
    let text = String::from_utf8(fs::read(path).map_err(unreadable)?).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| error_in(path, "it is not UTF-8 text; save it as UTF-8"))?;
    if text.starts_with("version https://git-lfs") {
        return Err(error_in(path, "it is a Git LFS pointer, and not the file that it points to"));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
