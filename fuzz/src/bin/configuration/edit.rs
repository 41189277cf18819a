//! One edit to one file, as the input chooses it.

use std::sync::LazyLock;

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use serde_json::Value;

use crate::metadata;

/// The keys that the loaders read.
static KEYS: LazyLock<Vec<&str>> = LazyLock::new(|| include_str!("keys.txt").split_whitespace().collect());
/// Edge values, the choices that the loaders know, steps of tokenizers, and templates.
static VALUES: LazyLock<Vec<Value>> = LazyLock::new(|| {
    serde_json::Deserializer::from_str(include_str!("values.txt")).into_iter().map(|value| value.unwrap()).collect()
});

pub fn file(input: &mut Unstructured<'_>, name: &str, contents: &mut Vec<u8>) -> Result<()> {
    if name == "image" || input.ratio(1, 8)? {
        return splice(input, contents);
    }
    if name.ends_with(".gguf") {
        return metadata::as_json(contents, |settings| value(input, settings, false));
    }
    if let Ok(mut settings) = serde_json::from_slice(contents) {
        value(input, &mut settings, false)?;
        *contents = settings.to_string().into();
    }
    Ok(())
}

/// Replaces a few bytes with a few others.
fn splice(input: &mut Unstructured<'_>, bytes: &mut Vec<u8>) -> Result<()> {
    let (start, added) = (input.int_in_range(0..=bytes.len())?, input.int_in_range(0..=16)?);
    let removed = if input.arbitrary()? { input.int_in_range(0..=16)? } else { added };
    bytes.splice(start..bytes.len().min(start + removed), input.bytes(added)?.iter().copied());
    Ok(())
}

/// Goes some way into `old`, and changes what is there.
fn value(input: &mut Unstructured<'_>, old: &mut Value, may_replace: bool) -> Result<()> {
    match (input.int_in_range(0..=if may_replace { 9 } else { 7 })?, old) {
        (0..=2, Value::Object(fields)) => _ = fields.insert((*input.choose(&KEYS)?).into(), fresh(input)?),
        (3, Value::Object(fields)) => _ = fields.remove(&input.choose_iter(fields.keys())?.clone()),
        (4..=7, Value::Object(fields)) => {
            input.choose_iter(fields.values_mut()).and_then(|part| value(input, part, true))?
        }
        (0, Value::Array(items)) => items.push(fresh(input)?),
        (1, Value::Array(items)) => items.push(input.choose(items)?.clone()),
        (2, Value::Array(items)) => _ = items.remove(input.choose_index(items.len())?),
        (3..=7, Value::Array(items)) => {
            input.choose_iter(items.iter_mut()).and_then(|part| value(input, part, true))?
        }
        (0..=2, Value::String(text)) => {
            let mut bytes = std::mem::take(text).into();
            splice(input, &mut bytes)?;
            *text = String::from_utf8_lossy(&bytes).into();
        }
        (0..=3, Value::Number(number)) => *number = input.arbitrary::<u8>()?.into(),
        (0..=5, Value::Bool(flag)) => *flag = !*flag,
        (_, old) => *old = fresh(input)?,
    }
    Ok(())
}

/// Half are among the plain values that come first.
fn fresh(input: &mut Unstructured<'_>) -> Result<Value> {
    let plain = VALUES.iter().take_while(|value| !value.is_string()).count();
    let count = if input.arbitrary()? { plain } else { VALUES.len() };
    input.choose(&VALUES[..count]).cloned()
}
