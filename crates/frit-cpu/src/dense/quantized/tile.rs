//! The microkernel: a few rows of bytes by one panel.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, u32x8};
use frit_ir::quantized::PANEL_ROWS;

use super::activations::Activations;
use super::bytes;
use super::formats::{Fields, Format, SIDES, STEPS};
use crate::dense::matrix::Target;
use crate::dense::scratch::LINE_BYTES;
use crate::dense::simd::{Element, LANES, Lookahead, store, store_first};
use crate::dense::tile::Write;

#[derive(Clone, Copy)]
pub struct Tile {
    pub left: Activations,
    pub panel: *const u8,
    pub blocks: usize,
    pub out: Target,
    /// How many of the panel's rows are columns of the output.
    pub width: usize,
    pub write: Write,
}

impl Tile {
    /// Each element gains its groups' terms in order, so its bits do not depend on how a product is cut into tiles.
    /// `ahead` advances once for every cache line of the panel, or a little more often.
    ///
    /// # Safety
    /// The operands must be valid for `ROWS` rows, and [`bytes::are_multiplied_here`] must hold.
    #[inline(always)]
    pub unsafe fn multiply<S: Simd, F: Format, const ROWS: usize>(self, simd: S, ahead: Option<&mut Lookahead>) {
        let mut totals = [[f32x8::splat(simd, 0.0); SIDES]; ROWS];
        let mut lookahead = ahead.as_deref().copied();
        // SAFETY: the caller's promise, and only the output's own columns are read and written.
        unsafe {
            if self.write == Write::Add {
                for (row, totals) in totals.iter_mut().enumerate() {
                    for (side, total) in totals.iter_mut().enumerate() {
                        *total = f32::load_first(simd, self.out.at(row, side * LANES).data, self.lanes(side));
                    }
                }
            }
            for block in 0..self.blocks {
                let address = self.panel.add(block * F::BLOCK_BYTES * PANEL_ROWS);
                let fields = [Fields::new(simd, address, 0), Fields::new(simd, address, 1)];
                for group in 0..F::GROUPS {
                    if let Some(lookahead) = &mut lookahead {
                        for _ in 0..const { lines_in_group::<F>() } {
                            lookahead.advance();
                        }
                    }
                    add_group::<S, F, ROWS>(
                        simd,
                        &mut totals,
                        self.left.at(0, block * F::GROUPS + group),
                        fields,
                        group,
                    );
                }
            }
            for (row, totals) in totals.into_iter().enumerate() {
                for (side, total) in totals.into_iter().enumerate() {
                    let target = self.out.at(row, side * LANES).data;
                    if self.width == PANEL_ROWS {
                        store(target, total)
                    } else {
                        store_first(target, total, self.lanes(side))
                    }
                }
            }
        }
        ahead.zip(lookahead).into_iter().for_each(|(ahead, moved)| *ahead = moved);
    }

    #[inline(always)]
    fn lanes(self, side: usize) -> usize {
        self.width.saturating_sub(side * LANES).min(LANES)
    }
}

pub const fn lines_in_group<F: Format>() -> usize {
    (F::BLOCK_BYTES * PANEL_ROWS).div_ceil(F::GROUPS * LINE_BYTES)
}

#[inline(always)]
unsafe fn add_group<S: Simd, F: Format, const ROWS: usize>(
    simd: S,
    totals: &mut [[f32x8<S>; SIDES]; ROWS],
    left: Activations,
    fields: [Fields<S>; SIDES],
    group: usize,
) {
    let steps = STEPS / F::RUNS;
    // SAFETY: the caller's rows have this group, and bytes are multiplied here.
    unsafe {
        for run in 0..F::RUNS {
            let mut sums = [[u32x8::splat(simd, 0); SIDES]; ROWS];
            if F::CENTRE != 0 {
                for (row, sums) in sums.iter_mut().enumerate() {
                    *sums = [u32x8::splat(simd, left.at(row, 0).first().starts[run]); SIDES];
                }
            }
            for step in run * steps..(run + 1) * steps {
                let codes = [F::codes(fields[0], group, step), F::codes(fields[1], group, step)];
                for (row, sums) in sums.iter_mut().enumerate() {
                    let factors = u32x8::splat(simd, left.at(row, 0).first().codes[step]);
                    for (sum, codes) in sums.iter_mut().zip(codes) {
                        *sum = bytes::add_products(*sum, codes, factors, F::IS_SIGNED);
                    }
                }
            }
            let scales = [F::scale(fields[0], group, run), F::scale(fields[1], group, run)];
            for (row, (totals, sums)) in totals.iter_mut().zip(sums).enumerate() {
                let own_scale = f32x8::splat(simd, left.at(row, 0).first().scale);
                for side in 0..SIDES {
                    let sum = f32x8::float_from(bytes::totals(sums[side], F::IS_SIGNED));
                    totals[side] = (sum * scales[side]).mul_add(own_scale, totals[side]);
                }
            }
        }
        if F::HAS_MINIMUM {
            let minimums = [F::centred_minimum(fields[0], group), F::centred_minimum(fields[1], group)];
            for (row, totals) in totals.iter_mut().enumerate() {
                for (total, minimum) in totals.iter_mut().zip(minimums) {
                    *total = minimum.mul_add(left.at(row, 0).first().total, *total);
                }
            }
        }
    }
}
