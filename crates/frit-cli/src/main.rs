//! The `frit` program: argument parsing and printing, one module a command.

mod arguments;
mod bench;
mod chat;
mod classify;
mod doctor;
mod embed;
mod explain;
mod files;
mod generate;
mod inputs;
mod inspect;
mod output;
mod perplexity;
mod quantize;
mod run;
mod text;

use std::process::ExitCode;

use clap::Parser;

use arguments::{Arguments, Command};

/// Why a command ended early.
enum Failure {
    Error(frit::Error),
    /// An argument has a value that can never work.
    WrongCall(frit::Error),
    /// The reader has all that it wants, as `head` does.
    ClosedPipe,
}

impl From<frit::Error> for Failure {
    fn from(error: frit::Error) -> Self {
        Self::Error(error)
    }
}

fn main() -> ExitCode {
    let (error, status) = match run(Arguments::parse()) {
        Ok(()) | Err(Failure::ClosedPipe) => return ExitCode::SUCCESS,
        Err(Failure::Error(error)) => (error, 1),
        Err(Failure::WrongCall(error)) => (error, 2),
    };
    output::tell(format_args!("error: {}\n", output::message(&error)));
    ExitCode::from(status)
}

fn run(Arguments { command, device, threads }: Arguments) -> Result<(), Failure> {
    if let Some(threads) = threads {
        frit::set_threads(threads.get()).map_err(Failure::WrongCall)?;
    }
    if let Some(device) = device {
        frit::set_default_device(&device.parse()?);
    }
    match command {
        Command::Generate(arguments) => generate::run(arguments),
        Command::Chat(arguments) => chat::run(arguments),
        Command::Embed(arguments) => embed::run(arguments),
        Command::Classify(arguments) => classify::run(arguments),
        Command::Run(arguments) => run::run(arguments),
        Command::Bench(arguments) => bench::run(arguments),
        Command::Perplexity(arguments) => perplexity::run(arguments),
        Command::Quantize(arguments) => quantize::run(arguments),
        Command::Explain(arguments) => explain::run(arguments),
        Command::Inspect(arguments) => inspect::run(arguments),
        Command::Doctor(arguments) => doctor::run(arguments),
    }
}
