//! The transforms of Winograd's F(4, 3), which evaluate and interpolate at 0, ±[`NEAR`], ±[`FAR`] and infinity.
//!
//! A weight gradient goes through the transposes of [`Output`] and [`Filter`].

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use super::{OUTPUTS, SIDE, TAPS};
use crate::scratch::LINE;

/// Points that are nearly reciprocal keep all the factors near 1. The usual 1 and 2 round several times worse.
const NEAR: f32 = 0.625;
const FAR: f32 = 1.5;

const NEAR_SQUARED: f32 = NEAR * NEAR;
const FAR_SQUARED: f32 = FAR * FAR;

/// What a filter's value at each point is multiplied by, so that the other transforms need not divide.
const AT_ZERO: f32 = 1.0 / (NEAR_SQUARED * FAR_SQUARED);
const AT_NEAR: f32 = 0.5 / (NEAR_SQUARED * (NEAR_SQUARED - FAR_SQUARED));
const AT_FAR: f32 = 0.5 / (FAR_SQUARED * (FAR_SQUARED - NEAR_SQUARED));

/// A square of cache lines in memory. The strides count floats.
#[derive(Clone, Copy)]
pub struct Square {
    pub data: *mut f32,
    pub row_stride: usize,
    pub column_stride: usize,
}

impl Square {
    /// One of `side` lines each way, which follow each other `stride` apart.
    #[inline(always)]
    pub fn regular(data: *mut f32, side: usize, stride: usize) -> Self {
        Self { data, row_stride: side * stride, column_stride: stride }
    }

    #[inline(always)]
    fn at(self, row: usize, column: usize) -> *mut [f32; LINE] {
        self.data.wrapping_add(row * self.row_stride + column * self.column_stride).cast()
    }
}

/// A linear map from one square to another, with a channel or a filter in each lane.
pub trait Transform<const FROM: usize, const TO: usize> {
    fn along_one_axis<S: Simd>(vectors: [f32x16<S>; FROM]) -> [f32x16<S>; TO];

    /// # Safety
    /// `source` must be valid for `FROM` lines each way, and `target` for `TO`.
    #[inline(always)]
    unsafe fn apply<S: Simd>(simd: S, source: Square, target: Square) {
        let zero = f32x16::splat(simd, 0.0);
        let (mut columns, mut vectors) = ([[zero; TO]; FROM], [zero; FROM]);
        for (column, transformed) in columns.iter_mut().enumerate() {
            for (row, vector) in vectors.iter_mut().enumerate() {
                // SAFETY: the caller's promise.
                *vector = unsafe { source.at(row, column).read() }.simd_into(simd);
            }
            *transformed = Self::along_one_axis(vectors);
        }
        for row in 0..TO {
            for (vector, column) in vectors.iter_mut().zip(&columns) {
                *vector = column[row];
            }
            for (column, &vector) in Self::along_one_axis(vectors).iter().enumerate() {
                // SAFETY: the caller's promise.
                unsafe { target.at(row, column).write(vector.into()) };
            }
        }
    }
}

/// From the pixels under a tile to its points.
pub struct Input;

impl Transform<SIDE, SIDE> for Input {
    #[inline(always)]
    fn along_one_axis<S: Simd>([a, b, c, d, e, f]: [f32x16<S>; SIDE]) -> [f32x16<S>; SIDE] {
        const PRODUCT: f32 = NEAR_SQUARED * FAR_SQUARED;
        const SUM: f32 = NEAR_SQUARED + FAR_SQUARED;
        let (near_even, near_odd) = (c.mul_add(-FAR_SQUARED, e), b.mul_add(-FAR_SQUARED, d));
        let (far_even, far_odd) = (c.mul_add(-NEAR_SQUARED, e), b.mul_add(-NEAR_SQUARED, d));
        [
            a.mul_add(PRODUCT, c.mul_add(-SUM, e)),
            near_odd.mul_add(NEAR, near_even),
            near_odd.mul_add(-NEAR, near_even),
            far_odd.mul_add(FAR, far_even),
            far_odd.mul_add(-FAR, far_even),
            b.mul_add(PRODUCT, d.mul_add(-SUM, f)),
        ]
    }
}

/// From a filter's taps to its points.
pub struct Filter;

impl Transform<TAPS, SIDE> for Filter {
    #[inline(always)]
    fn along_one_axis<S: Simd>([a, b, c]: [f32x16<S>; TAPS]) -> [f32x16<S>; SIDE] {
        let (near_even, far_even) = (c.mul_add(NEAR_SQUARED, a) * AT_NEAR, c.mul_add(FAR_SQUARED, a) * AT_FAR);
        [
            a * AT_ZERO,
            b.mul_add(NEAR * AT_NEAR, near_even),
            b.mul_add(-NEAR * AT_NEAR, near_even),
            b.mul_add(FAR * AT_FAR, far_even),
            b.mul_add(-FAR * AT_FAR, far_even),
            c,
        ]
    }
}

/// From the sums at a tile's points to its pixels.
pub struct Output;

impl Transform<SIDE, OUTPUTS> for Output {
    #[inline(always)]
    fn along_one_axis<S: Simd>([a, b, c, d, e, f]: [f32x16<S>; SIDE]) -> [f32x16<S>; OUTPUTS] {
        let (near_even, near_odd, far_even, far_odd) = (b + c, b - c, d + e, d - e);
        [
            a + near_even + far_even,
            near_odd.mul_add(NEAR, far_odd * FAR),
            near_even.mul_add(NEAR_SQUARED, far_even * FAR_SQUARED),
            near_odd.mul_add(NEAR * NEAR_SQUARED, far_odd.mul_add(FAR * FAR_SQUARED, f)),
        ]
    }
}

/// From the gradient of a tile's pixels to that of its points.
pub struct OutputGradient;

impl Transform<OUTPUTS, SIDE> for OutputGradient {
    #[inline(always)]
    fn along_one_axis<S: Simd>([a, b, c, d]: [f32x16<S>; OUTPUTS]) -> [f32x16<S>; SIDE] {
        let (near_even, near_odd) = (c.mul_add(NEAR_SQUARED, a), d.mul_add(NEAR_SQUARED, b));
        let (far_even, far_odd) = (c.mul_add(FAR_SQUARED, a), d.mul_add(FAR_SQUARED, b));
        [
            a,
            near_odd.mul_add(NEAR, near_even),
            near_odd.mul_add(-NEAR, near_even),
            far_odd.mul_add(FAR, far_even),
            far_odd.mul_add(-FAR, far_even),
            d,
        ]
    }
}

/// From the gradient of a filter's points to that of its taps.
pub struct FilterGradient;

impl Transform<SIDE, TAPS> for FilterGradient {
    #[inline(always)]
    fn along_one_axis<S: Simd>([a, b, c, d, e, f]: [f32x16<S>; SIDE]) -> [f32x16<S>; TAPS] {
        let (near_even, far_even) = ((b + c) * AT_NEAR, (d + e) * AT_FAR);
        [
            a.mul_add(AT_ZERO, near_even + far_even),
            (b - c).mul_add(NEAR * AT_NEAR, (d - e) * (FAR * AT_FAR)),
            near_even.mul_add(NEAR_SQUARED, far_even.mul_add(FAR_SQUARED, f)),
        ]
    }
}
