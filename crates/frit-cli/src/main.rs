//! The `frit` program.

fn main() {}
