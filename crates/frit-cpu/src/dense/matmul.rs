//! Batched matrix products: which kernel, which blocks, and which thread.
//!
//! A task owns a rectangle of the output, and packs the columns of `right` that it needs. Tasks divide the columns
//! before the rows, so threads share that work without waiting for each other. `left` is read where it lies.

use std::ops::Range;

use super::matrix::{Matrix, Shape, Target, even_step, pieces};
use super::pack::{as_rows, has_f32_rows, pack, pack_panels};
use super::scratch::{LINE, Scratch};
use super::stream;
use super::tile::{self, PANEL, TILE_ROWS, Write};
use crate::pool::Pool;

/// The floats of `right` that are packed at a time: 256 KB, half of a small L2.
const PACKED: usize = 64 * 1024;

/// The most depth in a packed block, which leaves it 128 columns to share each row of `left`.
const PACKED_DEPTH: usize = 512;

/// The rows multiplied between calls to the epilogue: whole tiles, and whole cache lines of a transposed `left`.
const STRIP_ROWS: usize = 8 * TILE_ROWS;

/// The most depth streamed at a time, which bounds the copy of the few rows and the length of each sum.
const STREAMED_DEPTH: usize = 4096;

/// The outputs streamed between calls to the epilogue: 16 KB, half of L1.
const STREAMED_OUTPUTS: usize = 4096;

/// The least [`cost`] worth a task, about three microseconds. Handing one to another thread takes under one.
pub const TASK_COST: usize = 100_000;

/// Enough tasks for the others to make up for a thread that starts late or runs slowly.
const TASKS_PER_THREAD: usize = 4;

/// An output up to this size makes too few tasks, so its depth is divided instead.
const SMALL_OUTPUT: usize = 64 * 64;

/// The least depth in a part of a divided product.
const PART_DEPTH: usize = 2048;

/// The most parts in a divided product. Their outputs take at most 1 MB.
const MOST_PARTS: usize = 64;

/// A batch of products of a `[rows, depth]` matrix by a `[depth, columns]` one.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    /// The rows of `left` and of the output.
    pub rows: usize,
    /// The columns of `right` and of the output.
    pub columns: usize,
    /// The columns of `left` and the rows of `right`.
    pub depth: usize,
    /// The first operand.
    pub left: Matrix,
    /// The second operand.
    pub right: Matrix,
    /// Dense `[batches, rows, columns]`. It need not be initialised.
    pub out: *mut f32,
    /// The number of products.
    pub batches: usize,
    /// How many elements past `left.data` and `right.data` the operands of a batch start.
    pub batch_offsets: &'a (dyn Fn(usize) -> [isize; 2] + Sync),
}

// SAFETY: `out` is only an address, through which each task writes its own block.
unsafe impl Sync for Product<'_> {}

/// Takes the batch, rows and columns of a block of the output.
type Finished<'a> = &'a (dyn Fn(usize, Range<usize>, Range<usize>) + Sync);

/// Computes `product`, and calls `finished` with the batch, rows and columns of each block of the output as it
/// becomes final, on the thread that made it. The blocks cover the output once, and `finished` may overwrite its own.
///
/// # Safety
/// The operands must be readable for every batch. `out` must be writable, and overlap neither.
pub unsafe fn matmul(pool: &Pool, product: &Product, finished: Finished) {
    let &Product { rows, columns, depth, batches, .. } = product;
    let outputs = batches * rows * columns;
    if outputs == 0 {
        return;
    }
    if outputs <= SMALL_OUTPUT && depth >= 2 * PART_DEPTH && rows.max(columns) <= 256 {
        // SAFETY: the caller's promise.
        return unsafe { divide_depth(pool, product, finished) };
    }

    let method = Method::choose(product);
    let tasks = (cost(product) / TASK_COST).clamp(1, pool.threads() * TASKS_PER_THREAD);
    let tasks = if pool.threads() == 1 { 1 } else { tasks };
    let batch_step = even_step(batches, tasks, 1);
    let [row_step, column_step] = method.task_size(product, tasks.div_ceil(batches), pool.threads());
    let (row_tasks, column_tasks) = (rows.div_ceil(row_step), columns.div_ceil(column_step));

    pool.run(batches.div_ceil(batch_step) * row_tasks * column_tasks, &|task| {
        let first_batch = task / (row_tasks * column_tasks) * batch_step;
        let (row, column) = (task / column_tasks % row_tasks * row_step, task % column_tasks * column_step);
        let shape = Shape { rows: row_step.min(rows - row), columns: column_step.min(columns - column), depth };
        for batch in first_batch..batches.min(first_batch + batch_step) {
            let [left, right] = (product.batch_offsets)(batch);
            let block = Block {
                shape,
                left: product.left.offset(left).at(row, 0),
                right: product.right.offset(right).at(0, column),
                out: Target { data: product.out, row_stride: columns }.at(batch * rows + row, column),
                finished: &|[top, left], [height, width]| {
                    finished(batch, row + top..row + top + height, column + left..column + left + width);
                },
            };
            // SAFETY: the block is part of the caller's product, and no other task has any of its output.
            unsafe {
                match method {
                    Method::Packed => block.multiply_packed(),
                    Method::FewRows => block.stream_right(),
                    Method::FewColumns => block.stream_left(),
                }
            }
        }
    });
}

/// The time that a product takes, in multiply-adds. Fetching an element takes as long as about eight.
fn cost(&Product { rows, columns, depth, batches, .. }: &Product) -> usize {
    let (outputs, inputs) = (rows * columns, (rows + columns).saturating_mul(depth));
    let overhead = 4096;
    outputs.saturating_mul(depth + 8).saturating_add(inputs.saturating_mul(8) + overhead).saturating_mul(batches)
}

/// Multiplies slices of the depth side by side, and adds up the results in order.
unsafe fn divide_depth(pool: &Pool, product: &Product, finished: Finished) {
    let &Product { rows, columns, depth, batches, .. } = product;
    let outputs = batches * rows * columns;
    let step = even_step(depth, (depth / PART_DEPTH).min(MOST_PARTS), LINE);
    let parts = depth.div_ceil(step);
    let row_stride = outputs.next_multiple_of(LINE);
    let (_scratch, [data]) = Scratch::new([parts * row_stride]);
    let partial = &Target { data, row_stride };

    pool.run(parts, &|part| {
        let start = part * step;
        let (left, right, out) = (product.left.at(0, start), product.right.at(start, 0), partial.at(part, 0).data);
        let slice = Product { depth: step.min(depth - start), left, right, out, ..*product };
        // SAFETY: the slice is part of the caller's operands, and has its own row of `partial`.
        unsafe { matmul(pool, &slice, &|_, _, _| ()) };
    });
    // SAFETY: the caller's output and each row of `partial` hold `outputs` elements, and every task has ended.
    unsafe {
        product.out.copy_from_nonoverlapping(data, outputs);
        for part in 1..parts {
            (0..outputs).for_each(|index| *product.out.add(index) += *partial.at(part, index).data);
        }
    }
    (0..batches).for_each(|batch| finished(batch, 0..rows, 0..columns));
}

#[derive(Clone, Copy)]
enum Method {
    Packed,
    FewRows,
    FewColumns,
}

impl Method {
    fn choose(&Product { rows, columns, depth, left, right, .. }: &Product) -> Self {
        // Packing weights that are contiguous along the depth takes a transposition, and more rows to pay for it.
        let few = |weights: Matrix| if weights.row_stride == 1 && depth >= 128 { 16 } else { 6 };
        if depth == 0 || rows <= few(right) && rows <= columns {
            Self::FewRows
        } else if columns <= few(left.transposed()).min(PANEL / 2) {
            Self::FewColumns
        } else {
            Self::Packed
        }
    }

    /// The rows and columns of a task, for about `tasks` of them in each batch.
    fn task_size(self, &Product { rows, columns, right, .. }: &Product, tasks: usize, threads: usize) -> [usize; 2] {
        match self {
            Self::FewRows if right.row_stride == 1 => [rows, even_step(columns, tasks, LINE)],
            // Here a task reads a piece of every row of weights, and short pieces waste bandwidth.
            Self::FewRows => [rows, even_step(columns, tasks.min(threads.max(columns / 1024)), 2 * LINE)],
            Self::FewColumns => [even_step(rows, tasks, 2 * LINE), columns],
            Self::Packed => {
                // Each further cut of the rows packs `right` again, and each cut of the columns reads `left` again.
                let column_step = even_step(columns, tasks.min(columns / (4 * PANEL)), PANEL);
                let column_tasks = columns.div_ceil(column_step);
                let row_tasks = tasks.div_ceil(column_tasks).min(threads.div_ceil(column_tasks).max(rows / 96));
                [even_step(rows, row_tasks, TILE_ROWS), column_step]
            }
        }
    }
}

/// A rectangle of one batch's output. Its methods need all three matrices to be valid for its shape.
struct Block<'a> {
    shape: Shape,
    left: Matrix,
    right: Matrix,
    out: Target,
    /// Takes the corner and the size of a finished part.
    finished: &'a dyn Fn([usize; 2], [usize; 2]),
}

impl Block<'_> {
    unsafe fn multiply_packed(&self) {
        let Shape { rows, columns, depth } = self.shape;
        let depth_step = even_step(depth, depth.div_ceil(PACKED_DEPTH), 1);
        let most_columns = (PACKED / depth_step).min(32 * PANEL) / PANEL * PANEL;
        let column_step = even_step(columns, columns.div_ceil(most_columns), PANEL);
        // A narrow strip is made taller, to give the epilogue enough elements at a time.
        let row_step = STRIP_ROWS * (4 * PANEL / column_step).max(1);
        // An odd number of lines between rows spreads them over the sets of L1.
        let row_stride = (depth_step.div_ceil(LINE) | 1) * LINE;
        let strip_length = if has_f32_rows(self.left) { 0 } else { row_step * row_stride };
        let (_scratch, [panels, strip]) = Scratch::new([depth_step * column_step, strip_length]);

        for (column, columns) in pieces(columns, column_step) {
            for (start, depth) in pieces(depth, depth_step) {
                let write = if start == 0 { Write::Replace } else { Write::Add };
                // SAFETY: the piece is part of `right`, and `panels` has room for the largest.
                unsafe { pack_panels(self.right.at(start, column), depth, columns, panels) };
                for (row, rows) in pieces(rows, row_step) {
                    // SAFETY: the pieces are parts of `left` and `out`, and `strip` has room if it is needed.
                    unsafe {
                        let left = as_rows(self.left.at(row, start), rows, depth, Target { data: strip, row_stride });
                        tile::multiply(Shape { rows, columns, depth }, left, panels, self.out.at(row, column), write);
                    }
                    if start + depth == self.shape.depth {
                        (self.finished)([row, column], [rows, columns]);
                    }
                }
            }
        }
    }

    unsafe fn stream_right(&self) {
        let Shape { rows, columns, depth } = self.shape;
        let step = even_step(columns, (rows * columns).div_ceil(STREAMED_OUTPUTS), 2 * LINE);
        for (column, columns) in pieces(columns, step) {
            let (right, out) = (self.right.at(0, column), self.out.at(0, column));
            // SAFETY: the piece is part of this block.
            unsafe { multiply_streamed(Shape { rows, columns, depth }, self.left, right, out) };
            (self.finished)([0, column], [rows, columns]);
        }
    }

    /// Computes the transposed product, which has few rows, and turns it back.
    unsafe fn stream_left(&self) {
        let Shape { rows, columns, depth } = self.shape;
        let step = even_step(rows, (rows * columns).div_ceil(STREAMED_OUTPUTS), 2 * LINE);
        let (_scratch, [data]) = Scratch::new([columns * step]);
        let turned = Target { data, row_stride: step };
        for (row, rows) in pieces(rows, step) {
            let shape = Shape { rows: columns, columns: rows, depth };
            // SAFETY: the piece is part of this block, and `turned` has room for the largest.
            unsafe {
                multiply_streamed(shape, self.right.transposed(), self.left.at(row, 0).transposed(), turned);
                pack(turned.as_matrix().transposed(), rows, columns, self.out.at(row, 0));
            }
            (self.finished)([row, 0], [rows, columns]);
        }
    }
}

/// Sets `out` to the product of `few` and `weights`, all of which must be valid for `shape`.
unsafe fn multiply_streamed(shape: Shape, few: Matrix, weights: Matrix, out: Target) {
    let row_stride = shape.depth.min(STREAMED_DEPTH).next_multiple_of(LINE);
    let (_scratch, [data]) = Scratch::new([shape.rows * row_stride]);
    // SAFETY: the pieces are parts of the caller's matrices, and the scratch has room for the largest.
    unsafe {
        out.clear(shape.rows, shape.columns);
        for (start, depth) in pieces(shape.depth, STREAMED_DEPTH) {
            let few = as_rows(few.at(0, start), shape.rows, depth, Target { data, row_stride });
            stream::add_product(Shape { depth, ..shape }, few, weights.at(start, 0), out);
        }
    }
}
