//! Generates vector machine code for a [`Program`].
//!
//! `generate` writes the loops, `sequence` the straight-line code inside them, and `registers` assigns its values to
//! registers. All three speak to an [`Assembler`], which is all that an instruction set adds.
//!
//! The generated function takes one argument, the address of its [`Frame`](crate::program::Frame), and returns nothing.

#![cfg_attr(
    not(any(target_arch = "x86_64", target_arch = "aarch64")),
    allow(dead_code, reason = "there is no assembler for this processor")
)]

mod assembler;
mod call;
mod generate;
// Its encodings are tested on every processor.
#[cfg(any(target_arch = "aarch64", test))]
mod neon;
mod packed;
mod pages;
mod registers;
mod sequence;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x86;

use frit_ir::diagnostics::Switch;

use self::assembler::{Assembled, Assembler};
use self::pages::Pages;
use crate::isa::Isa;
use crate::program::Program;

#[cfg(target_arch = "x86_64")]
type Entry = unsafe extern "sysv64" fn(frame: *mut u64);
#[cfg(not(target_arch = "x86_64"))]
type Entry = unsafe extern "C" fn(frame: *mut u64);

/// Machine code in pages that are never writable and executable at once.
pub struct Code {
    pages: Pages,
    entry: usize,
    /// The size of the frame, with the words that the code uses for itself.
    pub frame_words: usize,
}

impl Code {
    /// `None` if the host cannot run generated code.
    pub fn generate(program: &Program) -> Option<Self> {
        Self::for_level(Isa::in_use(), program)
    }

    /// The processor must have `isa` if the code is to be run.
    fn for_level(isa: Isa, program: &Program) -> Option<Self> {
        match (isa, program) {
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2, _) => Self::with::<x86::Avx2>(program),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, _) => Self::with::<x86::Avx512>(program),
            #[cfg(target_arch = "aarch64")]
            (Isa::Neon, _) => Self::with::<neon::Neon>(program),
            _ => None,
        }
    }

    fn with<A: Assembler>(program: &Program) -> Option<Self> {
        let mut assembler = A::new(Switch::Assembly.is_on());
        let frame_words = generate::generate(&mut assembler, program);
        let Assembled { bytes, entry, listing } = assembler.finish()?;
        Switch::Assembly.report(format_args!("{listing}"));
        Some(Self { pages: Pages::new(&bytes)?, entry, frame_words })
    }

    /// # Safety
    /// `frame` must be aligned to 64 bytes, at least `frame_words` long, and filled in as `Frame` says, with accesses
    /// that stay inside their buffers.
    pub unsafe fn run(&self, frame: &mut [u64]) {
        pages::discard_fetched_instructions();
        // SAFETY: the assembler put a function with this signature at `entry`, and the pages outlive the call.
        unsafe { std::mem::transmute::<*const u8, Entry>(self.pages.address().add(self.entry))(frame.as_mut_ptr()) }
    }
}
