//! The register-blocked microkernel: rows of f32 by packed panels.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use super::matrix::{Matrix, Shape, Target, pieces};
use super::panels::{Ahead, PANEL, Panels, UNROLL};
use crate::vector::{Floats, is_wide, prefetch, vectorized};

/// The rows of a tile. With one panel its sums take 12 of the 16 registers of AVX2, or 20 of the 32 of NEON. There the
/// weights take 4 and each row's factor another, so a sixth row would spill.
pub const TILE_ROWS: usize = if cfg!(target_arch = "aarch64") { 5 } else { 6 };

/// The rows of a tile of AVX-512 that has only one panel. Two multipliers with a latency of four need as many sums.
const TALL_ROWS: usize = 8;

/// The columns that the tiles need at a time for their full speed. A row of a panel is a single register of AVX-512, so
/// there it takes two panels to keep the multipliers busy.
pub fn tile_columns() -> usize {
    vectorized!(wide simd => if is_wide(simd) { 2 * PANEL } else { PANEL })
}

/// What becomes of the values already in the output.
#[derive(Clone, Copy, PartialEq)]
pub enum Write {
    Replace,
    Add,
}

/// A product whose right operand is packed.
#[derive(Clone, Copy)]
pub struct Tiles {
    pub shape: Shape,
    /// Must be f32. Any strides will do, and it is fastest if one of them is 1.
    pub left: Matrix,
    pub panels: Panels,
    pub out: Target,
    pub write: Write,
}

impl Tiles {
    /// Computes the product, summing each element in order of depth wherever it falls in a tile.
    /// `ahead` advances once for every [`UNROLL`] steps through a panel by a strip of rows.
    ///
    /// # Safety
    /// All three matrices must be valid for the shape, and `out` must overlap neither operand.
    #[inline(never)]
    pub unsafe fn multiply(&self, ahead: &mut Ahead) {
        // With the columns a constant there is no loop over them, whose upkeep costs attention a tenth of its time.
        if self.shape.columns == PANEL {
            return vectorized!(wide simd => {
                let one_panel = Self { shape: Shape { columns: PANEL, ..self.shape }, ..*self };
                // SAFETY: the caller's promise.
                unsafe { one_panel.strips::<_, 1>(simd, ahead) }
            });
        }
        #[cfg(target_arch = "x86_64")]
        if let Some(simd) = crate::isa::avx512() {
            return simd.vectorize(
                #[inline(always)]
                // SAFETY: the caller's promise.
                || unsafe { self.strips::<_, 2>(simd, ahead) },
            );
        }
        // SAFETY: the caller's promise.
        vectorized!(simd => unsafe { self.strips::<_, 1>(simd, ahead) })
    }

    #[inline(always)]
    unsafe fn strips<S: Simd, const PANELS: usize>(&self, simd: S, ahead: &mut Ahead) {
        let most = if PANELS == 1 && is_wide(simd) { TALL_ROWS } else { TILE_ROWS };
        let mut row = 0;
        while row < self.shape.rows {
            // A tile of under four rows has too few sums to hide their latency, so the last two share their rows.
            let rows = match self.shape.rows - row {
                remaining if (most + 1..most + 4).contains(&remaining) => remaining.div_ceil(2),
                remaining => remaining.min(most),
            };
            // SAFETY: the strip has `rows` rows of the caller's.
            unsafe {
                match rows {
                    1 => self.strip::<S, 1, PANELS>(simd, row, ahead),
                    2 => self.strip::<S, 2, PANELS>(simd, row, ahead),
                    3 => self.strip::<S, 3, PANELS>(simd, row, ahead),
                    4 => self.strip::<S, 4, PANELS>(simd, row, ahead),
                    5 if TILE_ROWS > 5 => self.strip::<S, 5, PANELS>(simd, row, ahead),
                    7 if most == TALL_ROWS => self.strip::<S, 7, PANELS>(simd, row, ahead),
                    TALL_ROWS if most == TALL_ROWS => self.strip::<S, TALL_ROWS, PANELS>(simd, row, ahead),
                    _ => self.strip::<S, TILE_ROWS, PANELS>(simd, row, ahead),
                }
            }
            row += rows;
        }
    }

    /// One row of tiles.
    #[inline(always)]
    unsafe fn strip<S: Simd, const ROWS: usize, const PANELS: usize>(&self, simd: S, row: usize, ahead: &mut Ahead) {
        for (column, width) in pieces(self.shape.columns, PANELS * PANEL) {
            // SAFETY: the tile's last panel starts within the caller's columns.
            unsafe {
                if PANELS == 1 || width <= PANEL {
                    self.tile::<S, ROWS, 1>(simd, row, column, ahead);
                } else {
                    self.tile::<S, ROWS, PANELS>(simd, row, column, ahead);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn tile<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        row: usize,
        column: usize,
        ahead: &mut Ahead,
    ) {
        let (Shape { columns, depth, .. }, left, out) = (self.shape, self.left, self.out.at(row, column));
        let mut rows = [left.data.cast::<f32>(); ROWS];
        for (index, start) in rows.iter_mut().enumerate() {
            *start = start.wrapping_offset((row + index) as isize * left.row_stride);
            for panel in 1..=PANELS {
                prefetch(out.at(index, panel * PANEL - 1).data);
            }
        }
        let panels = self.panels.at(0, column);
        let mut sums = [[f32x16::splat(simd, 0.0); ROWS]; PANELS];
        let mut lookahead = *ahead;
        // SAFETY: every step is below `depth`, and each panel is written only as far as the output's last column.
        unsafe {
            // With either stride known to be 1, the addresses fit the registers.
            let turns = if left.column_stride == 1 || left.row_stride == 1 { depth / UNROLL } else { 0 };
            if left.column_stride == 1 {
                add_turns(simd, &mut sums, rows, 1, panels, turns, &mut lookahead);
            } else {
                let mut adjacent = [rows[0]; ROWS];
                for (index, start) in adjacent.iter_mut().enumerate() {
                    *start = start.wrapping_add(index);
                }
                add_turns(simd, &mut sums, adjacent, left.column_stride, panels, turns, &mut lookahead);
            }
            for step in turns * UNROLL..depth {
                add_step(simd, &mut sums, rows, step as isize * left.column_stride, panels.at(step, 0));
            }
            *ahead = lookahead;
            // A loop over the panels might be left rolled, which would keep the sums in memory throughout.
            if PANELS == 2 {
                write_panel(simd, sums[0], out, self.write);
            }
            let (last, skipped) = (sums[PANELS - 1], (PANELS - 1) * PANEL);
            match columns - column - skipped {
                PANEL.. => write_panel(simd, last, out.at(0, skipped), self.write),
                width => write_columns(simd, last, out.at(0, skipped), self.write, width),
            }
        }
    }
}

/// Adds the first `turns` times [`UNROLL`] steps, whose factors are `stride` apart in each of `rows`.
#[inline(always)]
unsafe fn add_turns<S: Simd, const ROWS: usize, const PANELS: usize>(
    simd: S,
    sums: &mut [[f32x16<S>; ROWS]; PANELS],
    rows: [*const f32; ROWS],
    stride: isize,
    panels: Panels,
    turns: usize,
    ahead: &mut Ahead,
) {
    for turn in 0..turns {
        for _ in 0..PANELS {
            ahead.advance();
        }
        for offset in 0..UNROLL {
            let step = turn * UNROLL + offset;
            // SAFETY: the caller's rows and panels have this many steps.
            unsafe { add_step(simd, sums, rows, step as isize * stride, panels.at(step, 0)) };
        }
    }
}

/// Adds the outer product of the factors at `offset` in `rows`, and the first row of each panel.
#[inline(always)]
unsafe fn add_step<S: Simd, const ROWS: usize, const PANELS: usize>(
    simd: S,
    sums: &mut [[f32x16<S>; ROWS]; PANELS],
    rows: [*const f32; ROWS],
    offset: isize,
    panels: Panels,
) {
    for (panel, sums) in sums.iter_mut().enumerate() {
        // SAFETY: the caller's factors and panels are readable.
        unsafe {
            let weights = f32x16::simd_from(simd, *panels.at(0, panel * PANEL).data.cast::<[f32; PANEL]>());
            for row in 0..ROWS {
                sums[row] = f32x16::splat(simd, *rows[row].offset(offset)).mul_add(weights, sums[row]);
            }
        }
    }
}

#[inline(always)]
unsafe fn write_panel<S: Simd, const ROWS: usize>(simd: S, sums: [f32x16<S>; ROWS], out: Target, write: Write) {
    for (row, &sum) in sums.iter().enumerate() {
        let target = out.at(row, 0).data.cast::<[f32; PANEL]>();
        // SAFETY: the caller's output has a whole panel's columns.
        unsafe { target.write(if write == Write::Add { sum + f32x16::simd_from(simd, *target) } else { sum }.into()) };
    }
}

/// Writes only the first `width` columns of a panel's sums.
#[inline(always)]
unsafe fn write_columns<S: Simd, const ROWS: usize>(
    simd: S,
    sums: [f32x16<S>; ROWS],
    out: Target,
    write: Write,
    width: usize,
) {
    for (row, &sum) in sums.iter().enumerate() {
        let target = out.at(row, 0).data;
        // SAFETY: the caller's output has `width` columns.
        unsafe {
            let sum = if write == Write::Add { sum + f32x16::read_first(simd, target, width) } else { sum };
            sum.write_first(target, width);
        }
    }
}

#[cfg(test)]
mod tests {
    use fearless_simd::{Level, dispatch};

    use super::*;

    /// Runs the tile shape of AVX-512 on whatever processor is at hand.
    #[test]
    fn tiles_of_two_panels_agree_with_tiles_of_one() {
        let mut values: Vec<_> = (0..1000).map(|index| (index * 37 % 19 - 9) as f32).collect();
        let (depth, data) = (9, values.as_mut_ptr());
        for (rows, columns) in (1..14).flat_map(|rows| (1..66).map(move |columns| (rows, columns))) {
            let (shape, left) = (Shape { rows, columns, depth }, Target { data, row_stride: depth }.as_matrix());
            let (mut narrow, mut wide) = (vec![1.0; rows * columns + PANEL], vec![1.0; rows * columns + PANEL]);
            let tiles = |out: &mut [f32]| {
                let out = Target { data: out.as_mut_ptr(), row_stride: columns };
                Tiles { shape, left, panels: Panels::dense(data, depth), out, write: Write::Add }
            };
            // SAFETY: `values` is longer than either operand, and the outputs have room for the shape.
            unsafe {
                tiles(&mut narrow).multiply(&mut Ahead::idle());
                dispatch!(Level::baseline(), simd => tiles(&mut wide).strips::<_, 2>(simd, &mut Ahead::idle()));
            }
            assert_eq!(narrow, wide, "{shape:?}");
        }
    }
}
