//! From a file's messages to a graph that can run.

mod build;
mod expand;
mod uses;

pub use self::build::build;
pub use self::expand::expand;
