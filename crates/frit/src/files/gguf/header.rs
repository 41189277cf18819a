//! Reading the fields of a header. Each count is held against the bytes that are left, before anything is allocated.

use std::io::{self, Read, Take};

use super::value::Type;
use super::{Array, MOST_DEPTH, MOST_HEADER_BYTES, Value};
use crate::files::failure::invalid;
use crate::files::input::read_array;
use crate::files::limits::check_count;

pub(super) struct Header<R> {
    reader: Take<R>,
    file_length: u64,
    /// How many arrays have been met inside others.
    inner_arrays: usize,
}

impl<R: Read> Header<R> {
    pub fn new(reader: R, file_length: u64) -> Self {
        Self { reader: reader.take(file_length), file_length, inner_arrays: 0 }
    }

    pub fn position(&self) -> u64 {
        self.file_length - self.reader.limit()
    }

    pub fn u32(&mut self) -> io::Result<u32> {
        read_array(&mut self.reader).map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> io::Result<u64> {
        read_array(&mut self.reader).map(u64::from_le_bytes)
    }

    /// A count of `things` that each take `least_bytes` or more.
    pub fn count(&mut self, things: &str, least_bytes: usize) -> io::Result<usize> {
        let count = self.u64()?;
        let (needed, left) = (count.saturating_mul(least_bytes as u64), self.reader.limit());
        if needed > left {
            Err(invalid(format!(
                "it is cut off or damaged: {count} {things} do not fit the {left} bytes that are left"
            )))
        } else if self.position() + needed > MOST_HEADER_BYTES {
            Err(invalid(format!("with {count} {things}, its header is over the limit of {MOST_HEADER_BYTES} bytes")))
        } else {
            Ok(count as usize)
        }
    }

    pub fn string(&mut self) -> io::Result<String> {
        let mut bytes = Vec::new();
        self.append_string(&mut bytes)?;
        String::from_utf8(bytes).map_err(|_| not_text())
    }

    /// A type, and a value of it.
    pub fn value(&mut self) -> io::Result<Value> {
        Ok(match self.kind()? {
            Type::String => self.string()?.into(),
            Type::Array => self.array(1)?.into(),
            kind => kind.decode(&self.fixed(kind, 1)?),
        })
    }

    fn kind(&mut self) -> io::Result<Type> {
        let code = self.u32()?;
        Type::from_code(code).ok_or_else(|| invalid(format!("{code} is not a type of value")))
    }

    fn array(&mut self, depth: usize) -> io::Result<Array> {
        if depth > MOST_DEPTH {
            return Err(invalid(format!("arrays nest more than {MOST_DEPTH} deep")));
        }
        let kind = self.kind()?;
        let count = self.count("items", kind.least_bytes())?;
        match kind {
            Type::Array => {
                self.inner_arrays += count;
                check_count(self.inner_arrays, "arrays in arrays")?;
                (0..count).map(|_| self.array(depth + 1)).collect()
            }
            Type::String => {
                let mut joined = Vec::new();
                let ends = (0..count).map(|_| self.append_string(&mut joined)).collect::<io::Result<_>>()?;
                Array::of_strings(joined, ends).ok_or_else(not_text)
            }
            _ => Ok(Array::of_bytes(kind, self.fixed(kind, count)?)),
        }
    }

    fn fixed(&mut self, kind: Type, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count * kind.least_bytes()];
        self.reader.read_exact(&mut bytes).map(|()| bytes)
    }

    /// Returns the new length of `bytes`.
    fn append_string(&mut self, bytes: &mut Vec<u8>) -> io::Result<usize> {
        let start = bytes.len();
        bytes.resize(start + self.count("bytes of text", 1)?, 0);
        self.reader.read_exact(&mut bytes[start..]).map(|()| bytes.len())
    }
}

fn not_text() -> io::Error {
    invalid("a string is not UTF-8")
}
