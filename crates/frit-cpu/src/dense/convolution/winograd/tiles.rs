//! Cutting images into tiles, and transforming those.

use std::array::from_fn;

use super::transforms::{Square, Transform};
use super::{OUTPUTS, SIDE};
use crate::dense::convolution::block::Block;
use crate::dense::convolution::copy::{Span, copy};
use crate::dense::convolution::grid::{AXES, dense_strides};
use crate::dense::matrix::pieces;
use crate::scratch::{LINE, Scratch};
use crate::vector::vectorized;

/// How many windows a tile has along each axis of a block.
pub const TILE: [usize; AXES] = [1, 1, 1, OUTPUTS, OUTPUTS];

pub fn tile_counts(block: &Block) -> [usize; AXES] {
    from_fn(|axis| block.axes[axis].windows.div_ceil(TILE[axis]))
}

/// The first pixel of each tile, among pixels with these strides.
#[inline(always)]
pub fn corners([_, images, _, rows, columns]: [usize; AXES], strides: [usize; AXES]) -> impl Iterator<Item = usize> {
    (0..images * rows * columns).map(move |tile| {
        let (image, row, column) = (tile / columns / rows, tile / columns % rows, tile % columns);
        image * strides[1] + OUTPUTS * (row * strides[3] + column * strides[4])
    })
}

/// A `[tiles, channels]` matrix for each point, in whole cache lines of channels. The strides count floats.
#[derive(Clone, Copy)]
pub struct Points {
    pub data: *mut f32,
    pub point_stride: usize,
    pub tile_stride: usize,
    pub line_stride: usize,
}

/// Transforms the `FROM` by `FROM` pixels of the input that start at each tile.
///
/// # Safety
/// The block's input must be readable, and `target` have room for its tiles and channels.
pub unsafe fn transform<T: Transform<FROM, SIDE>, const FROM: usize>(block: &Block, target: Points) {
    let (counts, channels) = (tile_counts(block), block.axes[0]);
    let lengths: [usize; AXES] = from_fn(|axis| counts[axis] * TILE[axis] + if axis >= 3 { FROM - OUTPUTS } else { 0 });
    let (strides, size) = (dense_strides(lengths, LINE), LINE * lengths.iter().product::<usize>());
    let (_scratch, [staged]) = Scratch::new([size]);
    // SAFETY: the scratch has this size. The zeros that no copy replaces are the padding.
    unsafe { staged.write_bytes(0, size) };

    let (mut source, mut inside) = (block.input.offset(channels.start * channels.input_stride), staged);
    let spans = [1, 3, 4].map(|at| {
        let axis = &block.axes[at];
        let [first, end] = [0, axis.length].map(|edge| ((edge as isize - axis.start).max(0) as usize).min(lengths[at]));
        source = source.offset((axis.start + first as isize).wrapping_mul(axis.input_stride));
        inside = inside.wrapping_add(first * strides[at]);
        Span { count: end - first, from: axis.input_stride, to: strides[at] as isize }
    });
    for (first, count) in pieces(channels.taps, LINE) {
        let spans = spans.into_iter().chain([Span { count, from: channels.input_stride, to: 1 }]);
        // SAFETY: the spans are cut to the input, `staged` holds whole tiles, and `target` whole lines.
        unsafe {
            copy(source.offset(first as isize * channels.input_stride), inside, spans);
            vectorized!(wide simd => for (tile, corner) in corners(counts, strides).enumerate() {
                let pixels = Square { data: staged.add(corner), row_stride: strides[3], column_stride: LINE };
                let points = target.data.add(tile * target.tile_stride + first / LINE * target.line_stride);
                T::apply(simd, pixels, Square::regular(points, SIDE, target.point_stride));
            });
        }
    }
}
