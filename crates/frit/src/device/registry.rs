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
    /// A line about each device, or an error as from `open`.
    #[cfg_attr(not(feature = "doctor"), expect(dead_code, reason = "only the doctor asks"))]
    pub describe: fn() -> Result<Vec<String>>,
}

pub(super) struct Request {
    #[allow(dead_code, reason = "a build may have only the CPU")]
    pub number: u8,
    /// How many threads the user allows.
    pub threads: usize,
}

/// The first is the default.
pub(super) const BACKENDS: &[Registration] = &[
    Registration { name: "cpu", is_numbered: false, open: open_cpu, describe: describe_cpu },
    #[cfg(feature = "cuda")]
    Registration {
        name: "cuda",
        is_numbered: true,
        open: |request| frit_gpu::cuda::open(request.number.into()),
        describe: frit_gpu::cuda::devices,
    },
    #[cfg(feature = "wgpu")]
    Registration {
        name: "wgpu",
        is_numbered: true,
        open: |request| frit_gpu::wgpu::open(request.number.into(), || open_cpu(request)),
        describe: frit_gpu::wgpu::devices,
    },
    #[cfg(test)]
    Registration { name: "mock", is_numbered: true, open: super::tests::open_mock, describe: || Ok(Vec::new()) },
];

/// The kinds that a feature of the same name adds.
pub(super) const OPTIONAL: [&str; 2] = ["cuda", "wgpu"];

/// For each kind of device its name, and a line about each device or an error that says what is missing.
#[cfg(feature = "doctor")]
pub fn survey() -> impl Iterator<Item = (&'static str, Result<Vec<String>>)> {
    BACKENDS.iter().map(|backend| (backend.name, (backend.describe)()))
}

fn describe_cpu() -> Result<Vec<String>> {
    let levels: Vec<String> = Isa::available().into_iter().map(|isa| isa.to_string()).collect();
    Ok(vec![format!("{}, using {} of {}", std::env::consts::ARCH, Isa::chosen()?, levels.join(", "))])
}

fn open_cpu(request: Request) -> Result<Box<dyn Backend>> {
    let executor = variable("FRIT_JIT", |text| match text {
        "0" => Ok(Executor::Interpreter),
        "1" => Ok(Executor::Jit),
        _ => Err(Error::msg(format!("expected 0 or 1, not `{text}`"))),
    })?;
    Isa::chosen()?;
    Ok(Box::new(Cpu::new(executor.unwrap_or(Executor::Jit), request.threads)))
}
