//! Generates vector machine code for a [`Program`].
//!
//! `generate` writes the loops, `sequence` the straight-line code inside them, and `registers` assigns its values to
//! registers. All three speak to an [`Assembler`](assembler::Assembler), which is all that an instruction set adds.
//!
//! The generated function takes one argument, the address of its [`Frame`](crate::program::Frame), and returns nothing.

#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only x86-64 has an assembler"))]

mod assembler;
#[cfg(target_arch = "x86_64")]
mod avx2;
mod generate;
mod registers;
mod sequence;

use frit_ir::diagnostics::Switch;
use memmap2::{Mmap, MmapMut};

use self::assembler::{Assembled, Assembler};
use crate::program::Program;

#[cfg(target_arch = "x86_64")]
type Entry = unsafe extern "sysv64" fn(frame: *mut u64);
#[cfg(not(target_arch = "x86_64"))]
type Entry = unsafe extern "C" fn(frame: *mut u64);

/// Machine code in pages that are never writable and executable at once.
pub struct Code {
    pages: Mmap,
    entry: usize,
    /// The size of the frame, with the words that the code uses for itself.
    pub frame_words: usize,
}

impl Code {
    /// `None` if the host cannot run generated code.
    pub fn generate(program: &Program) -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        if fearless_simd::Level::new().as_avx2().is_some() {
            return Self::with::<avx2::Avx2>(program);
        }
        let _ = program;
        None
    }

    fn with<A: Assembler>(program: &Program) -> Option<Self> {
        let mut assembler = A::new();
        let frame_words = generate::generate(&mut assembler, program);
        let Assembled { bytes, entry, listing } = assembler.finish(Switch::Assembly.is_on());
        Switch::Assembly.report(format_args!("{listing}"));
        let mut pages = MmapMut::map_anon(bytes.len()).ok()?;
        pages.copy_from_slice(&bytes);
        Some(Self { pages: pages.make_exec().ok()?, entry, frame_words })
    }

    /// # Safety
    /// `frame` must be aligned to 64 bytes, at least `frame_words` long, and filled in as `Frame` says, with accesses
    /// that stay inside their buffers.
    pub unsafe fn run(&self, frame: &mut [u64]) {
        // SAFETY: the assembler put a function with this signature at `entry`, and the pages outlive the call.
        unsafe { std::mem::transmute::<*const u8, Entry>(self.pages.as_ptr().add(self.entry))(frame.as_mut_ptr()) }
    }
}
