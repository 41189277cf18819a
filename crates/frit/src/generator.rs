//! What this thread's next random draw depends on.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};

use frit_ir::Dim;
use frit_ir::scalar::threefry;
use frit_ir::scoped::{Scoped, ScopedKey};

use crate::Tensor;

thread_local! {
    static GENERATOR: Cell<Generator> = Cell::new(Generator { seed: Some(RandomState::new().hash_one(0)), draws: 0 });
    /// Which item this is, counted through all the `vmap`s that are running.
    static ITEM_NUMBER: Scoped<Tensor> = const { Scoped::empty() };
}

#[derive(Clone, Copy)]
pub(crate) struct Generator {
    /// `None` in a trace, which goes on from the state that each call will find.
    pub seed: Option<u64>,
    /// Since the seed was set, or the trace began.
    pub draws: u64,
}

impl Generator {
    pub const UNKNOWN: Self = Self { seed: None, draws: 0 };

    pub fn current() -> Self {
        GENERATOR.get()
    }

    /// Makes it this thread's, and gives the one that was.
    pub fn install(self) -> Self {
        GENERATOR.replace(self)
    }

    /// The state that `later` describes, when it goes on from this one.
    pub fn then(self, later: Self) -> Self {
        if later.seed.is_some() { later } else { Self { draws: self.draws.wrapping_add(later.draws), ..self } }
    }

    /// The key of the draw that comes after `skipped` others.
    pub fn key(self, skipped: u64) -> Option<[u32; 2]> {
        Some(threefry(bytemuck::cast(self.draws.wrapping_add(skipped)), bytemuck::cast(self.seed?)))
    }
}

/// A `u32` scalar that differs from item to item, if a `vmap` is running.
pub(crate) fn item_number() -> Option<Tensor> {
    ITEM_NUMBER.inside(|number| number.clone())
}

/// Runs `body` with `number` as the innermost item number.
pub(crate) fn numbered<T>(number: &Tensor, size: Dim, body: impl FnOnce() -> T) -> T {
    let overall = item_number().map_or(number.clone(), |outer| outer * size + number);
    ITEM_NUMBER.during(overall, body).0
}
