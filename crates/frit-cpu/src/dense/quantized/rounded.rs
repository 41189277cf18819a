//! Products whose left side is rounded to bytes: how they are divided into tasks, and those into tiles.

use fearless_simd::Simd;
use frit_ir::quantized::PANEL_ROWS;

use super::activations::Activations;
use super::formats::{Fields, Format, GROUP, Unpacked, with_format};
use super::tile::{TILE_ROWS, Tile, lines_in_group};
use super::{Product, bytes};
use crate::dense::matrix::{Shape, even_step, pieces};
use crate::dense::plan::{Division, TASKS_PER_THREAD};
use crate::dense::tile::{Write, tile_columns};
use crate::pool::Pool;
use crate::scratch::{LINE_BYTES, Scratch};
use crate::vector::{Lookahead, is_wide, vectorized};

/// The most rows that are rounded at a time, and the most bytes that they may take.
const MOST_ROWS: usize = 256;
const MOST_ROW_BYTES: usize = 4 << 20;

/// The weights that are unpacked at a time. They take 24 KB, and stay in L1.
const UNPACKED_WEIGHTS: usize = 20 << 10;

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
        let columns = Division::new(columns, if rows < TILE_ROWS { PANEL_ROWS } else { tile_columns() }, tasks);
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
        let cuts = Division::new(rows, TILE_ROWS, (rows * depth / TASK_ELEMENTS).clamp(1, pool.threads()));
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
    /// For the whole depth of its first rows, and the panels that give `width` columns from `column` on.
    fn tile<F: Format>(&self, column: usize, width: usize) -> Tile {
        let Product { shape, weights, out, .. } = *self.product;
        let (blocks, out) = (shape.depth / (F::GROUPS * GROUP), out.at(self.rows.0, column));
        Tile { left: self.left, panels: weights.at(column, 0), blocks, out, width, write: Write::Replace }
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
            vectorized!(wide simd => {
                assert!(bytes::may_be_multiplied(simd));
                for (column, width) in pieces(columns, PANEL_ROWS) {
                    let tile = self.tile::<F>(first + column, width);
                    let mut ahead = Lookahead { address: tile.panels.wrapping_add(AHEAD_BYTES), step };
                    for row in 0..self.rows.1 {
                        let tile = Tile { left: tile.left.at(row, 0), out: tile.out.at(row, 0), ..tile };
                        // SAFETY: the tile is in this part.
                        unsafe { tile.multiply::<_, F, 1, 1>(simd, Some(&mut ahead)) };
                    }
                }
            });
            self.finish(first, columns);
        }
    }

    /// Unpacks a piece of each panel once, and runs all the rows past it while the next panels are fetched.
    #[inline(never)]
    unsafe fn unpack<F: Format>(&self) {
        let (Product { shape: Shape { depth, .. }, weights, .. }, tile_width) = (*self.product, tile_columns());
        let depth_step = even_step(depth, (depth * tile_width).div_ceil(UNPACKED_WEIGHTS), F::GROUPS * GROUP);
        let group_bytes = Unpacked::<F>::BLOCK_BYTES * PANEL_ROWS;
        let (_scratch, [unpacked]) = Scratch::new([depth_step / GROUP * Unpacked::<F>::BLOCK_BYTES * tile_width / 4]);
        let lines = (weights.panel_bytes(depth) * tile_width / PANEL_ROWS).div_ceil(LINE_BYTES);
        let pace = lines.div_ceil(self.rows.1.div_ceil(TILE_ROWS) * depth.div_ceil(depth_step));
        for (offset, columns) in pieces(self.columns.1, STRIP) {
            let first = self.columns.0 + offset;
            for (column, width) in pieces(columns, tile_width) {
                let column = first + column;
                let mut ahead = Lookahead { address: weights.at(column + tile_width, 0), step: LINE_BYTES };
                for (start, length) in pieces(depth, depth_step) {
                    let tile = Tile {
                        left: self.left.at(0, start / GROUP),
                        panels: unpacked.cast(),
                        blocks: length / GROUP,
                        write: if start == 0 { Write::Replace } else { Write::Add },
                        ..self.tile::<F>(column, width)
                    };
                    // SAFETY: the piece is the caller's, the scratch has room for it, and the tiles are in this part.
                    unsafe {
                        for panel in 0..width.div_ceil(PANEL_ROWS) {
                            let target = unpacked.cast::<u8>().add(panel * tile.blocks * group_bytes);
                            unpack_groups::<F>(weights.at(column + panel * PANEL_ROWS, start), tile.blocks, target);
                        }
                        multiply_rows::<Unpacked<F>>(&tile, self.rows.1, &mut ahead, pace);
                    }
                }
            }
            self.finish(first, columns);
        }
    }
}

#[inline(never)]
unsafe fn unpack_groups<F: Format>(panel: *const u8, groups: usize, target: *mut u8) {
    vectorized!(wide simd => {
        assert!(bytes::may_be_multiplied(simd));
        for group in 0..groups {
            // SAFETY: both sides have this many groups.
            unsafe {
                let source = Fields::new(simd, panel.add(group / F::GROUPS * F::BLOCK_BYTES * PANEL_ROWS));
                let target = target.add(group * Unpacked::<F>::BLOCK_BYTES * PANEL_ROWS);
                Unpacked::<F>::write(source, group % F::GROUPS, target);
            }
        }
    })
}

/// `ahead` advances `pace` times for each tile.
#[inline(never)]
unsafe fn multiply_rows<F: Format>(first: &Tile, rows: usize, ahead: &mut Lookahead, pace: usize) {
    vectorized!(wide simd => {
        assert!(bytes::may_be_multiplied(simd));
        for (row, height) in pieces(rows, TILE_ROWS) {
            for _ in 0..pace {
                ahead.advance();
            }
            let tile = Tile { left: first.left.at(row, 0), out: first.out.at(row, 0), ..*first };
            // SAFETY: the caller has these rows.
            unsafe {
                if is_wide(simd) && tile.width > PANEL_ROWS {
                    multiply_tile::<_, F, 2>(simd, tile, height)
                } else {
                    multiply_tile::<_, F, 1>(simd, tile, height)
                }
            }
        }
    })
}

#[inline(always)]
unsafe fn multiply_tile<S: Simd, F: Format, const PANELS: usize>(simd: S, tile: Tile, rows: usize) {
    // SAFETY: the caller has these rows.
    unsafe {
        if rows == TILE_ROWS {
            return tile.multiply::<S, F, TILE_ROWS, PANELS>(simd, None);
        }
        for row in 0..rows {
            Tile { left: tile.left.at(row, 0), out: tile.out.at(row, 0), ..tile }
                .multiply::<S, F, 1, PANELS>(simd, None);
        }
    }
}
