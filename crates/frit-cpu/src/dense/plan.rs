//! How a matrix product is computed: by which kernel, and in which tasks.
//!
//! The method affects rounding, so it depends on shapes and strides alone. The division of the output does not, so it
//! is free to follow the number of threads.

use std::ops::Range;

use super::matrix::Matrix;
use super::pack::has_f32_rows;
use super::panels::PANEL;
use super::product::Product;
use super::tile::{TILE_ROWS, tile_columns};
use crate::pool::Pool;

/// The least [`cost`] worth a thread, about two microseconds. Handing a task over takes a fraction of one.
pub const TASK_COST: usize = 100_000;

/// The least [`cost`] of a task when threads get several. Every task starts with cold caches and prefetchers.
const LONG_TASK_COST: usize = 80 * TASK_COST;

/// Enough tasks for the others to make up for a thread that starts late or runs slowly.
pub const TASKS_PER_THREAD: usize = 4;

/// This many times as many end closer together, when one core is slower than another.
const FINER: usize = 3;

/// Up to this many rows or columns, streaming the other operand beats packing it.
pub const FEW: usize = 8;

/// The same for weights in long runs along the depth: packing must transpose them, and their dot products are cheap.
const FEW_FOR_DOTS: usize = 15;

/// Up to this depth, packing `right` costs no more than writing as many rows of the output.
const SHALLOW: usize = 32;

/// With this many rows in a task, packing `right` for each takes a few hundredths of the time.
const MANY_ROWS: usize = 256;

/// With this many columns in a task, cutting those costs nothing.
const MANY_COLUMNS: usize = 256;

#[derive(Clone, Copy)]
pub enum Method {
    Packed,
    FewRows,
    FewColumns,
}

impl Method {
    pub fn choose(&Product { rows, columns, depth, right, .. }: &Product) -> Self {
        let few_rows = if right.row_stride == 1 && depth >= 128 { FEW_FOR_DOTS } else { FEW };
        if depth == 0 || rows <= few_rows && rows <= columns {
            Self::FewRows
        } else if columns <= FEW {
            Self::FewColumns
        } else {
            Self::Packed
        }
    }

    /// Calls `multiply` with a batch, rows and columns for each rectangle of the output, on up to `threads` threads.
    pub fn share(
        self,
        pool: &Pool,
        threads: usize,
        product: &Product,
        multiply: impl Fn(usize, Range<usize>, Range<usize>) + Sync,
    ) {
        let [batches, rows, columns] = self.divide(product, threads);
        pool.run(batches.parts * rows.parts * columns.parts, &|task| {
            let (own_rows, own_columns) =
                (rows.range(task / columns.parts % rows.parts), columns.range(task % columns.parts));
            for batch in batches.range(task / (rows.parts * columns.parts)) {
                multiply(batch, own_rows.clone(), own_columns.clone());
            }
        });
    }

    /// How the batches, the rows and the columns are divided into tasks.
    fn divide(self, product: &Product, threads: usize) -> [Division; 3] {
        let &Product { batches, rows, columns, depth, left, right, .. } = product;
        // Equal tasks end together only if every thread gets the same number of them.
        let whole_rounds = |tasks: usize| if tasks > threads { tasks - tasks % threads } else { tasks.max(1) };
        let cost = if threads > 1 { cost(product) } else { 0 };
        let long_tasks = (cost / LONG_TASK_COST).min(threads * TASKS_PER_THREAD);
        let tasks = whole_rounds((cost / TASK_COST).min(threads).max(long_tasks));
        let (batch_division, tasks) = (Division::new(batches, 1, tasks), tasks.div_ceil(batches));

        // Unless weights are contiguous along the depth, a task reads a piece of each of their runs, and short pieces
        // waste bandwidth.
        let streamed = |weights: Matrix, length: usize| match weights.row_stride {
            1 => tasks,
            _ => whole_rounds(tasks.min(threads.max(length / 4096))),
        };
        let (row_parts, column_parts) = match self {
            Self::FewRows => (1, streamed(right, columns)),
            Self::FewColumns => (streamed(left.transposed(), rows), 1),
            // A shallow product is mostly writing, and threads that share rows would fight over a cache line in each.
            Self::Packed if depth <= SHALLOW && rows >= tasks * SHALLOW => (tasks, 1),
            // The kernels before and after divide rows too, so a thread's own stay in its cache.
            Self::Packed if rows >= MANY_ROWS * threads.div_ceil(batches) => {
                let wanted = threads.div_ceil(batches).max(tasks.div_ceil((columns / MANY_COLUMNS).max(1)));
                let row_parts = whole_rounds(wanted.min(tasks).min(rows / MANY_ROWS));
                (row_parts, tasks.div_ceil(row_parts).min(columns / (4 * PANEL)).max(1))
            }
            // Each cut of the rows packs `right` again. Each cut of the columns only reads `left` again, so those come
            // first, unless `left` needs copying or is much the larger.
            Self::Packed => {
                let narrowest = if has_f32_rows(left) && rows < 8 * columns { 2 * PANEL } else { 16 * PANEL };
                // A linear layer's tasks fetch one another's weights, so a large one loses nothing by finer ones.
                let is_fine = right.row_stride == 1 && long_tasks == threads * TASKS_PER_THREAD;
                let wanted = if is_fine { (FINER * tasks).min(columns / (4 * PANEL)).max(tasks) } else { tasks };
                let column_parts = whole_rounds(wanted.min(columns / narrowest));
                let row_parts = threads.div_ceil(column_parts * batches).max(whole_rounds(rows / 128));
                (row_parts.min(tasks.div_ceil(column_parts)), column_parts)
            }
        };
        // Narrow parts would lose more by being uneven than by ending in half a tile.
        let is_wide = matches!(self, Self::Packed) && columns >= column_parts * 4 * tile_columns();
        let grain = if is_wide { tile_columns() } else { PANEL };
        [batch_division, Division::new(rows, TILE_ROWS, row_parts), Division::new(columns, grain, column_parts)]
    }
}

/// The time that a product takes, in multiply-adds. Moving an element takes as long as about eight.
fn cost(&Product { rows, columns, depth, batches, .. }: &Product) -> usize {
    let (outputs, inputs) = (rows * columns, (rows + columns).saturating_mul(depth));
    let overhead = 4096;
    outputs.saturating_mul(depth + 8).saturating_add(inputs.saturating_mul(8) + overhead).saturating_mul(batches)
}

/// A length divided as evenly as whole grains allow, with the longer parts first.
#[derive(Clone, Copy)]
pub struct Division {
    length: usize,
    grain: usize,
    pub parts: usize,
}

impl Division {
    pub fn new(length: usize, grain: usize, parts: usize) -> Self {
        Self { length, grain, parts: parts.min(length.div_ceil(grain)) }
    }

    /// The start and the length of a part.
    pub fn part(self, index: usize) -> (usize, usize) {
        let grains = self.length.div_ceil(self.grain);
        let start = |index: usize| (index * (grains / self.parts) + index.min(grains % self.parts)) * self.grain;
        (start(index), start(index + 1).min(self.length) - start(index))
    }

    fn range(self, index: usize) -> Range<usize> {
        let (start, length) = self.part(index);
        start..start + length
    }
}
