//! frit's back ends for GPUs: one set of kernels in two dialects, and a driver for CUDA and one for wgpu.
//!
//! ```text
//! Plan -> executable -> kernels -> recipe of launches -> driver
//!                          \-> program -> language -> source
//! ```
//!
//! This crate is internal to frit and may change in any release. Use the `frit` crate.

#![cfg(any(feature = "cuda", feature = "wgpu"))]

mod backend;
#[cfg(feature = "cuda")]
pub mod cuda;
mod devices;
mod driver;
mod executable;
mod gpu;
mod kernels;
mod language;
mod limits;
mod operand;
mod pool;
mod program;
mod recipe;
mod signature;
#[cfg(feature = "wgpu")]
pub mod wgpu;
