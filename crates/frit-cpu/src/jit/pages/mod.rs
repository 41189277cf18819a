//! Executable memory, by each system's rules. No thread can ever both write and execute it.
//!
//! Each system has a `Pages::new(bytes)`, which gives `None` where the process may not run code that it made.

#[cfg_attr(target_os = "macos", path = "macos.rs")]
#[cfg_attr(windows, path = "windows.rs")]
#[cfg_attr(not(any(target_os = "macos", windows)), path = "portable.rs")]
mod system;

pub use self::system::Pages;

/// Drops what this core has fetched ahead. Arm requires that of every core that runs code written by another.
#[inline]
pub fn discard_fetched_instructions() {
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a barrier changes nothing that a program can see.
    unsafe {
        std::arch::asm!("isb", options(nostack, preserves_flags));
    }
}
