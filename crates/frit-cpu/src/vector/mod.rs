//! What the kernels need beyond `fearless_simd`: dispatch, widening loads, partial vectors and prefetching.
//!
//! Whatever takes a `Simd` token is `#[inline(always)]`, and loops are written without closures, because only inlined
//! code gets the instruction set that [`vectorized`] chose.

mod floats;
pub mod transpose;

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

#[cfg(target_arch = "aarch64")]
use fearless_simd::f32x4;
use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f32x16, u16x8};
use half::{bf16, f16};

use crate::scratch::LINE_BYTES;

pub use self::floats::Floats;
pub(crate) use self::floats::with_widest;

/// The f32 lanes in one vector.
pub const LANES: usize = 8;

/// Evaluates `$body` with `$simd` bound to AVX2 where that [is in use](crate::isa), and to the target's baseline
/// otherwise. After `wide`, which is for code that has 16 lanes of work at a time, it may be AVX-512 too.
///
/// `fearless_simd::dispatch!` would compile every kernel four times on x86.
macro_rules! vectorized {
    (wide $simd:ident => $body:expr) => {{
        #[cfg(target_arch = "x86_64")]
        match $crate::isa::avx512() {
            Some($simd) => fearless_simd::Simd::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
            None => $crate::vector::vectorized!($simd => $body),
        }
        #[cfg(not(target_arch = "x86_64"))]
        $crate::vector::vectorized!($simd => $body)
    }};
    ($simd:ident => $body:expr) => {{
        #[cfg(target_arch = "x86_64")]
        match $crate::isa::avx2() {
            Some($simd) => fearless_simd::Simd::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
            None => {
                let $simd = fearless_simd::Level::baseline().as_sse2().expect("x86-64 includes SSE2");
                $crate::vector::out_of_line(|| $body)
            }
        }
        #[cfg(not(target_arch = "x86_64"))]
        fearless_simd::dispatch!(fearless_simd::Level::new(), $simd => $body)
    }};
}
pub(crate) use vectorized;

/// Whether a register holds twice [`LANES`]. It is known when a kernel is compiled.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub fn is_wide<S: Simd>(simd: S) -> bool {
    #[cfg(target_arch = "x86_64")]
    return simd.level().as_avx512().is_some();
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Keeps the baseline's stack frame out of the path to the AVX2 code.
#[cfg(target_arch = "x86_64")]
#[inline(never)]
pub fn out_of_line<T>(body: impl FnOnce() -> T) -> T {
    body()
}

/// Evaluates `$body` with the type `$element` standing for the [`Element`] that `$dtype` names.
macro_rules! with_element {
    ($dtype:expr, $element:ident => $body:expr) => {
        match $dtype {
            frit_ir::DType::F32 => {
                type $element = f32;
                $body
            }
            frit_ir::DType::F16 => {
                type $element = half::f16;
                $body
            }
            frit_ir::DType::BF16 => {
                type $element = half::bf16;
                $body
            }
            other => panic!("dense kernels take f32, f16 and bf16, not {other}"),
        }
    };
}
pub(crate) use with_element;

/// A stored float that widens to f32 exactly.
pub trait Element: Copy + Default {
    fn widen(self) -> f32;

    fn widen_lanes<S: Simd>(simd: S, values: [Self; LANES]) -> f32x8<S>;

    /// The same for twice as many.
    #[inline(always)]
    fn widen_wide<S: Simd>(simd: S, values: [Self; 2 * LANES]) -> f32x16<S> {
        widen_halves(simd, values)
    }

    /// # Safety
    /// `source` must be readable for [`LANES`] elements.
    #[inline(always)]
    unsafe fn load<S: Simd>(simd: S, source: *const Self) -> f32x8<S> {
        // SAFETY: the caller's promise.
        Self::widen_lanes(simd, unsafe { source.cast::<[Self; LANES]>().read() })
    }

    /// Loads `count` elements, at most [`LANES`], and fills the other lanes with zeros.
    ///
    /// # Safety
    /// `source` must be readable for `count` elements.
    #[inline(always)]
    unsafe fn load_first<S: Simd>(simd: S, source: *const Self, count: usize) -> f32x8<S> {
        #[cfg(target_arch = "x86_64")]
        if size_of::<Self>() == size_of::<f32>() && simd.level().as_avx2().is_some() {
            // SAFETY: AVX2 is present, and a masked load touches only the first `count` lanes.
            return unsafe {
                let mask =
                    _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
                _mm256_maskload_ps(source.cast(), mask).simd_into(simd)
            };
        }
        // A vector that is put together in memory has to wait for the stores, which costs an inner loop too much.
        #[cfg(target_arch = "aarch64")]
        if size_of::<Self>() == size_of::<f32>() {
            let (source, half) = (source.cast::<f32>(), LANES / 2);
            // SAFETY: the two parts make up `count` elements.
            return unsafe {
                match count.checked_sub(half) {
                    Some(rest) => load_half(simd, source, half).combine(load_half(simd, source.add(half), rest)),
                    None => load_half(simd, source, count).combine(load_half(simd, source, 0)),
                }
            };
        }
        let mut values = [Self::default(); LANES];
        // SAFETY: both sides hold `count` elements.
        unsafe { copy_few(source, values.as_mut_ptr(), count) };
        Self::widen_lanes(simd, values)
    }
}

#[inline(always)]
fn widen_halves<S: Simd, E: Element>(simd: S, values: [E; 2 * LANES]) -> f32x16<S> {
    let halves = values.as_chunks().0;
    E::widen_lanes(simd, halves[0]).combine(E::widen_lanes(simd, halves[1]))
}

/// Loads `count` floats, at most four, and fills the other lanes with zeros.
#[cfg(target_arch = "aarch64")]
#[inline(always)]
unsafe fn load_half<S: Simd>(simd: S, source: *const f32, count: usize) -> f32x4<S> {
    // SAFETY: each branch reads the caller's `count` floats.
    let lanes = unsafe {
        match count {
            4.. => vld1q_f32(source),
            3 => vld1q_lane_f32::<2>(source.add(2), vcombine_f32(vld1_f32(source), vdup_n_f32(0.0))),
            2 => vcombine_f32(vld1_f32(source), vdup_n_f32(0.0)),
            1 => vld1q_lane_f32::<0>(source, vdupq_n_f32(0.0)),
            0 => vdupq_n_f32(0.0),
        }
    };
    lanes.simd_into(simd)
}

impl Element for f32 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self
    }

    #[inline(always)]
    fn widen_lanes<S: Simd>(simd: S, values: [Self; LANES]) -> f32x8<S> {
        values.simd_into(simd)
    }

    #[inline(always)]
    fn widen_wide<S: Simd>(simd: S, values: [Self; 2 * LANES]) -> f32x16<S> {
        values.simd_into(simd)
    }
}

impl Element for bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn widen_lanes<S: Simd>(simd: S, values: [Self; LANES]) -> f32x8<S> {
        // SAFETY: `bf16` is a transparent `u16`.
        let bits = u16x8::simd_from(simd, unsafe { std::mem::transmute::<[Self; LANES], [u16; LANES]>(values) });
        let (low, high) = bits.widen();
        (low.combine(high) << 16).bitcast()
    }

    #[inline(always)]
    fn widen_wide<S: Simd>(simd: S, values: [Self; 2 * LANES]) -> f32x16<S> {
        #[cfg(target_arch = "x86_64")]
        if is_wide(simd) {
            // SAFETY: AVX-512 is present, and any bits are a vector.
            return unsafe {
                let bits = _mm512_cvtepu16_epi32(std::mem::transmute_copy(&values));
                _mm512_castsi512_ps(_mm512_slli_epi32::<16>(bits)).simd_into(simd)
            };
        }
        widen_halves(simd, values)
    }
}

impl Element for f16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self.to_f32_const()
    }

    #[inline(always)]
    fn widen_lanes<S: Simd>(simd: S, values: [Self; LANES]) -> f32x8<S> {
        // SAFETY: `f16` is a transparent `u16`.
        let bits = u16x8::simd_from(simd, unsafe { std::mem::transmute::<[Self; LANES], [u16; LANES]>(values) });
        #[cfg(target_arch = "x86_64")]
        if simd.level().as_avx2().is_some() {
            // SAFETY: the AVX2 level includes F16C.
            return unsafe { _mm256_cvtph_ps(bits.into()) }.simd_into(simd);
        }
        #[cfg(target_arch = "aarch64")]
        if simd.level().as_neon().is_some() {
            // SAFETY: NEON is present, and its conversions from halves need no extension.
            return unsafe {
                let halves = vreinterpretq_f16_u16(bits.into());
                let low = f32x4::simd_from(simd, vcvt_f32_f16(vget_low_f16(halves)));
                low.combine(f32x4::simd_from(simd, vcvt_high_f32_f16(halves)))
            };
        }
        let (low, high) = bits.widen();
        let bits = low.combine(high);
        // With its fields moved into place, a half is 2^112 too small: the difference between the exponent biases.
        let moved = (bits & 0x7fff) << 13;
        let finite = (moved.bitcast::<f32x8<S>>() * f32::from_bits((127 + 112) << 23)).bitcast();
        let magnitude = moved.simd_ge(0x7c00 << 13).select(moved | 0x7f80_0000, finite);
        (magnitude | ((bits & 0x8000) << 16)).bitcast()
    }

    #[inline(always)]
    fn widen_wide<S: Simd>(simd: S, values: [Self; 2 * LANES]) -> f32x16<S> {
        #[cfg(target_arch = "x86_64")]
        if is_wide(simd) {
            // SAFETY: AVX-512 is present, and any bits are a vector.
            return unsafe { _mm512_cvtph_ps(std::mem::transmute_copy(&values)) }.simd_into(simd);
        }
        widen_halves(simd, values)
    }
}

/// # Safety
/// `target` must be writable for [`LANES`] elements.
#[inline(always)]
pub unsafe fn store<S: Simd>(target: *mut f32, vector: f32x8<S>) {
    // SAFETY: the caller's promise.
    unsafe { target.cast::<[f32; LANES]>().write(vector.to_array()) }
}

/// Stores the first `count` lanes, at most [`LANES`].
///
/// # Safety
/// `target` must be writable for `count` elements.
#[inline(always)]
pub unsafe fn store_first<S: Simd>(target: *mut f32, vector: f32x8<S>, count: usize) {
    // SAFETY: both sides hold `count` elements.
    unsafe { copy_few(vector.to_array().as_ptr(), target, count) }
}

/// Copies at most [`LANES`] elements in two moves that may overlap, where a loop would become a call to `memcpy`.
#[inline(always)]
unsafe fn copy_few<T: Copy>(source: *const T, target: *mut T, count: usize) {
    #[inline(always)]
    unsafe fn copy_ends<T: Copy, const N: usize>(source: *const T, target: *mut T, count: usize) {
        // SAFETY: `count` is at least `N`, so both moves lie within the caller's elements.
        unsafe {
            let ends = [source.cast::<[T; N]>().read(), source.add(count - N).cast::<[T; N]>().read()];
            target.cast::<[T; N]>().write(ends[0]);
            target.add(count - N).cast::<[T; N]>().write(ends[1]);
        }
    }
    // SAFETY: the caller's two sides hold `count` elements.
    unsafe {
        match count {
            4.. => copy_ends::<T, 4>(source, target, count),
            2.. => copy_ends::<T, 2>(source, target, count),
            1 => target.write(source.read()),
            0 => {}
        }
    }
}

/// Hints that `address` will be read soon. It need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and has no effect that a program can observe.
    unsafe {
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// As [`prefetch`], once for each whole cache line in `byte_count`.
#[inline(always)]
pub fn prefetch_lines<T>(address: *const T, byte_count: usize) {
    for line in 0..byte_count / LINE_BYTES {
        prefetch(address.wrapping_byte_add(line * LINE_BYTES));
    }
}

/// A cursor that prefetches what a later kernel will read, at a pace set by the current one.
#[derive(Clone, Copy)]
pub struct Lookahead {
    pub address: *const u8,
    pub step: usize,
}

impl Lookahead {
    /// Stays on a valid address, since prefetching an unmapped one walks the page tables every time.
    pub fn idle() -> Self {
        Self { address: &0, step: 0 }
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        prefetch(self.address);
        self.address = self.address.wrapping_add(self.step);
    }
}

/// Returns `vector`, having made the compiler finish it before any later load. Left to itself, the compiler loads
/// early, and spills the sums of a kernel that needs every register.
#[inline(always)]
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), expect(unused_variables))]
pub fn settle<S: Simd>(simd: S, vector: f32x8<S>) -> f32x8<S> {
    #[cfg(target_arch = "x86_64")]
    if simd.level().as_avx2().is_some() {
        #[inline]
        #[target_feature(enable = "avx")]
        fn through_register(mut vector: __m256) -> __m256 {
            // SAFETY: there are no instructions.
            unsafe { std::arch::asm!("/* {} */", inout(ymm_reg) vector, options(nostack, preserves_flags)) };
            vector
        }
        // SAFETY: AVX2 is present.
        return unsafe { through_register(vector.into()) }.simd_into(simd);
    }
    #[cfg(target_arch = "aarch64")]
    if simd.level().as_neon().is_some() {
        let (low, high) = vector.split();
        let [mut low, mut high]: [float32x4_t; 2] = [low.into(), high.into()];
        // SAFETY: there are no instructions.
        unsafe {
            std::arch::asm!("/* {:v} {:v} */", inout(vreg) low, inout(vreg) high, options(nostack, preserves_flags));
        }
        return f32x4::simd_from(simd, low).combine(f32x4::simd_from(simd, high));
    }
    vector
}

#[cfg(test)]
mod tests {
    use fearless_simd::{Level, dispatch};

    use super::*;

    #[test]
    fn every_half_widens_exactly() {
        for level in [Level::baseline(), Level::new()] {
            for bits in 0..=u16::MAX {
                let (half, brain) = (f16::from_bits(bits), bf16::from_bits(bits));
                let widened = dispatch!(level, simd => {
                    [f16::widen_lanes(simd, [half; LANES])[5], bf16::widen_lanes(simd, [brain; LANES])[5]]
                });
                for (found, expected) in widened.into_iter().zip([half.to_f32(), brain.to_f32()]) {
                    assert!(found.to_bits() == expected.to_bits() || found.is_nan() && expected.is_nan(), "{bits:#x}");
                }
            }
        }
    }
}
