//! The layout of a file: counts, metadata, a description of each tensor, and then the tensors' bytes, each aligned.

use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;

use super::encoding::Encoding;
use super::header::Header;
use super::{MAGIC, Metadata, VERSION, blocks};
use crate::Tensor;
use crate::files::ByName;
use crate::files::array::{Array, ByteOrder};
use crate::files::failure::{about_tensor, invalid};
use crate::files::input::{OpenFile, Span};
use crate::files::limits::check_count;

/// An empty key, a type and one byte.
const LEAST_KEY_BYTES: usize = 13;

/// An empty name, a rank of 0, a type and an offset.
const LEAST_DESCRIPTION_BYTES: usize = 24;

/// Far more than the 4 that other programs allow, but few enough to list in an error.
const MOST_AXES: u32 = 64;

struct Description {
    name: String,
    /// Row-major.
    sizes: Vec<u64>,
    code: u32,
    /// From the end of the header, once that is aligned.
    offset: u64,
}

pub(in crate::files) fn read(file: &Arc<OpenFile>) -> io::Result<(Metadata, ByName)> {
    let mut header = Header::new(file.reader(0), file.length());
    let (metadata, tensor_count) = metadata(&mut header, &file.path)?;
    let descriptions = (0..tensor_count).map(|_| describe(&mut header)).collect::<io::Result<Vec<_>>>()?;
    let (alignment, mut tensors) = (metadata.alignment()?, ByName::new());
    let data_start = header.position().next_multiple_of(alignment);
    for description in descriptions {
        let name = &description.name;
        let tensor = about_tensor(&file.path, name, tensor(file, data_start, alignment, &description))?;
        if tensors.insert(name.clone(), tensor).is_some() {
            return Err(invalid(format!("two tensors are named `{name}`")));
        }
    }
    Ok((metadata, tensors))
}

/// All that comes before the descriptions of the tensors, and how many of those there are.
pub(super) fn metadata(header: &mut Header<impl Read>, path: &Path) -> io::Result<(Metadata, usize)> {
    check_start(header)?;
    let tensor_count = header.count("tensors", LEAST_DESCRIPTION_BYTES)?;
    let mut metadata = Metadata::of_file(path);
    let key_count = header.count("keys", LEAST_KEY_BYTES)?;
    check_count(tensor_count, "tensors")?;
    check_count(key_count, "keys")?;
    for _ in 0..key_count {
        let key = header.string()?;
        let value = header.value().map_err(|cause| match cause.kind() {
            ErrorKind::InvalidData => invalid(format!("in `{key}`: {cause}")),
            _ => cause,
        })?;
        if metadata.insert(&key, value).is_some() {
            return Err(invalid(format!("the key `{key}` is there twice")));
        }
    }
    Ok((metadata, tensor_count))
}

fn check_start(header: &mut Header<impl Read>) -> io::Result<()> {
    let start = header.u32()?.to_le_bytes();
    if start != MAGIC {
        return Err(invalid(format!("it is not a GGUF file: it starts with \"{}\"", start.escape_ascii())));
    }
    match header.u32()? {
        2..=VERSION => Ok(()),
        swapped if (1..=VERSION).contains(&swapped.swap_bytes()) => {
            Err(invalid("it is big-endian, and frit reads only little-endian GGUF"))
        }
        version => Err(invalid(format!("it is GGUF version {version}, and frit reads versions 2 and {VERSION}"))),
    }
}

fn describe(header: &mut Header<impl Read>) -> io::Result<Description> {
    let (name, rank) = (header.string()?, header.u32()?);
    if rank > MOST_AXES {
        return Err(invalid(format!("the tensor `{name}` has {rank} axes")));
    }
    let mut sizes = (0..rank).map(|_| header.u64()).collect::<io::Result<Vec<_>>>()?;
    sizes.reverse();
    Ok(Description { name, sizes, code: header.u32()?, offset: header.u64()? })
}

fn tensor(file: &Arc<OpenFile>, data_start: u64, alignment: u64, description: &Description) -> io::Result<Tensor> {
    let Description { sizes, code, offset, .. } = description;
    if !offset.is_multiple_of(alignment) {
        return Err(invalid(format!("is at offset {offset}, which is not a multiple of the alignment, {alignment}")));
    }
    let (start, length) = (data_start.saturating_add(*offset), file.length());
    let span = length.checked_sub(start).and_then(|rest| Span::plain(file, start, rest));
    let span = span.ok_or_else(|| invalid(format!("starts at byte {start} of {length}: the file is cut off")))?;
    match Encoding::from_code(*code)? {
        Encoding::Elements(dtype) => Array { span, start: 0, dtype, order: ByteOrder::Little }.into_tensor(sizes),
        Encoding::Blocks(format) => blocks::tensor(span, format, sizes),
    }
}
