//! Loading and saving tensors. Each format has a module, and this one chooses between them.

mod array;
mod failure;
pub mod gguf;
mod input;
mod limits;
mod numpy;
mod output;
mod pytorch;
mod safetensors;
mod shards;
mod tensors;
mod zip;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::Path;

use frit_ir::Result;

pub(crate) use self::failure::printable;
use self::failure::{cannot_load, cannot_save, invalid};
use self::input::OpenFile;
pub use self::tensors::Tensors;
use crate::evaluate::evaluate;
use crate::node::Value;
use crate::record::{earliest_error, named};
use crate::tracer;
use crate::{Operand, Tensor};

/// What a reader gives.
type ByName = BTreeMap<String, Tensor>;

/// A tensor to be written, and its name.
type Entry<'a> = (&'a str, &'a Value);

type Encoder = fn(&mut dyn Write, &[Entry]) -> io::Result<()>;

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Safetensors,
    Gguf,
    Npy,
    Npz,
    PyTorch,
    Index,
}

impl Format {
    fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
        match name.rsplit_once('.')? {
            (_, "safetensors") => Some(Self::Safetensors),
            (_, "gguf") => Some(Self::Gguf),
            (_, "npy") => Some(Self::Npy),
            (_, "npz") => Some(Self::Npz),
            (_, "pt" | "pth" | "bin" | "ckpt") => Some(Self::PyTorch),
            (stem, "tar") if stem.ends_with(".pth") => Some(Self::PyTorch),
            (_, "json") => Some(Self::Index),
            _ => None,
        }
    }
}

pub(crate) fn is_safetensors(path: &Path) -> bool {
    Format::of(path) == Some(Format::Safetensors)
}

/// Opens a file of tensors, in the format that its extension names.
///
/// | Extension | Holds |
/// | --- | --- |
/// | `.safetensors` | Named tensors |
/// | `.gguf` | Named tensors, which may be quantized. [`gguf::load`] gives the metadata too. |
/// | `.npz` | Named NumPy arrays |
/// | `.npy` | One NumPy array, which is named after the file |
/// | `.pt`, `.pth`, `.pth.tar`, `.bin`, `.ckpt` | What `torch.save` wrote. No code in it is ever run. |
/// | `.json` | The index of a model that is sharded over such files |
///
/// In a PyTorch file, nested dictionaries and lists give dotted names such as `model.fc.weight`. Values that are not
/// tensors, such as an epoch number, are passed over.
///
/// Only the headers are read now. A file that is changed in place before a tensor is read makes that tensor fail. A
/// tensor whose dtype frit lacks is a failed tensor, and the others can still be used.
///
/// ```no_run
/// let tensors = frit::load("model.safetensors")?;
/// println!("{}", tensors.get("up.weight"));
/// # frit::Result::Ok(())
/// ```
#[track_caller]
pub fn load(path: impl AsRef<Path>) -> Result<Tensors> {
    let path = path.as_ref();
    named("load", || Ok(Tensors::new(path, open(path)?)))
}

fn open(path: &Path) -> Result<ByName> {
    let read = match Format::of(path) {
        Some(Format::Safetensors) => safetensors::read,
        Some(Format::Gguf) => |file: &_| Ok(gguf::read(file)?.1),
        Some(Format::Npy) => numpy::read_npy,
        Some(Format::Npz) => numpy::read_npz,
        Some(Format::PyTorch) => pytorch::read,
        Some(Format::Index) => return shards::open(path),
        None => {
            let known =
                "`.safetensors`, `.gguf`, `.npy`, `.npz`, `.pt`, `.pth`, `.bin` and `.ckpt` files, and `.json` indexes";
            return Err(cannot_load(path, invalid(format!("frit reads {known}"))));
        }
    };
    OpenFile::open(path).and_then(|file| read(&file)).map_err(|error| cannot_load(path, error))
}

/// Saves named tensors as `.safetensors`, `.gguf` or `.npz`, or just one as `.npy`. NumPy's formats cannot hold `bf16`.
/// A quantized tensor stays so in GGUF, for which see [`gguf::save`], and is saved as its `f32` values in the others.
///
/// The tensors are computed first, in one plan. The new file takes the old one's place only when it is whole, so a
/// failure changes nothing, and tensors that were loaded from the old file stay right.
///
/// ```
/// use frit::prelude::*;
///
/// # let folder = tempfile::tempdir()?;
/// # std::env::set_current_dir(&folder)?;
/// let x = tensor![[1.0, 2.0], [3.0, 4.0]];
/// frit::save("pair.npz", [("x", &x), ("sums", &x.sum(0))])?;
///
/// let pair = frit::load("pair.npz")?;
/// assert_eq!(pair.get("sums").to_vec::<f32>()?, [4.0, 6.0]);
/// frit::save("pair.safetensors", &pair)?;
/// # frit::Result::Ok(())
/// ```
#[track_caller]
pub fn save(path: impl AsRef<Path>, tensors: impl IntoIterator<Item = (impl AsRef<str>, impl Operand)>) -> Result<()> {
    let path = path.as_ref();
    with_names(path, tensors, |names, tensors| match Format::of(path) {
        Some(Format::Gguf) => gguf::write(path, &gguf::Metadata::new(), names, tensors),
        _ => write(path, names, &tensors),
    })
}

/// Hands `write` the names and the tensors, unless a name is there twice or a tensor has failed.
#[track_caller]
fn with_names(
    path: &Path,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, impl Operand)>,
    write: impl FnOnce(&[&str], Vec<Tensor>) -> Result<()>,
) -> Result<()> {
    // The iterator may run the user's own operations, which must not speak in this one's name.
    let (names, operands): (Vec<_>, Vec<_>) = tensors.into_iter().unzip();
    named("save", || {
        let names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
        let tensors: Vec<Tensor> = operands.into_iter().map(|operand| operand.tensor()).collect();
        earliest_error(&tensors)?;
        limits::check_count(names.len(), "tensors").map_err(|error| cannot_save(path, error))?;
        let mut seen = BTreeSet::new();
        if let Some(name) = names.iter().find(|&name| !seen.insert(name)) {
            return Err(cannot_save(path, invalid(format!("two tensors are named `{name}`"))));
        }
        write(&names, tensors)
    })
}

fn write(path: &Path, names: &[&str], tensors: &[Tensor]) -> Result<()> {
    let values = tensors.iter().map(Tensor::value).collect::<Result<Vec<_>>>()?;
    let entries: Vec<Entry> = names.iter().copied().zip(values.iter().copied()).collect();
    let encode = encoder(path, &entries).map_err(|error| cannot_save(path, error))?;
    tracer::refuse_reading()?;
    evaluate(&values)?;
    output::replace(path, |output| encode(output, &entries)).map_err(|error| cannot_save(path, error))
}

/// What writes `entries` to `path`. Whatever can be refused before any work is done is refused here.
fn encoder(path: &Path, entries: &[Entry]) -> io::Result<Encoder> {
    match Format::of(path) {
        Some(Format::Safetensors) => Ok(safetensors::write),
        Some(Format::Npy) if entries.len() != 1 => {
            Err(invalid(format!("`.npy` holds one tensor, not {}: use `.npz` or `.safetensors`", entries.len())))
        }
        Some(Format::Npy) => {
            numpy::check_dtypes(entries)?;
            Ok(|output, entries| numpy::write_npy(output, entries[0].1))
        }
        Some(Format::Npz) => {
            numpy::check_dtypes(entries)?;
            Ok(numpy::write_npz)
        }
        _ => Err(invalid("frit writes `.safetensors`, `.gguf`, `.npy` and `.npz` files")),
    }
}

/// The name of a tensor that has none of its own.
fn name_after(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into()
}

impl Tensor {
    /// Opens a file that holds exactly one tensor, in any format that [`load`] reads.
    ///
    /// ```
    /// use frit::prelude::*;
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # std::env::set_current_dir(&folder)?;
    /// Tensor::arange(3).save("x.npy")?;
    /// assert_eq!(Tensor::load("x.npy")?.to_vec::<i64>()?, [0, 1, 2]);
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let tensors: Vec<_> = load(path)?.into_iter().collect();
        let [(_, tensor)] = tensors.try_into().map_err(|tensors: Vec<_>| {
            cannot_load(path, invalid(format!("it holds {} tensors, not one: use `frit::load`", tensors.len())))
        })?;
        tensor.check().map(|()| tensor)
    }

    /// Saves this tensor alone, as [`save`] does. Where the format has names, it is named after the file.
    #[track_caller]
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        save(&path, [(name_after(path.as_ref()), self)])
    }
}
