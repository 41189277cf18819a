//! The header of an `.npy` file: a signature, a version, a length, and a Python dictionary as text, such as
//! `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.

use std::io::{self, Read, Write};

use frit_ir::{DType, Dim, dtype};

use crate::files::array::ByteOrder;
use crate::files::failure::{invalid, missing_dtype};
use crate::files::input::{read_array, read_bytes, read_integer};

const SIGNATURE: [u8; 6] = *b"\x93NUMPY";

/// Only a structured dtype of thousands of fields comes near this.
const MOST_TEXT_BYTES: u64 = 1 << 20;

/// The elements start at a multiple of this.
const ALIGNMENT: usize = 64;

pub(super) struct Header {
    pub dtype: DType,
    pub order: ByteOrder,
    pub shape: Vec<u64>,
    pub is_column_major: bool,
}

impl Header {
    /// Also gives how many bytes it takes up.
    pub fn read(reader: &mut impl Read) -> io::Result<(Self, u64)> {
        if read_array(reader)? != SIGNATURE {
            return Err(invalid("is not in NumPy's format"));
        }
        let width = match read_array(reader)? {
            [1, 0] => 2,
            [2 | 3, 0] => 4,
            [major, minor] => return Err(invalid(format!("is in the unknown version {major}.{minor} of `.npy`"))),
        };
        let length = read_integer(reader, width)?;
        if length > MOST_TEXT_BYTES {
            return Err(invalid(format!("claims a header of {length} bytes, and the limit is {MOST_TEXT_BYTES}")));
        }
        // The versions' encodings differ only in the names of fields, which frit has no use for.
        let text = read_bytes(reader, length)?;
        let header = Text(&String::from_utf8_lossy(&text)).dictionary();
        Ok((header.ok_or_else(|| invalid("has a damaged header"))??, 8 + width as u64 + length))
    }
}

/// Version 1, which has room for any shape that a tensor can have.
pub(super) fn write(output: &mut dyn Write, dtype: DType, shape: &[Dim]) -> io::Result<()> {
    let code = type_code(dtype).expect("dtypes are checked before saving");
    let order = if dtype.size_in_bytes() == 1 { '|' } else { '<' };
    let sizes = shape.iter().map(|size| size.get().to_string()).collect::<Vec<_>>().join(", ");
    let comma = if shape.len() == 1 { "," } else { "" };
    let text = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({sizes}{comma}), }}");
    let before = SIGNATURE.len() + 4;
    let length = (before + text.len() + 1).next_multiple_of(ALIGNMENT) - before;
    output.write_all(&[&SIGNATURE[..], &[1, 0], &(length as u16).to_le_bytes()].concat())?;
    writeln!(output, "{text:0$}", length - 1)
}

/// A letter for the kind, and then the size in bytes.
pub(super) fn type_code(dtype: DType) -> Option<String> {
    let kind = match dtype {
        DType::BF16 => return None,
        DType::Bool => 'b',
        _ if dtype.is_float() => 'f',
        _ if dtype.is_signed() => 'i',
        _ => 'u',
    };
    Some(format!("{kind}{}", dtype.size_in_bytes()))
}

fn element_type(description: &str) -> io::Result<(DType, ByteOrder)> {
    let order = match description.chars().next() {
        Some('<') => ByteOrder::Little,
        Some('>') => ByteOrder::Big,
        _ => ByteOrder::NATIVE,
    };
    let code = description.trim_start_matches(['<', '>', '|', '=']);
    if let Some(dtype) = dtype::ALL.into_iter().find(|&dtype| type_code(dtype).is_some_and(|own| own == code)) {
        return Ok((dtype, order));
    }
    let meaning = match code.chars().next() {
        Some('c') => "complex numbers",
        Some('O') => "Python objects",
        Some('S' | 'U') => "strings",
        Some('M' | 'm') => "times",
        Some('V') => "raw bytes",
        Some('f') => "long doubles",
        _ => "unknown",
    };
    Err(missing_dtype(format_args!("`{description}` ({meaning})")))
}

/// What is left to parse. Each method gives `None` for bad syntax.
struct Text<'a>(&'a str);

impl<'a> Text<'a> {
    fn dictionary(&mut self) -> Option<io::Result<Header>> {
        let (mut description, mut shape, mut is_column_major) = (None, None, None);
        self.take("{")?;
        while self.take("}").is_none() {
            let key = self.string()?;
            self.take(":")?;
            match key {
                "descr" if self.take("[").is_some() => return Some(Err(missing_dtype("of a structured array"))),
                "descr" => description = Some(self.string()?),
                "fortran_order" => is_column_major = Some(self.flag()?),
                "shape" => shape = Some(self.sizes()?),
                _ => return None,
            }
            self.take(",");
        }
        let (shape, is_column_major) = (shape?, is_column_major?);
        Some(element_type(description?).map(|(dtype, order)| Header { dtype, order, shape, is_column_major }))
    }

    fn sizes(&mut self) -> Option<Vec<u64>> {
        self.take("(")?;
        let sizes = self.until(")")?.trim_end().split_terminator(',');
        // Python 2 marked some integers with an `L`.
        sizes.map(|size| size.trim().trim_end_matches('L').parse().ok()).collect()
    }

    fn flag(&mut self) -> Option<bool> {
        self.take("True").map(|_| true).or_else(|| self.take("False").map(|_| false))
    }

    fn string(&mut self) -> Option<&'a str> {
        let quote = self.take("'").or_else(|| self.take("\""))?;
        self.until(quote)
    }

    fn until(&mut self, end: &str) -> Option<&'a str> {
        let (before, rest) = self.0.split_once(end)?;
        self.0 = rest;
        Some(before)
    }

    fn take(&mut self, token: &'static str) -> Option<&'static str> {
        self.0 = self.0.trim_start().strip_prefix(token)?;
        Some(token)
    }
}
