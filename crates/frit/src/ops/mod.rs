//! The operations on tensors, a family to a file. Most are composites, which the fuser makes fast.

mod activation;
pub(crate) mod create;
mod elementwise;
mod index;
mod join;
mod matmul;
mod operators;
mod order;
pub(crate) mod random;
mod reduce;
mod view;
