//! NumPy's formats. An `.npy` file is a header and then the elements, and an `.npz` file is a zip archive of those.

mod header;

use std::io::{self, Write};
use std::sync::Arc;

use self::header::Header;
use super::array::Array;
use super::failure::{about_tensor, invalid};
use super::input::{OpenFile, Span};
use super::output::write_elements;
use super::{ByName, Entry, name_after, zip};
use crate::Tensor;
use crate::node::Value;

pub(super) fn read_npy(file: &Arc<OpenFile>) -> io::Result<ByName> {
    let name = name_after(&file.path);
    let tensor = about_tensor(&file.path, &name, tensor(Span::whole(file)))?;
    Ok([(name, tensor)].into())
}

pub(super) fn read_npz(file: &Arc<OpenFile>) -> io::Result<ByName> {
    let (members, mut tensors) = (zip::members(file)?, ByName::new());
    for (member, span) in &members {
        if let Some(name) = member.strip_suffix(".npy") {
            tensors.insert(name.into(), about_tensor(&file.path, name, tensor(span.clone()))?);
        }
    }
    if tensors.is_empty() && !members.is_empty() {
        return Err(invalid("it is a zip archive, but not one of `.npy` files"));
    }
    Ok(tensors)
}

fn tensor(span: Span) -> io::Result<Tensor> {
    let (header, start) = Header::read(&mut span.reader())?;
    let Header { dtype, order, mut shape, is_column_major } = header;
    let array = Array { span, start, dtype, order };
    if !is_column_major {
        return array.into_tensor(&shape);
    }
    shape.reverse();
    Ok(array.into_tensor(&shape)?.permute(&Vec::from_iter((0..shape.len()).rev())[..]))
}

pub(super) fn check_dtypes(entries: &[Entry]) -> io::Result<()> {
    entries.iter().find(|(_, value)| header::type_code(value.dtype()).is_none()).map_or(Ok(()), |(name, value)| {
        let dtype = value.dtype();
        Err(invalid(format!("`{name}` is {dtype}, which NumPy does not have: use `.safetensors`, or `to_dtype` first")))
    })
}

pub(super) fn write_npy(output: &mut dyn Write, value: &Value) -> io::Result<()> {
    header::write(output, value.dtype(), value.shape())?;
    write_elements(output, value)
}

pub(super) fn write_npz(output: &mut dyn Write, entries: &[Entry]) -> io::Result<()> {
    let mut archive = zip::Writer::new(output);
    for (name, value) in entries {
        archive.add(&format!("{name}.npy"), |output| write_npy(output, value))?;
    }
    archive.finish()
}
