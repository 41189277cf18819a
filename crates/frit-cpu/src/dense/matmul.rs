//! Batched matrix products.
//!
//! A task owns a rectangle of the output, and packs the columns of `right` that it needs. Tasks divide the columns
//! before the rows, so threads share the packing without ever waiting for each other.

use std::sync::Arc;

use frit_ir::DType;

use super::block::{Block, most_depth};
use super::matrix::{Shape, Target, even_step};
use super::pack::pack_panels;
use super::panels::{PANEL, Panels};
use super::plan::Method;
use super::product::{Finished, Product};
use crate::memory::{Form, Format, HostMemory, Key};
use crate::pool::Pool;
use crate::scratch::{LINE, Scratch};

/// An output of up to this many elements, with no long side, makes too few tasks. Its depth is divided instead.
const SMALL_OUTPUT: usize = 64 * 64;
const LONG_SIDE: usize = 512;

/// The least depth in a part of a divided product, which makes adding up the parts cheap beside computing them.
const PART_DEPTH: usize = 512;

/// The most parts in a divided product. Their outputs take at most 1 MB.
const MOST_PARTS: usize = 64;

/// Beyond this many rows, packing takes too small a part of the time to be worth holding a weight twice.
const MOST_ROWS_FOR_KEEPING: usize = 1024;

/// With fewer rows, weights stream as fast from where they lie, if their own rows fill a page for each of two threads.
const LEAST_ROWS_FOR_KEEPING: usize = 3;
const LONG_ROW: usize = 2048;

/// The floats that fit L1, from where they stream quickly in any layout.
const CACHED_WEIGHTS: usize = 8 * 1024;

/// The columns that a task packs for keeping: a few cache lines of each row.
const KEPT_COLUMNS: usize = 8 * PANEL;

impl Product<'_> {
    fn is_deep(&self) -> bool {
        let &Self { rows, columns, depth, batches, .. } = self;
        batches * rows * columns <= SMALL_OUTPUT && rows.max(columns) < LONG_SIDE && depth >= 8 * PART_DEPTH
    }

    fn pays_to_keep_packed(&self) -> bool {
        let &Self { rows, columns, depth, right, .. } = self;
        match Method::choose(self) {
            Method::Packed => rows <= MOST_ROWS_FOR_KEEPING,
            // Dot products stream well, and sum in another order.
            Method::FewRows if right.row_stride == 1 => false,
            Method::FewRows => {
                let is_large = columns >= PANEL && columns.saturating_mul(depth) > CACHED_WEIGHTS;
                is_large && (rows >= LEAST_ROWS_FOR_KEEPING || columns < LONG_ROW)
            }
            Method::FewColumns => false,
        }
    }

    /// If each sum is taken in order, in even pieces that are added up in order: the most terms in a piece.
    pub(super) fn most_depth(&self) -> Option<usize> {
        (matches!(Method::choose(self), Method::Packed) && !self.is_deep()).then(|| most_depth(self.left))
    }
}

/// Computes `product`, and calls `finished` with the batch, rows and columns of each block of the output as it
/// becomes final, on the thread that made it. The blocks cover the output once, and `finished` may overwrite its own.
///
/// `constant` is the buffer of a `right` that is `f32`, the same in every batch, and likely to be used again.
///
/// # Safety
/// The operands must be readable for every batch. `out` must be writable, and overlap neither.
pub unsafe fn matmul(pool: &Pool, product: &Product, constant: Option<&HostMemory>, finished: Finished) {
    if product.batches * product.rows * product.columns == 0 {
        return;
    }
    // SAFETY: the caller's promise.
    unsafe {
        if product.left.dtype == DType::F64 {
            return super::double::matmul(pool, product, finished);
        }
        let form =
            constant.filter(|_| product.pays_to_keep_packed()).and_then(|constant| pack_right(pool, product, constant));
        let packed = form.as_ref().map(|form| Panels::dense(form.data(), product.depth));
        if product.is_deep() {
            divide_depth(pool, product, packed, finished)
        } else {
            divide_output(pool, pool.threads(), product, packed, finished)
        }
    }
}

/// All of `right` as panels.
unsafe fn pack_right(pool: &Pool, product: &Product, constant: &HostMemory) -> Option<Arc<Form>> {
    let &Product { columns, depth, right, .. } = product;
    let key = Key::new(Format::ColumnPanels, right.data, &[depth, columns], &[right.row_stride, right.column_stride]);
    constant.packed(key, depth.saturating_mul(columns.next_multiple_of(PANEL)), |data| {
        let target = &Target { data, row_stride: depth };
        pool.run(columns.div_ceil(KEPT_COLUMNS), &|task| {
            let (first, width) = (task * KEPT_COLUMNS, KEPT_COLUMNS.min(columns - task * KEPT_COLUMNS));
            // SAFETY: the columns are the caller's, and each task has its own panels of the form.
            unsafe { pack_panels(right.at(0, first), depth, width, target.at(first, 0).data) };
        });
    })
}

/// Multiplies rectangles of the output side by side, on up to `threads` threads.
unsafe fn divide_output(pool: &Pool, threads: usize, product: &Product, packed: Option<Panels>, finished: Finished) {
    let &Product { rows, columns, depth, .. } = product;
    let method = if packed.is_some() { Method::Packed } else { Method::choose(product) };
    method.share(pool, threads, product, |batch, own_rows, own_columns| {
        let (row, column) = (own_rows.start, own_columns.start);
        let shape = Shape { rows: own_rows.len(), columns: own_columns.len(), depth };
        let [left, right] = (product.batch_offsets)(batch);
        let block = Block {
            shape,
            left: product.left.offset(left).at(row, 0),
            right: product.right.offset(right).at(0, column),
            packed: packed.map(|packed| packed.at(0, column)),
            out: Target { data: product.out, row_stride: columns }.at(batch * rows + row, column),
            is_followed: own_columns.end < columns,
            finished: &|[top, left], [height, width]| {
                finished(batch, row + top..row + top + height, column + left..column + left + width);
            },
        };
        // SAFETY: the block is part of the caller's product, and no other task has any of its output.
        unsafe {
            match method {
                #[cfg(target_arch = "x86_64")]
                Method::Packed if super::pairs::suit(product) => super::pairs::multiply(&block),
                Method::Packed => block.multiply_packed(),
                Method::FewRows => block.stream_right(),
                Method::FewColumns => block.stream_left(),
            }
        }
    });
}

/// Multiplies slices of the depth side by side, and adds up the results in order.
unsafe fn divide_depth(pool: &Pool, product: &Product, packed: Option<Panels>, finished: Finished) {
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
        unsafe { divide_output(pool, 1, &slice, packed.map(|packed| packed.at(start, 0)), &|_, _, _| ()) };
    });
    // SAFETY: the caller's output and each row of `partial` hold `outputs` elements, and every task has ended.
    unsafe { partial.add_rows(parts, outputs, product.out) };
    (0..batches).for_each(|batch| finished(batch, 0..rows, 0..columns));
}
