//! Reading the user's text, which means the same whichever system saved it.

use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::Path;

use frit::{Error, ErrorKind, Result};

/// As much as a model tokenizes at once. A pipe or a device may never end.
const MOST_BYTES: u64 = 16_000_000;

pub fn read_file(path: &Path) -> Result<String> {
    let read = |bytes: &mut Vec<u8>| File::open(path)?.take(MOST_BYTES + 1).read_to_end(bytes);
    decode(read).map_err(|error| error.context(path.display()))
}

/// Standard input up to the next line feed. It is empty at the end of the input.
pub fn read_line() -> Result<String> {
    let read = |bytes: &mut Vec<u8>| io::stdin().lock().take(MOST_BYTES + 1).read_until(b'\n', bytes);
    decode(read).map_err(|error| error.context("cannot read standard input"))
}

/// What `read` gives, without a byte order mark, and with every line ending as a line feed.
fn decode(read: impl FnOnce(&mut Vec<u8>) -> io::Result<usize>) -> Result<String> {
    let mut bytes = Vec::new();
    if read(&mut bytes)? as u64 > MOST_BYTES {
        return Err(Error::new(ErrorKind::Format, format!("the text is longer than the limit of {MOST_BYTES} bytes")));
    }
    // UTF-16 can pass for UTF-8, with a zero beside each letter.
    let text = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| Error::new(ErrorKind::Format, "it is not UTF-8 text; save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}
