//! The safetensors format: the length of a JSON header in eight bytes, the header, and then each tensor's bytes.

use std::cmp::Reverse;
use std::io::{self, Write};
use std::sync::Arc;

use frit_ir::{DType, dtype};
use serde_json::{Map, Value, json};

use super::array::{Array, ByteOrder, byte_count};
use super::failure::{about_tensor, invalid, missing_dtype};
use super::input::{OpenFile, Span, read_bytes, read_integer};
use super::limits::{MOST_JSON_BYTES, check_json};
use super::output::write_elements;
use super::{ByName, Entry};
use crate::Tensor;

/// The one key in the header that is not a tensor's name.
const METADATA: &str = "__metadata__";

/// The version of the names and meanings of what frit saves, and its key in the metadata. `docs/training.md` describes
/// each. Raise it when an older release would misread a new file, and go on reading every earlier one.
const VERSION: u64 = 1;
const VERSION_KEY: &str = "frit_format";

fn type_name(dtype: DType) -> String {
    dtype.to_string().to_uppercase()
}

pub(super) fn read(file: &Arc<OpenFile>) -> io::Result<ByName> {
    let (length, mut reader) = (file.length(), file.reader(0));
    if length < 8 {
        return Err(invalid(format!("{length} bytes are too few for a safetensors file")));
    }
    let header_bytes = read_integer(&mut reader, 8)?;
    if header_bytes > MOST_JSON_BYTES.min(length - 8) {
        let cause =
            format!("it is cut off or is not safetensors: a header of {header_bytes} bytes in a file of {length}");
        return Err(invalid(cause));
    }
    let header = read_bytes(&mut reader, header_bytes)?;
    check_json(&header)?;
    let header: Map<String, Value> = serde_json::from_slice(&header)
        .map_err(|error| invalid(format!("its header is not a JSON object: {error}")))?;
    check_version(header.get(METADATA).and_then(|metadata| metadata.get(VERSION_KEY)))?;
    let named = |(name, entry): (String, Value)| {
        about_tensor(&file.path, &name, tensor(file, 8 + header_bytes, &entry)).map(|tensor| (name, tensor))
    };
    header.into_iter().filter(|(name, _)| name != METADATA).map(named).collect()
}

/// Other programs' files have none.
fn check_version(version: Option<&Value>) -> io::Result<()> {
    let Some(version) = version else { return Ok(()) };
    match version.as_str().and_then(|text| text.parse().ok()) {
        Some(1..=VERSION) => Ok(()),
        Some(0) | None => Err(invalid(format!("its `{VERSION_KEY}` is {version}, which is not a version"))),
        Some(newer) => Err(invalid(format!(
            "a newer frit saved it in format {newer}, and this one reads formats up to {VERSION}: update frit"
        ))),
    }
}

fn tensor(file: &Arc<OpenFile>, data_start: u64, entry: &Value) -> io::Result<Tensor> {
    let numbers = |field: &str| -> Option<Vec<u64>> { entry[field].as_array()?.iter().map(Value::as_u64).collect() };
    let offsets = numbers("data_offsets");
    let (Some(name), Some(shape), Some(&[start, end])) =
        (entry["dtype"].as_str(), numbers("shape"), offsets.as_deref())
    else {
        return Err(invalid("lacks a valid dtype, shape or pair of offsets"));
    };
    let span = end.checked_sub(start).and_then(|length| Span::plain(file, data_start.checked_add(start)?, length));
    let span = span.ok_or_else(|| {
        invalid(format!("lies at bytes {start} to {end} of {}: the file is cut off", file.length() - data_start))
    })?;
    let dtype = dtype::ALL.into_iter().find(|&dtype| type_name(dtype) == name).ok_or_else(|| missing_dtype(name))?;
    let bytes = shape.iter().try_fold(dtype.size_in_bytes() as u64, |bytes, &size| bytes.checked_mul(size));
    if bytes != Some(span.length) {
        return Err(invalid(format!("has {} bytes, which is wrong for {dtype} in the shape {shape:?}", span.length)));
    }
    Array { span, start: 0, dtype, order: ByteOrder::Little }.into_tensor(&shape)
}

pub(super) fn write(output: &mut dyn Write, entries: &[Entry]) -> io::Result<()> {
    // The format allows no gaps. With the widest elements first, every tensor is aligned without any.
    let mut entries = entries.to_vec();
    entries.sort_by_key(|&(name, value)| (Reverse(value.dtype().size_in_bytes()), name));

    // Some versions of `transformers` refuse a file that does not name a format.
    let metadata = json!({"format": "pt", VERSION_KEY: VERSION.to_string()});
    let mut header = Map::from_iter([(METADATA.into(), metadata)]);
    let mut end = 0;
    for &(name, value) in &entries {
        let start = end;
        end += byte_count(value.dtype(), value.shape());
        let shape: Vec<i64> = value.shape().iter().map(|size| size.get()).collect();
        let entry = json!({"dtype": type_name(value.dtype()), "shape": shape, "data_offsets": [start, end]});
        if header.insert(name.into(), entry).is_some() {
            return Err(invalid(format!("safetensors keeps the name `{name}` for itself")));
        }
    }
    let mut header = serde_json::to_vec(&header)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    if header.len() as u64 > MOST_JSON_BYTES {
        return Err(invalid(format!("its header would be over the format's limit of {MOST_JSON_BYTES} bytes")));
    }
    check_json(&header)?;
    output.write_all(&(header.len() as u64).to_le_bytes())?;
    output.write_all(&header)?;
    entries.iter().try_for_each(|(_, value)| write_elements(output, value))
}
