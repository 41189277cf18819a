//! Products whose left side is rounded to bytes: how they are divided into tasks, and those into tiles.

use frit_ir::quantized::PANEL_ROWS;

use super::activations::Activations;
use super::formats::{Fields, Format, GROUP, SIDES, Unpacked, with_format};
use super::tile::{Tile, lines_in_group};
use super::{Product, bytes};
use crate::dense::matrix::{Shape, even_step, pieces};
use crate::dense::plan::{Division, TASKS_PER_THREAD};
use crate::dense::scratch::Scratch;
use crate::dense::simd::{Lookahead, vectorized};
use crate::dense::tile::Write;
use crate::pool::Pool;

/// With two vectors of sums each, these take half the registers of AVX2.
const TILE_ROWS: usize = 4;

/// The most rows that are rounded at a time, and the most bytes that they may take.
const MOST_ROWS: usize = 256;
const MOST_ROW_BYTES: usize = 4 << 20;

/// The weights of each row that are unpacked at a time: 20 KB for a panel, which stays in L1.
const UNPACKED_DEPTH: usize = 1024;

/// The columns between calls to the epilogue, for many rows and for few.
const STRIP: usize = 64;
const STREAMED_STRIP: usize = 1024;

/// The least work for a thread, and for a task when threads get several, in bytes of weights that each meet one row.
const TASK_BYTES: usize = 12 << 10;
const LONG_TASK_BYTES: usize = 1 << 20;

/// The elements that are worth a thread's rounding them.
const TASK_ELEMENTS: usize = 8 << 10;

/// How far ahead of a single row the weights are fetched.
const AHEAD_BYTES: usize = 2048;

/// # Safety
/// As for [`matmul`](super::matmul), and [`bytes::are_multiplied_here`] must hold.
pub unsafe fn matmul(pool: &Pool, product: &Product) {
    // SAFETY: the caller's promise.
    unsafe { with_format!(product.weights.format, multiply(pool, product)) }
}

unsafe fn multiply<F: Format>(pool: &Pool, product: &Product) {
    let Shape { rows, columns, depth } = product.shape;
    let divide = |rows: usize| {
        let work = (columns.div_ceil(PANEL_ROWS) * product.weights.panel_bytes(depth)).saturating_mul(rows);
        let rounds = (work / LONG_TASK_BYTES / pool.threads()).clamp(1, TASKS_PER_THREAD);
        let tasks = (work / TASK_BYTES).clamp(1, pool.threads() * rounds);
        let columns = Division::new(columns, PANEL_ROWS, tasks);
        [Division::new(rows, TILE_ROWS, (tasks / columns.parts).min(rows.div_ceil(8 * TILE_ROWS))), columns]
    };
    if rows < TILE_ROWS {
        let [_, column_cuts] = divide(rows);
        // Each task rounds the few rows for itself, which is quicker than waiting for another to.
        return pool.run(column_cuts.parts, &|task| {
            let (_scratch, left) = Activations::new(rows, depth);
            // SAFETY: the caller's promise, and each task has columns of its own.
            unsafe {
                left.fill::<F>(product.left, rows);
                Part { product, left, rows: (0, rows), columns: column_cuts.part(task) }.stream::<F>();
            }
        });
    }
    let most_rows = (MOST_ROW_BYTES / Activations::row_bytes(depth)).clamp(TILE_ROWS, MOST_ROWS);
    let step = even_step(rows, rows.div_ceil(most_rows), TILE_ROWS);
    let (_scratch, left) = Activations::new(step, depth);
    for (first, rows) in pieces(rows, step) {
        let cuts = Division::new(rows, 1, (rows * depth / TASK_ELEMENTS).clamp(1, pool.threads()));
        pool.run(cuts.parts, &|task| {
            let (row, height) = cuts.part(task);
            // SAFETY: the caller's promise, and each task has rows of its own.
            unsafe { left.at(row, 0).fill::<F>(product.left.at(first + row, 0), height) };
        });
        let [row_cuts, column_cuts] = divide(rows);
        pool.run(row_cuts.parts * column_cuts.parts, &|task| {
            let ((row, height), columns) =
                (row_cuts.part(task / column_cuts.parts), column_cuts.part(task % column_cuts.parts));
            // SAFETY: the caller's promise. The rows have been filled, and each task has a part of its own.
            unsafe { Part { product, left: left.at(row, 0), rows: (first + row, height), columns }.unpack::<F>() };
        });
    }
}

/// A rectangle of the output. Its rows and its columns are each a start and a length.
struct Part<'a> {
    product: &'a Product<'a>,
    /// From its first row on.
    left: Activations,
    rows: (usize, usize),
    columns: (usize, usize),
}

impl Part<'_> {
    /// For the whole depth of its first rows, and the panel that gives `width` columns from `column` on.
    fn tile<F: Format>(&self, column: usize, width: usize) -> Tile {
        let Product { shape, weights, out, .. } = *self.product;
        let (blocks, out) = (shape.depth / (F::GROUPS * GROUP), out.at(self.rows.0, column));
        Tile { left: self.left, panel: weights.at(column, 0), blocks, out, width, write: Write::Replace }
    }

    fn finish(&self, column: usize, width: usize) {
        (self.product.finished)(self.rows.0..self.rows.0 + self.rows.1, column..column + width);
    }

    /// Runs each row past each panel as it arrives from memory.
    #[inline(never)]
    unsafe fn stream<F: Format>(&self) {
        let step = (F::BLOCK_BYTES * PANEL_ROWS).div_ceil(F::GROUPS * lines_in_group::<F>() * self.rows.1);
        for (offset, columns) in pieces(self.columns.1, STREAMED_STRIP) {
            let first = self.columns.0 + offset;
            vectorized!(simd => {
                assert!(bytes::may_be_multiplied(simd));
                for (column, width) in pieces(columns, PANEL_ROWS) {
                    let tile = self.tile::<F>(first + column, width);
                    let mut ahead = Lookahead { address: tile.panel.wrapping_add(AHEAD_BYTES), step };
                    for row in 0..self.rows.1 {
                        let tile = Tile { left: tile.left.at(row, 0), out: tile.out.at(row, 0), ..tile };
                        // SAFETY: the tile is in this part.
                        unsafe { tile.multiply::<_, F, 1>(simd, Some(&mut ahead)) };
                    }
                }
            });
            self.finish(first, columns);
        }
    }

    /// Unpacks a piece of each panel once, and runs all the rows past it.
    #[inline(never)]
    unsafe fn unpack<F: Format>(&self) {
        let (depth, block_length) = (self.product.shape.depth, F::GROUPS * GROUP);
        let depth_step = even_step(depth, depth.div_ceil(UNPACKED_DEPTH), block_length);
        let group_bytes = Unpacked::<F>::BLOCK_BYTES * PANEL_ROWS;
        let (_scratch, [unpacked]) = Scratch::new([depth_step / GROUP * group_bytes / size_of::<f32>()]);
        for (offset, columns) in pieces(self.columns.1, STRIP) {
            let first = self.columns.0 + offset;
            for (start, length) in pieces(depth, depth_step) {
                for (column, width) in pieces(columns, PANEL_ROWS) {
                    let tile = Tile {
                        left: self.left.at(0, start / GROUP),
                        panel: unpacked.cast(),
                        blocks: length / GROUP,
                        write: if start == 0 { Write::Replace } else { Write::Add },
                        ..self.tile::<F>(first + column, width)
                    };
                    // SAFETY: the piece is the caller's, the scratch has room for it, and the tiles are in this part.
                    unsafe {
                        unpack_groups::<F>(
                            self.product.weights.at(first + column, start),
                            tile.blocks,
                            unpacked.cast(),
                        );
                        multiply_rows::<Unpacked<F>>(&tile, self.rows.1);
                    }
                }
            }
            self.finish(first, columns);
        }
    }
}

#[inline(never)]
unsafe fn unpack_groups<F: Format>(panel: *const u8, groups: usize, target: *mut u8) {
    vectorized!(simd => {
        assert!(bytes::may_be_multiplied(simd));
        for group in 0..groups {
            for side in 0..SIDES {
                // SAFETY: both sides have this many groups.
                unsafe {
                    let source = Fields::new(simd, panel.add(group / F::GROUPS * F::BLOCK_BYTES * PANEL_ROWS), side);
                    let target = target.add(group * Unpacked::<F>::BLOCK_BYTES * PANEL_ROWS);
                    Unpacked::<F>::write(source, group % F::GROUPS, target);
                }
            }
        }
    })
}

#[inline(never)]
unsafe fn multiply_rows<F: Format>(first: &Tile, rows: usize) {
    vectorized!(simd => {
        assert!(bytes::may_be_multiplied(simd));
        let mut row = 0;
        while row < rows {
            let tile = Tile { left: first.left.at(row, 0), out: first.out.at(row, 0), ..*first };
            let is_whole = rows - row >= TILE_ROWS;
            // SAFETY: the caller has these rows.
            unsafe { if is_whole { tile.multiply::<_, F, TILE_ROWS>(simd, None) } else { tile.multiply::<_, F, 1>(simd, None) } };
            row += if is_whole { TILE_ROWS } else { 1 };
        }
    })
}
