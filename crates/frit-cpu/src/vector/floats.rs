//! Vectors of floats of either width, for kernels that use the widest that a register holds.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f32x16};

#[cfg(target_arch = "x86_64")]
use super::is_wide;
use super::{Element, LANES, settle, store, store_first};

/// As [`vectorized`](super::vectorized) after `wide`, with the type `$floats` standing for the [`Floats`] to use.
macro_rules! with_widest {
    ($simd:ident, $floats:ident => $body:expr) => {
        $crate::vector::vectorized!(wide $simd => if $crate::vector::is_wide($simd) {
            type $floats<S> = fearless_simd::f32x16<S>;
            $body
        } else {
            type $floats<S> = fearless_simd::f32x8<S>;
            $body
        })
    };
}
pub(crate) use with_widest;

/// Each method needs as many elements at its address as it moves. A `count` is at most the number of lanes.
pub trait Floats<S: Simd>: SimdFloat<S, Element = f32> {
    unsafe fn read<E: Element>(simd: S, source: *const E) -> Self;

    /// The other lanes are zeros.
    unsafe fn read_first<E: Element>(simd: S, source: *const E, count: usize) -> Self;

    unsafe fn write(self, target: *mut f32);

    unsafe fn write_first(self, target: *mut f32, count: usize);

    /// Adds together the lanes that are [`LANES`] apart.
    fn folded(self) -> f32x8<S>;

    /// As [`settle`], where registers are scarce.
    fn settled(self) -> Self;
}

impl<S: Simd> Floats<S> for f32x8<S> {
    #[inline(always)]
    unsafe fn read<E: Element>(simd: S, source: *const E) -> Self {
        // SAFETY: the caller's promise.
        unsafe { E::load(simd, source) }
    }

    #[inline(always)]
    unsafe fn read_first<E: Element>(simd: S, source: *const E, count: usize) -> Self {
        // SAFETY: the caller's promise.
        unsafe { if count == LANES { E::load(simd, source) } else { E::load_first(simd, source, count) } }
    }

    #[inline(always)]
    unsafe fn write(self, target: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { store(target, self) }
    }

    #[inline(always)]
    unsafe fn write_first(self, target: *mut f32, count: usize) {
        // SAFETY: the caller's promise.
        unsafe { if count == LANES { store(target, self) } else { store_first(target, self, count) } }
    }

    #[inline(always)]
    fn folded(self) -> Self {
        self
    }

    #[inline(always)]
    fn settled(self) -> Self {
        settle(self.simd, self)
    }
}

impl<S: Simd> Floats<S> for f32x16<S> {
    #[inline(always)]
    unsafe fn read<E: Element>(simd: S, source: *const E) -> Self {
        // SAFETY: the caller's promise.
        E::widen_wide(simd, unsafe { source.cast::<[E; 2 * LANES]>().read() })
    }

    #[inline(always)]
    unsafe fn read_first<E: Element>(simd: S, source: *const E, count: usize) -> Self {
        // SAFETY: the caller's promise, and a masked load touches only the first `count` lanes.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            if is_wide(simd) {
                if size_of::<E>() == size_of::<f32>() {
                    return _mm512_maskz_loadu_ps(first_lanes(count), source.cast()).simd_into(simd);
                }
                let halves = _mm256_maskz_loadu_epi16(first_lanes(count), source.cast());
                return Self::read(simd, (&raw const halves).cast::<E>());
            }
            if count == 2 * LANES {
                return Self::read(simd, source);
            }
            let high = E::load_first(simd, source.wrapping_add(LANES), count.saturating_sub(LANES));
            E::load_first(simd, source, count.min(LANES)).combine(high)
        }
    }

    #[inline(always)]
    unsafe fn write(self, target: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { target.cast::<[f32; 2 * LANES]>().write(self.into()) }
    }

    #[inline(always)]
    unsafe fn write_first(self, target: *mut f32, count: usize) {
        // SAFETY: the caller's promise, and a masked store touches only the first `count` lanes.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            if is_wide(self.simd) {
                return _mm512_mask_storeu_ps(target, first_lanes(count), std::mem::transmute_copy(&self));
            }
            if count == 2 * LANES {
                return self.write(target);
            }
            let (low, high) = self.split();
            store_first(target, low, count.min(LANES));
            store_first(target.wrapping_add(LANES), high, count.saturating_sub(LANES));
        }
    }

    #[inline(always)]
    fn folded(self) -> f32x8<S> {
        let (low, high) = self.split();
        low + high
    }

    #[inline(always)]
    fn settled(self) -> Self {
        self
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn first_lanes(count: usize) -> u16 {
    ((1u32 << count) - 1) as u16
}
