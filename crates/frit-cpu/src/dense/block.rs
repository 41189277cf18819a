//! One task of a matrix product: a rectangle of the output, computed in pieces that suit the caches.

use super::matrix::{Matrix, Shape, Target, even_step, pieces};
use super::pack::{as_rows, has_f32_rows, pack, pack_panels};
use super::panels::{Ahead, PANEL, Panels};
use super::stream;
use super::tile::{TILE_ROWS, Tiles, Write, tile_columns};
use crate::scratch::{LINE, Scratch, spread};

/// The floats of `right` that are packed at a time: about 256 KB, half of a small L2.
const PACKED: usize = 64 * 1024;

/// The most depth in a packed block, which leaves at least five panels to share each row of `left`.
const PACKED_DEPTH: usize = 768;

/// The same when `left` must be copied for each block, which wider blocks do less often.
const COPIED_DEPTH: usize = 256;

/// The most panels in a packed block. With more, a strip of the output would leave L2 before its epilogue.
const MOST_PANELS: usize = 32;

/// The rows multiplied between calls to the epilogue: whole tiles, and whole cache lines of a transposed `left`.
const STRIP_ROWS: usize = 8 * TILE_ROWS;

/// The fewest columns that the epilogue gets at a time, if the task has that many.
const EPILOGUE_COLUMNS: usize = 64;

/// Up to this many rows stay close enough at hand to be read again for every two panels.
const OVERLAP_ROWS: usize = 512;

/// Below this depth, two panels are too little work to pay for a call to the microkernel.
const OVERLAP_DEPTH: usize = 128;

/// The most depth in a streamed dot product, which bounds the copy of the few rows and the length of each sum.
const STREAMED_DEPTH: usize = 4096;

/// The outputs streamed between calls to the epilogue: 16 KB, half of L1.
const STREAMED_OUTPUTS: usize = 4096;

/// The most terms that [`Block::multiply_packed`] sums before it adds them to the output.
pub fn most_depth(left: Matrix) -> usize {
    if has_f32_rows(left) { PACKED_DEPTH } else { COPIED_DEPTH }
}

fn depth_step(left: Matrix, depth: usize) -> usize {
    even_step(depth, depth.div_ceil(most_depth(left)), 1)
}

/// A rectangle of one batch's output. Its methods need all three matrices to be valid for its shape.
pub struct Block<'a> {
    pub shape: Shape,
    pub left: Matrix,
    pub right: Matrix,
    /// `right` again, if it is packed already.
    pub packed: Option<Panels>,
    pub out: Target,
    /// Whether the product has more columns after these.
    pub is_followed: bool,
    /// Takes the corner and the size of a finished part.
    pub finished: &'a dyn Fn([usize; 2], [usize; 2]),
}

impl Block<'_> {
    /// Packs `right` a block at a time, and runs every row of `left` past each block.
    pub unsafe fn multiply_packed(&self) {
        let Shape { rows, columns, depth } = self.shape;
        let in_place = has_f32_rows(self.left);
        let depth_step = depth_step(self.left, depth);
        // With few rows to share them, weights take as long to fetch as to use. Narrow blocks let the two overlap.
        let overlap = self.dense_columns(0).is_some() && in_place && rows <= OVERLAP_ROWS && depth >= OVERLAP_DEPTH;
        let narrow_panels = if self.packed.is_some() { tile_columns() / PANEL } else { 2 };
        let most_panels = if overlap { narrow_panels } else { (PACKED / PANEL / depth_step).min(MOST_PANELS) };
        let column_step = even_step(columns, columns.div_ceil(most_panels * PANEL), tile_columns());
        // A narrow strip is made taller, to give the epilogue enough elements at a time.
        let strip_rows = if overlap || columns < EPILOGUE_COLUMNS { 4 * STRIP_ROWS } else { STRIP_ROWS };
        let row_stride = spread(depth_step);
        let strip_length = if in_place { 0 } else { strip_rows * row_stride };
        let spare_length = if self.packed.is_some() { 0 } else { depth_step * column_step };
        let (_scratch, [spare, strip]) = Scratch::new([spare_length, strip_length]);

        let mut reported = 0;
        for (column, width) in pieces(columns, column_step) {
            let end = column + width;
            let report = end == columns || (end - reported).min(columns - end) >= EPILOGUE_COLUMNS;
            // Narrow blocks look past the end too, where the same thread's next task is likely to start.
            let next = self.dense_columns(end).filter(|_| end < columns || overlap && self.is_followed);
            let mut ahead = Ahead::new(next, width * depth, self.right.dtype, rows.div_ceil(TILE_ROWS));
            for (start, length) in pieces(depth, depth_step) {
                let write = if start == 0 { Write::Replace } else { Write::Add };
                let panels = self.packed.map(|packed| packed.at(start, column)).unwrap_or_else(|| {
                    // SAFETY: the piece is part of `right`, and `spare` has room for the largest.
                    unsafe { pack_panels(self.right.at(start, column), length, width, spare) };
                    Panels::dense(spare, length)
                });
                for (row, height) in pieces(rows, strip_rows) {
                    let shape = Shape { rows: height, columns: width, depth: length };
                    // SAFETY: the pieces are parts of `left` and `out`, and `strip` has room if it is needed.
                    unsafe {
                        let left =
                            as_rows(self.left.at(row, start), height, length, Target { data: strip, row_stride });
                        Tiles { shape, left, panels, out: self.out.at(row, column), write }.multiply(&mut ahead);
                    }
                    if report && start + length == depth {
                        (self.finished)([row, reported], [height, end - reported]);
                    }
                }
            }
            reported = if report { end } else { reported };
        }
    }

    /// Where `right` goes on from `column`, if its columns follow each other in memory as a linear layer's do.
    fn dense_columns(&self, column: usize) -> Option<*const u8> {
        let is_dense = self.right.row_stride == 1 && self.right.column_stride == self.shape.depth as isize;
        let packed = self.packed.map(|packed| packed.at(0, column).data.cast());
        packed.or(is_dense.then(|| self.right.at(0, column).data))
    }

    /// Runs `right` past the few rows of `left`.
    pub unsafe fn stream_right(&self) {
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
    pub unsafe fn stream_left(&self) {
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
    // Where the terms are summed in order, the same pieces as a packed product's give the same bits.
    let Shape { rows, columns, depth } = shape;
    let step = if weights.row_stride == 1 { STREAMED_DEPTH } else { depth_step(few, depth) };
    let row_stride = depth.min(step).next_multiple_of(LINE);
    let (_scratch, [copy, data]) = Scratch::new([rows * row_stride, rows * columns]);
    let later = Target { data, row_stride: columns };
    // SAFETY: the pieces are parts of the caller's matrices, and the scratch has room for the largest.
    unsafe {
        out.clear(rows, columns);
        for (start, depth) in pieces(depth, step) {
            let few = as_rows(few.at(0, start), rows, depth, Target { data: copy, row_stride });
            if start == 0 {
                stream::add_product(Shape { depth, ..shape }, few, weights, out);
                continue;
            }
            later.clear(rows, columns);
            stream::add_product(Shape { depth, ..shape }, few, weights.at(start, 0), later);
            (0..rows).for_each(|row| later.at(row, 0).add_row(columns, out.at(row, 0).data));
        }
    }
}
