//! Boxes of windows or of taps, and how they are cut.

use std::array::from_fn;
use std::ops::Range;

use crate::dense::matrix::even_step;

/// The channels, which are taps of a single window, the images, which are windows of a single tap, and three axes of
/// pixels, the first of which may be unused.
pub const AXES: usize = 5;

/// A range of windows or of taps along each axis.
pub type Cell = [Range<usize>; AXES];

/// A length in equal steps, and a remainder.
#[derive(Clone, Copy)]
pub struct Cuts {
    length: usize,
    step: usize,
}

impl Cuts {
    /// Even steps of about `most` or less, in whole grains.
    pub fn new(length: usize, most: usize, grain: usize) -> Self {
        Self { length, step: even_step(length, length.div_ceil(most), grain) }
    }

    pub fn count(self) -> usize {
        self.length.div_ceil(self.step)
    }

    pub fn part(self, number: usize) -> Range<usize> {
        number * self.step..self.length.min((number + 1) * self.step)
    }
}

/// A box in cells, each of which is a consecutive piece of it in row-major order. The first is the largest.
#[derive(Clone, Copy)]
pub struct Grid([Cuts; AXES]);

impl Grid {
    /// Cells of about `most` elements or less, and a multiple of `grain` where that allows.
    pub fn new(sizes: [usize; AXES], most: usize, grain: usize) -> Self {
        Self(from_fn(|axis| {
            let inner = sizes[axis + 1..].iter().product::<usize>().max(1);
            let (most, grain) = ((most / inner).max(1), grain / greatest_common_divisor(grain, inner));
            Cuts::new(sizes[axis], most, if grain <= most { grain } else { 1 })
        }))
    }

    /// The same cells over `sizes`, with each element grown to a box of `factors`.
    pub fn scaled(self, sizes: [usize; AXES], factors: [usize; AXES]) -> Self {
        Self(from_fn(|axis| Cuts { length: sizes[axis], step: self.0[axis].step * factors[axis] }))
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|cuts| cuts.count()).product()
    }

    pub fn cell(&self, number: usize) -> Cell {
        let position = position(self.0.map(Cuts::count), number);
        from_fn(|axis| self.0[axis].part(position[axis]))
    }
}

/// The row-major strides of a box whose elements are `step` apart.
pub fn dense_strides(sizes: [usize; AXES], step: usize) -> [usize; AXES] {
    from_fn(|axis| step * sizes[axis + 1..].iter().product::<usize>())
}

/// The `number`th position of a box, in row-major order.
pub fn position(mut sizes: [usize; AXES], mut number: usize) -> [usize; AXES] {
    sizes.iter_mut().rev().for_each(|size| (*size, number) = (number % *size, number / *size));
    sizes
}

pub fn greatest_common_divisor(first: usize, second: usize) -> usize {
    if second == 0 { first } else { greatest_common_divisor(second, first % second) }
}
