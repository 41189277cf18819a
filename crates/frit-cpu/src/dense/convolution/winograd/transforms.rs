//! The three transforms of Winograd's F(4, 3), which evaluate and interpolate at 0, ±[`NEAR`], ±[`FAR`] and infinity.
//!
//! Each is written for one axis, and applied down the columns and then along the rows.

use fearless_simd::f32x8;
use fearless_simd::prelude::*;

use super::{OUTPUTS, SIDE, TAPS};
use crate::dense::simd::{Element, store};

/// Points that are nearly reciprocal keep all the factors near 1. The usual 1 and 2 round several times worse.
const NEAR: f32 = 0.625;
const FAR: f32 = 1.5;

const NEAR_SQUARED: f32 = NEAR * NEAR;
const FAR_SQUARED: f32 = FAR * FAR;

/// A square of vectors in memory. The strides count floats.
#[derive(Clone, Copy)]
pub struct Square {
    pub data: *mut f32,
    pub row_stride: usize,
    pub column_stride: usize,
}

impl Square {
    #[inline(always)]
    fn at(self, row: usize, column: usize) -> *mut f32 {
        self.data.wrapping_add(row * self.row_stride + column * self.column_stride)
    }

    #[inline(always)]
    unsafe fn column<S: Simd>(self, simd: S, column: usize) -> [f32x8<S>; SIDE] {
        let mut vectors = [f32x8::splat(simd, 0.0); SIDE];
        for (row, vector) in vectors.iter_mut().enumerate() {
            // SAFETY: the caller's square is readable.
            *vector = unsafe { f32::load(simd, self.at(row, column)) };
        }
        vectors
    }
}

/// Transforms one filter's taps for one channel, rounding once.
pub fn filter(taps: [[f32; TAPS]; TAPS]) -> [[f32; SIDE]; SIDE] {
    fn along([first, second, third]: [f64; TAPS]) -> [f64; SIDE] {
        let (near, far) = (f64::from(NEAR), f64::from(FAR));
        let at = |point: f64, other: f64| {
            (first + point * (second + point * third)) * (0.5 / (point * point * (point * point - other * other)))
        };
        [first * (near * far).powi(-2), at(near, far), at(-near, far), at(far, near), at(-far, near), third]
    }
    let columns: [_; TAPS] = std::array::from_fn(|column| along(taps.map(|row| row[column].into())));
    std::array::from_fn(|row| along(columns.map(|column| column[row])).map(|value| value as f32))
}

/// Transforms the pixels under a tile, with a channel in each lane.
///
/// # Safety
/// Both squares must be valid for [`SIDE`] vectors each way.
#[inline(always)]
pub unsafe fn input<S: Simd>(simd: S, pixels: Square, target: Square) {
    #[inline(always)]
    fn along<S: Simd>([a, b, c, d, e, f]: [f32x8<S>; SIDE]) -> [f32x8<S>; SIDE] {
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
    let mut columns = [[f32x8::splat(simd, 0.0); SIDE]; SIDE];
    // SAFETY: the caller's promise.
    unsafe {
        for (column, vectors) in columns.iter_mut().enumerate() {
            *vectors = along(pixels.column(simd, column));
        }
        for row in 0..SIDE {
            for (column, &vector) in along(across(&columns, row)).iter().enumerate() {
                store(target.at(row, column), vector);
            }
        }
    }
}

/// Turns the sums of a tile into its pixels, with a filter in each lane.
///
/// # Safety
/// `sums` must be valid for [`SIDE`] vectors each way, and `pixels` for [`OUTPUTS`].
#[inline(always)]
pub unsafe fn output<S: Simd>(simd: S, sums: Square, pixels: Square) {
    #[inline(always)]
    fn along<S: Simd>([a, b, c, d, e, f]: [f32x8<S>; SIDE]) -> [f32x8<S>; OUTPUTS] {
        let (near_even, near_odd, far_even, far_odd) = (b + c, b - c, d + e, d - e);
        [
            a + near_even + far_even,
            near_odd.mul_add(NEAR, far_odd * FAR),
            near_even.mul_add(NEAR_SQUARED, far_even * FAR_SQUARED),
            near_odd.mul_add(NEAR * NEAR_SQUARED, far_odd.mul_add(FAR * FAR_SQUARED, f)),
        ]
    }
    let mut columns = [[f32x8::splat(simd, 0.0); OUTPUTS]; SIDE];
    // SAFETY: the caller's promise.
    unsafe {
        for (column, vectors) in columns.iter_mut().enumerate() {
            *vectors = along(sums.column(simd, column));
        }
        for row in 0..OUTPUTS {
            for (column, &vector) in along(across(&columns, row)).iter().enumerate() {
                store(pixels.at(row, column), vector);
            }
        }
    }
}

#[inline(always)]
fn across<T: Copy, const ROWS: usize>([a, b, c, d, e, f]: &[[T; ROWS]; SIDE], row: usize) -> [T; SIDE] {
    [a[row], b[row], c[row], d[row], e[row], f[row]]
}
