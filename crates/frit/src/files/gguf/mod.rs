//! GGUF files, which hold a model's settings and vocabulary beside its tensors, and may hold those quantized.
//!
//! ```
//! use frit::gguf::{self, Metadata};
//! use frit::{Quantization, prelude::*};
//!
//! # let folder = tempfile::tempdir()?;
//! # std::env::set_current_dir(&folder)?;
//! let mut metadata = Metadata::new();
//! metadata.insert("general.architecture", "linear");
//! gguf::save("model.gguf", &metadata, [("weight", Tensor::randn([8, 64]).quantize(Quantization::Q8_0))])?;
//!
//! let (metadata, tensors) = gguf::load("model.gguf")?;
//! assert_eq!(metadata.get::<&str>("general.architecture")?, "linear");
//! assert_eq!(tensors.get("weight").shape()?, [8, 64]);
//! # frit::Result::Ok(())
//! ```

mod array;
mod blocks;
mod convert;
mod encoding;
mod header;
mod metadata;
mod read;
mod value;
mod write;

use std::path::Path;

use frit_ir::Result;

pub use self::array::Array;
pub use self::convert::FromValue;
pub use self::metadata::Metadata;
pub(super) use self::read::read;
pub use self::value::Value;
pub(super) use self::write::write;
use super::failure::cannot_load;
use super::input::OpenFile;
use super::{Tensors, with_names};
use crate::Operand;
use crate::record::named;

const MAGIC: [u8; 4] = *b"GGUF";

/// Version 2 differs only in that it cannot be big-endian.
const VERSION: u32 = 3;

/// The largest vocabularies take a tenth of this. It bounds what a false count can cost in a file of many gigabytes.
const MOST_HEADER_BYTES: u64 = 256 << 20;

/// How deep arrays may nest.
const MOST_DEPTH: usize = 16;

/// Opens a GGUF file of version 2 or 3, whatever its extension.
///
/// Only the header is read now, and each tensor when its value is first needed. The tensors do not keep the metadata
/// alive. Shapes are row-major, which is the reverse of the order that the file lists sizes in. A tensor of a type that
/// frit lacks is a failed tensor, and the others can still be used.
///
/// # Errors
///
/// If the file cannot be read, is cut off or big-endian, or has a damaged header.
#[track_caller]
pub fn load(path: impl AsRef<Path>) -> Result<(Metadata, Tensors)> {
    let path = path.as_ref();
    named("load", || {
        let contents = OpenFile::open(path).and_then(|file| read(&file));
        let (metadata, by_name) = contents.map_err(|error| cannot_load(path, error))?;
        Ok((metadata, Tensors::new(path, by_name)))
    })
}

/// Saves metadata and named tensors as GGUF version 3. Quantized tensors stay quantized.
///
/// The tensors are computed one at a time, in order, and each is dropped once it is written. So those that are passed
/// by value, and are held nowhere else, are never in memory together. The new file takes the old one's place only when
/// it is whole.
///
/// # Errors
///
/// If a tensor has failed, or is one that GGUF cannot hold: it is boolean or unsigned, has over 4 axes, or has a name
/// of over 63 bytes.
#[track_caller]
pub fn save(
    path: impl AsRef<Path>,
    metadata: &Metadata,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, impl Operand)>,
) -> Result<()> {
    with_names(path.as_ref(), tensors, |names, tensors| write(path.as_ref(), metadata, names, tensors))
}
