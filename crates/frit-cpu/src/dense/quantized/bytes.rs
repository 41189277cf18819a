//! Sums of products of bytes, four to a lane.
//!
//! AVX-512 and Arm add four products to a 32-bit lane in one instruction. AVX2 makes pairs of 16-bit sums, and is twice
//! as fast if those are left alone until a run ends. With 8-bit codes they would overflow, so are widened at once.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use fearless_simd::prelude::*;
use fearless_simd::{i16x32, i32x8, i32x16, u32x16};

use super::formats::Format;
use crate::vector::{is_wide, vectorized};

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

/// Whether a lane of a running sum is two 16-bit sums.
#[inline(always)]
fn is_in_pairs<S: Simd, F: Format>(simd: S) -> bool {
    cfg!(target_arch = "x86_64") && !is_wide(simd) && !F::IS_SIGNED
}

/// By how much [`add_products`] takes each code to be greater than it is meant. AVX-512 has no signed codes.
#[inline(always)]
pub fn excess<S: Simd, F: Format>(simd: S) -> i32 {
    if F::IS_SIGNED && is_wide(simd) { 128 } else { F::CENTRE.into() }
}

/// What a running sum starts as in order to cancel the [`excess`], given the sums of every eighth one of its factors.
///
/// A 16-bit sum may wrap on the way, which does no harm if it ends in range.
#[inline(always)]
pub fn start<S: Simd, F: Format>(simd: S, factors: i32x8<S>) -> u32 {
    let cancelling = factors * -excess::<S, F>(simd);
    if !is_in_pairs::<S, F>(simd) {
        return cancelling.reduce_sum() as u32;
    }
    let (low, high) = cancelling.split();
    let [a, b, c, d] = (low + high).to_array();
    (a + b) as u32 & 0xffff | ((c + d) as u32) << 16
}

/// Adds to each lane of `sums` the products of its four codes and the four `i8`s of `factors`, of which none is -128.
///
/// # Safety
/// [`are_multiplied_here`] must hold.
#[inline(always)]
pub unsafe fn add_products<S: Simd, F: Format>(sums: u32x16<S>, codes: u32x16<S>, factors: u32) -> u32x16<S> {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: AVX2 is present, and the level of AVX-512 includes VNNI.
    unsafe {
        let simd = sums.simd;
        if is_wide(simd) {
            let codes = if F::IS_SIGNED { codes ^ 0x8080_8080 } else { codes };
            return _mm512_dpbusd_epi32(sums.into(), codes.into(), _mm512_set1_epi32(factors as i32)).simd_into(simd);
        }
        let [mut halves, codes]: [[__m256i; 2]; 2] = std::mem::transmute_copy(&[sums, codes]);
        let factors = _mm256_set1_epi32(factors as i32);
        for (sums, codes) in halves.iter_mut().zip(codes) {
            *sums = in_order(if F::IS_SIGNED {
                let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(factors, codes));
                _mm256_add_epi32(*sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
            } else {
                _mm256_add_epi16(*sums, _mm256_maddubs_epi16(codes, factors))
            });
        }
        std::mem::transmute_copy(&halves)
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the processor has the extension, and the instruction touches only registers.
    unsafe {
        use std::arch::aarch64::{uint32x4_t, vdupq_n_u32};
        let [mut quarters, codes]: [[uint32x4_t; 4]; 2] = std::mem::transmute_copy(&[sums, codes]);
        for (sums, codes) in quarters.iter_mut().zip(codes) {
            std::arch::asm!(
                ".arch_extension dotprod",
                "sdot {:v}.4s, {:v}.16b, {:v}.16b",
                inout(vreg) *sums, in(vreg) codes, in(vreg) vdupq_n_u32(factors),
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        std::mem::transmute_copy(&quarters)
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    unreachable!("no {sums:?}, {codes:?} or {factors} is multiplied here")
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
pub fn totals<S: Simd, F: Format>(sums: u32x16<S>) -> i32x16<S> {
    if is_in_pairs::<S, F>(sums.simd) { sums.bitcast::<i16x32<S>>().pairwise_widening_add() } else { sums.bitcast() }
}
