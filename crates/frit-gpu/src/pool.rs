//! Keeps a device's memory for the next tensor, since drivers are slow to hand it out.

use std::any::Any;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use frit_ir::backend::{Buffer, Memory};
use frit_ir::diagnostics::LIVE_BYTES;
use frit_ir::{Error, ErrorKind, Result};
use rustc_hash::FxHashMap;

use crate::driver::Driver;

/// Idle memory is given back once there is more of it than this, and than was ever in use at once.
const ALWAYS_KEPT: usize = 256 << 20;

pub struct Pool<D: Driver> {
    pub driver: D,
    state: Mutex<State<D::Memory>>,
}

struct State<M> {
    /// By size. The last to come back goes out first, so that a loop meets the same addresses each time round.
    idle: FxHashMap<usize, Vec<M>>,
    idle_bytes: usize,
    used_bytes: usize,
    peak_bytes: usize,
}

/// Memory that goes back to its pool when it is dropped.
pub struct Lease<D: Driver> {
    memory: Option<D::Memory>,
    byte_count: usize,
    pool: Arc<Pool<D>>,
}

/// Eight sizes for each doubling, so that a growing tensor mostly fits the memory that it had.
fn rounded(byte_count: usize) -> usize {
    byte_count.max(1).next_multiple_of((byte_count.next_power_of_two() / 16).max(256))
}

impl<D: Driver> Pool<D> {
    pub fn new(driver: D) -> Arc<Self> {
        let state = State { idle: FxHashMap::default(), idle_bytes: 0, used_bytes: 0, peak_bytes: 0 };
        Arc::new(Self { driver, state: Mutex::new(state) })
    }

    fn state(&self) -> MutexGuard<'_, State<D::Memory>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn lease(self: &Arc<Self>, byte_count: usize) -> Result<Lease<D>> {
        let too_much = |cause: &dyn std::fmt::Display| {
            let advice = "use smaller tensors or batches, or stop other programs on the device";
            Error::new(ErrorKind::OutOfMemory, format!("out of memory for {byte_count} bytes ({cause}): {advice}"))
        };
        if byte_count > usize::MAX >> 2 {
            return Err(too_much(&"no device has so many"));
        }
        let (size, mut state) = (rounded(byte_count), self.state());
        let memory = match state.idle.get_mut(&size).and_then(Vec::pop) {
            Some(memory) => {
                state.idle_bytes -= size;
                memory
            }
            None => self.fresh(size, &mut state).map_err(|cause| match cause.kind() {
                ErrorKind::OutOfMemory => too_much(&format!("{cause}, with {} MiB in tensors", state.used_bytes >> 20)),
                _ => cause,
            })?,
        };
        state.used_bytes += size;
        state.peak_bytes = state.peak_bytes.max(state.used_bytes);
        LIVE_BYTES.fetch_add(byte_count as u64, Relaxed);
        Ok(Lease { memory: Some(memory), byte_count, pool: self.clone() })
    }

    fn fresh(&self, size: usize, state: &mut State<D::Memory>) -> Result<D::Memory> {
        if state.idle_bytes <= state.peak_bytes.max(ALWAYS_KEPT) {
            match self.driver.allocate(size) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {}
                outcome => return outcome,
            }
        }
        (state.idle, state.idle_bytes) = Default::default();
        self.driver.wait()?;
        self.driver.allocate(size)
    }

    pub fn of<'a>(self: &Arc<Self>, buffer: &'a Buffer) -> Result<&'a D::Memory> {
        let lease = (buffer.as_ref() as &dyn Any).downcast_ref::<Lease<D>>().filter(|it| Arc::ptr_eq(&it.pool, self));
        lease.map(Lease::memory).ok_or_else(|| Error::new(ErrorKind::Device, "the tensor is on another device"))
    }
}

impl<D: Driver> Lease<D> {
    pub fn memory(&self) -> &D::Memory {
        self.memory.as_ref().expect("only `drop` takes it")
    }
}

impl<D: Driver> Memory for Lease<D> {
    fn byte_count(&self) -> usize {
        self.byte_count
    }
}

impl<D: Driver> Drop for Lease<D> {
    fn drop(&mut self) {
        let (size, mut state) = (rounded(self.byte_count), self.pool.state());
        state.idle.entry(size).or_default().extend(self.memory.take());
        (state.idle_bytes, state.used_bytes) = (state.idle_bytes + size, state.used_bytes - size);
        LIVE_BYTES.fetch_sub(self.byte_count as u64, Relaxed);
    }
}
