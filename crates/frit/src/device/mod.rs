//! Devices, and moving tensors between them.
//!
//! A node is on the device of its inputs. One that comes from no data, such as `zeros`, is on none: it is computed
//! where it is needed, and copied there if it has been stored elsewhere.

mod registry;
mod runtime;
#[cfg(test)]
mod tests;

use std::fmt;
use std::str::FromStr;

use frit_ir::graph::Op;
use frit_ir::{Error, ErrorKind, Result};
use smallvec::smallvec;

#[cfg(feature = "doctor")]
pub use self::registry::survey;
use self::registry::{BACKENDS, OPTIONAL};
pub(crate) use self::runtime::{Runtime, runtime, set_cores};
pub use self::runtime::{set_default_device, set_threads};
use crate::Tensor;
use crate::evaluate::stored;
use crate::node::{Content, Input};
use crate::node::{Role, Rule};
use crate::record::{node_on, record};

/// Where tensors are held and computed. Parse one from its name: `"cpu"`, or with the features of those names,
/// `"cuda:N"` and `"wgpu:N"`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Device(pub(crate) DeviceId);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct DeviceId {
    /// Its row in the registry.
    backend: u8,
    number: u8,
}

impl DeviceId {
    pub const CPU: Self = Self { backend: 0, number: 0 };
}

impl Device {
    /// The processor.
    pub fn cpu() -> Self {
        Self(DeviceId::CPU)
    }

    /// Waits until it has finished all that was asked of it. A GPU goes on working after [`eval`](crate::eval) returns.
    /// Reading a tensor waits by itself, so this is for timing, or to see whether the device can be used.
    pub fn synchronize(&self) -> Result<()> {
        self.0.runtime()?.backend.wait()
    }

    /// Whether it multiplies two matrices of `bf16` faster than two of `f32`, so that rounding the activations that meet
    /// `bf16` weights pays. That holds on AMD's processors with AVX-512 unless [`is_exact`], and on NVIDIA's recent GPUs.
    pub fn has_fast_bf16(&self) -> Result<bool> {
        Ok(self.0.runtime()?.backend.capabilities().has_fast_bf16)
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, number) = text.split_once(':').map_or((text, Some(0)), |(name, number)| (name, number.parse().ok()));
        let backend = BACKENDS.iter().position(|it| it.name == name && (it.is_numbered || name == text));
        backend.zip(number).map(|(backend, number)| Self(DeviceId { backend: backend as u8, number })).ok_or_else(
            || {
                let names =
                    BACKENDS.iter().map(|it| format!("`{}{}`", it.name, if it.is_numbered { ":N" } else { "" }));
                let names = names.collect::<Vec<_>>().join(", ");
                let is_left_out = OPTIONAL.contains(&name) && BACKENDS.iter().all(|it| it.name != name);
                let advice = if is_left_out { format!(". Build with frit's feature `{name}`") } else { String::new() };
                Error::new(
                    ErrorKind::Device,
                    format!("there is no device `{text}`: this build has only {names}{advice}"),
                )
            },
        )
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &BACKENDS[usize::from(self.backend)] {
            backend if backend.is_numbered => formatter.pad(&format!("{}:{}", backend.name, self.number)),
            backend => formatter.pad(backend.name),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Device({self})")
    }
}

/// Whether `FRIT_EXACT=1` has turned off every trade of accuracy for speed. A model that makes one of its own, such as
/// a cache of halves, should ask.
pub fn is_exact() -> bool {
    frit_ir::diagnostics::is_exact()
}

/// # Devices
impl Tensor {
    /// The device that computes and holds it. For one made from no data, that is the default device.
    pub fn device(&self) -> Result<Device> {
        self.value()?.node.device.map_or_else(|| Ok(runtime()?.device), Ok).map(Device)
    }

    /// The same values on `device`. Gradients flow back.
    ///
    /// A tensor on another device is computed and copied at once, which cannot be done inside `vmap` or `compile`.
    #[track_caller]
    pub fn to(&self, device: &Device) -> Self {
        record("to", || {
            let (value, target) = (self.value()?, device.0);
            if let Some(format) = value.quantization() {
                return Self::from_panels(&self.storage().to(device), format, value.shape().clone());
            }
            match value.node.device {
                Some(source) if source == target => Ok(self.clone()),
                Some(source) => {
                    let copy = target.runtime()?.copy_of(&stored(value)?, value.dtype())?;
                    let rule = Rule::of_arrays(move |_, _, gradient| Ok([gradient.to(&Device(source))]));
                    Self::from_stored(copy, value.dtype(), Some(target), Role::Computed)?
                        .stored_with_rule(rule, &[self])
                }
                None => {
                    let (content, kind) =
                        (Content::Pending(smallvec![Input::Value(value.clone())]), value.kind().clone());
                    node_on(
                        Some(target.runtime()?.device),
                        Some(Op::Identity),
                        content,
                        smallvec![kind],
                        Role::Computed,
                    )
                }
            }
        })
    }
}
