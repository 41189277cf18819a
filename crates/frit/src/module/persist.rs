//! Saving and loading modules.

use std::path::Path;

use super::Module;
use super::loading::{Loading, Unmatched};
use super::visitor::saved_members;
use crate::record::named;
use crate::{Operand, Result, Tensors};

/// Saving and loading, which every [`Module`] has. The prelude brings it.
///
/// These are apart from `Module` only because a trait with generic methods could not offer them on a `&dyn Module`.
///
/// ```
/// use frit::prelude::*;
///
/// #[derive(Module)]
/// struct Line { slope: Var, offset: Var }
///
/// # let folder = tempfile::tempdir()?;
/// # std::env::set_current_dir(&folder)?;
/// Line { slope: Var::param(2.0), offset: Var::param(1.0) }.save("line.safetensors")?;
///
/// let line = Line { slope: Var::param(0.0), offset: Var::param(0.0) };
/// line.load("line.safetensors")?;
/// assert_eq!(line.slope.get().item::<f32>()?, 2.0);
///
/// let unmatched = line.load_partial([("offset", tensor![5.0].sum(..))])?;
/// assert_eq!(unmatched.missing(), ["slope"]);
/// # frit::Result::Ok(())
/// ```
pub trait Persist: Module {
    /// What each `Var` that is not transient holds now, by name. A tied one comes under each of its names.
    ///
    /// A name that two different `Var`s share gives a failed tensor.
    #[track_caller]
    fn state_dict(&self) -> Tensors {
        named("state_dict", || {
            let members = saved_members(self).into_iter();
            Tensors::in_memory(members.map(|(name, var)| (name, var.map(|var| var.get().detach()).into())).collect())
        })
    }

    /// Gives each `Var` that is not transient the tensor of its name, converted to the `Var`'s own dtype and device.
    ///
    /// Tensors that are missing, unexpected or of the wrong shape are all listed in one error. After any error
    /// nothing has changed. A tied `Var` needs only one of its names, and if it is given several they must agree.
    #[track_caller]
    fn load_state_dict(&self, tensors: impl IntoIterator<Item = (impl AsRef<str>, impl Operand)>) -> Result<()> {
        let tensors = Vec::from_iter(tensors);
        named("load_state_dict", || Loading::new(self, tensors)?.strictly("the state dict"))
    }

    /// As [`load_state_dict`](Self::load_state_dict), but gives back the names that found no match, as PyTorch's
    /// `strict=False` does. A wrong shape is still an error.
    #[track_caller]
    fn load_partial(&self, tensors: impl IntoIterator<Item = (impl AsRef<str>, impl Operand)>) -> Result<Unmatched> {
        let tensors = Vec::from_iter(tensors);
        named("load_partial", || Loading::new(self, tensors)?.partly("the state dict"))
    }

    /// Saves the [`state_dict`](Self::state_dict) as [`frit::save`](crate::save) does: whole, or not at all.
    #[track_caller]
    fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        named("save", || crate::save(path, self.state_dict()))
    }

    /// Loads any file that [`frit::load`](crate::load) reads, as [`load_state_dict`](Self::load_state_dict) does.
    #[track_caller]
    fn load(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        named("load", || Loading::new(self, crate::load(path)?)?.strictly(path.display()))
    }
}

impl<M: Module + ?Sized> Persist for M {}
