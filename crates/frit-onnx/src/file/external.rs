//! Elements that are kept in a file beside the model.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::path::{Component, Path};

use frit::Result;

use super::open_regular;
use super::proto::Entry;
use crate::error::{Context, refuse, require};

/// The file that `entries` name, at the tensor's first byte, and its length there. That is `expected` if unstated.
pub fn open(model: Option<&Path>, entries: &[Entry], expected: u64) -> Result<(File, u64)> {
    let entry = |key: &str| entries.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str());
    let count = |key: &str, default: u64| match entry(key) {
        Some(text) => text.parse::<u64>().or_else(|_| refuse!(Format, "the {key} `{text}` is not a number of bytes")),
        None => Ok(default),
    };
    let Some(location) = entry("location") else { refuse!(Format, "its external data has no location") };
    let open = || {
        let Some(model) = model else {
            refuse!(Other, "a model that is loaded from bytes has no folder: use `Model::load`")
        };
        let (mut file, available) = open_beside(model, Path::new(location))?;
        let (offset, length) = (count("offset", 0)?, count("length", expected)?);
        let fits = offset.checked_add(length).is_some_and(|end| end <= available);
        require!(fits, Format, "{length} bytes from byte {offset} are past the end of its {available}");
        file.seek(SeekFrom::Start(offset))?;
        Ok((file, length))
    };
    open().within(format_args!("external data `{location}`"))
}

fn open_beside(model: &Path, location: &Path) -> Result<(File, u64)> {
    let descends = location.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    require!(descends, Format, "it is outside the model's folder");
    let folder = std::path::absolute(model)?.with_file_name("").canonicalize()?;
    let target = folder.join(location).canonicalize()?;
    // In a download cache, the model and its data are both links into one other folder.
    let is_inside = target.starts_with(&folder) || target.parent() == model.canonicalize()?.parent();
    require!(is_inside, Format, "it is a link to a file outside the model's folder");
    open_regular(&target)
}
