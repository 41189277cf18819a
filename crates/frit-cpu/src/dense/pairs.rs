//! Products of `bf16` by `bf16`, where the processor multiplies a pair of those in each lane at the rate of one `f32`.
//!
//! Each term is exact and the sums are `f32`, as when the operands are widened. But subnormal numbers count as zero, so
//! this is a trade.

use std::arch::x86_64::*;
use std::mem::transmute;

use fearless_simd::f32x16;
use fearless_simd::prelude::*;
use fearless_simd::x86::Avx512;
use frit_ir::DType;

use super::block::Block;
use super::matrix::{Matrix, Shape, Target, even_step, pieces};
use super::panels::PANEL;
use super::product::Product;
use super::tile::Write;
use crate::isa::{self, avx512};
use crate::scratch::{LINE_BYTES, Scratch};
use crate::vector::Lookahead;
use crate::vector::transpose::transpose_wide;

/// The rows and the most panels of a tile. The instruction is slow to finish, and needs 24 sums for its full rate.
const ROWS: usize = 6;
const PANELS: usize = 4;

/// The most depth that is packed at a time: 256 KB.
const MOST_DEPTH: usize = 2048;

/// The rows multiplied between calls to the epilogue.
const STRIP_ROWS: usize = 16 * ROWS;

/// Steps in one turn of the inner loop.
const UNROLL: usize = 2;

pub fn suit(&Product { left, right, .. }: &Product) -> bool {
    [left.dtype, right.dtype] == [DType::BF16; 2]
        && left.column_stride == 1
        && (right.row_stride == 1 || right.column_stride == 1)
        && isa::multiplies_bf16()
}

/// # Safety
/// The block must be valid, and be part of a product that pairs [`suit`].
pub unsafe fn multiply(block: &Block) {
    let simd = avx512().expect("pairs suit only AVX-512");
    let Block { shape: Shape { rows, columns, depth }, left, right, out, finished, .. } = *block;
    let depth_step = even_step(depth, depth.div_ceil(MOST_DEPTH), 2 * PANEL);
    let (_scratch, [packed]) = Scratch::new([depth_step / 2 * PANELS * PANEL]);
    for (column, width) in pieces(columns, PANELS * PANEL) {
        // A linear layer's next weights follow these, and arrive while these are used.
        let mut ahead = Lookahead::idle();
        if right.column_stride == depth as isize && column + width < columns {
            let step = (2 * UNROLL * width * size_of::<u16>()).div_ceil(rows.div_ceil(ROWS)).min(LINE_BYTES);
            ahead = Lookahead { address: right.at(0, column + width).data, step };
        }
        for (start, length) in pieces(depth, depth_step) {
            let write = if start == 0 { Write::Replace } else { Write::Add };
            simd.vectorize(
                #[inline(always)]
                // SAFETY: the piece is part of `right`, and `packed` has room for the largest.
                || unsafe { pack(simd, right.at(start, column), length, width, packed.cast()) },
            );
            for (first, height) in pieces(rows, STRIP_ROWS) {
                for (offset, rows) in pieces(height, ROWS) {
                    let (row, shape) = (first + offset, Shape { rows, columns: width, depth: length });
                    let tile = Tile { shape, left: left.at(row, start), packed, out: out.at(row, column), write };
                    // SAFETY: the tile is part of the block, and its panels have just been packed.
                    unsafe {
                        match width.div_ceil(PANEL) {
                            1 => tile.multiply::<1>(&mut ahead),
                            2 => tile.multiply::<2>(&mut ahead),
                            3 => tile.multiply::<3>(&mut ahead),
                            _ => tile.multiply::<PANELS>(&mut ahead),
                        }
                    }
                }
                if start + length == depth {
                    finished([first, column], [height, width]);
                }
            }
        }
    }
}

/// The mask of the first `count` lanes, of at most 32.
#[inline(always)]
fn first_lanes(count: usize) -> u32 {
    ((1u64 << count.min(32)) - 1) as u32
}

/// Writes a vector for each two rows of `source` and each panel of its columns, with zeros past the last of either.
#[inline(always)]
unsafe fn pack(simd: Avx512, source: Matrix, depth: usize, columns: usize, packed: *mut __m512i) {
    let panels = columns.div_ceil(PANEL);
    for (column, width) in pieces(columns, PANEL) {
        let target = |row: usize| packed.wrapping_add(row / 2 * panels + column / PANEL);
        // SAFETY: the masks keep each load to the caller's elements, and `packed` has room for whole squares.
        unsafe {
            if source.row_stride == 1 {
                for (row, height) in pieces(depth, 2 * PANEL) {
                    let mut lines = [f32x16::splat(simd, 0.0); PANEL];
                    for (lane, line) in lines.iter_mut().enumerate() {
                        let mask = if lane < width { first_lanes(height) } else { 0 };
                        let run =
                            source.data.cast::<i16>().wrapping_offset((column + lane) as isize * source.column_stride);
                        *line =
                            _mm512_castsi512_ps(_mm512_maskz_loadu_epi16(mask, run.wrapping_add(row))).simd_into(simd);
                    }
                    for (pair, &line) in transpose_wide(lines).iter().enumerate() {
                        target(row + 2 * pair).write(_mm512_castps_si512(line.into()));
                    }
                }
                continue;
            }
            for (row, height) in pieces(depth, 2) {
                let mask = first_lanes(width) as u16;
                let even = _mm256_maskz_loadu_epi16(mask, source.at(row, column).data.cast());
                let odd = _mm256_maskz_loadu_epi16(
                    if height == 2 { mask } else { 0 },
                    source.at(row + 1, column).data.cast(),
                );
                let odd = _mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(odd));
                target(row).write(_mm512_or_si512(_mm512_cvtepu16_epi32(even), odd));
            }
        }
    }
}

/// At most [`ROWS`] rows by all that is packed.
struct Tile {
    shape: Shape,
    left: Matrix,
    packed: *const f32,
    out: Target,
    write: Write,
}

impl Tile {
    #[inline(never)]
    #[target_feature(enable = "avx512f,avx512bf16")]
    unsafe fn multiply<const PANELS: usize>(&self, ahead: &mut Lookahead) {
        let Shape { rows, columns, depth } = self.shape;
        // Past the last row that one repeats, and its sums are dropped.
        let starts: [*const u16; ROWS] = std::array::from_fn(|row| self.left.at(row.min(rows - 1), 0).data.cast());
        let (mut sums, mut lookahead) = ([[_mm512_setzero_ps(); PANELS]; ROWS], *ahead);
        // SAFETY: each step is within the depth, and the masks keep to the output's columns.
        unsafe {
            let mut add = |step: usize, pair: unsafe fn(*const u16) -> u32| {
                let weights = self.packed.cast::<[__m512bh; PANELS]>().add(step).read();
                for (sums, start) in sums.iter_mut().zip(starts) {
                    let factors = transmute::<__m512i, __m512bh>(_mm512_set1_epi32(pair(start.add(2 * step)) as i32));
                    for (sum, weights) in sums.iter_mut().zip(weights) {
                        *sum = _mm512_dpbf16_ps(*sum, factors, weights);
                    }
                }
            };
            let turns = depth / 2 / UNROLL;
            for turn in 0..turns {
                lookahead.advance();
                for offset in 0..UNROLL {
                    add(turn * UNROLL + offset, |both| both.cast::<u32>().read_unaligned());
                }
            }
            for step in turns * UNROLL..depth / 2 {
                add(step, |both| both.cast::<u32>().read_unaligned());
            }
            if depth % 2 == 1 {
                add(depth / 2, |last| last.read().into());
            }
            *ahead = lookahead;

            // Indexing the sums themselves at run time would keep them in memory throughout the inner loop.
            let copy = std::hint::black_box(sums);
            for (row, sums) in copy.iter().enumerate().take(rows) {
                for ((column, width), &sum) in pieces(columns, PANEL).zip(sums) {
                    let (target, mask) = (self.out.at(row, column).data, first_lanes(width) as u16);
                    let is_added = self.write == Write::Add;
                    let sum = if is_added { _mm512_add_ps(sum, _mm512_maskz_loadu_ps(mask, target)) } else { sum };
                    _mm512_mask_storeu_ps(target, mask, sum);
                }
            }
        }
    }
}
