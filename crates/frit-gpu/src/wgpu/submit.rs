//! Pipelines, and the one compute pass of a submission.

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::PoisonError;

use frit_ir::{Error, ErrorKind, Result};
use wgpu::{BindGroup, BindGroupLayout, Buffer, BufferBindingType, BufferUsages};

use super::Wgpu;
use crate::driver::{Driver, Submission};
use crate::program::Program;
use crate::recipe::{Command, Launch};

/// Every adapter can bind a uniform buffer at multiples of this.
const UNIFORM_ALIGNMENT: usize = 256;

/// The host runs at most this many submissions ahead, since each holds memory until it is done.
const MOST_PENDING: usize = 32;

/// The buffer for the arguments that are numbers. A bind group is not kept, since it would keep its tensors' memory.
#[derive(Default)]
pub struct Replay(Option<Buffer>);

impl Wgpu {
    pub(super) fn pipeline(&self, program: &Program) -> Result<(wgpu::ComputePipeline, BindGroupLayout)> {
        let pieces = program.signature.bindings.iter().flat_map(|it| (0..it.pieces).map(|_| !it.is_written));
        let kinds = [BufferBindingType::Uniform]
            .into_iter()
            .chain(pieces.map(|read_only| BufferBindingType::Storage { read_only }));
        let entry = |(binding, ty)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
            count: None,
        };
        let entries: Vec<_> = (0..).zip(kinds).map(entry).collect();
        let group =
            self.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
        let layout = wgpu::PipelineLayoutDescriptor { bind_group_layouts: &[Some(&group)], ..Default::default() };
        let source =
            wgpu::ShaderModuleDescriptor { label: None, source: wgpu::ShaderSource::Wgsl((&program.source).into()) };
        // SAFETY: the compiler keeps every access inside its buffer, kernels check indices, and every loop ends.
        let module =
            unsafe { self.device.create_shader_module_trusted(source, wgpu::ShaderRuntimeChecks::unchecked()) };
        let mut messages = pollster::block_on(module.get_compilation_info()).messages.into_iter();
        if let Some(refusal) = messages.find(|it| it.message_type == wgpu::CompilationMessageType::Error) {
            return Err(Error::new(ErrorKind::Device, format!("wgpu refuses a kernel: {}", refusal.message.trim())));
        }
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: Some(&self.device.create_pipeline_layout(&layout)),
            module: &module,
            entry_point: Some("entry"),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        Ok((pipeline, group))
    }

    pub(super) fn dispatch(&self, submission: Submission<'_, Vec<Buffer>>, replay: &mut Replay) -> Result<()> {
        let (mut bytes, mut launches) = (Vec::new(), Vec::with_capacity(submission.commands.len()));
        for command in submission.commands {
            let Command::Launch(launch) = command else { unreachable!("its limits offer no library") };
            let start = bytes.len();
            launch.write_given(submission.scalars, &mut bytes);
            bytes.resize(bytes.len().next_multiple_of(UNIFORM_ALIGNMENT), 0);
            launches.push((launch, start..bytes.len()));
        }
        if launches.is_empty() {
            return Ok(());
        }
        let kept = replay.0.take().filter(|buffer| buffer.size() >= bytes.len() as u64);
        let given =
            kept.unwrap_or_else(|| self.buffer(bytes.len() as u64, BufferUsages::UNIFORM | BufferUsages::COPY_DST));
        self.queue.write_buffer(&given, 0, &bytes);

        let mut encoder = self.device.create_command_encoder(&wgpu::CommandEncoderDescriptor::default());
        let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor::default());
        for (launch, range) in launches {
            let (groups, row) = (launch.groups as u32, self.limits.row_groups);
            pass.set_pipeline(&Self::kernel(&launch.program).0);
            pass.set_bind_group(0, &self.bind(launch, &given, range, &submission), &[]);
            pass.dispatch_workgroups(groups.min(row), groups.div_ceil(row), 1);
        }
        drop(pass);
        let latest = self.queue.submit([encoder.finish()]);
        replay.0 = Some(given);

        let mut pending = self.pending.lock().unwrap_or_else(PoisonError::into_inner);
        pending.extend(latest);
        if pending.len() > MOST_PENDING { self.wait_for(pending.pop_front()) } else { Ok(()) }
    }

    fn bind(
        &self,
        launch: &Launch,
        given: &Buffer,
        range: Range<usize>,
        submission: &Submission<'_, Vec<Buffer>>,
    ) -> BindGroup {
        let given = wgpu::BufferBinding {
            buffer: given,
            offset: range.start as u64,
            size: NonZeroU64::new(range.len() as u64),
        };
        let bindings = launch.locations.iter().zip(&launch.program.signature.bindings);
        let pieces = bindings.flat_map(|(&at, binding)| &(submission.memory)(at)[..binding.pieces as usize]);
        let resources = [wgpu::BindingResource::Buffer(given)].into_iter().chain(pieces.map(Buffer::as_entire_binding));
        let entries: Vec<_> =
            (0..).zip(resources).map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource }).collect();
        let layout = &Self::kernel(&launch.program).1;
        self.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries })
    }
}
