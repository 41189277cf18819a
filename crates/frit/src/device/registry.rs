//! The kinds of device that this build has. A new back end is one more row here.

use frit_cpu::{Cpu, Executor, Isa};
use frit_ir::backend::Backend;
use frit_ir::{Error, Result};

use super::runtime::variable;

pub(super) struct Registration {
    pub name: &'static str,
    /// Whether there may be several, which are then called `name:0`, `name:1` and so on.
    pub is_numbered: bool,
    /// Called when a device is first used. An error should say what is missing, and how to get it.
    pub open: fn(Request) -> Result<Box<dyn Backend>>,
}

pub(super) struct Request {
    #[cfg_attr(not(test), expect(dead_code, reason = "there is only one CPU"))]
    pub number: u8,
    /// How many threads the user allows.
    pub threads: usize,
}

/// The first is the default.
pub(super) const BACKENDS: &[Registration] = &[
    Registration { name: "cpu", is_numbered: false, open: open_cpu },
    #[cfg(test)]
    Registration { name: "mock", is_numbered: true, open: super::tests::open_mock },
];

fn open_cpu(request: Request) -> Result<Box<dyn Backend>> {
    let executor = variable("FRIT_JIT", |text| match text {
        "0" => Ok(Executor::Interpreter),
        "1" => Ok(Executor::Jit),
        _ => Err(Error::msg(format!("expected 0 or 1, not `{text}`"))),
    })?;
    Isa::chosen()?;
    Ok(Box::new(Cpu::new(executor.unwrap_or(Executor::Jit), request.threads)))
}
