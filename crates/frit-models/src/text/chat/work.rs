//! Counting the work that the template engine does not count itself.

use minijinja::value::ValueKind;
use minijinja::{Error, ErrorKind, State, Value};

/// As the engine charges.
const BYTES_A_STEP: usize = 64;
/// A template can put a namespace inside itself.
const MOST_LEVELS: usize = 100;

/// Pays for a walk over all of `value`, which can hold the same parts far more often than it took steps to make.
pub fn charge(state: &State, value: &Value) -> Result<(), Error> {
    walk(state, value, 0)
}

pub fn charge_bytes(state: &State, bytes: usize) -> Result<(), Error> {
    state.consume_fuel((1 + bytes / BYTES_A_STEP) as u64)
}

fn walk(state: &State, value: &Value, level: usize) -> Result<(), Error> {
    if level > MOST_LEVELS {
        return Err(Error::new(ErrorKind::InvalidOperation, "a value is nested too deeply"));
    }
    charge_bytes(state, value.as_str().map_or(0, str::len))?;
    let enter = |part: Value| walk(state, &part, level + 1);
    match (value.kind(), value.as_object()) {
        (ValueKind::Seq | ValueKind::Iterable, Some(items)) => {
            items.try_iter().into_iter().flatten().try_for_each(enter)
        }
        (ValueKind::Map, Some(map)) => {
            map.try_iter_pairs().into_iter().flatten().flat_map(<[_; 2]>::from).try_for_each(enter)
        }
        _ => Ok(()),
    }
}
