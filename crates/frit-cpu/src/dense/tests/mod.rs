//! The kernels against plain f64 loops, over awkward sizes and layouts.

mod attention;
mod convolution;
mod matmul;
mod quantized;

use frit_ir::DType;
use half::{bf16, f16};

use crate::memory::{Format, HostMemory};
use crate::pool::Pool;

const DTYPES: [DType; 3] = [DType::F32, DType::F16, DType::BF16];

fn pools() -> [Pool; 3] {
    [1, 2, 5].map(Pool::new)
}

/// A seeded linear congruential generator.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % bound
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn signed_unit(&mut self) -> f32 {
        self.below(1 << 24) as f32 / (1 << 23) as f32 - 1.0
    }
}

/// How a tensor lies in its buffer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    Dense,
    /// The last two axes exchanged.
    Transposed,
    /// Gaps between the rows.
    Padded,
    /// Axes in any order and direction, with gaps.
    Scrambled,
    /// Like `Scrambled`, with some strides zero.
    Broadcast,
}

impl Layout {
    pub const ALL: [Self; 5] = [Self::Dense, Self::Transposed, Self::Padded, Self::Scrambled, Self::Broadcast];
    pub const WRITABLE: [Self; 4] = [Self::Dense, Self::Transposed, Self::Padded, Self::Scrambled];
}

/// Where the elements of a tensor are in a buffer of `length`.
#[derive(Debug)]
pub struct View {
    pub sizes: Vec<usize>,
    pub strides: Vec<isize>,
    pub origin: usize,
    pub length: usize,
}

impl View {
    pub fn new(sizes: &[usize], layout: Layout, random: &mut Random) -> Self {
        let scrambled = matches!(layout, Layout::Scrambled | Layout::Broadcast);
        let mut innermost_first: Vec<_> = (0..sizes.len()).rev().collect();
        if scrambled {
            (1..sizes.len()).for_each(|index| innermost_first.swap(index, random.below(index + 1)));
        } else if layout == Layout::Transposed && sizes.len() > 1 {
            innermost_first.swap(0, 1);
        }
        let (mut strides, mut origin, mut length) = (vec![0; sizes.len()], 0, 1);
        let mut stride = if scrambled { random.pick(&[1, 1, 2, 3]) } else { 1 };
        for axis in innermost_first {
            if layout == Layout::Broadcast && random.below(2) == 0 {
                continue;
            }
            let (reversed, reach) = (scrambled && random.below(3) == 0, stride * sizes[axis].saturating_sub(1));
            strides[axis] = if reversed { -(stride as isize) } else { stride as isize };
            origin += if reversed { reach } else { 0 };
            length += reach;
            stride = stride * sizes[axis] + if scrambled || layout == Layout::Padded { random.below(4) } else { 0 };
        }
        Self { sizes: sizes.to_vec(), strides, origin, length }
    }

    /// The position in the buffer of every element, in row-major order.
    pub fn positions(&self) -> Vec<usize> {
        self.sizes.iter().zip(&self.strides).fold(vec![self.origin], |starts, (&size, &stride)| {
            let run = |start: usize| (0..size as isize).map(move |index| start.wrapping_add_signed(index * stride));
            starts.into_iter().flat_map(run).collect()
        })
    }
}

/// Elements around a tensor, so that a stray access has something to hit.
const MARGIN: usize = 32;

/// A tensor whose buffer is NaN wherever it has no element, so that a stray read spoils the result.
struct Operand {
    view: View,
    dtype: DType,
    floats: Vec<f32>,
    halves: Vec<u16>,
    /// The elements as stored, in row-major order.
    values: Vec<f64>,
}

impl Operand {
    /// Takes each element from `element`, given its row-major index.
    fn new(view: View, dtype: DType, mut element: impl FnMut(usize) -> f32) -> Self {
        let (positions, mut floats) = (view.positions(), vec![f32::NAN; view.length + 2 * MARGIN]);
        let mut halves = vec![0x7fff; floats.len()];
        for (index, &position) in positions.iter().enumerate() {
            let value = element(index);
            (floats[MARGIN + position], halves[MARGIN + position]) = match dtype {
                DType::F16 => (f16::from_f32(value).to_f32(), f16::from_f32(value).to_bits()),
                DType::BF16 => (bf16::from_f32(value).to_f32(), bf16::from_f32(value).to_bits()),
                _ => (value, 0),
            };
        }
        let values = positions.iter().map(|position| f64::from(floats[MARGIN + position])).collect();
        Self { view, dtype, floats, halves, values }
    }

    fn random(sizes: &[usize], layout: Layout, dtype: DType, random: &mut Random) -> Self {
        Self::new(View::new(sizes, layout, random), dtype, |_| random.signed_unit())
    }

    /// Stands for its buffer as the keeper of its packed forms, if it may have any.
    fn as_constant(&self) -> Option<HostMemory> {
        (self.dtype == DType::F32).then(|| HostMemory::allocate(size_of_val(&self.floats[..])).unwrap())
    }

    fn data(&self) -> *const u8 {
        let origin = MARGIN + self.view.origin;
        match self.dtype {
            DType::F32 => self.floats.as_ptr().wrapping_add(origin).cast(),
            _ => self.halves.as_ptr().wrapping_add(origin).cast(),
        }
    }
}

/// Lets `kernel` write a tensor, and returns its elements after checking that nothing around them changed.
fn collect(view: &View, kernel: impl FnOnce(*mut f32)) -> Vec<f32> {
    const UNTOUCHED: f32 = -1234.5;
    let mut buffer = vec![UNTOUCHED; view.length + 2 * MARGIN];
    kernel(buffer.as_mut_ptr().wrapping_add(MARGIN + view.origin));
    let take = |position| std::mem::replace(&mut buffer[MARGIN + position], UNTOUCHED);
    let elements = view.positions().into_iter().map(take).collect();
    assert!(buffer.iter().all(|&value| value == UNTOUCHED), "a write fell outside {view:?}");
    elements
}

/// Checks that the first run is within `tolerance` of `expected`, relatively above 1, and that the rest have its bits.
fn assert_agree(runs: &[Vec<f32>], expected: &[f64], tolerance: f64, case: &str) {
    assert_eq!(runs[0].len(), expected.len(), "{case}");
    for (index, (&found, &expected)) in runs[0].iter().zip(expected).enumerate() {
        let close =
            f64::from(found) == expected || (f64::from(found) - expected).abs() / expected.abs().max(1.0) <= tolerance;
        assert!(close || found.is_nan() && expected.is_nan(), "{case}: element {index} is {found}, not {expected}");
        let same = |other: f32| other.to_bits() == found.to_bits() || other.is_nan() && found.is_nan();
        assert!(
            runs.iter().all(|run| same(run[index])),
            "{case}: element {index} depends on the threads or the packing"
        );
    }
}
