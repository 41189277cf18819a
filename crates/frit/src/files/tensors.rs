//! The tensors of one file or module, by name.

use std::path::Path;
use std::vec;

use frit_ir::ErrorKind;

use super::ByName;
use super::failure::printable;
use crate::Tensor;
use crate::record::{fault, record};

/// Tensors by name, from [`load`](crate::load) or [`state_dict`](crate::Persist::state_dict). Each one in a file is read
/// when its value is first needed.
///
/// ```no_run
/// for (name, tensor) in &frit::load("checkpoint.pt")? {
///     println!("{name}: {:?}", tensor.shape()?);
/// }
/// # frit::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct Tensors {
    /// What errors call it.
    source: String,
    by_name: ByName,
}

impl Tensors {
    pub(super) fn new(path: &Path, by_name: ByName) -> Self {
        Self { source: path.display().to_string(), by_name }
    }

    pub(crate) fn in_memory(by_name: ByName) -> Self {
        Self { source: "the state dict".into(), by_name }
    }

    /// Those whose names start with `prefix` and a dot, without it. This takes a model out of a checkpoint.
    ///
    /// ```no_run
    /// # use frit::prelude::*;
    /// # let model = Var::param(0.0);
    /// model.load_state_dict(frit::load("run.safetensors")?.under("model"))?;
    /// # frit::Result::Ok(())
    /// ```
    pub fn under(&self, prefix: &str) -> Self {
        let inner = |(name, tensor): (&str, &Tensor)| match name.strip_prefix(prefix)? {
            "" => Some((String::new(), tensor.clone())),
            rest => Some((rest.strip_prefix('.')?.into(), tensor.clone())),
        };
        Self { source: format!("`{prefix}` in {}", self.source), by_name: self.iter().filter_map(inner).collect() }
    }

    /// The tensor of this name. If there is none, a failed tensor whose error lists the nearest names.
    #[track_caller]
    pub fn get(&self, name: &str) -> Tensor {
        record("get", || {
            self.by_name.get(name).cloned().ok_or_else(|| {
                let mut names: Vec<&str> = self.names().collect();
                names.sort_by_cached_key(|other| edit_distance(name, other));
                let nearest: Vec<String> = names.iter().take(3).map(|name| format!("`{}`", printable(name))).collect();
                let hint =
                    if names.is_empty() { "it is empty".into() } else { format!("nearest: {}", nearest.join(", ")) };
                fault(ErrorKind::Format, format_args!("{} has no tensor `{name}` ({hint})", self.source))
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

    /// Every name with its tensor, in sorted order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.by_name.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// The number of tensors.
    pub fn len(&self) -> usize {
        self.by_name.len()
    }

    /// Whether there are no tensors.
    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }
}

// Both go through a `Vec`, so that the kind of map is no part of the public API.
impl IntoIterator for Tensors {
    type Item = (String, Tensor);
    type IntoIter = vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        Vec::from_iter(self.by_name).into_iter()
    }
}

impl<'a> IntoIterator for &'a Tensors {
    type Item = (&'a str, &'a Tensor);
    type IntoIter = vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        Vec::from_iter(self.iter()).into_iter()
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
