//! Decides which instruction set the JIT, the interpreter and the tuned kernels use, once for the whole process.

use std::sync::LazyLock;
use std::{env, fmt};

use fearless_simd::Level;
use frit_ir::diagnostics::{Switch, is_exact};
use frit_ir::{Error, ErrorKind, Result};

/// A level of instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    /// What every processor of the target has, and no generated code.
    Baseline,
    /// x86-64 with AVX2, FMA and F16C.
    Avx2,
    /// x86-64 with AVX-512 as Ice Lake and Zen 4 have it.
    Avx512,
    /// 64-bit Arm.
    Neon,
}

static CHOICE: LazyLock<Result<Isa>> = LazyLock::new(|| {
    let forced = env::var_os("FRIT_ISA").unwrap_or_default();
    Isa::choose(forced.to_string_lossy().trim(), &Isa::available()).map_err(|cause| cause.context("FRIT_ISA"))
});

impl Isa {
    const ALL: [Self; 4] = [Self::Baseline, Self::Avx2, Self::Avx512, Self::Neon];

    /// The levels that this processor has, from the least to the best.
    pub fn available() -> Vec<Self> {
        Self::ALL.into_iter().filter(|isa| isa.is_available()).collect()
    }

    /// The level in use. It is an error if `FRIT_ISA` names none that this processor has.
    pub fn chosen() -> Result<Self> {
        CHOICE.clone()
    }

    /// Never more than the processor has: if [`Isa::chosen`] fails, this is the baseline.
    #[inline]
    pub(crate) fn in_use() -> Self {
        *CHOICE.as_ref().unwrap_or(&Self::Baseline)
    }

    fn choose(forced: &str, available: &[Self]) -> Result<Self> {
        let list = |levels: &[Self]| levels.iter().map(Self::to_string).collect::<Vec<_>>().join(", ");
        let message = match Self::ALL.into_iter().find(|isa| isa.to_string().eq_ignore_ascii_case(forced)) {
            None if forced.is_empty() => return Ok(available.last().copied().unwrap_or(Self::Baseline)),
            Some(isa) if available.contains(&isa) => return Ok(isa),
            Some(isa) => format!("this processor lacks {isa}; it has {}", list(available)),
            None => format!("expected one of {}, not `{forced}`", list(&Self::ALL)),
        };
        Err(Error::new(ErrorKind::Device, message))
    }

    fn is_available(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => Level::new().as_avx2().is_some(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => Level::new().as_avx512().is_some(),
            Self::Neon => cfg!(all(target_arch = "aarch64", target_endian = "little")) && !Level::new().is_fallback(),
            other => other == Self::Baseline,
        }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Baseline => "baseline",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            Self::Neon => "neon",
        })
    }
}

/// The proof of AVX2, if compiled code is to use it.
#[cfg(target_arch = "x86_64")]
#[inline]
pub(crate) fn avx2() -> Option<fearless_simd::x86::Avx2> {
    let is_used = matches!(Isa::in_use(), Isa::Avx2 | Isa::Avx512);
    // SAFETY: only a level that the processor has is ever in use, and AVX-512 includes AVX2.
    is_used.then(|| unsafe { fearless_simd::x86::Avx2::assume_supported() })
}

/// The proof of AVX-512, if compiled code is to use it.
#[cfg(target_arch = "x86_64")]
#[inline]
pub(crate) fn avx512() -> Option<fearless_simd::x86::Avx512> {
    // SAFETY: only a level that the processor has is ever in use.
    (Isa::in_use() == Isa::Avx512).then(|| unsafe { fearless_simd::x86::Avx512::assume_supported() })
}

/// Whether products of `bf16` are to use AVX-512's instruction for them, which takes subnormal numbers for zero.
///
/// It has twice the rate of `f32` on AMD's processors, and by published figures half of it on Intel's. Only AMD's have
/// SSE4a.
pub(crate) fn multiplies_bf16() -> bool {
    static IS_USED: LazyLock<bool> = LazyLock::new(|| {
        #[cfg(target_arch = "x86_64")]
        let is_fast = is_x86_feature_detected!("avx512bf16") && is_x86_feature_detected!("sse4a");
        #[cfg(not(target_arch = "x86_64"))]
        let is_fast = false;
        is_fast && Isa::in_use() == Isa::Avx512 && !(is_exact() || Switch::Check.is_on())
    });
    *IS_USED
}

#[cfg(test)]
mod tests {
    use super::Isa::*;
    use super::*;

    #[test]
    fn the_best_level_is_the_default() {
        let choose = |forced, available: &[Isa]| Isa::choose(forced, available).unwrap();
        assert_eq!(choose("", &[Baseline]), Baseline);
        assert_eq!(choose("", &[Baseline, Neon]), Neon);
        let all = [Baseline, Avx2, Avx512];
        assert_eq!(["", "baseline", "AVX2", "avx512"].map(|it| choose(it, &all)), [Avx512, Baseline, Avx2, Avx512]);
    }

    #[test]
    fn a_level_that_is_unknown_or_missing_is_an_error() {
        let error = |forced| Isa::choose(forced, &[Baseline, Avx2]).unwrap_err().to_string();
        assert_eq!(error("avx512"), "this processor lacks avx512; it has baseline, avx2");
        assert_eq!(error("sse"), "expected one of baseline, avx2, avx512, neon, not `sse`");
    }

    /// A process has one level, so this runs the other tests again in new ones. On Arm all have the same kernels.
    #[test]
    #[cfg(target_arch = "x86_64")]
    fn the_kernels_pass_their_tests_at_every_other_level() {
        let this_test = std::thread::current().name().unwrap().to_owned();
        for isa in Isa::available().into_iter().filter(|&isa| isa != Isa::chosen().unwrap()) {
            let mut child = std::process::Command::new(env::current_exe().unwrap());
            child
                .env("FRIT_ISA", isa.to_string())
                .args([&this_test, "pool::", "jit::"].map(|it| ["--skip", it]).concat());
            let output = child.output().unwrap();
            let printed = String::from_utf8_lossy(&output.stdout);
            assert!(output.status.success() && printed.contains("test dense::"), "{isa}: {printed}");
        }
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn the_kernels_get_the_chosen_level() {
        use fearless_simd::Simd;

        use crate::vector::vectorized;
        let chosen = Isa::chosen().unwrap();
        assert_eq!(vectorized!(simd => simd.level().as_avx2().is_some()), chosen != Baseline);
        assert_eq!(vectorized!(wide simd => simd.level().as_avx512().is_some()), chosen == Avx512);
    }
}
