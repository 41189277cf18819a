//! Pages that are written and then made executable, as on Linux and the BSDs.

use memmap2::{Mmap, MmapMut};

pub struct Pages(Mmap);

impl Pages {
    pub fn new(bytes: &[u8]) -> Option<Self> {
        // iOS and its kin let the pages be made, and then end the process that runs them.
        if cfg!(target_vendor = "apple") {
            return None;
        }
        let mut pages = MmapMut::map_anon(bytes.len()).ok()?;
        pages.copy_from_slice(bytes);
        #[cfg(target_arch = "aarch64")]
        flush_instruction_cache(&pages);
        pages.make_exec().ok().map(Self)
    }

    pub fn address(&self) -> *const u8 {
        self.0.as_ptr()
    }
}

/// Arm's instruction caches do not see stores. `code` starts on a page, and so on a cache line.
#[cfg(target_arch = "aarch64")]
fn flush_instruction_cache(code: &[u8]) {
    use std::arch::asm;

    let cache_type: usize;
    // SAFETY: these maintain the caches for memory that is mapped, and change no contents.
    unsafe {
        asm!("mrs {}, ctr_el0", out(reg) cache_type, options(nomem, nostack, preserves_flags));
        let [data_line, instruction_line] = [16, 0].map(|field| 4 << (cache_type >> field & 0xf));
        for line in code.chunks(data_line) {
            asm!("dc cvau, {}", in(reg) line.as_ptr(), options(nostack, preserves_flags));
        }
        asm!("dsb ish", options(nostack, preserves_flags));
        for line in code.chunks(instruction_line) {
            asm!("ic ivau, {}", in(reg) line.as_ptr(), options(nostack, preserves_flags));
        }
        asm!("dsb ish", options(nostack, preserves_flags));
    }
}
