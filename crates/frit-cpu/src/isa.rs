//! Decides which instruction set the JIT, the interpreter and the tuned kernels use, once for the whole process.

use std::sync::LazyLock;
use std::{env, fmt};

use fearless_simd::Level;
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

/// The levels in use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Levels {
    /// Of what the Rust compiler made: the tuned kernels and the interpreter.
    pub compiled: Isa,
    /// Of what the JIT makes.
    pub generated: Isa,
}

static CHOICE: LazyLock<Result<Levels>> = LazyLock::new(|| {
    let forced = env::var_os("FRIT_ISA").unwrap_or_default();
    Levels::choose(forced.to_string_lossy().trim(), &Isa::available()).map_err(|cause| cause.context("FRIT_ISA"))
});

impl Isa {
    const ALL: [Self; 4] = [Self::Baseline, Self::Avx2, Self::Avx512, Self::Neon];

    /// The levels that this processor has, from the least to the best.
    pub fn available() -> Vec<Self> {
        Self::ALL.into_iter().filter(|isa| isa.is_available()).collect()
    }

    /// The level of the tuned kernels. It is an error if `FRIT_ISA` names none that this processor has.
    pub fn chosen() -> Result<Self> {
        CHOICE.clone().map(|levels| levels.compiled)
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

impl Levels {
    /// Never more than the processor has: if [`Isa::chosen`] fails, this is the baseline.
    #[inline]
    pub fn in_use() -> Self {
        CHOICE.as_ref().map_or(Self::both(Isa::Baseline), |&levels| levels)
    }

    fn both(isa: Isa) -> Self {
        Self { compiled: isa, generated: isa }
    }

    fn choose(forced: &str, available: &[Isa]) -> Result<Self> {
        let list = |levels: &[Isa]| levels.iter().map(Isa::to_string).collect::<Vec<_>>().join(", ");
        if forced.is_empty() {
            return Ok(match available.last().copied().unwrap_or(Isa::Baseline) {
                // Generated AVX-512 code has passed its tests only under an emulator, so it must be asked for.
                Isa::Avx512 => Self { compiled: Isa::Avx512, generated: Isa::Avx2 },
                best => Self::both(best),
            });
        }
        let message = match Isa::ALL.into_iter().find(|isa| isa.to_string().eq_ignore_ascii_case(forced)) {
            Some(isa) if available.contains(&isa) => return Ok(Self::both(isa)),
            Some(isa) => format!("this processor lacks {isa}; it has {}", list(available)),
            None => format!("expected one of {}, not `{forced}`", list(&Isa::ALL)),
        };
        Err(Error::new(ErrorKind::Device, message))
    }
}

/// The proof of AVX2, if compiled code is to use it.
#[cfg(target_arch = "x86_64")]
#[inline]
pub(crate) fn avx2() -> Option<fearless_simd::x86::Avx2> {
    let is_used = matches!(Levels::in_use().compiled, Isa::Avx2 | Isa::Avx512);
    // SAFETY: only a level that the processor has is ever in use, and AVX-512 includes AVX2.
    is_used.then(|| unsafe { fearless_simd::x86::Avx2::assume_supported() })
}

/// The proof of AVX-512, if compiled code is to use it.
#[cfg(target_arch = "x86_64")]
#[inline]
pub(crate) fn avx512() -> Option<fearless_simd::x86::Avx512> {
    // SAFETY: only a level that the processor has is ever in use.
    (Levels::in_use().compiled == Isa::Avx512).then(|| unsafe { fearless_simd::x86::Avx512::assume_supported() })
}

#[cfg(test)]
mod tests {
    use super::Isa::*;
    use super::*;

    #[test]
    fn the_best_level_is_the_default_but_avx512_is_generated_only_on_request() {
        let choose = |forced, available: &[Isa]| Levels::choose(forced, available).unwrap();
        assert_eq!(choose("", &[Baseline]), Levels::both(Baseline));
        assert_eq!(choose("", &[Baseline, Neon]), Levels::both(Neon));
        assert_eq!(choose("", &[Baseline, Avx2]), Levels::both(Avx2));
        let all = [Baseline, Avx2, Avx512];
        assert_eq!(choose("", &all), Levels { compiled: Avx512, generated: Avx2 });
        assert_eq!(["baseline", "AVX2", "avx512"].map(|forced| choose(forced, &all)), all.map(Levels::both));
    }

    #[test]
    fn a_level_that_is_unknown_or_missing_is_an_error() {
        let error = |forced| Levels::choose(forced, &[Baseline, Avx2]).unwrap_err().to_string();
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

        use crate::dense::simd::vectorized;
        let chosen = Isa::chosen().unwrap();
        assert_eq!(vectorized!(simd => simd.level().as_avx2().is_some()), chosen != Baseline);
        assert_eq!(vectorized!(wide simd => simd.level().as_avx512().is_some()), chosen == Avx512);
    }
}
