//! Kernels that take the weights as `f32`, a piece of a panel at a time.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16};
use frit_ir::Result;
use frit_ir::quantized::PANEL_ROWS;

use super::formats::{Fields, Format, GROUP, STEPS, with_format};
use super::{Product, Weights};
use crate::dense::matrix::{Matrix, Shape, Target, even_step, pieces};
use crate::dense::pack::pack;
use crate::dense::panels::{Ahead, PANEL, Panels};
use crate::dense::plan::{Division, TASK_COST};
use crate::dense::tile::{TILE_ROWS, Tiles, Write};
use crate::pool::{Pool, share};
use crate::scratch::Scratch;
use crate::vector::vectorized;

// A widened panel is one that the register tile takes.
const _: () = assert!(PANEL == PANEL_ROWS);

/// The weights of each row that are widened at a time: whole blocks of any format, and 16 KB for a panel.
const PIECE: usize = 256;

/// The weights that are worth a task.
const TASK_WEIGHTS: usize = 64 << 10;

impl Weights {
    /// Writes `length` columns of the panel that holds `row`, from `column` on, as a `[length, PANEL]` matrix.
    unsafe fn widen(self, row: usize, column: usize, length: usize, target: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { with_format!(self.format, widen(self.at(row, column), length, target)) }
    }

    /// Hands `take` the `length` columns from `column` on, of the rest of the panel from `row` on, in pieces. It is also
    /// given how far into those each piece starts, and its length.
    unsafe fn visit(self, row: usize, column: usize, length: usize, mut take: impl FnMut(Matrix, usize, usize)) {
        let (_scratch, [data]) = Scratch::new([PIECE * PANEL]);
        for (start, length) in pieces(length, PIECE) {
            // SAFETY: the piece is the caller's, and the scratch has room for it.
            unsafe { self.widen(row, column + start, length, data) };
            take(Target { data, row_stride: PANEL }.as_matrix().transposed().at(row % PANEL, 0), start, length);
        }
    }

    /// Copies `count` whole rows of one panel.
    unsafe fn copy_rows(self, row: usize, count: usize, out: Target) {
        // SAFETY: the caller's promise.
        unsafe { self.visit(row, 0, self.length, |piece, start, length| pack(piece, count, length, out.at(0, start))) }
    }
}

#[inline(never)]
unsafe fn widen<F: Format>(panel: *const u8, length: usize, target: *mut f32) {
    vectorized!(wide simd => for number in 0..length / GROUP {
        let (block, group) = (number / F::GROUPS, number % F::GROUPS);
        // SAFETY: the caller's panel has this group.
        let fields = unsafe { Fields::new(simd, panel.add(block * F::BLOCK_BYTES * PANEL_ROWS)) };
        let scales = [F::scale(fields, group, 0), F::scale(fields, group, F::RUNS - 1)];
        let minimum = if F::HAS_MINIMUM { F::minimum(fields, group) } else { f32x16::splat(simd, 0.0) };
        for step in 0..STEPS {
            let codes: i32x16<_> = F::codes(fields, group, step).bitcast();
            for byte in 0..4 {
                let code = f32x16::float_from((codes << (24 - 8 * byte) >> 24) - i32::from(F::ZERO));
                let scaled = scales[2 * step / STEPS] * code;
                let column = number * GROUP + 4 * step + byte as usize;
                let weights = if F::HAS_MINIMUM { scaled + minimum } else { scaled };
                // SAFETY: the caller's target has this column.
                unsafe { target.cast::<[f32; PANEL]>().add(column).write(weights.into()) };
            }
        }
    })
}

/// Writes `matrices` matrices of `rows` rows each to `out`, row-major. Each matrix starts a new panel.
///
/// # Safety
/// Both sides must have that many.
pub unsafe fn dequantize(pool: &Pool, weights: Weights, [matrices, rows]: [usize; 2], out: *mut f32) -> Result<()> {
    let (panels, out) = (rows.div_ceil(PANEL), &Target { data: out, row_stride: weights.length });
    share(pool, matrices * panels, TASK_WEIGHTS.div_ceil(PANEL * weights.length), |numbers| {
        for number in numbers {
            let (matrix, row) = (number / panels, number % panels * PANEL);
            // SAFETY: the caller's promise, and each task has panels of its own.
            unsafe { weights.copy_rows(number * PANEL, PANEL.min(rows - row), out.at(matrix * rows + row, 0)) };
        }
        Ok(())
    })
}

/// Writes to each of the `count` rows of `out` the row that `choose` gives for it.
///
/// # Safety
/// Both sides must have those rows.
pub unsafe fn gather(
    pool: &Pool,
    weights: Weights,
    count: usize,
    choose: &(dyn Fn(usize) -> Result<usize> + Sync),
    out: *mut f32,
) -> Result<()> {
    let out = &Target { data: out, row_stride: weights.length };
    share(pool, count, TASK_WEIGHTS.div_ceil(PANEL * weights.length), |mut rows| {
        // SAFETY: the caller's promise, and each task has rows of its own.
        rows.try_for_each(|row| choose(row).map(|chosen| unsafe { weights.copy_rows(chosen, 1, out.at(row, 0)) }))
    })
}

/// # Safety
/// As for [`matmul`](super::matmul).
pub unsafe fn matmul(pool: &Pool, product: &Product) {
    let Product { shape: Shape { rows, columns, depth }, weights, is_transposed, .. } = *product;
    let threads = ((rows + 8).saturating_mul(columns * depth) / TASK_COST).clamp(1, pool.threads());
    let grain = if is_transposed { PANEL } else { weights.format.block_length() };
    let step = even_step(columns, columns.div_ceil(PIECE).next_multiple_of(threads), grain);
    let column_parts = columns.div_ceil(step);
    let row_cuts = Division::new(rows, TILE_ROWS, threads.div_ceil(column_parts));
    pool.run(row_cuts.parts * column_parts, &|task| {
        let ((row, height), column) = (row_cuts.part(task / column_parts), task % column_parts * step);
        let width = step.min(columns - column);
        // SAFETY: the caller's promise, and each task has a rectangle of its own.
        unsafe { multiply_block(product, [row, column], [height, width]) };
        (product.finished)(row..row + height, column..column + width);
    });
}

unsafe fn multiply_block(product: &Product, [row, column]: [usize; 2], [rows, columns]: [usize; 2]) {
    let Product { weights, left, out, .. } = *product;
    // A few rows meet each panel while it is in L1.
    let step = if product.is_transposed && rows <= TILE_ROWS { PANEL } else { columns.next_multiple_of(PANEL) };
    let (_scratch, [spare]) = Scratch::new([PIECE * step]);
    for (offset, columns) in pieces(columns, step) {
        let column = column + offset;
        for (start, depth) in pieces(product.shape.depth, PIECE) {
            let panel = |column: usize| Target { data: spare.wrapping_add(column * depth), row_stride: PANEL };
            // SAFETY: the piece is the caller's, and the scratch has room for it as panels.
            unsafe {
                if product.is_transposed {
                    pieces(columns, PANEL).for_each(|(at, _)| weights.widen(column + at, start, depth, panel(at).data));
                } else {
                    for (first, count) in pieces(depth, PANEL) {
                        weights.visit(start + first, column, columns, |piece, _, _| {
                            for (at, _) in pieces(columns, PANEL) {
                                pack(piece.at(0, at), count, PANEL, panel(at).at(first, 0));
                            }
                        });
                    }
                }
                let (shape, panels) = (Shape { rows, columns, depth }, Panels::dense(spare, depth));
                let write = if start == 0 { Write::Replace } else { Write::Add };
                Tiles { shape, left: left.at(row, start), panels, out: out.at(row, column), write }
                    .multiply(&mut Ahead::idle());
            }
        }
    }
}
