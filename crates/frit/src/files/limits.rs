//! Bounds on what a header may list, since a few bytes of it can describe a thing that takes hundreds.

use std::io;

use super::failure::invalid;

/// The largest models have a few hundred thousand tensors.
const MOST_ENTRIES: usize = 1 << 19;

/// A tensor takes about ten.
const MOST_JSON_VALUES: usize = 1 << 23;

/// The limit of safetensors, which serves for an index too.
pub(super) const MOST_JSON_BYTES: u64 = 100_000_000;

pub(super) fn check_count(count: usize, things: &str) -> io::Result<()> {
    if count > MOST_ENTRIES {
        return Err(invalid(format!("it has {count} {things}, and the limit is {MOST_ENTRIES}")));
    }
    Ok(())
}

/// Bounds the memory that parsing would take, by counting marks, even those inside strings.
pub(super) fn check_json(text: &[u8]) -> io::Result<()> {
    let count = |marks: &[u8]| text.iter().filter(|byte| marks.contains(byte)).count();
    if count(b",[") > MOST_JSON_VALUES {
        return Err(invalid(format!("its JSON has more values than the limit of {MOST_JSON_VALUES}")));
    }
    check_count(count(b"{"), "JSON objects")
}
