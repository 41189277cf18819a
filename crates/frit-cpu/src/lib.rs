//! Internal to frit: the CPU back end.

pub mod dense;
pub mod pool;
pub mod strided;
