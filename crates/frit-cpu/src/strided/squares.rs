//! Transposition of elements of 1, 2 and 8 bytes, a square at a time. Those of 4 have
//! [a kernel of their own](crate::vector::transpose).

use std::slice;

use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u16x8, u64x4};

use super::Axis;
use crate::scratch::LINE_BYTES;
use crate::vector::vectorized;

const BYTE_SIDE: usize = 16;
const HALF_SIDE: usize = 8;
const DOUBLE_SIDE: usize = 4;

pub fn suit<T>([outer, inner]: [Axis; 2]) -> bool {
    let side = match size_of::<T>() {
        1 => BYTE_SIDE,
        2 => HALF_SIDE,
        8 => DOUBLE_SIDE,
        _ => return false,
    };
    outer.source == 1 && inner.target == 1 && outer.size.min(inner.size) >= side
}

/// # Safety
/// The plane must be valid on both sides, which must not overlap, and [`suit`] must hold.
#[inline(never)]
pub unsafe fn copy<T>(plane: [Axis; 2], source: *const T, target: *mut T) {
    // SAFETY: the caller's promise, and each vector's elements are as wide as `T`.
    vectorized!(simd => unsafe {
        match size_of::<T>() {
            1 => cover::<_, u8x16<_>, BYTE_SIDE>(simd, plane, source.cast(), target.cast()),
            2 => cover::<_, u16x8<_>, HALF_SIDE>(simd, plane, source.cast(), target.cast()),
            _ => cover::<_, u64x4<_>, DOUBLE_SIDE>(simd, plane, source.cast(), target.cast()),
        }
    })
}

/// Goes by bands that fill a cache line of the target. Squares at the far edges step back to overlap their neighbours.
#[inline(always)]
unsafe fn cover<S: Simd, V: SimdBase<S>, const SIDE: usize>(
    simd: S,
    [outer, inner]: [Axis; 2],
    source: *const V::Element,
    target: *mut V::Element,
) {
    let width = LINE_BYTES / size_of::<V::Element>();
    for band in (0..inner.size).step_by(width) {
        for row in (0..outer.size).step_by(SIDE) {
            let (source, target) = outer.advance(source, target, row.min(outer.size - SIDE));
            for column in (band..inner.size.min(band + width)).step_by(SIDE) {
                let (source, target) = inner.advance(source, target, column.min(inner.size - SIDE));
                let mut vectors = [V::splat(simd, Default::default()); SIDE];
                for (at, vector) in (0..).zip(&mut vectors) {
                    // SAFETY: the square lies inside the plane.
                    *vector =
                        V::from_slice(simd, unsafe { slice::from_raw_parts(source.offset(at * inner.source), SIDE) });
                }
                // Each round moves one bit of an element's row into its column, and one of its column into its row.
                for _ in 0..SIDE.ilog2() {
                    let old = vectors;
                    for at in 0..SIDE / 2 {
                        (vectors[2 * at], vectors[2 * at + 1]) = old[at].interleave(old[at + SIDE / 2]);
                    }
                }
                for (at, vector) in (0..).zip(&vectors) {
                    // SAFETY: as above.
                    unsafe {
                        vector.as_slice().as_ptr().copy_to_nonoverlapping(target.offset(at * outer.target), SIDE)
                    };
                }
            }
        }
    }
}
