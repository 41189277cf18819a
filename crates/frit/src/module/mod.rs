//! Modules: anything that holds `Var`s and can name them.

mod checkpoint;
mod containers;
mod loading;
mod mode;
mod persist;
mod visitor;

use rustc_hash::FxHashSet;

pub use self::checkpoint::{load_checkpoint, save_checkpoint};
pub(crate) use self::containers::for_tuples;
pub use self::loading::Unmatched;
pub use self::mode::Mode;
pub use self::persist::Persist;
pub use self::visitor::Visitor;
pub(crate) use self::visitor::saved_members;
use self::visitor::{Leaf, members};
use crate::{Device, Result, Tensor, Var};

/// Anything that holds [`Var`]s and can name them: a layer, a model or an optimizer. Usually it is derived.
///
/// Names are paths of fields, as in PyTorch. A `Var` is a module, and so is a `Vec`, slice, array, tuple, `Option`,
/// `Box`, `Arc` or reference of modules. Items of a sequence are named by their position. Saving and loading are in
/// [`Persist`].
///
/// ```
/// use frit::prelude::*;
///
/// #[derive(Module)]
/// struct Polynomial {
///     coefficients: Vec<Var>,
///     #[module(rename = "count")]
///     calls: Var,
///     #[module(skip)]
///     label: String,
/// }
///
/// let coefficients = vec![Var::param(1.0), Var::param(0.5)];
/// let line = Polynomial { coefficients, calls: Var::new(0), label: "line".into() };
/// assert_eq!(line.named_parameters()[1].0, "coefficients.1");
/// ```
///
/// A field that is not a module must be skipped, so that no parameter is left out by mistake.
///
/// ```compile_fail,E0277
/// #[derive(frit::Module)]
/// struct Scaled {
///     scale: frit::Tensor,
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a module",
    note = "a field that holds no `Var` takes `#[module(skip)]`, and a struct of your own takes `#[derive(Module)]`"
)]
pub trait Module: Send + Sync {
    /// Shows each field to `visitor`. The other methods are built on this one.
    fn visit(&self, visitor: &mut Visitor<'_>);

    /// The trainable `Var`s, in the order of the fields. A tied one comes once.
    fn parameters(&self) -> Vec<Var> {
        self.named_parameters().into_iter().map(|(_, var)| var).collect()
    }

    /// The trainable `Var`s with their names. A tied one comes once, under its first name.
    fn named_parameters(&self) -> Vec<(String, Var)> {
        let mut seen = FxHashSet::default();
        let trainable = members(self).into_iter().filter(|member| member.var.is_trainable());
        trainable.filter(|member| seen.insert(member.var.address())).map(|member| (member.name, member.var)).collect()
    }

    /// Freezes or unfreezes every parameter. State made by [`Var::new`], such as a running mean, stays as it is.
    #[track_caller]
    fn set_trainable(&self, is_trainable: bool) {
        for member in members(self).into_iter().filter(|member| member.var.is_parameter()) {
            member.var.set_trainable(is_trainable);
        }
    }

    /// Switches every layer to training or to evaluation, which dropout and batch norm tell apart.
    fn set_training(&self, is_training: bool) {
        Visitor::walk(self, |_, leaf| {
            if let Leaf::Mode(mode) = leaf {
                mode.set(is_training);
            }
        });
    }

    /// Moves every `Var` to `device`. After an error none has moved.
    #[track_caller]
    fn to(&self, device: &Device) -> Result<()> {
        let mut moves = Vec::new();
        for member in members(self) {
            let tensor = member.var.get();
            if tensor.device()? != *device {
                moves.push((member.var, tensor.to(device)));
            }
        }
        Var::set_all(moves)
    }
}

/// A module that turns one tensor into another.
///
/// ```
/// use frit::prelude::*;
///
/// #[derive(Module)]
/// struct Scale(Var);
///
/// impl Layer for Scale {
///     fn forward(&self, x: &Tensor) -> Tensor {
///         x * &self.0
///     }
/// }
///
/// let layer: Box<dyn Layer> = Box::new(Scale(Var::param(2.0)));
/// assert_eq!(layer.forward(&tensor![1.0, 3.0]).to_vec::<f32>()?, [2.0, 6.0]);
/// # frit::Result::Ok(())
/// ```
pub trait Layer: Module {
    /// Records the layer's work on `x`. A mistake gives a failed tensor.
    fn forward(&self, x: &Tensor) -> Tensor;

    /// Carries the caller's line through a `dyn Layer`. If `forward` did, an error inside a user's own `forward` would
    /// name the line that called it, and not the faulty one.
    #[doc(hidden)]
    #[track_caller]
    fn forward_from_caller(&self, x: &Tensor) -> Tensor {
        self.forward(x)
    }
}
