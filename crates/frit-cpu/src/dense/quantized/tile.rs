//! The microkernel: a few rows of bytes by one panel or two.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, u32x16};
use frit_ir::quantized::PANEL_ROWS;

use super::activations::Activations;
use super::bytes;
use super::formats::{Fields, Format, STEPS};
use crate::dense::matrix::Target;
use crate::dense::tile::Write;
use crate::scratch::LINE_BYTES;
use crate::vector::{Floats, Lookahead};

/// The rows of a tile. Their sums take half the registers of AVX2 for one panel, and a quarter of AVX-512's for two.
pub const TILE_ROWS: usize = 4;

#[derive(Clone, Copy)]
pub struct Tile {
    pub left: Activations,
    /// One after another.
    pub panels: *const u8,
    /// Of each panel.
    pub blocks: usize,
    pub out: Target,
    /// How many of the panels' rows are columns of the output. Each panel has some.
    pub width: usize,
    pub write: Write,
}

impl Tile {
    /// Each element gains its groups' terms in order, so its bits do not depend on how a product is cut into tiles.
    /// `ahead` advances once for every cache line of a panel, or a little more often.
    ///
    /// # Safety
    /// The operands must be valid for `ROWS` rows, and [`bytes::are_multiplied_here`] must hold.
    #[inline(always)]
    pub unsafe fn multiply<S: Simd, F: Format, const ROWS: usize, const PANELS: usize>(
        self,
        simd: S,
        ahead: Option<&mut Lookahead>,
    ) {
        let mut totals = [[f32x16::splat(simd, 0.0); PANELS]; ROWS];
        let mut lookahead = ahead.as_deref().copied();
        let block_bytes = F::BLOCK_BYTES * PANEL_ROWS;
        // SAFETY: the caller's promise, and only the output's own columns are read and written.
        unsafe {
            if self.write == Write::Add {
                for (row, totals) in totals.iter_mut().enumerate() {
                    for (panel, total) in totals.iter_mut().enumerate() {
                        *total = Floats::read_first(simd, self.out.at(row, panel * PANEL_ROWS).data, self.lanes(panel));
                    }
                }
            }
            for block in 0..self.blocks {
                let mut fields = [Fields::new(simd, self.panels); PANELS];
                for (panel, fields) in fields.iter_mut().enumerate() {
                    *fields = Fields::new(simd, self.panels.add((panel * self.blocks + block) * block_bytes));
                }
                for number in 0..F::GROUPS {
                    if let Some(lookahead) = &mut lookahead {
                        for _ in 0..const { lines_in_group::<F>() } {
                            lookahead.advance();
                        }
                    }
                    let left = self.left.at(0, block * F::GROUPS + number);
                    Terms { simd, left, fields, group: number }.add_group::<F, ROWS>(&mut totals);
                }
            }
            for (row, totals) in totals.iter().enumerate() {
                for (panel, &total) in totals.iter().enumerate() {
                    total.write_first(self.out.at(row, panel * PANEL_ROWS).data, self.lanes(panel));
                }
            }
        }
        ahead.zip(lookahead).into_iter().for_each(|(ahead, moved)| *ahead = moved);
    }

    #[inline(always)]
    fn lanes(self, panel: usize) -> usize {
        (self.width - panel * PANEL_ROWS).min(PANEL_ROWS)
    }
}

pub const fn lines_in_group<F: Format>() -> usize {
    (F::BLOCK_BYTES * PANEL_ROWS).div_ceil(F::GROUPS * LINE_BYTES)
}

/// One group of each row and of each panel. Its loops are written out, since the compiler would leave them rolled.
#[derive(Clone, Copy)]
struct Terms<S, const PANELS: usize> {
    simd: S,
    left: Activations,
    fields: [Fields<S>; PANELS],
    group: usize,
}

impl<S: Simd, const PANELS: usize> Terms<S, PANELS> {
    #[inline(always)]
    unsafe fn add_group<F: Format, const ROWS: usize>(self, totals: &mut [[f32x16<S>; PANELS]; ROWS]) {
        // SAFETY: the caller's rows have this group, and bytes are multiplied here.
        unsafe {
            self.add_run::<F, ROWS>(totals, 0);
            if F::RUNS == 2 {
                self.add_run::<F, ROWS>(totals, 1);
            }
            for panel in 0..if F::HAS_MINIMUM { PANELS } else { 0 } {
                let minimum = F::centred_minimum(self.fields[panel], self.group);
                for (row, totals) in totals.iter_mut().enumerate() {
                    totals[panel] = minimum.mul_add(self.left.at(row, 0).first().total, totals[panel]);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn add_run<F: Format, const ROWS: usize>(self, totals: &mut [[f32x16<S>; PANELS]; ROWS], run: usize) {
        let mut sums = [[u32x16::splat(self.simd, 0); PANELS]; ROWS];
        // SAFETY: the caller's promise.
        unsafe {
            if bytes::excess::<S, F>(self.simd) != 0 {
                for (row, sums) in sums.iter_mut().enumerate() {
                    *sums = [u32x16::splat(self.simd, self.left.at(row, 0).first().starts[run]); PANELS];
                }
            }
            self.add_four_steps::<F, ROWS>(&mut sums, run * STEPS / 2);
            if F::RUNS == 1 {
                self.add_four_steps::<F, ROWS>(&mut sums, STEPS / 2);
            }
            for (panel, &fields) in self.fields.iter().enumerate() {
                let scale = F::scale(fields, self.group, run);
                for (row, totals) in totals.iter_mut().enumerate() {
                    let sum = f32x16::float_from(bytes::totals::<S, F>(sums[row][panel]));
                    totals[panel] = (sum * scale).mul_add(self.left.at(row, 0).first().scale, totals[panel]);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn add_four_steps<F: Format, const ROWS: usize>(self, sums: &mut [[u32x16<S>; PANELS]; ROWS], first: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            self.add_step::<F, ROWS>(sums, first);
            self.add_step::<F, ROWS>(sums, first + 1);
            self.add_step::<F, ROWS>(sums, first + 2);
            self.add_step::<F, ROWS>(sums, first + 3);
        }
    }

    #[inline(always)]
    unsafe fn add_step<F: Format, const ROWS: usize>(self, sums: &mut [[u32x16<S>; PANELS]; ROWS], step: usize) {
        for (panel, &fields) in self.fields.iter().enumerate() {
            let codes = F::codes(fields, self.group, step);
            for (row, sums) in sums.iter_mut().enumerate() {
                // SAFETY: the caller's promise.
                unsafe {
                    sums[panel] =
                        bytes::add_products::<S, F>(sums[panel], codes, self.left.at(row, 0).first().codes[step]);
                }
            }
        }
    }
}
