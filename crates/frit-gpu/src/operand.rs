//! Tensors in plain numbers, in buffers that have a name but not yet an address.

use frit_ir::plan::Place;
use frit_ir::{DType, Layout, PerAxis};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    Planned(Place),
    /// Memory that a step has to itself while it runs.
    Scratch(usize),
    /// Where kernels report an index that is out of range.
    Fault,
}

#[derive(Clone, Debug)]
pub struct Operand {
    pub location: Location,
    pub dtype: DType,
    pub sizes: PerAxis<i64>,
    /// 0 along an axis of size 1.
    pub strides: PerAxis<i64>,
    pub offset: i64,
}

impl Operand {
    pub fn new(location: Location, dtype: DType, Layout { shape: sizes, mut strides, offset }: Layout<i64>) -> Self {
        strides.iter_mut().zip(&sizes).filter(|(_, size)| **size == 1).for_each(|(stride, _)| *stride = 0);
        Self { location, dtype, sizes, strides, offset }
    }

    pub fn row_major(location: Location, dtype: DType, sizes: &[i64]) -> Self {
        Self::new(location, dtype, Layout { shape: sizes.into(), strides: row_major(sizes), offset: 0 })
    }

    /// The same memory with other sizes and strides.
    pub fn viewed(&self, sizes: &[i64], strides: &[i64]) -> Self {
        Self::new(
            self.location,
            self.dtype,
            Layout { shape: sizes.into(), strides: strides.into(), offset: self.offset },
        )
    }

    /// The same elements as unsigned integers, so that one kernel moves every dtype of a size.
    pub fn bits(&self) -> Self {
        let dtype = [DType::U8, DType::U16, DType::U32, DType::U64][self.dtype.size_in_bytes().ilog2() as usize];
        Self { dtype, ..self.clone() }
    }

    pub fn count(&self) -> i64 {
        self.sizes.iter().product()
    }

    /// The greatest position of an element.
    pub fn last(&self) -> i64 {
        let moves = self.sizes.iter().zip(&self.strides).map(|(&size, &stride)| (size - 1).max(0) * stride.max(0));
        (self.offset + moves.sum::<i64>()).max(0)
    }

    /// Whether the elements along `axis` are neighbours, and each run of `lanes` of them starts at a multiple of that.
    pub fn has_vectors(&self, axis: usize, lanes: usize) -> bool {
        let others = self.strides.iter().enumerate().filter(|(other, _)| *other != axis).map(|(_, stride)| stride);
        self.strides[axis] == 1 && others.chain([&self.offset, &self.sizes[axis]]).all(|it| it % lanes as i64 == 0)
    }

    pub fn is_row_major(&self) -> bool {
        matches!(coalesced(&self.sizes, &self.strides)[..], [(_, 1) | (1, _)])
    }
}

pub fn row_major(sizes: &[i64]) -> PerAxis<i64> {
    (1..=sizes.len()).map(|axis| sizes[axis..].iter().product()).collect()
}

/// The same numbers, but for `value` at `axis`.
pub fn with(numbers: &[i64], axis: usize, value: i64) -> PerAxis<i64> {
    let mut numbers = PerAxis::from_slice(numbers);
    numbers[axis] = value;
    numbers
}

/// The size and stride of as few axes as visit the same positions in the same order, and at least one.
pub fn coalesced(sizes: &[i64], strides: &[i64]) -> PerAxis<(i64, i64)> {
    let mut axes = PerAxis::<(i64, i64)>::new();
    for (&size, &stride) in sizes.iter().zip(strides).filter(|(size, _)| **size != 1) {
        match axes.last_mut() {
            Some(outer) if outer.1 == size * stride => *outer = (outer.0 * size, stride),
            _ => axes.push((size, stride)),
        }
    }
    if axes.is_empty() { PerAxis::from_slice(&[(1, 0)]) } else { axes }
}

/// How many runs of `length` it takes to cover `count`.
pub fn runs(count: i64, length: i64) -> i64 {
    (count + length - 1) / length
}

/// The least power of two that is no less than `count`.
pub fn power_of_two(count: i64) -> usize {
    (count.max(1) as usize).next_power_of_two()
}

/// Whether an index was out of range, the step that found it, and the two words of the index.
pub fn fault() -> Operand {
    Operand::row_major(Location::Fault, DType::U32, &[4])
}
