//! The operations on tensors, a family to a file. Most are composites, which the fuser makes fast.

mod activation;
pub(crate) mod attention;
pub(crate) mod create;
mod diagonal;
mod einsum;
pub(crate) mod elementwise;
mod filter;
mod functions;
pub(crate) mod host;
mod index;
mod join;
mod logic;
mod matmul;
mod operators;
mod order;
mod pad;
mod quantize;
pub(crate) mod random;
mod reduce;
mod repeat;
mod scan;
mod split;
mod statistics;
pub(crate) mod verify;
pub(crate) mod view;
