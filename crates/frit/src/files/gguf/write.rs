//! Writing a file. The header needs only types and shapes, so the tensors are computed as their turns come.

use std::io::{self, Read, Write};
use std::path::Path;

use frit_ir::Result;

use super::encoding::Encoding;
use super::header::Header;
use super::read::metadata as read_back;
use super::value::encode_string;
use super::{MAGIC, MOST_HEADER_BYTES, Metadata, VERSION};
use crate::files::array::byte_count;
use crate::files::failure::{cannot_save, invalid};
use crate::files::output::{replace, write_elements};
use crate::{Tensor, node, tracer};

/// The format's own limits.
const MOST_AXES: usize = 4;
const MOST_NAME_BYTES: usize = 63;

struct Entry<'a> {
    name: &'a str,
    shape: Vec<usize>,
    encoding: Encoding,
    /// The elements or the blocks, which are written as they are.
    contents: node::Value,
}

impl<'a> Entry<'a> {
    fn new(name: &'a str, tensor: Tensor) -> Result<Self> {
        let shape = tensor.shape()?;
        let (encoding, contents) = match tensor.quantization() {
            Some(format) => (Encoding::Blocks(format), tensor.blocks()),
            None => (Encoding::Elements(tensor.dtype()?), tensor),
        };
        Ok(Self { name, shape, encoding, contents: contents.value()?.clone() })
    }

    fn byte_count(&self) -> u64 {
        byte_count(self.contents.dtype(), self.contents.shape())
    }

    fn describe(&self, offset: u64, header: &mut Vec<u8>) -> io::Result<()> {
        let (name, rank) = (self.name, self.shape.len());
        if name.len() > MOST_NAME_BYTES {
            return Err(invalid(format!(
                "the name `{name}` is longer than the {MOST_NAME_BYTES} bytes that GGUF allows"
            )));
        }
        if rank > MOST_AXES {
            return Err(invalid(format!("`{name}` has {rank} axes, and GGUF allows {MOST_AXES}")));
        }
        let lacking = || invalid(format!("`{name}` is {}, which GGUF does not have", self.contents.dtype()));
        encode_string(name, header);
        header.extend((rank as u32).to_le_bytes());
        header.extend(self.shape.iter().rev().flat_map(|&size| (size as u64).to_le_bytes()));
        header.extend(self.encoding.code().ok_or_else(lacking)?.to_le_bytes());
        header.extend(offset.to_le_bytes());
        Ok(())
    }
}

pub(in crate::files) fn write(path: &Path, metadata: &Metadata, names: &[&str], tensors: Vec<Tensor>) -> Result<()> {
    let entries = names.iter().zip(tensors).map(|(name, tensor)| Entry::new(name, tensor)).collect::<Result<_>>()?;
    tracer::refuse_reading()?;
    encode(path, metadata, entries).map_err(|error| cannot_save(path, error))
}

fn encode(path: &Path, metadata: &Metadata, entries: Vec<Entry>) -> io::Result<()> {
    let alignment = metadata.alignment()?;
    let header = header(metadata, &entries, alignment)?;
    // What could not be loaded is not saved.
    read_back(&mut Header::new(&header[..], header.len() as u64), path)?;
    let pad = |output: &mut dyn Write, written: u64| {
        io::copy(&mut io::repeat(0).take(written.next_multiple_of(alignment) - written), output).map(drop)
    };
    replace(path, |output| {
        output.write_all(&header)?;
        pad(output, header.len() as u64)?;
        entries.into_iter().try_for_each(|entry| {
            write_elements(output, &entry.contents)?;
            pad(output, entry.byte_count())
        })
    })
}

fn header(metadata: &Metadata, entries: &[Entry], alignment: u64) -> io::Result<Vec<u8>> {
    let mut header = [MAGIC, VERSION.to_le_bytes()].concat();
    header.extend([entries.len(), metadata.iter().len()].into_iter().flat_map(|count| (count as u64).to_le_bytes()));
    for (key, value) in metadata.iter() {
        encode_string(key, &mut header);
        value.encode(&mut header);
    }
    let mut offset = 0u64;
    for entry in entries {
        entry.describe(offset, &mut header)?;
        offset = offset.saturating_add(entry.byte_count().next_multiple_of(alignment));
    }
    if header.len() as u64 > MOST_HEADER_BYTES {
        return Err(invalid(format!("its header would be over the limit of {MOST_HEADER_BYTES} bytes")));
    }
    Ok(header)
}
