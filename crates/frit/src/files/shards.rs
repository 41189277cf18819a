//! The index of a sharded model, whose `weight_map` names the file beside it that holds each tensor.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Component, Path};

use frit_ir::Result;
use serde_json::Value;

use super::failure::{cannot_load, invalid};
use super::input::OpenFile;
use super::limits::{MOST_JSON_BYTES, check_count, check_json};
use super::{ByName, Format};

pub(super) fn open(path: &Path) -> Result<ByName> {
    let (mut shards, mut tensors) = (BTreeMap::new(), ByName::new());
    for (name, shard) in weight_map(path).map_err(|error| cannot_load(path, error))? {
        if !shards.contains_key(&shard) {
            shards.insert(shard.clone(), super::open(&path.with_file_name(&shard))?);
        }
        let absent = || cannot_load(path, invalid(format!("`{name}` is not in {shard}")));
        let tensor = shards[&shard].get(&name).ok_or_else(absent)?;
        tensors.insert(name, tensor.clone());
    }
    Ok(tensors)
}

fn weight_map(path: &Path) -> io::Result<Vec<(String, String)>> {
    let mut text = String::new();
    let file = OpenFile::open(path)?;
    if file.length() > MOST_JSON_BYTES {
        return Err(invalid(format!(
            "it has {} bytes, and the limit for an index is {MOST_JSON_BYTES}",
            file.length()
        )));
    }
    file.reader(0).read_to_string(&mut text)?;
    check_json(text.as_bytes())?;
    let index: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| invalid(format!("it is not JSON: {error}")))?;
    let is_inside = |shard: &str| {
        Path::new(shard).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
    };
    let entry = |(name, shard): (&String, &Value)| match shard.as_str().filter(|shard| is_inside(shard)) {
        None => Err(invalid(format!("`{name}` is in {shard}, which is not a file in the index's folder"))),
        Some(file) if Format::of(Path::new(file)) == Some(Format::Index) => {
            Err(invalid(format!("`{name}` is in {shard}, which is an index itself")))
        }
        Some(file) => Ok((name.clone(), file.into())),
    };
    let entries = index["weight_map"].as_object().ok_or_else(|| invalid("it has no `weight_map`"))?;
    check_count(entries.len(), "tensors")?;
    entries.iter().map(entry).collect()
}
