//! The devices that are open.

use std::sync::{Mutex, PoisonError};

use frit_ir::backend::Backend;
use frit_ir::{Error, ErrorKind, Result};

use crate::driver::Driver;
use crate::gpu::Gpu;

/// The devices of one driver that are open. They stay so, since their tensors may outlive any back end.
pub struct Opened<D: Driver>(Mutex<Vec<(usize, Gpu<D>)>>);

impl<D: Driver> Opened<D> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub fn get(&self, number: usize, open: impl FnOnce() -> Result<Gpu<D>>) -> Result<Box<dyn Backend>> {
        let mut opened = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, gpu)) = opened.iter().find(|opened| opened.0 == number) {
            return Ok(Box::new(gpu.clone()));
        }
        let gpu = open()?;
        opened.push((number, gpu.clone()));
        Ok(Box::new(gpu))
    }
}

/// The error for a device number that is too high.
pub fn no_such_device(kind: &str, number: usize, names: &[String]) -> Error {
    let known: Vec<String> =
        names.iter().enumerate().map(|(number, name)| format!("`{kind}:{number}` ({name})")).collect();
    Error::new(ErrorKind::Device, format!("there is no `{kind}:{number}`: choose from {}", known.join(", ")))
}
