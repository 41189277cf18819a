//! The adapters that wgpu finds, and what each can do.

use frit_ir::{Error, ErrorKind, Result};
use wgpu::{Adapter, Backends, DeviceType, Features};

use crate::limits::{Dialect, Limits};
use crate::recipe::THREADS;

/// Every index is an `i64`, so hardly a program could run without this.
pub const NEEDED: Features = Features::SHADER_INT64;
pub const WANTED: Features = Features::SHADER_F16.union(Features::SHADER_F64).union(Features::SUBGROUP);

/// The quickest kind first.
pub fn adapters() -> Result<Vec<Adapter>> {
    let usual = wgpu::InstanceDescriptor::new_without_display_handle();
    let descriptor =
        wgpu::InstanceDescriptor { backends: Backends::PRIMARY, flags: wgpu::InstanceFlags::empty(), ..usual };
    let mut adapters =
        pollster::block_on(wgpu::Instance::new(descriptor.with_env()).enumerate_adapters(Backends::all()));
    let kinds = [DeviceType::DiscreteGpu, DeviceType::IntegratedGpu, DeviceType::VirtualGpu, DeviceType::Other];
    adapters.sort_by_key(|it| kinds.iter().position(|&kind| kind == it.get_info().device_type).unwrap_or(kinds.len()));
    if adapters.is_empty() {
        let message = "wgpu finds no Vulkan, Metal or DirectX 12 device: install your GPU's driver \
                       (on Debian and Ubuntu, `apt install libvulkan1 mesa-vulkan-drivers`)";
        return Err(Error::new(ErrorKind::Device, message));
    }
    Ok(adapters)
}

pub fn name(adapter: &Adapter) -> String {
    let info = adapter.get_info();
    format!("{} on {}", info.name, info.backend)
}

/// What keeps it from running frit's kernels at all.
pub fn lack(adapter: &Adapter) -> Option<&'static str> {
    if !adapter.features().contains(NEEDED) {
        Some("it has no 64-bit integers: update its driver, or for DirectX put `dxcompiler.dll` beside the program")
    } else if (adapter.limits().max_compute_invocations_per_workgroup as usize) < THREADS {
        Some("its workgroups are too small: use another device")
    } else {
        None
    }
}

pub fn limits(adapter: &Adapter) -> Limits {
    let (info, limits, features) = (adapter.get_info(), adapter.limits(), adapter.features());
    Limits {
        dialect: Dialect::Wgsl,
        threads: THREADS,
        subgroup: if features.contains(Features::SUBGROUP) { info.subgroup_min_size as usize } else { 1 },
        // No interface tells the number of cores.
        busy_threads: match info.device_type {
            DeviceType::Cpu => 1 << 8,
            DeviceType::DiscreteGpu => 1 << 17,
            _ => 1 << 15,
        },
        small_work: 256,
        bindings: limits.max_storage_buffers_per_shader_stage.min(256) as usize,
        piece_bytes: 1 << limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(1 << 31).ilog2(),
        row_groups: limits.max_compute_workgroups_per_dimension.min(u16::MAX.into()),
        has_f16: features.contains(Features::SHADER_F16),
        has_f64: features.contains(Features::SHADER_F64),
        has_product_library: false,
        has_tensor_cores: false,
    }
}
