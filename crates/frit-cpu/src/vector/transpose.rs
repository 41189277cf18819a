//! Transposition through registers.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f32x16};

use super::{Element, Floats, LANES, is_wide, store, vectorized};
use crate::scratch::LINE;

/// A shorter side leaves most lanes empty, and is better moved an element at a time.
pub const LEAST_SIDE: usize = 5;

/// Sets `target[row * target_stride + column]` to `source[column * source_stride + row]`, widened.
///
/// Elements that are f32 already keep their bits, so this moves any 4-byte type.
///
/// # Safety
/// Those elements must be valid, and the two sides must not overlap.
#[inline(never)]
pub unsafe fn transpose<E: Element>(
    [rows, columns]: [usize; 2],
    source: *const E,
    source_stride: isize,
    target: *mut f32,
    target_stride: isize,
) {
    let block = Block { source, source_stride, target, target_stride };
    // SAFETY: the caller's promise.
    vectorized!(wide simd => unsafe {
        // Half-empty vectors of AVX-512 are slower than overlapping ones of half the width.
        if rows.min(columns) < LANES || is_wide(simd) && rows.min(columns) >= LINE {
            block.transpose_in_parts(simd, rows, columns)
        } else {
            block.transpose(simd, rows, columns)
        }
    })
}

#[derive(Clone, Copy)]
struct Block<E> {
    source: *const E,
    source_stride: isize,
    target: *mut f32,
    target_stride: isize,
}

impl<E: Element> Block<E> {
    /// Covers the block with squares. Those at the far edges step back to overlap their neighbours.
    #[inline(always)]
    unsafe fn transpose<S: Simd>(self, simd: S, rows: usize, columns: usize) {
        // Just past one line, large squares would move nearly everything twice.
        let side = if rows.min(columns) == LINE || rows.min(columns) > LINE + LANES { LINE } else { LANES };
        let mut column = 0;
        while column < columns {
            let mut row = 0;
            while row < rows {
                let square = self.at(row.min(rows - side), column.min(columns - side));
                // SAFETY: the square lies inside the block.
                unsafe { if side == LINE { square.move_lines(simd) } else { square.move_vectors(simd) } }
                row += side;
            }
            column += side;
        }
    }

    /// The same where the edges are cut short instead.
    #[inline(always)]
    unsafe fn transpose_in_parts<S: Simd>(self, simd: S, rows: usize, columns: usize) {
        let side = if is_wide(simd) { LINE } else { LANES };
        for column in (0..columns).step_by(side) {
            for row in (0..rows).step_by(side) {
                let (part, height, width) = (self.at(row, column), side.min(rows - row), side.min(columns - column));
                // SAFETY: the part lies inside the block.
                unsafe {
                    if !is_wide(simd) {
                        part.write_part(transpose_square(simd, part.read_part(simd, height, width)), height, width);
                    } else if (height, width) == (LINE, LINE) {
                        part.write_part(transpose_wide(part.read_part(simd, LINE, LINE)), LINE, LINE);
                    } else {
                        part.write_part(transpose_wide(part.read_part(simd, height, width)), height, width);
                    }
                }
            }
        }
    }

    /// A vector for each column of the target. Past the last they are zeros.
    #[inline(always)]
    unsafe fn read_part<S: Simd, V: Floats<S>, const SIDE: usize>(
        self,
        simd: S,
        rows: usize,
        columns: usize,
    ) -> [V; SIDE] {
        let mut vectors = [V::splat(simd, 0.0); SIDE];
        for (column, vector) in vectors.iter_mut().enumerate() {
            if column < columns {
                // SAFETY: the caller's part is readable.
                *vector = unsafe { V::read_first(simd, self.at(0, column).source, rows) };
            }
        }
        vectors
    }

    #[inline(always)]
    unsafe fn write_part<S: Simd, V: Floats<S>, const SIDE: usize>(
        self,
        vectors: [V; SIDE],
        rows: usize,
        columns: usize,
    ) {
        for (row, vector) in vectors.iter().enumerate() {
            if row < rows {
                // SAFETY: the caller's part is writable.
                unsafe { vector.write_first(self.at(row, 0).target, columns) };
            }
        }
    }

    #[inline(always)]
    fn at(self, row: usize, column: usize) -> Self {
        let source = self.source.wrapping_offset(column as isize * self.source_stride + row as isize);
        let target = self.target.wrapping_offset(row as isize * self.target_stride + column as isize);
        Self { source, target, ..self }
    }

    /// Moves 8 by 8 elements.
    #[inline(always)]
    unsafe fn move_vectors<S: Simd>(self, simd: S) {
        // SAFETY: the caller's square is valid on both sides.
        unsafe {
            let vectors = self.load(simd);
            for (row, &vector) in vectors.iter().enumerate() {
                store(self.at(row, 0).target, vector);
            }
        }
    }

    /// Moves 16 by 16 elements, finishing each cache line at once on both sides. With a stride that is a power of two,
    /// all lines compete for one cache set, and would be gone before a second visit.
    #[inline(always)]
    unsafe fn move_lines<S: Simd>(self, simd: S) {
        // SAFETY: the caller's square is valid on both sides.
        unsafe {
            let left = [self.load(simd), self.at(LANES, 0).load(simd)];
            for (half, left) in left.iter().enumerate() {
                let right = self.at(half * LANES, LANES).load(simd);
                for row in 0..LANES {
                    let target = self.at(half * LANES + row, 0).target;
                    store(target, left[row]);
                    store(target.add(LANES), right[row]);
                }
            }
        }
    }

    /// The first 8 by 8 elements, as rows of the target.
    #[inline(always)]
    unsafe fn load<S: Simd>(self, simd: S) -> [f32x8<S>; LANES] {
        // SAFETY: the caller's square is readable.
        transpose_square(simd, unsafe { self.read_part(simd, LANES, LANES) })
    }
}

/// Exchanges the two off-diagonal quarters of 8 by 8 lanes, and then transposes all four quarters where they lie.
#[inline(always)]
fn transpose_square<S: Simd>(simd: S, vectors: [f32x8<S>; LANES]) -> [f32x8<S>; LANES] {
    let (mut top, mut bottom) = ([vectors[0]; 4], [vectors[0]; 4]);
    for index in 0..4 {
        let (near, far) = (vectors[index].split(), vectors[index + 4].split());
        (top[index], bottom[index]) = (near.0.combine(far.0), near.1.combine(far.1));
    }
    let ([a, b, c, d], [e, f, g, h]) = (transpose_quarters(simd, top), transpose_quarters(simd, bottom));
    [a, b, c, d, e, f, g, h]
}

/// Transposes 16 by 16 lanes: first each 4 by 4 block where it lies, and then the blocks.
///
/// # Safety
/// The vectors must be those of AVX-512.
#[inline(always)]
pub unsafe fn transpose_wide<S: Simd>(vectors: [f32x16<S>; LINE]) -> [f32x16<S>; LINE] {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: AVX-512 is present, and any bits are a vector.
    unsafe {
        let mut lines: [__m512; LINE] = std::mem::transmute_copy(&vectors);
        for four in lines.as_chunks_mut().0 {
            let [a, b, c, d] = *four;
            let (ac_low, ac_high) = (_mm512_unpacklo_ps(a, c), _mm512_unpackhi_ps(a, c));
            let (bd_low, bd_high) = (_mm512_unpacklo_ps(b, d), _mm512_unpackhi_ps(b, d));
            let (first, second) = (_mm512_unpacklo_ps(ac_low, bd_low), _mm512_unpackhi_ps(ac_low, bd_low));
            *four = [first, second, _mm512_unpacklo_ps(ac_high, bd_high), _mm512_unpackhi_ps(ac_high, bd_high)];
        }
        const EVEN: i32 = 0b10_00_10_00;
        const ODD: i32 = 0b11_01_11_01;
        for row in 0..4 {
            let [a, b, c, d] = [lines[row], lines[row + 4], lines[row + 8], lines[row + 12]];
            let (ab_even, ab_odd) = (_mm512_shuffle_f32x4::<EVEN>(a, b), _mm512_shuffle_f32x4::<ODD>(a, b));
            let (cd_even, cd_odd) = (_mm512_shuffle_f32x4::<EVEN>(c, d), _mm512_shuffle_f32x4::<ODD>(c, d));
            lines[row] = _mm512_shuffle_f32x4::<EVEN>(ab_even, cd_even);
            lines[row + 4] = _mm512_shuffle_f32x4::<EVEN>(ab_odd, cd_odd);
            lines[row + 8] = _mm512_shuffle_f32x4::<ODD>(ab_even, cd_even);
            lines[row + 12] = _mm512_shuffle_f32x4::<ODD>(ab_odd, cd_odd);
        }
        std::mem::transmute_copy(&lines)
    }
    #[cfg(not(target_arch = "x86_64"))]
    unreachable!("{vectors:?} are not of AVX-512")
}

/// Transposes the 4 by 4 block in the low halves of four vectors, and the one in their high halves.
#[inline(always)]
pub fn transpose_quarters<S: Simd>(simd: S, [a, b, c, d]: [f32x8<S>; 4]) -> [f32x8<S>; 4] {
    let ([ac_low, ac_high], [bd_low, bd_high]) = (zip_halves(simd, a, c), zip_halves(simd, b, d));
    let ([first, second], [third, fourth]) = (zip_halves(simd, ac_low, bd_low), zip_halves(simd, ac_high, bd_high));
    [first, second, third, fourth]
}

/// Interleaves the lanes of two vectors, separately in each half.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn zip_halves<S: Simd>(simd: S, a: f32x8<S>, b: f32x8<S>) -> [f32x8<S>; 2] {
    #[cfg(target_arch = "x86_64")]
    if simd.level().as_avx2().is_some() {
        let (a, b) = (a.into(), b.into());
        // SAFETY: AVX2 is present.
        return unsafe { [_mm256_unpacklo_ps(a, b).simd_into(simd), _mm256_unpackhi_ps(a, b).simd_into(simd)] };
    }
    let (a, b) = (a.split(), b.split());
    [a.0.zip_low(b.0).combine(a.1.zip_low(b.1)), a.0.zip_high(b.0).combine(a.1.zip_high(b.1))]
}
