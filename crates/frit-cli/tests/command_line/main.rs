//! The `frit` program, run as a user runs it.

mod classify;
mod commands;
mod downloads;
mod embed;
mod inspect;
mod mock_hub;
mod program;
#[path = "../../../frit-models/tests/support/mod.rs"]
mod support;
#[path = "../../../frit-models/tests/support/tiny.rs"]
mod tiny;
