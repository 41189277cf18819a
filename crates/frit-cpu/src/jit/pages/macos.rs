//! Pages mapped with `MAP_JIT`.
//!
//! The hardened runtime refuses those unless the program has the entitlement `com.apple.security.cs.allow-jit`. It
//! would let other pages be made executable, and then end the process that ran them.

use std::ffi::c_void;
use std::ptr;

use libc::{MAP_ANON, MAP_FAILED, MAP_JIT, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE};

pub struct Pages {
    address: *mut c_void,
    length: usize,
}

// SAFETY: the pages never change once `new` has returned, and any thread may unmap them.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Pages {
    /// On Apple's own processors the protection of these pages cannot change. Each thread either writes them or
    /// executes them, by a switch of its own.
    #[cfg(target_arch = "aarch64")]
    pub fn new(bytes: &[u8]) -> Option<Self> {
        unsafe extern "C" {
            fn sys_icache_invalidate(start: *mut c_void, length: usize);
        }
        let pages = Self::map(bytes.len(), PROT_READ | PROT_WRITE | PROT_EXEC)?;
        // SAFETY: the pages are new and long enough, and this thread runs no generated code while it may write.
        unsafe {
            libc::pthread_jit_write_protect_np(0);
            ptr::copy_nonoverlapping(bytes.as_ptr(), pages.address.cast(), bytes.len());
            libc::pthread_jit_write_protect_np(1);
            sys_icache_invalidate(pages.address, bytes.len());
        }
        Some(pages)
    }

    #[cfg(not(target_arch = "aarch64"))]
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let pages = Self::map(bytes.len(), PROT_READ | PROT_WRITE)?;
        // SAFETY: the pages are new and long enough.
        unsafe {
            ptr::copy_nonoverlapping(bytes.as_ptr(), pages.address.cast(), bytes.len());
            (libc::mprotect(pages.address, bytes.len(), PROT_READ | PROT_EXEC) == 0).then_some(pages)
        }
    }

    fn map(length: usize, protection: i32) -> Option<Self> {
        // SAFETY: the system chooses the address, so nothing is replaced.
        let address =
            unsafe { libc::mmap(ptr::null_mut(), length, protection, MAP_PRIVATE | MAP_ANON | MAP_JIT, -1, 0) };
        (address != MAP_FAILED).then(|| Self { address, length })
    }

    pub fn address(&self) -> *const u8 {
        self.address.cast()
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and whatever runs it borrows `self`.
        unsafe { libc::munmap(self.address, self.length) };
    }
}
