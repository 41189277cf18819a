//! Vulkan, Metal and DirectX 12, through wgpu.

mod adapters;
mod submit;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock, mpsc};

use frit_ir::backend::Backend;
use frit_ir::{Error, ErrorKind, Result};
use wgpu::{Buffer, BufferUsages, ErrorFilter};

use crate::devices::{Opened, no_such_device};
use crate::driver::{Driver, Submission};
use crate::gpu::Gpu;
use crate::limits::Limits;
use crate::program::Program;

/// The most bytes that cross to or from the host at a time, since they pass through a buffer of their own.
const TRANSFER_BYTES: usize = 64 << 20;

/// No device has more, and a driver that only reserves addresses would hand out pieces without end.
const MOST_BYTES: u64 = 1 << 38;

/// A line about each device, in the order of their numbers.
pub fn devices() -> Result<Vec<String>> {
    let line = |adapter| {
        let limits = adapters::limits(adapter);
        let extras = [(limits.has_f16, ", f16"), (limits.has_f64, ", f64"), (limits.subgroup > 1, ", subgroups")];
        let extras: String = extras.into_iter().filter_map(|(is_there, word)| is_there.then_some(word)).collect();
        adapters::name(adapter) + &adapters::lack(adapter).map_or(extras, |lack| format!(". Unusable: {lack}"))
    };
    Ok(adapters::adapters()?.iter().map(line).collect())
}

/// The device with this number. If it lacks `f64`, those steps go to the back end that `host` gives.
pub fn open(number: usize, host: impl FnOnce() -> Result<Box<dyn Backend>>) -> Result<Box<dyn Backend>> {
    static OPENED: Opened<Wgpu> = Opened::new();
    OPENED.get(number, || {
        let gpu = Wgpu::open(number)?;
        let stand_in = (!gpu.programs.limits.has_f64).then(host).transpose()?;
        Ok(Gpu { stand_in: stand_in.map(Arc::from), ..gpu })
    })
}

struct Wgpu {
    device: wgpu::Device,
    queue: wgpu::Queue,
    limits: Limits,
    /// Why the device is of no more use.
    lost: Arc<OnceLock<String>>,
    /// The latest submissions.
    pending: Mutex<VecDeque<wgpu::SubmissionIndex>>,
}

impl Wgpu {
    fn open(number: usize) -> Result<Gpu<Self>> {
        let adapters = adapters::adapters()?;
        let names = || adapters.iter().map(adapters::name).collect::<Vec<_>>();
        let adapter = adapters.get(number).ok_or_else(|| no_such_device("wgpu", number, &names()))?;
        let refusal = |cause: &dyn std::fmt::Display| {
            Error::new(ErrorKind::Device, format!("cannot use `wgpu:{number}`, {}: {cause}", adapters::name(adapter)))
        };
        adapters::lack(adapter).map_or(Ok(()), |lack| Err(refusal(&lack)))?;
        let request = wgpu::DeviceDescriptor {
            required_features: adapters::NEEDED | (adapters::WANTED & adapter.features()),
            required_limits: adapter.limits(),
            ..wgpu::DeviceDescriptor::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&request)).map_err(|cause| refusal(&cause))?;
        let lost = Arc::new(OnceLock::new());
        let (first, second) = (lost.clone(), lost.clone());
        device.set_device_lost_callback(move |reason, message| drop(first.set(format!("{reason:?} {message}"))));
        // Or else wgpu would panic.
        device.on_uncaptured_error(Arc::new(move |error| drop(second.set(error.to_string()))));
        let limits = adapters::limits(adapter).adjusted()?;
        Ok(Gpu::new(Self { device, queue, limits, lost, pending: Mutex::default() }, limits))
    }

    /// Runs `body`, and gives any error that wgpu has had in the meantime.
    fn guarded<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check()?;
        let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let outcome = body();
        let errors: Vec<_> = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        self.check()?;
        match errors.first() {
            None => outcome,
            Some(wgpu::Error::OutOfMemory { .. }) => Err(Error::new(ErrorKind::OutOfMemory, "the device is full")),
            Some(error) => outcome.and(Err(Error::new(ErrorKind::Device, format!("wgpu failed: {error}")))),
        }
    }

    fn check(&self) -> Result<()> {
        self.lost.get().map_or(Ok(()), |cause| Err(lost(cause.trim())))
    }

    fn wait_for(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        self.device.poll(wgpu::PollType::Wait { submission_index, timeout: None }).map(drop).map_err(lost)
    }

    fn buffer(&self, size: u64, usage: BufferUsages) -> Buffer {
        self.device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
    }

    /// The piece in which a byte lies, where in it, and how many bytes may be moved from there.
    fn locate<'a>(&self, pieces: &'a [Buffer], byte: usize) -> (&'a Buffer, u64, usize) {
        let (piece, within) = (byte as u64 / self.limits.piece_bytes, byte as u64 % self.limits.piece_bytes);
        (&pieces[piece as usize], within, TRANSFER_BYTES.min((self.limits.piece_bytes - within) as usize))
    }
}

fn lost(cause: impl std::fmt::Display) -> Error {
    let advice =
        "its tensors are gone, so start again from a checkpoint, with less work in each kernel if it timed out";
    Error::new(ErrorKind::Device, format!("the wgpu device was lost ({cause}): {advice}"))
}

impl Driver for Wgpu {
    type Memory = Vec<Buffer>;
    type Kernel = (wgpu::ComputePipeline, wgpu::BindGroupLayout);
    type Replay = submit::Replay;

    fn allocate(&self, bytes: usize) -> Result<Vec<Buffer>> {
        let (bytes, usage) = (bytes as u64, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST);
        if bytes > MOST_BYTES {
            return Err(Error::new(ErrorKind::OutOfMemory, "no device has so many"));
        }
        let piece = |start: u64| self.guarded(|| Ok(self.buffer((bytes - start).min(self.limits.piece_bytes), usage)));
        (0..bytes).step_by(self.limits.piece_bytes as usize).map(piece).collect()
    }

    fn write(&self, pieces: &Vec<Buffer>, bytes: &[u8]) -> Result<()> {
        self.guarded(|| {
            let (mut done, (words, tail)) = (0, bytes.as_chunks::<4>());
            while done < size_of_val(words) {
                let (piece, within, most) = self.locate(pieces, done);
                let length = most.min(size_of_val(words) - done);
                self.queue.write_buffer(piece, within, &bytes[done..][..length]);
                done += length;
                // A copy of what is written is held until its submission is done.
                if length > TRANSFER_BYTES / 64 {
                    self.wait_for(self.queue.submit([]))?;
                }
            }
            if !tail.is_empty() {
                let (piece, within, _) = self.locate(pieces, done);
                self.queue.write_buffer(piece, within, &[tail, &[0; 3]].concat()[..4]);
            }
            Ok(())
        })
    }

    fn read(&self, pieces: &Vec<Buffer>, mut start: usize, mut target: &mut [u8]) -> Result<()> {
        while !target.is_empty() {
            // Only whole words can be copied.
            let ((piece, within, most), skipped) = (self.locate(pieces, start / 4 * 4), start % 4);
            let length = target.len().min(most - skipped);
            let size = (skipped + length).next_multiple_of(4) as u64;
            self.guarded(|| {
                let staging = self.buffer(size, BufferUsages::MAP_READ | BufferUsages::COPY_DST);
                let mut encoder = self.device.create_command_encoder(&wgpu::CommandEncoderDescriptor::default());
                encoder.copy_buffer_to_buffer(piece, within, &staging, 0, size);
                let (submission, (sender, receiver)) = (self.queue.submit([encoder.finish()]), mpsc::channel());
                staging.map_async(wgpu::MapMode::Read, .., move |outcome| sender.send(outcome).unwrap_or_default());
                self.wait_for(submission)?;
                receiver.recv().map_err(lost)?.map_err(lost)?;
                target[..length].copy_from_slice(&staging.get_mapped_range(..).map_err(lost)?[skipped..][..length]);
                Ok(())
            })?;
            (start, target) = (start + length, &mut target[length..]);
        }
        Ok(())
    }

    fn compile(&self, program: &Program) -> Result<Self::Kernel> {
        self.guarded(|| self.pipeline(program))
    }

    fn submit(&self, submission: Submission<'_, Vec<Buffer>>, replay: &mut Self::Replay) -> Result<()> {
        self.guarded(|| self.dispatch(submission, replay))
    }

    fn wait(&self) -> Result<()> {
        self.guarded(|| self.wait_for(self.queue.submit([])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs a wgpu device"]
    fn a_lost_device_is_an_error_that_says_what_to_do() {
        let gpu = Wgpu::open(0).unwrap();
        let (driver, memory) = (&gpu.pool.driver, gpu.pool.lease(4).unwrap());
        driver.write(memory.memory(), &[1, 2, 3, 4]).unwrap();
        driver.device.destroy();
        let errors = [driver.read(memory.memory(), 0, &mut [0; 4]), driver.wait(), driver.allocate(256).map(drop)];
        for error in errors.map(Result::unwrap_err) {
            assert!(error.kind() == ErrorKind::Device && error.to_string().contains("from a checkpoint"), "{error}");
        }
    }
}
