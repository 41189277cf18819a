//! The devices that are open, and the settings that they were opened with.

use std::str::FromStr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{env, thread};

use frit_ir::backend::Backend;
use frit_ir::check::Checked;
use frit_ir::diagnostics::Switch;
use frit_ir::{DType, Error, Layout, Result};

use super::registry::{BACKENDS, Request};
use super::{Device, DeviceId};
use crate::evaluate::PlanCache;
use crate::lock::lock;
use crate::node::Stored;

/// More than any one machine has cores.
const MOST_THREADS: usize = 4096;

/// A back end and the plans that it has prepared.
pub(crate) struct Runtime {
    pub device: DeviceId,
    pub backend: Box<dyn Backend>,
    pub plans: PlanCache,
}

impl Runtime {
    pub fn new(device: DeviceId, backend: Box<dyn Backend>) -> Self {
        let backend = if Switch::Check.is_on() { Box::new(Checked::new(backend)) } else { backend };
        Self { device, backend, plans: PlanCache::default() }
    }

    /// A row-major copy on this device, in a buffer of its own, of a tensor on any.
    pub fn copy_of(&self, source: &Stored, dtype: DType) -> Result<Stored> {
        let layout = Layout::stored(&source.layout.to_dims().shape);
        if source.device == self.device {
            let buffer = self.backend.copy(&source.buffer, dtype, &source.layout)?;
            return Ok(Stored { buffer, layout, device: self.device });
        }
        let mut buffer = self.backend.allocate(layout.element_count() * dtype.size_in_bytes())?;
        self.backend.write(&mut buffer, &mut |bytes| source.read(dtype, bytes))?;
        Ok(Stored { buffer, layout, device: self.device })
    }
}

impl Stored {
    /// Copies the elements out in row-major order.
    pub fn read(&self, dtype: DType, target: &mut [u8]) -> Result<()> {
        self.device.runtime()?.backend.read(&self.buffer, dtype, &self.layout, target)
    }
}

/// What the program has chosen. The environment fills in the rest when a device is first needed.
struct Settings {
    device: Option<DeviceId>,
    threads: Option<usize>,
    /// This rank's share of its host.
    cores: Option<usize>,
    open: Vec<Arc<Runtime>>,
}

fn settings() -> MutexGuard<'static, Settings> {
    static SETTINGS: Mutex<Settings> =
        Mutex::new(Settings { device: None, threads: None, cores: None, open: Vec::new() });
    lock(&SETTINGS)
}

/// Chooses the device for new tensors, in place of `FRIT_DEVICE`.
pub fn set_default_device(device: &Device) {
    settings().device = Some(device.0);
}

/// Sets how many threads the CPU uses, in place of `FRIT_THREADS`. The default is one for each core that the process
/// may use, or for each in its share once it has used [`distributed`](crate::distributed). Results do not depend on it.
///
/// Plans and kernels are compiled afresh after a change, so call it early.
pub fn set_threads(threads: usize) -> Result<()> {
    let (threads, mut settings) = (Some(check_threads(threads)?), settings());
    if settings.threads != threads {
        (settings.threads, settings.open) = (threads, Vec::new());
    }
    Ok(())
}

/// Sets the default number of threads.
pub(crate) fn set_cores(cores: usize) {
    let mut settings = settings();
    settings.cores = Some(cores);
    if settings.threads.is_none() {
        settings.open.retain(|runtime| runtime.device != DeviceId::CPU);
    }
}

fn check_threads(threads: usize) -> Result<usize> {
    if (1..=MOST_THREADS).contains(&threads) {
        return Ok(threads);
    }
    Err(Error::msg(format!("the number of threads must be from 1 to {MOST_THREADS}, not {threads}")))
}

/// The parsed value of an environment variable, unless it is unset or empty.
pub(super) fn variable<T>(name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
    let text = env::var_os(name).unwrap_or_default();
    let text = text.to_string_lossy();
    let parsed = (!text.trim().is_empty()).then(|| parse(text.trim())).transpose();
    parsed.map_err(|cause| cause.context(name))
}

/// That of the default device.
pub(crate) fn runtime() -> Result<Arc<Runtime>> {
    let mut settings = settings();
    let device = match settings.device {
        Some(device) => device,
        None => *settings.device.insert(variable("FRIT_DEVICE", Device::from_str)?.map_or(DeviceId::CPU, |it| it.0)),
    };
    settings.runtime(device)
}

impl DeviceId {
    pub fn runtime(self) -> Result<Arc<Runtime>> {
        settings().runtime(self)
    }
}

impl Runtime {
    /// That of this device, or else of the default one.
    pub fn of(device: Option<DeviceId>) -> Result<Arc<Self>> {
        device.map_or_else(runtime, DeviceId::runtime)
    }
}

impl Settings {
    fn runtime(&mut self, device: DeviceId) -> Result<Arc<Runtime>> {
        if let Some(runtime) = self.open.iter().find(|runtime| runtime.device == device) {
            return Ok(runtime.clone());
        }
        if self.threads.is_none() {
            let count =
                |text: &str| text.parse().map_err(|_| Error::msg(format!("`{text}` is not a number of threads")));
            self.threads = variable("FRIT_THREADS", |text| check_threads(count(text)?))?;
        }
        let threads =
            self.threads.or(self.cores).unwrap_or_else(|| thread::available_parallelism().map_or(1, usize::from));
        let backend = (BACKENDS[usize::from(device.backend)].open)(Request { number: device.number, threads })?;
        let runtime = Arc::new(Runtime::new(device, backend));
        self.open.push(runtime.clone());
        Ok(runtime)
    }
}
