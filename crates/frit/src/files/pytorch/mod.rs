//! What `torch.save` writes: a pickle that describes the tensors, and the bytes of the storages that they lie in.

mod globals;
mod names;
mod opcodes;
mod pickle;
mod rebuild;

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::Arc;

use self::pickle::Pickle;
use self::rebuild::{Rebuilder, Reference};
use super::array::ByteOrder;
use super::failure::{about_tensor, invalid};
use super::input::{OpenFile, Span, read_bytes, read_integer};
use super::{ByName, name_after, zip};

/// A pickle holds no elements, so even a large model's is a few megabytes.
const MOST_PICKLE_BYTES: u64 = 1 << 28;

/// The number that the older format starts with, as a pickle writes it.
const SIGNATURE: [u8; 12] = [0x8a, 10, 0x6c, 0xfc, 0x9c, 0x46, 0xf9, 0x20, 0x6a, 0xa8, 0x50, 0x19];

struct Storages {
    spans: HashMap<String, Span>,
    order: ByteOrder,
}

pub(super) fn read(file: &Arc<OpenFile>) -> io::Result<ByName> {
    let (pickle, storages) = if file.starts_with(b"PK")? { read_archive(file)? } else { read_sequence(file)? };
    let (mut rebuilder, mut tensors) = (Rebuilder::new(&pickle, &storages), ByName::new());
    for (name, call) in names::find_tensors(&pickle)? {
        let name = name.unwrap_or_else(|| name_after(&file.path));
        if tensors.contains_key(&name) {
            return Err(invalid(format!("two of its tensors have the dotted name `{name}`")));
        }
        let tensor = about_tensor(&file.path, &name, rebuilder.tensor(call))?;
        tensors.insert(name, tensor);
    }
    Ok(tensors)
}

/// The format since PyTorch 1.6: a zip archive of one folder, with `data.pkl` and a `data/KEY` for each storage.
fn read_archive(file: &Arc<OpenFile>) -> io::Result<(Pickle, Storages)> {
    let in_folder = |(name, span): (String, Span)| Some((name.split_once('/')?.1.to_owned(), span));
    let members: HashMap<String, Span> = zip::members(file)?.into_iter().filter_map(in_folder).collect();
    let contents = |name: &str| members.get(name).map(|span| read_small(name, span)).transpose();

    let pickle = contents("data.pkl")?.ok_or_else(|| invalid("it is a zip archive, but has no `data.pkl`"))?;
    let order = match contents("byteorder")?.as_deref() {
        None | Some(b"little") => ByteOrder::Little,
        Some(b"big") => ByteOrder::Big,
        Some(_) => return Err(invalid("its `byteorder` is neither `little` nor `big`")),
    };
    let storage = |(name, span): (String, Span)| Some((name.strip_prefix("data/")?.to_owned(), span));
    Ok((Pickle::read(&mut &pickle[..])?, Storages { spans: members.into_iter().filter_map(storage).collect(), order }))
}

fn read_small(name: &str, span: &Span) -> io::Result<Vec<u8>> {
    if span.length > MOST_PICKLE_BYTES {
        return Err(invalid(format!("its `{name}` has {} bytes, and the limit is {MOST_PICKLE_BYTES}", span.length)));
    }
    let mut bytes = vec![0; span.length as usize];
    span.read(0, &mut bytes).map(|()| bytes)
}

/// The older format: five pickles, and then each storage after its number of elements. It is always little-endian.
fn read_sequence(file: &Arc<OpenFile>) -> io::Result<(Pickle, Storages)> {
    let start = read_bytes(&mut file.reader(0), file.length().min(32))?;
    if !start.windows(SIGNATURE.len()).any(|bytes| bytes == SIGNATURE) {
        return Err(invalid("it was not written by `torch.save`, or is in the tar format of its first releases"));
    }
    let mut input = file.reader(0).take(MOST_PICKLE_BYTES);
    let mut next = || Pickle::read(&mut input);
    let (_signature, _version, _system, pickle, keys) = (next()?, next()?, next()?, next()?, next()?);

    let references = pickle.objects().iter().filter_map(|object| Reference::parse(&pickle, object));
    let sizes: HashMap<&str, u64> = references.map(|storage| (storage.key, storage.elements.size_in_bytes)).collect();
    let (mut position, mut spans) = (MOST_PICKLE_BYTES - input.limit(), HashMap::new());
    let damaged = || invalid("its list of storages is damaged");
    for &key in keys.sequence(keys.root).ok_or_else(damaged)? {
        let (&key, &size) = keys.text(key).and_then(|key| sizes.get_key_value(key)).ok_or_else(damaged)?;
        let count = read_integer(&mut file.reader(position), 8)?;
        let span = Span::plain(file, position + 8, count.saturating_mul(size)).ok_or(io::ErrorKind::UnexpectedEof)?;
        position = span.range.end;
        spans.insert(key.to_owned(), span);
    }
    Ok((pickle, Storages { spans, order: ByteOrder::Little }))
}
