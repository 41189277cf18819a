//! The left side of a product, rounded to bytes.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, i32x8, u32x8};

use super::bytes;
use super::formats::{Format, GROUP, STEPS};
use super::tile::TILE_ROWS;
use crate::dense::matrix::{Matrix, Target};
use crate::dense::pack::as_rows;
use crate::scratch::Scratch;
use crate::vector::{Element, LANES, vectorized};

/// Neighbouring elements of a row, each of which is about `scale` times its code.
#[repr(C)]
pub struct Group {
    /// Four `i8`s in each.
    pub codes: [u32; STEPS],
    /// What the running sum of each run starts as, in order to cancel the excess of every code.
    pub starts: [u32; 2],
    pub scale: f32,
    /// The sum of the rounded elements, by which a minimum is multiplied.
    pub total: f32,
}

/// Rows of groups. Those of a tile's rows take turns, so that the microkernel finds them all from one address.
#[derive(Clone, Copy)]
pub struct Activations {
    data: *mut Group,
    /// In each row.
    groups: usize,
}

// SAFETY: `Activations` is only an address. Whoever uses it answers for the access.
unsafe impl Sync for Activations {}

impl Activations {
    pub fn row_bytes(depth: usize) -> usize {
        depth / GROUP * size_of::<Group>()
    }

    /// Uninitialised.
    pub fn new(rows: usize, depth: usize) -> (Scratch, Self) {
        let (scratch, [data]) =
            Scratch::new([rows.next_multiple_of(TILE_ROWS) * Self::row_bytes(depth) / size_of::<f32>()]);
        (scratch, Self { data: data.cast(), groups: depth / GROUP })
    }

    /// The part that starts at `row` and `group`. One that starts within a tile ends with it.
    #[inline(always)]
    pub fn at(self, row: usize, group: usize) -> Self {
        let offset = (row / TILE_ROWS * self.groups + group) * TILE_ROWS + row % TILE_ROWS;
        Self { data: self.data.wrapping_add(offset), ..self }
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
        let depth = self.groups * GROUP;
        let (_scratch, [data]) = Scratch::new([depth]);
        // SAFETY: the caller's promise, and the scratch has room for a row.
        vectorized!(wide simd => unsafe {
            assert!(bytes::may_be_multiplied(simd));
            for row in 0..rows {
                let source = as_rows(left.at(row, 0), 1, depth, Target { data, row_stride: depth }).data.cast::<f32>();
                for group in 0..self.groups {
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
    let starts = match F::RUNS {
        _ if bytes::excess::<S, F>(simd) == 0 => [0; 2],
        1 => [bytes::start::<S, F>(simd, a + b + c + d), 0],
        _ => [bytes::start::<S, F>(simd, a + b), bytes::start::<S, F>(simd, c + d)],
    };
    let total = if F::HAS_MINIMUM { (a + b + c + d).reduce_sum() as f32 * scale } else { 0.0 };
    Group { codes: codes.to_array(), starts, scale, total }
}
