//! Runs of 4-byte elements that lie a few apart, as in a pooling window or an image's channels.
//!
//! AVX-512 moves several at a time, since its masked loads and stores leave the elements between alone.

use super::Axis;

/// With a longer stride, a vector holds too few elements to beat moving them one by one.
const LONGEST_STRIDE: isize = 4;

/// In shorter runs likewise.
const SHORTEST_RUN: usize = 4;

pub fn suits(inner: Axis) -> bool {
    crate::Isa::in_use() == crate::Isa::Avx512
        && inner.source.min(inner.target) >= 1
        && (2..=LONGEST_STRIDE).contains(&inner.source.max(inner.target))
        && inner.size >= SHORTEST_RUN
}

/// # Safety
/// The plane must be valid on both sides, which must not overlap, and [`suits`] must hold.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
pub unsafe fn copy([outer, inner]: [Axis; 2], source: *const f32, target: *mut f32) {
    use std::arch::x86_64::*;

    let [from, to] = [inner.source as usize, inner.target as usize];
    let step = 16 / from.max(to);
    let (whole, rest) = (inner.size / step, inner.size % step);
    let (mut lanes, mut masks) = ([0; 16], [[0; 2]; 2]);
    for element in 0..step {
        lanes[element * to] = (element * from) as i32;
        for [read, written] in &mut masks[..1 + usize::from(element < rest)] {
            (*read, *written) = (*read | 1 << (element * from), *written | 1 << (element * to));
        }
    }
    // SAFETY: the masks keep every access to the elements of a run.
    unsafe {
        let lanes = _mm512_loadu_epi32(lanes.as_ptr());
        for run in 0..outer.size {
            let (source, target) = outer.advance(source, target, run);
            for vector in 0..whole + usize::from(rest > 0) {
                let (source, target) = inner.advance(source, target, vector * step);
                let [read, written] = masks[usize::from(vector == whole)];
                _mm512_mask_storeu_ps(
                    target,
                    written,
                    _mm512_permutexvar_ps(lanes, _mm512_maskz_loadu_ps(read, source)),
                );
            }
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub unsafe fn copy(_: [Axis; 2], _: *const f32, _: *mut f32) {
    unreachable!("no run suits this processor")
}
