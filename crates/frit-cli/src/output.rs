//! Printing. The standard macros are not used, because they panic when the reader has gone.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use frit_models::{Generation, StopReason};
use serde_json::Value;

use crate::Failure;

/// Writes a result to standard output at once.
pub fn print(text: impl Display) -> Result<(), Failure> {
    let mut output = io::stdout().lock();
    write!(output, "{text}").and_then(|()| output.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::ClosedPipe,
        _ => frit::Error::msg(format!("cannot write to standard output: {error}")).into(),
    })
}

/// Writes a result as one line of JSON.
pub fn print_json(result: Value) -> Result<(), Failure> {
    // JSON lets the control characters from 0x7f on stand as they are.
    print(printable(&result.to_string()) + "\n")
}

/// Escapes control characters, which a terminal would obey.
pub fn printable(text: &str) -> String {
    text.chars().map(|it| if it.is_control() { format!("\\u{:04x}", u32::from(it)) } else { it.into() }).collect()
}

/// An error's words, without the line of frit's source that it arose in.
pub fn message(error: &frit::Error) -> String {
    let text = error.to_string();
    text.lines().filter(|line| !line.starts_with("  at ")).map(printable).collect::<Vec<_>>().join("\n")
}

/// Writes to standard error. If that fails, there is nowhere left to say so.
pub fn tell(text: impl Display) {
    let _ = write!(io::stderr(), "{text}");
}

/// Prints an answer as it comes, and gives all of it.
pub fn stream(mut answer: Generation<'_>) -> Result<String, Failure> {
    let mut text = String::new();
    let outcome = answer.by_ref().try_for_each(|piece| {
        let piece = piece?;
        text += &piece;
        print(piece)
    });
    // An error's message gets a line of its own too.
    let ended = if outcome.is_ok() || !text.is_empty() { print("\n") } else { Ok(()) };
    outcome.and(ended)?;
    match answer.stop_reason() {
        Some(StopReason::MaxTokens) if io::stderr().is_terminal() => {
            tell(format_args!("[stopped after {} tokens; --max-tokens allows more]\n", answer.tokens().len()));
        }
        Some(StopReason::ContextFull) => tell("[stopped: the model's context is full]\n"),
        _ => {}
    }
    Ok(text)
}
