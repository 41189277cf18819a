//! The `frit` program, run as a user runs it.

mod commands;
mod downloads;
mod inspect;
mod mock_hub;
mod program;
#[path = "../../../frit-models/tests/support/mod.rs"]
mod support;
