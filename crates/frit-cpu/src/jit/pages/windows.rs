//! Pages from `VirtualAlloc`. Those of `memmap2` would start out both writable and executable.

use std::ffi::c_void;
use std::ptr;

const MEM_COMMIT: u32 = 0x1000;
const MEM_RESERVE: u32 = 0x2000;
const MEM_RELEASE: u32 = 0x8000;
const PAGE_READWRITE: u32 = 0x04;
const PAGE_EXECUTE_READ: u32 = 0x20;

#[link(name = "kernel32")]
unsafe extern "system" {
    fn VirtualAlloc(address: *mut c_void, length: usize, kind: u32, protection: u32) -> *mut c_void;
    fn VirtualProtect(address: *mut c_void, length: usize, protection: u32, previous: *mut u32) -> i32;
    fn VirtualFree(address: *mut c_void, length: usize, kind: u32) -> i32;
    fn FlushInstructionCache(process: *mut c_void, address: *const c_void, length: usize) -> i32;
    fn GetCurrentProcess() -> *mut c_void;
}

pub struct Pages(*mut c_void);

// SAFETY: the pages never change once `new` has returned, and any thread may free them.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Pages {
    /// Under Arbitrary Code Guard, it is the change of protection that fails.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        // SAFETY: the system chooses the address, so nothing is replaced.
        let address = unsafe { VirtualAlloc(ptr::null_mut(), bytes.len(), MEM_COMMIT | MEM_RESERVE, PAGE_READWRITE) };
        let pages = (!address.is_null()).then(|| Self(address))?;
        // SAFETY: the pages are new and long enough.
        let is_ready = unsafe {
            ptr::copy_nonoverlapping(bytes.as_ptr(), address.cast(), bytes.len());
            VirtualProtect(address, bytes.len(), PAGE_EXECUTE_READ, &mut 0) != 0
                && FlushInstructionCache(GetCurrentProcess(), address, bytes.len()) != 0
        };
        is_ready.then_some(pages)
    }

    pub fn address(&self) -> *const u8 {
        self.0.cast()
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is the whole allocation, and whatever runs it borrows `self`.
        unsafe { VirtualFree(self.0, 0, MEM_RELEASE) };
    }
}
