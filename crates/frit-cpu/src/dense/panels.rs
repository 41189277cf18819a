//! The packed operand of the register tile, and how it is fetched ahead.

use frit_ir::DType;

use crate::scratch::LINE_BYTES;
use crate::vector::{Lookahead, prefetch};

/// The columns of a packed panel.
pub const PANEL: usize = 16;

/// Steps of depth in one turn of the inner loop.
pub const UNROLL: usize = 4;

/// Matrices of [`PANEL`] columns, each with its rows one after another.
#[derive(Clone, Copy)]
pub struct Panels {
    pub data: *const f32,
    /// From one panel to the next.
    pub stride: usize,
}

// SAFETY: `Panels` is only an address. Whoever reads through it answers for the access.
unsafe impl Sync for Panels {}

impl Panels {
    /// As [`pack_panels`](super::pack::pack_panels) lays them out.
    pub fn dense(data: *const f32, depth: usize) -> Self {
        Self { data, stride: depth * PANEL }
    }

    /// The part that starts at `row`, and at a `column` that starts a panel.
    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> Self {
        Self { data: self.data.wrapping_add(column / PANEL * self.stride + row * PANEL), ..self }
    }
}

/// Fetches the next weights to be used, while the tiles use as many.
///
/// It follows both halves of them at once, since memory is quicker at two streams than at one.
#[derive(Clone, Copy)]
pub struct Ahead {
    cursor: Lookahead,
    half: usize,
}

impl Ahead {
    /// For the `count` elements at `next`, if there are any, and tiles in this many strips of rows.
    pub fn new(next: Option<*const u8>, count: usize, dtype: DType, strips: usize) -> Self {
        let step = (UNROLL * PANEL * dtype.size_in_bytes()).div_ceil(2 * strips).min(LINE_BYTES);
        let half = count * dtype.size_in_bytes() / 2;
        next.map_or_else(Self::idle, |address| Self { cursor: Lookahead { address, step }, half })
    }

    /// The same for `depth` rows of the panel or two at `next`, which need not follow each other.
    pub fn of_panels(next: Option<Panels>, depth: usize, columns: usize, strips: usize) -> Self {
        let ahead = Self::new(next.map(|next| next.data.cast()), PANEL * depth, DType::F32, strips);
        next.filter(|_| columns > PANEL).map_or(ahead, |next| Self { half: next.stride * size_of::<f32>(), ..ahead })
    }

    pub fn idle() -> Self {
        Self { cursor: Lookahead::idle(), half: 0 }
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        prefetch(self.cursor.address.wrapping_add(self.half));
        self.cursor.advance();
    }
}
