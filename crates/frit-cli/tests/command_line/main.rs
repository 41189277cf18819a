//! The `frit` program, run as a user runs it.

mod classify;
mod commands;
mod devices;
mod downloads;
mod embed;
mod gguf;
mod inspect;
#[cfg(unix)]
mod interruptions;
mod mock_hub;
mod onnx;
mod program;
#[path = "../../../frit-models/tests/support/mod.rs"]
mod support;
mod text;
#[path = "../../../frit-models/tests/support/tiny.rs"]
mod tiny;
#[expect(dead_code, reason = "frit-onnx's own tests use the rest")]
#[path = "../../../frit-onnx/tests/api/writer.rs"]
mod writer;
