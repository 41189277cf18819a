//! Devices, and the back end and plans behind the one in use.

use std::str::FromStr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{env, fmt, thread};

use frit_cpu::{Cpu, Executor};
use frit_ir::backend::Backend;
use frit_ir::{Error, ErrorKind, Result, error};

use crate::evaluate::PlanCache;
use crate::insight::checked_if_asked;

/// More than any one machine has cores.
const MOST_THREADS: usize = 4096;

/// Where tensors are held and computed. Parse one from its name: `"cpu"` is the only one so far.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Device(pub(crate) Kind);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Cpu,
}

impl Device {
    /// The processor.
    pub fn cpu() -> Self {
        Self(Kind::Cpu)
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "cpu" => Ok(Self::cpu()),
            _ => Err(error::new(ErrorKind::Device, format!("there is no device `{name}`: this build has only `cpu`"))),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(Kind::Cpu) = self;
        formatter.pad("cpu")
    }
}

/// A back end and the plans that it has prepared.
pub(crate) struct Runtime {
    pub backend: Box<dyn Backend>,
    pub plans: PlanCache,
}

impl Runtime {
    pub fn new(backend: impl Backend + 'static) -> Self {
        Self { backend: checked_if_asked(Box::new(backend)), plans: PlanCache::default() }
    }
}

/// What the program has chosen. The environment fills in the rest when the runtime is first needed.
struct Settings {
    device: Option<Device>,
    threads: Option<usize>,
    runtime: Option<Arc<Runtime>>,
}

fn settings() -> MutexGuard<'static, Settings> {
    static SETTINGS: Mutex<Settings> = Mutex::new(Settings { device: None, threads: None, runtime: None });
    SETTINGS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Chooses the device for new tensors, in place of `FRIT_DEVICE`.
pub fn set_default_device(device: &Device) {
    settings().device = Some(device.clone());
}

/// Sets how many threads the CPU uses, in place of `FRIT_THREADS`. The default is one for each core that the process
/// may use. Results do not depend on it.
///
/// Plans and kernels are compiled afresh after a change, so call it early.
pub fn set_threads(threads: usize) -> Result<()> {
    let (threads, mut settings) = (Some(check_threads(threads)?), settings());
    if settings.threads != threads {
        (settings.threads, settings.runtime) = (threads, None);
    }
    Ok(())
}

fn check_threads(threads: usize) -> Result<usize> {
    if (1..=MOST_THREADS).contains(&threads) {
        return Ok(threads);
    }
    Err(Error::msg(format!("the number of threads must be from 1 to {MOST_THREADS}, not {threads}")))
}

/// The parsed value of an environment variable, unless it is unset or empty.
fn variable<T>(name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
    let text = env::var_os(name).unwrap_or_default();
    let text = text.to_string_lossy();
    let parsed = (!text.trim().is_empty()).then(|| parse(text.trim())).transpose();
    parsed.map_err(|cause| error::new(cause.kind(), format!("{name}: {cause}")))
}

pub(crate) fn runtime() -> Result<Arc<Runtime>> {
    let mut settings = settings();
    if let Some(runtime) = &settings.runtime {
        return Ok(runtime.clone());
    }
    if settings.device.is_none() {
        settings.device = variable("FRIT_DEVICE", Device::from_str)?;
    }
    if settings.threads.is_none() {
        let count = |text: &str| text.parse().map_err(|_| Error::msg(format!("`{text}` is not a number of threads")));
        settings.threads = variable("FRIT_THREADS", |text| check_threads(count(text)?))?;
    }
    let executor = variable("FRIT_JIT", |text| match text {
        "0" => Ok(Executor::Interpreter),
        "1" => Ok(Executor::Jit),
        _ => Err(Error::msg(format!("expected 0 or 1, not `{text}`"))),
    })?;
    let threads = settings.threads.unwrap_or_else(|| thread::available_parallelism().map_or(1, usize::from));
    let runtime = Runtime::new(Cpu::new(executor.unwrap_or(Executor::Jit), threads));
    Ok(settings.runtime.insert(Arc::new(runtime)).clone())
}
