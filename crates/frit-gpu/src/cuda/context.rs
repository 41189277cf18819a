//! A device's context and stream, and the things that live in it.

use std::ffi::{CStr, c_int};
use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};
use frit_ir::{Error, ErrorKind, Result};

/// The first with all the functions that are called here.
const OLDEST_DRIVER: c_int = 12_030;

pub fn check(code: CUresult) -> Result<()> {
    let advice = match code {
        CUresult::CUDA_SUCCESS => return Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => return Err(Error::new(ErrorKind::OutOfMemory, "the device is full")),
        CUresult::CUDA_ERROR_NO_DEVICE => {
            "see that `nvidia-smi` lists a GPU, and that CUDA_VISIBLE_DEVICES does not hide it"
        }
        _ => "a lost device has lost its tensors, so check it with `nvidia-smi` and start again from a checkpoint",
    };
    Err(Error::new(ErrorKind::Device, format!("CUDA failed with {code:?}: {advice}")))
}

/// The value that `call` writes.
///
/// # Safety
/// It must have written it if it succeeds.
pub unsafe fn output<T>(call: impl FnOnce(*mut T) -> CUresult) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    // SAFETY: the caller's promise.
    check(call(value.as_mut_ptr())).map(|()| unsafe { value.assume_init() })
}

/// The driver's version as `1000 * major + 10 * minor`, and the name of each device.
pub fn devices() -> Result<(c_int, Vec<String>)> {
    let missing =
        |what: &str| Err(Error::new(ErrorKind::Device, format!("{what}: install a current one from nvidia.com")));
    // SAFETY: the library is there before it is called, and each call writes its result.
    unsafe {
        if !sys::is_culib_present() {
            return missing("there is no NVIDIA driver");
        }
        let version = output(|version| sys::cuDriverGetVersion(version))?;
        if version < OLDEST_DRIVER {
            return missing("the NVIDIA driver is older than CUDA 12.3");
        }
        check(sys::cuInit(0))?;
        let name = |number| {
            let (mut name, device) = ([0u8; 256], output(|device| sys::cuDeviceGet(device, number))?);
            check(sys::cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int - 1, device))?;
            Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
        };
        Ok((version, (0..output(|count| sys::cuDeviceGetCount(count))?).map(name).collect::<Result<_>>()?))
    }
}

/// A pointer that CUDA lets any thread use.
#[derive(Clone, Copy, PartialEq)]
pub struct Handle<T>(pub T);

// SAFETY: the driver's objects are not tied to a thread, and those that change are used under the context's lock or by
// their only owner.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<*mut T> {}

/// It lasts as long as the process.
pub struct Context {
    device: sys::CUdevice,
    context: Handle<sys::CUcontext>,
    /// While the stream is being captured, nothing else may be put into it, and nothing may wait for it.
    stream: Mutex<Handle<sys::CUstream>>,
}

impl Context {
    /// `number` must be among the [`devices`].
    pub fn new(number: usize) -> Result<Arc<Self>> {
        // SAFETY: each call writes its result.
        unsafe {
            let device = output(|device| sys::cuDeviceGet(device, number as c_int))?;
            let context = output(|context| sys::cuDevicePrimaryCtxRetain(context, device))?;
            check(sys::cuCtxSetCurrent(context))?;
            let stream =
                output(|stream| sys::cuStreamCreate(stream, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32))?;
            Ok(Arc::new(Self { device, context: Handle(context), stream: Mutex::new(Handle(stream)) }))
        }
    }

    pub fn attribute(&self, attribute: CUdevice_attribute) -> Result<c_int> {
        // SAFETY: the call writes its result.
        unsafe { output(|value| sys::cuDeviceGetAttribute(value, attribute, self.device)) }
    }

    /// Makes it this thread's context, and gives its stream.
    pub fn enter(&self) -> Result<MutexGuard<'_, Handle<sys::CUstream>>> {
        // SAFETY: the context is never released.
        check(unsafe { sys::cuCtxSetCurrent(self.context.0) })?;
        Ok(self.stream.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Frees something once all that may be using it is done.
    fn release(&self, free: impl FnOnce() -> CUresult) {
        if let Ok(stream) = self.enter() {
            // SAFETY: the stream is never destroyed. If the device is lost, there is nothing left to free.
            let _ = check(unsafe { sys::cuStreamSynchronize(stream.0) }).map(|()| free());
        }
    }
}

pub struct Memory {
    pub address: sys::CUdeviceptr,
    context: Arc<Context>,
}

impl Memory {
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let _entered = context.enter()?;
        // SAFETY: the call writes its result.
        Ok(Self { address: unsafe { output(|address| sys::cuMemAlloc_v2(address, bytes)) }?, context: context.clone() })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: this is its only owner.
        self.context.release(|| unsafe { sys::cuMemFree_v2(self.address) });
    }
}

pub struct Kernel {
    pub function: Handle<sys::CUfunction>,
    module: Handle<sys::CUmodule>,
    context: Arc<Context>,
}

impl Kernel {
    /// # Safety
    /// `cubin` must be what NVRTC made.
    pub unsafe fn load(context: &Arc<Context>, cubin: &[u8]) -> Result<Self> {
        let _entered = context.enter()?;
        // SAFETY: the caller's promise, and each call writes its result.
        unsafe {
            let module = output(|module| sys::cuModuleLoadData(module, cubin.as_ptr().cast()))?;
            let function = output(|function| sys::cuModuleGetFunction(function, module, c"entry".as_ptr()))?;
            Ok(Self { function: Handle(function), module: Handle(module), context: context.clone() })
        }
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: this is its only owner.
        self.context.release(|| unsafe { sys::cuModuleUnload(self.module.0) });
    }
}
