//! Whether a layer is being trained.

use super::{Leaf, Module, Visitor};
use crate::DimVar;

/// The field from which a layer learns whether it is being trained. It starts in training, and is never saved.
///
/// [`Module::set_training`] sets all those in a model.
#[derive(Debug, Default)]
pub struct Mode {
    /// 0 or 1, in a slot that compiled functions follow.
    is_evaluating: DimVar,
}

impl Mode {
    /// Whether the layer is being trained, rather than evaluated.
    pub fn is_training(&self) -> bool {
        self.is_evaluating.get() == 0
    }

    pub(super) fn set(&self, is_training: bool) {
        // Only a `host_op`'s closure is refused, and it may change nothing.
        let _ = self.is_evaluating.set(usize::from(!is_training));
    }
}

impl Module for Mode {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.leaf(Leaf::Mode(self));
    }
}
