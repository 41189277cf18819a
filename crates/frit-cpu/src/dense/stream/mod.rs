//! Products of a few rows by weights that are read once, straight from where they lie.

mod dots;
mod lone;
mod multiples;

use fearless_simd::prelude::*;
use fearless_simd::{f32x4, f32x8};

use super::matrix::{Matrix, Shape, Target, pieces};
use super::pack::pack;
use crate::scratch::Scratch;
use crate::vector::transpose::transpose_quarters;
use crate::vector::{Element, Floats, with_element};

/// The most rows that meet a vector of weights at once. With [`WIDTH`], that is 12 sums, 3 factors and 1 vector of
/// weights: all 16 registers of AVX2.
pub const GROUP: usize = 3;

/// The vectors of weights in one step.
pub const WIDTH: usize = 4;

/// The side of the squares in which weights with no unit stride are gathered: 16 KB, half of L1.
const GATHERED: usize = 64;

/// Adds the product of `left`, which is f32 with contiguous rows, and `weights` to `out`.
///
/// Unless the weights are contiguous along the depth, the terms join `out` one by one, in the order of a register tile.
///
/// # Safety
/// All three must be valid for `shape`, and `out` must be initialised and overlap neither operand.
pub unsafe fn add_product(shape: Shape, left: Matrix, weights: Matrix, out: Target) {
    // SAFETY: the caller's promise. Each gathered square is part of `weights`, and fits its buffer.
    unsafe {
        if weights.row_stride == 1 {
            with_element!(weights.dtype, E => Operands::<E>::new(left, weights, out).add_dots(shape))
        } else if weights.column_stride == 1 {
            with_element!(weights.dtype, E => Operands::<E>::new(left, weights.transposed(), out).add_multiples(shape))
        } else {
            let (_scratch, [data]) = Scratch::new([GATHERED * GATHERED]);
            let square = Target { data, row_stride: GATHERED };
            for (column, columns) in pieces(shape.columns, GATHERED) {
                for (start, depth) in pieces(shape.depth, GATHERED) {
                    pack(weights.at(start, column), depth, columns, square);
                    let shape = Shape { columns, depth, ..shape };
                    add_product(shape, left.at(0, start), square.as_matrix(), out.at(0, column));
                }
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Operands<E> {
    left: *const f32,
    left_stride: isize,
    weights: *const E,
    /// From one contiguous run of weights to the next.
    run_stride: isize,
    out: Target,
}

impl<E: Element> Operands<E> {
    /// The columns of `runs` are contiguous.
    fn new(left: Matrix, runs: Matrix, out: Target) -> Self {
        let (left_stride, run_stride) = (left.row_stride, runs.column_stride);
        Self { left: left.data.cast(), left_stride, weights: runs.data.cast(), run_stride, out }
    }

    #[inline(always)]
    fn left_row(self, row: usize) -> *const f32 {
        self.left.wrapping_offset(row as isize * self.left_stride)
    }

    #[inline(always)]
    fn run(self, index: usize) -> *const E {
        self.weights.wrapping_offset(index as isize * self.run_stride)
    }
}

/// Adds each row's factor times `weights` to that row's sum in `column`.
#[inline(always)]
pub fn add_column<S: Simd, V: Floats<S>, const ROWS: usize, const COLUMNS: usize>(
    sums: &mut [[V; COLUMNS]; ROWS],
    column: usize,
    factors: &[V; ROWS],
    weights: V,
) {
    for row in 0..ROWS {
        sums[row][column] = factors[row].mul_add(weights, sums[row][column]);
    }
    if ROWS * COLUMNS == GROUP * WIDTH {
        for row in sums {
            row[column] = row[column].settled();
        }
    }
}

/// The sum of the lanes of each vector.
#[inline(always)]
fn sum_lanes<S: Simd>(simd: S, vectors: [f32x8<S>; WIDTH]) -> f32x4<S> {
    let [a, b, c, d] = transpose_quarters(simd, vectors);
    let (low, high) = ((a + b) + (c + d)).split();
    low + high
}
