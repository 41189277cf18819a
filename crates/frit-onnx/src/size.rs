//! The declared size of an axis.

use std::fmt;

/// What a model says of the size of an axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Size {
    /// Exactly this.
    Fixed(usize),
    /// Any size, but the same for every axis of the inputs that has this name.
    Named(String),
    /// Any size.
    Unknown,
}

impl fmt::Display for Size {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(formatter),
            Self::Named(name) => name.fmt(formatter),
            Self::Unknown => formatter.pad("?"),
        }
    }
}
