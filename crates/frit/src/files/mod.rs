//! Named tensors from files.

mod safetensors;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use frit_ir::{Error, ErrorKind, Result, error};

use crate::Tensor;
use crate::record::{fault, named, record};

/// The tensors in a file, by name. Each is read the first time that its value is needed.
#[derive(Clone, Debug)]
pub struct Tensors {
    path: PathBuf,
    by_name: BTreeMap<String, Tensor>,
}

/// Opens a `.safetensors` file, or the `.json` index of a sharded one.
///
/// Only the headers are read now. A file that is changed in place before a tensor is read makes that tensor fail.
///
/// ```no_run
/// let tensors = frit::load("model.safetensors")?;
/// println!("{}", tensors.get("up.weight"));
/// # frit::Result::Ok(())
/// ```
#[track_caller]
pub fn load(path: impl AsRef<Path>) -> Result<Tensors> {
    let path = path.as_ref();
    let by_name = named("load", || {
        match path.extension().map(|it| it.to_ascii_lowercase()).as_ref().and_then(|it| it.to_str()) {
            Some("safetensors") => safetensors::open(path),
            Some("json") => safetensors::open_sharded(path),
            _ => Err(damaged(path, "frit reads `.safetensors` files and their `.json` indexes")),
        }
    })?;
    Ok(Tensors { path: path.into(), by_name })
}

impl Tensors {
    /// The tensor of this name. If there is none, a failed tensor whose error lists the nearest names.
    #[track_caller]
    pub fn get(&self, name: &str) -> Tensor {
        record("get", || {
            self.by_name.get(name).cloned().ok_or_else(|| {
                let mut names: Vec<&str> = self.names().collect();
                names.sort_by_cached_key(|other| edit_distance(name, other));
                let nearest: Vec<String> = names.iter().take(3).map(|name| format!("`{name}`")).collect();
                let hint =
                    if names.is_empty() { "it is empty".into() } else { format!("nearest: {}", nearest.join(", ")) };
                fault(ErrorKind::Format, format_args!("{} has no tensor `{name}` ({hint})", self.path.display()))
            })
        })
    }

    /// Whether there is a tensor of this name.
    pub fn contains(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    /// Every name, in sorted order.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.by_name.keys().map(String::as_str)
    }
}

/// The fewest bytes to insert, remove or replace.
fn edit_distance(from: &str, to: &str) -> usize {
    let mut row: Vec<usize> = (0..=to.len()).collect();
    for (done, old) in from.bytes().enumerate() {
        let mut diagonal = std::mem::replace(&mut row[0], done + 1);
        for (at, new) in to.bytes().enumerate() {
            let best = (diagonal + usize::from(old != new)).min(row[at] + 1).min(row[at + 1] + 1);
            diagonal = std::mem::replace(&mut row[at + 1], best);
        }
    }
    row[to.len()]
}

fn damaged(path: &Path, cause: impl Display) -> Error {
    error::new(ErrorKind::Format, format!("cannot load {}: {cause}", path.display()))
}

fn unreadable(path: &Path, cause: io::Error) -> Error {
    error::new(ErrorKind::Io, format!("cannot read {}: {cause}", path.display()))
}
