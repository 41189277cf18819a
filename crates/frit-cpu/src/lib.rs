//! Internal to frit: the CPU back end.

pub mod pool;
