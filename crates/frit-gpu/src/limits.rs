//! What a device can do, and how much work it takes to fill it.

use frit_ir::{Error, Result};

/// The language that a device compiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// CUDA C++.
    Cuda,
    /// WebGPU's shading language.
    Wgsl,
}

/// All that kernels need to know of a device.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// What its kernels are written in.
    pub dialect: Dialect,
    /// The most threads in a workgroup: a power of two, 256 or more.
    pub threads: usize,
    /// How many neighbouring threads can surely exchange values without a barrier. 1 if none can.
    pub subgroup: usize,
    /// How many threads keep all of it busy.
    pub busy_threads: i64,
    /// The work under which a kernel is kept plain, since compiling a better one would never pay.
    pub small_work: i64,
    /// The most buffers, or pieces of them, that one kernel can reach.
    pub bindings: usize,
    /// The most bytes in one binding. A larger buffer is made of pieces of this size.
    pub piece_bytes: u64,
    /// The most workgroups along one axis of a dispatch. More go into further rows.
    pub row_groups: u32,
    /// Whether it converts `f16` itself.
    pub has_f16: bool,
    /// Whether it computes in `f64`.
    pub has_f64: bool,
    /// Whether a library multiplies its matrices.
    pub has_product_library: bool,
    /// Whether kernels may multiply halves on tensor cores.
    pub has_tensor_cores: bool,
}

impl Limits {
    /// Those of an NVIDIA GPU with this many multiprocessors, and an architecture such as 90.
    pub fn cuda(multiprocessors: i64, architecture: i32, has_product_library: bool) -> Self {
        // Before that there is no `bf16`.
        let is_recent = architecture >= 80;
        Self {
            dialect: Dialect::Cuda,
            threads: 1024,
            subgroup: 32,
            busy_threads: 1024 * multiprocessors,
            small_work: 256,
            bindings: 256,
            piece_bytes: u64::MAX,
            row_groups: i32::MAX.cast_unsigned(),
            has_f16: true,
            has_f64: true,
            has_product_library: has_product_library && is_recent,
            has_tensor_cores: is_recent,
        }
    }

    /// With the changes that `FRIT_GPU_LIMITS` asks for, as in `subgroup=1,has_f16=0`. They let small tests meet what
    /// large tensors do, and work around a faulty driver. What a device can do is only ever lowered.
    pub fn adjusted(self) -> Result<Self> {
        let text = std::env::var("FRIT_GPU_LIMITS").unwrap_or_default();
        let mut changes = text.split(',').map(str::trim).filter(|change| !change.is_empty());
        changes.try_fold(self, |limits, change| {
            limits.changed(change).ok_or_else(|| Error::msg(format!("FRIT_GPU_LIMITS: cannot apply `{change}`")))
        })
    }

    fn changed(mut self, change: &str) -> Option<Self> {
        let (name, value) = change.split_once('=')?;
        let (value, is_wgsl) = (value.parse::<u32>().ok()?, self.dialect == Dialect::Wgsl);
        match (name, value) {
            ("busy_threads", 1..) => self.busy_threads = value.into(),
            ("small_work", _) => self.small_work = value.into(),
            ("subgroup", 1..) => self.subgroup = self.subgroup.min(1 << value.ilog2()),
            ("bindings", _) => self.bindings = self.bindings.min(value as usize),
            ("piece_bytes", 256..) if is_wgsl => self.piece_bytes = self.piece_bytes.min(1 << value.ilog2()),
            ("row_groups", 1..) if is_wgsl => self.row_groups = self.row_groups.min(value),
            ("has_f16", 0) => self.has_f16 = false,
            ("has_f64", 0) if is_wgsl => self.has_f64 = false,
            ("has_product_library", 0) => self.has_product_library = false,
            ("has_tensor_cores", 0) => self.has_tensor_cores = false,
            _ => return None,
        }
        Some(self)
    }
}
