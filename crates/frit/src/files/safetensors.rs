//! The safetensors format: the length of a JSON header in eight bytes, the header, and then each tensor's bytes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use frit_ir::{DType, Dim, Result, dtype};
use serde_json::{Map, Value};
use smallvec::smallvec;

use super::{damaged, unreadable};
use crate::Tensor;
use crate::node::{Content, Source, Type};
use crate::record::node_of;

/// The format's own limit.
const MOST_HEADER_BYTES: u64 = 100_000_000;

/// Kept open, so that it can still be read after another file has been renamed over it.
struct OpenFile {
    path: PathBuf,
    file: Mutex<File>,
    stamp: Stamp,
}

/// The length and the time of the last change.
type Stamp = (u64, Option<SystemTime>);

fn stamp(file: &File) -> io::Result<Stamp> {
    file.metadata().map(|metadata| (metadata.len(), metadata.modified().ok()))
}

/// The bytes of one tensor.
struct Span {
    file: Arc<OpenFile>,
    start: u64,
}

impl Source for Span {
    fn read(&self, target: &mut [u8]) -> Result<()> {
        let OpenFile { path, file, stamp: opened } = &*self.file;
        let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
        let outcome = file.seek(SeekFrom::Start(self.start)).and_then(|_| file.read_exact(target));
        if stamp(&file).map_err(|error| unreadable(path, error))? != *opened {
            return Err(unreadable(path, io::Error::other("it has changed since it was opened")));
        }
        outcome.map_err(|error| unreadable(path, error))
    }
}

pub(super) fn open(path: &Path) -> Result<BTreeMap<String, Tensor>> {
    let io = |error| unreadable(path, error);
    let mut file = File::open(path).map_err(io)?;
    let stamp @ (length, _) = stamp(&file).map_err(io)?;
    if length < 8 {
        return Err(damaged(path, format!("{length} bytes are too few for a safetensors file")));
    }
    let mut prefix = [0; 8];
    file.read_exact(&mut prefix).map_err(io)?;
    let header_bytes = u64::from_le_bytes(prefix);
    if &prefix == b"version " {
        return Err(damaged(path, "it is a Git LFS pointer, and not the file that it points to"));
    } else if header_bytes > MOST_HEADER_BYTES.min(length - 8) {
        let cause =
            format!("it is cut off or is not safetensors: a header of {header_bytes} bytes in a file of {length}");
        return Err(damaged(path, cause));
    }
    let mut header = vec![0; header_bytes as usize];
    file.read_exact(&mut header).map_err(io)?;
    let header: Map<String, Value> = serde_json::from_slice(&header)
        .map_err(|error| damaged(path, format!("its header is not a JSON object: {error}")))?;

    let file = Arc::new(OpenFile { path: path.into(), file: Mutex::new(file), stamp });
    let data = 8 + header_bytes..length;
    let entries = header.into_iter().filter(|(name, _)| name != "__metadata__");
    entries.map(|(name, entry)| tensor(&file, &data, &name, &entry).map(|tensor| (name, tensor))).collect()
}

fn tensor(file: &Arc<OpenFile>, data: &Range<u64>, name: &str, entry: &Value) -> Result<Tensor> {
    let fault = |cause: String| damaged(&file.path, format!("the tensor `{name}` {cause}"));
    let numbers = |field: &str| -> Option<Vec<u64>> { entry[field].as_array()?.iter().map(Value::as_u64).collect() };
    let offsets = numbers("data_offsets");
    let (Some(type_name), Some(shape), Some(&[start, end])) =
        (entry["dtype"].as_str(), numbers("shape"), offsets.as_deref())
    else {
        return Err(fault("lacks a valid dtype, shape or pair of offsets".into()));
    };
    if start > end || end > data.end - data.start {
        return Err(fault(format!("lies at bytes {start} to {end} of {}: the file is cut off", data.end - data.start)));
    }
    let named = |dtype: &DType| dtype.to_string().to_uppercase() == type_name;
    let Some(dtype) = dtype::ALL.into_iter().find(named) else {
        // The file's other tensors are still of use.
        return Ok(Err(fault(format!("has the dtype {type_name}, which frit does not have"))).into());
    };
    let bytes = shape.iter().try_fold(dtype.size_in_bytes() as u64, |bytes, &size| bytes.checked_mul(size));
    if bytes != Some(end - start) {
        return Err(fault(format!("has {} bytes, which is wrong for {dtype} in the shape {shape:?}", end - start)));
    }
    let sizes = shape.iter().map(|&size| Dim::new(i64::try_from(size).unwrap_or(i64::MAX))).collect();
    let content = Content::Unread(Box::new(Span { file: file.clone(), start: data.start + start }));
    node_of(None, content, smallvec![Type { dtype, shape: sizes }])
        .map_err(|_| fault(format!("has too large a shape, {shape:?}")))
}

/// Opens an index, whose `weight_map` names the file beside it that holds each tensor.
pub(super) fn open_sharded(path: &Path) -> Result<BTreeMap<String, Tensor>> {
    let text = fs::read_to_string(path).map_err(|error| unreadable(path, error))?;
    let index: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| damaged(path, format!("it is not JSON: {error}")))?;
    let weight_map = index["weight_map"].as_object().ok_or_else(|| damaged(path, "it has no `weight_map`"))?;
    let (mut shards, mut tensors) = (BTreeMap::new(), BTreeMap::new());
    for (name, shard) in weight_map {
        let is_inside = |shard: &&str| {
            Path::new(shard).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        };
        let Some(shard) = shard.as_str().filter(is_inside) else {
            return Err(damaged(path, format!("`{name}` is in {shard}, which is not a file in the index's folder")));
        };
        if !shards.contains_key(shard) {
            shards.insert(shard, open(&path.with_file_name(shard))?);
        }
        let tensor = shards[shard].get(name).ok_or_else(|| damaged(path, format!("`{name}` is not in {shard}")))?;
        tensors.insert(name.clone(), tensor.clone());
    }
    Ok(tensors)
}
