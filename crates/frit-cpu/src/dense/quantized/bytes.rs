//! Sums of products of bytes, four to a lane.
//!
//! What a lane of a running sum holds depends on the processor. AVX2 multiplies bytes into pairs of 16-bit sums, and is
//! twice as fast if those are left alone until a run ends. With 8-bit codes they would overflow, so are widened at once.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use fearless_simd::prelude::*;
use fearless_simd::{i16x16, i32x8, u16x16, u32x8};

use crate::dense::simd::vectorized;

pub fn are_multiplied_here() -> bool {
    #[cfg(target_arch = "aarch64")]
    if !std::arch::is_aarch64_feature_detected!("dotprod") {
        return false;
    }
    vectorized!(simd => may_be_multiplied(simd))
}

/// Known when a kernel is compiled, so that no code is made for the other levels.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub fn may_be_multiplied<S: Simd>(simd: S) -> bool {
    #[cfg(target_arch = "x86_64")]
    return simd.level().as_avx2().is_some();
    #[cfg(not(target_arch = "x86_64"))]
    cfg!(target_arch = "aarch64")
}

/// Adds to each lane of `sums` the products of its four codes and its four `i8` factors, of which none is -128.
///
/// # Safety
/// [`are_multiplied_here`] must hold.
#[inline(always)]
pub unsafe fn add_products<S: Simd>(sums: u32x8<S>, codes: u32x8<S>, factors: u32x8<S>, is_signed: bool) -> u32x8<S> {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: AVX2 is present.
    unsafe {
        let (simd, [sums, codes, factors]) = (sums.simd, [sums.into(), codes.into(), factors.into()]);
        let sums = if is_signed {
            let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(factors, codes));
            _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
        } else {
            _mm256_add_epi16(sums, _mm256_maddubs_epi16(codes, factors))
        };
        in_order(sums).simd_into(simd)
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the processor has the extension, and the instruction touches only registers.
    unsafe {
        use std::arch::aarch64::uint32x4_t;
        let _ = is_signed;
        let [mut halves, codes, factors]: [[uint32x4_t; 2]; 3] = std::mem::transmute_copy(&[sums, codes, factors]);
        for half in 0..2 {
            std::arch::asm!(
                ".arch_extension dotprod",
                "sdot {:v}.4s, {:v}.16b, {:v}.16b",
                inout(vreg) halves[half], in(vreg) codes[half], in(vreg) factors[half],
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        std::mem::transmute_copy(&halves)
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    unreachable!("no {sums:?}, {codes:?}, {factors:?} or {is_signed} is multiplied here")
}

/// Keeps the compiler from regrouping integer sums into a tree, which would need more registers than there are.
#[cfg(target_arch = "x86_64")]
#[inline]
#[target_feature(enable = "avx")]
fn in_order(mut sums: __m256i) -> __m256i {
    // SAFETY: there are no instructions.
    unsafe { std::arch::asm!("/* {} */", inout(ymm_reg) sums, options(nostack, preserves_flags)) };
    sums
}

/// The value of each lane of a running sum.
#[inline(always)]
pub fn totals<S: Simd>(sums: u32x8<S>, is_signed: bool) -> i32x8<S> {
    if cfg!(target_arch = "x86_64") && !is_signed {
        return sums.bitcast::<i16x16<S>>().pairwise_widening_add();
    }
    sums.bitcast()
}

/// For each of `runs` equal parts of the lanes of `sums`, the one lane that cancels them all. Their codes were not signed.
///
/// A 16-bit sum may wrap on the way, which does no harm if it ends in range.
#[inline(always)]
pub fn cancelling<S: Simd>(sums: u32x8<S>, runs: usize) -> [u32; 2] {
    let sums = add(sums, sums.rotate_elements_left::<1>());
    let sums = add(sums, sums.rotate_elements_left::<2>());
    let sums = if runs == 1 { add(sums, sums.rotate_elements_left::<4>()) } else { sums };
    let negated = add(!sums, u32x8::splat(sums.simd, if cfg!(target_arch = "x86_64") { 0x0001_0001 } else { 1 }));
    [negated[0], negated[4]]
}

#[inline(always)]
fn add<S: Simd>(left: u32x8<S>, right: u32x8<S>) -> u32x8<S> {
    if cfg!(target_arch = "x86_64") {
        (left.bitcast::<u16x16<S>>() + right.bitcast::<u16x16<S>>()).bitcast()
    } else {
        left + right
    }
}
