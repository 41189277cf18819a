//! The left side of a product, rounded to bytes.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, i32x8, u32x8};

use super::bytes;
use super::formats::{Format, GROUP, STEPS};
use crate::dense::matrix::{Matrix, Target};
use crate::dense::pack::as_rows;
use crate::dense::scratch::Scratch;
use crate::dense::simd::{Element, LANES, vectorized};

/// Neighbouring elements of a row, each of which is about `scale` times its code.
#[repr(C)]
pub struct Group {
    /// Four `i8`s in each.
    pub codes: [u32; STEPS],
    /// What the running sum of each run starts as, in order to take the format's centre from every weight.
    pub starts: [u32; 2],
    pub scale: f32,
    /// The sum of the rounded elements, by which a minimum is multiplied.
    pub total: f32,
}

/// Rows of groups, one after another.
#[derive(Clone, Copy)]
pub struct Activations {
    data: *mut Group,
    pub row_stride: usize,
}

// SAFETY: `Activations` is only an address. Whoever uses it answers for the access.
unsafe impl Sync for Activations {}

impl Activations {
    pub fn row_bytes(depth: usize) -> usize {
        depth / GROUP * size_of::<Group>()
    }

    /// Uninitialised.
    pub fn new(rows: usize, depth: usize) -> (Scratch, Self) {
        let (scratch, [data]) = Scratch::new([rows * Self::row_bytes(depth) / size_of::<f32>()]);
        (scratch, Self { data: data.cast(), row_stride: depth / GROUP })
    }

    /// The part that starts at `row` and `group`.
    #[inline(always)]
    pub fn at(self, row: usize, group: usize) -> Self {
        Self { data: self.data.wrapping_add(row * self.row_stride + group), ..self }
    }

    /// # Safety
    /// It must have been filled, and nothing may be writing it.
    #[inline(always)]
    pub unsafe fn first<'a>(self) -> &'a Group {
        // SAFETY: the caller's promise.
        unsafe { &*self.data }
    }

    /// Fills the first `rows` rows from those of `left`, for weights of the format `F`.
    ///
    /// # Safety
    /// Both sides must have that many, and [`bytes::are_multiplied_here`] must hold.
    pub unsafe fn fill<F: Format>(self, left: Matrix, rows: usize) {
        let depth = self.row_stride * GROUP;
        let (_scratch, [data]) = Scratch::new([depth]);
        // SAFETY: the caller's promise, and the scratch has room for a row.
        vectorized!(simd => unsafe {
            assert!(bytes::may_be_multiplied(simd));
            for row in 0..rows {
                let source = as_rows(left.at(row, 0), 1, depth, Target { data, row_stride: depth }).data.cast::<f32>();
                for group in 0..self.row_stride {
                    self.at(row, group).data.write(round::<_, F>(simd, source.add(group * GROUP)));
                }
            }
        })
    }
}

/// A group with an infinity or a NaN gets that as its scale, so every sum that it joins is NaN.
#[inline(always)]
unsafe fn round<S: Simd, F: Format>(simd: S, source: *const f32) -> Group {
    let (mut values, mut greatest) = ([f32x8::splat(simd, 0.0); GROUP / LANES], u32x8::splat(simd, 0));
    for (index, vector) in values.iter_mut().enumerate() {
        // SAFETY: the caller's group has these elements.
        *vector = unsafe { f32::load(simd, source.add(index * LANES)) };
        // As integers, NaN is the greatest.
        greatest = greatest.max(vector.abs().bitcast::<u32x8<S>>());
    }
    let greatest = f32::from_bits(greatest.reduce_max());
    let (scale, inverse) = (greatest * (1.0 / 127.0), 127.0 / greatest.max(128.0 / f32::MAX));
    let mut integers = [i32x8::splat(simd, 0); GROUP / LANES];
    for (integers, values) in integers.iter_mut().zip(values) {
        *integers = i32x8::truncate_from((values * inverse).round_ties_even());
    }
    let [a, b, c, d] = integers;
    let codes: u32x8<S> = a.saturating_narrow(b).saturating_narrow(c.saturating_narrow(d)).bitcast();
    let starts = if F::CENTRE == 0 {
        [0; 2]
    } else {
        let centres = u32x8::splat(simd, u32::from_ne_bytes([F::CENTRE; 4]));
        // SAFETY: the caller's promise.
        bytes::cancelling(unsafe { bytes::add_products(u32x8::splat(simd, 0), centres, codes, false) }, F::RUNS)
    };
    let total = if F::HAS_MINIMUM { (a + b + c + d).reduce_sum() as f32 * scale } else { 0.0 };
    Group { codes: codes.to_array(), starts, scale, total }
}
