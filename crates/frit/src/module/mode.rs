//! Whether a layer is being trained.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Leaf, Module, Visitor};

/// The field from which a layer learns whether it is being trained. It starts in training, and is never saved.
///
/// [`Module::set_training`] sets all those in a model.
#[derive(Debug, Default)]
pub struct Mode {
    is_evaluating: AtomicBool,
}

impl Mode {
    /// Whether the layer is being trained, rather than evaluated.
    pub fn is_training(&self) -> bool {
        !self.is_evaluating.load(Relaxed)
    }

    pub(super) fn set(&self, is_training: bool) {
        self.is_evaluating.store(!is_training, Relaxed);
    }
}

impl Module for Mode {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.leaf(Leaf::Mode(self));
    }
}
