//! The name and the line that a layer's errors give.

use std::panic::Location;

use frit_ir::Result;
use frit_ir::graph::Origin;

use crate::record::{in_name_of, named, record};
use crate::{Module, Tensor, Visitor};

/// What a layer is called, and where the user made it.
///
/// Rust does not pass the caller's line through a bare `&dyn Layer`, so there an error gives this one in its place.
#[derive(Clone, Copy, Debug)]
pub(super) struct Site {
    pub name: &'static str,
    made_at: Option<Origin>,
}

impl Site {
    /// Runs a constructor in the layer's name.
    #[track_caller]
    pub fn make<T>(name: &'static str, constructor: impl FnOnce(Self) -> T) -> T {
        let site = Self { name, made_at: Some(Location::caller()).filter(|line| !is_in_a_layer(line)) };
        named(name, || constructor(site))
    }

    /// Records the layer's work, or its failure.
    #[track_caller]
    pub fn record(self, body: impl FnOnce() -> Result<Tensor>) -> Tensor {
        match self.made_at {
            Some(line) if is_in_a_layer(Location::caller()) => in_name_of(Some((self.name, line)), body).into(),
            _ => record(self.name, body),
        }
    }
}

fn is_in_a_layer(line: Origin) -> bool {
    line.file().starts_with(file!().trim_end_matches("site.rs"))
}

impl Module for Site {
    fn visit(&self, _: &mut Visitor<'_>) {}
}
