//! From source to machine code, with NVRTC.

use std::ffi::{CString, c_int};

use cudarc::nvrtc::{result, sys};
use frit_ir::{Error, ErrorKind, Result};

/// The compiler decides where a multiplication and an addition fuse, so that a value has the same bits in every kernel.
pub const OPTIONS: [&str; 3] = ["--std=c++17", "--fmad=false", "--device-as-default-execution-space"];

/// NVRTC, once it is known to be there.
#[derive(Clone, Copy, Debug)]
pub struct Compiler {
    pub(super) version: [c_int; 2],
}

impl Compiler {
    /// Loads it, or says how to get it.
    pub fn find() -> Result<Self> {
        // SAFETY: it is NVIDIA's library that is loaded.
        if !unsafe { sys::is_culib_present() } {
            let message = "NVRTC, the library that compiles kernels for CUDA, is missing: install the CUDA toolkit, \
                           or `pip install nvidia-cuda-nvrtc` and put its libraries on LD_LIBRARY_PATH \
                           (PATH on Windows)";
            return Err(Error::new(ErrorKind::Device, message));
        }
        let [mut major, mut minor] = [0; 2];
        // SAFETY: the library is there.
        unsafe { sys::nvrtcVersion(&mut major, &mut minor) }.result().map_err(failure)?;
        Ok(Self { version: [major, minor] })
    }

    /// Machine code for an architecture such as 90. A driver may refuse the PTX of a newer NVRTC, but not this.
    pub fn cubin(self, source: &str, architecture: c_int, more_options: &[&str]) -> Result<Vec<u8>> {
        let source = CString::new(source).map_err(Error::other)?;
        let target = format!("-arch=sm_{architecture}");
        let options = [&OPTIONS[..], more_options, &[&target]].concat();
        let program = result::create_program(&source, Some(c"frit")).map_err(failure)?;
        // SAFETY: the program lives until the last line, and the cubin has the size that it asks for.
        unsafe {
            let outcome = result::compile_program(program, &options).and_then(|()| {
                let mut size = 0;
                sys::nvrtcGetCUBINSize(program, &mut size).result()?;
                let mut cubin = vec![0u8; size];
                sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result().map(|()| cubin)
            });
            let outcome = outcome.map_err(|cause| {
                let log = result::get_program_log(program).unwrap_or_default();
                let log = String::from_utf8_lossy(bytemuck::cast_slice(&log));
                let [major, minor] = self.version;
                let message = format!("NVRTC {major}.{minor} cannot compile for sm_{architecture} ({:?})", cause.0);
                Error::new(ErrorKind::Device, format!("{message}: {}", log.trim_end_matches(['\0', '\n'])))
            });
            result::destroy_program(program).map_err(failure).and(outcome)
        }
    }
}

fn failure(cause: result::NvrtcError) -> Error {
    Error::new(ErrorKind::Device, format!("NVRTC failed with {:?}", cause.0))
}
