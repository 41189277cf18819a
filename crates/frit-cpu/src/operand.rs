//! A tensor in host memory, for the kernels that are written by hand.

use frit_ir::plan::Region;
use frit_ir::symbols::Bindings;
use frit_ir::{DType, Dim, Layout, Shape};

use crate::strided::{self, AxisList};

/// Its address and strides come from a plan, so every position inside `sizes` is inside a live buffer.
#[derive(Clone)]
pub struct Operand {
    pub address: *mut u8,
    pub dtype: DType,
    pub sizes: AxisList<usize>,
    /// In elements.
    pub strides: AxisList<isize>,
}

// SAFETY: the pointer is only an address. The kernels see to it that no two threads write the same element.
unsafe impl Sync for Operand {}

impl Operand {
    pub fn new(buffer: *mut u8, dtype: DType, layout: &Layout<i64>) -> Self {
        Self {
            address: buffer.wrapping_offset(layout.offset as isize * dtype.size_in_bytes() as isize),
            dtype,
            sizes: layout.shape.iter().map(|&size| size as usize).collect(),
            strides: layout.strides.iter().map(|&stride| stride as isize).collect(),
        }
    }

    /// A region of a plan, in the buffer at this address.
    pub fn bound(buffer: *mut u8, Region { dtype, layout, .. }: &Region, bindings: &Bindings) -> Self {
        Self {
            address: buffer.wrapping_offset(bindings.value(layout.offset) as isize * dtype.size_in_bytes() as isize),
            dtype: *dtype,
            sizes: layout.shape.iter().map(|&size| bindings.value(size) as usize).collect(),
            strides: layout.strides.iter().map(|&stride| bindings.value(stride) as isize).collect(),
        }
    }

    /// The offset in elements of the `number`th position of `sizes`, counted in row-major order.
    pub fn offset(&self, sizes: &[usize], mut number: usize) -> isize {
        let mut offset = 0;
        for (&size, stride) in sizes.iter().zip(&self.strides).rev().filter(|(size, _)| **size != 1) {
            offset += (number % size) as isize * stride;
            number /= size;
        }
        offset
    }

    /// The sizes with `axis` cut to 1, whose positions are the starts of the lines along that axis.
    pub fn line_starts(&self, axis: usize) -> AxisList<usize> {
        let mut sizes = self.sizes.clone();
        sizes[axis] = 1;
        sizes
    }

    /// Copies the elements out in row-major order.
    ///
    /// # Safety
    /// Its buffer must be live, and nothing may be writing it.
    pub unsafe fn copy_to(&self, target: &mut [u8]) {
        if target.is_empty() {
            return;
        }
        let size = self.dtype.size_in_bytes();
        assert!(
            target.len() == self.sizes.iter().product::<usize>() * size && target.as_ptr().addr().is_multiple_of(size)
        );
        let shape: Shape = self.sizes.iter().map(|&size| Dim::new(size as i64)).collect();
        let target = Self::new(target.as_mut_ptr(), self.dtype, &Layout::stored(&shape));
        // SAFETY: the caller's promise, and the target was just checked.
        unsafe { strided::copy(size, &self.sizes, self.address, &self.strides, target.address, &target.strides) };
    }

    /// The element at an offset.
    pub fn at<T>(&self, offset: isize) -> *mut T {
        self.address.cast::<T>().wrapping_offset(offset)
    }
}

/// The offsets in several operands of each position of a shape, in row-major order, with no division on the way.
pub struct Offsets<const N: usize> {
    next: [isize; N],
    /// The innermost axis that moves, and the others from there outwards.
    inner: Counter<N>,
    outer: AxisList<Counter<N>>,
}

#[derive(Clone, Copy)]
struct Counter<const N: usize> {
    at: usize,
    size: usize,
    strides: [isize; N],
}

impl<const N: usize> Counter<N> {
    /// Moves `offsets` one step on, or from the end back to the start. True if it went back.
    #[inline(always)]
    fn step(&mut self, offsets: &mut [isize; N]) -> bool {
        let wraps = self.at + 1 == self.size;
        let distance = if wraps { -(self.at as isize) } else { 1 };
        self.at = self.at.wrapping_add_signed(distance);
        *offsets = std::array::from_fn(|operand| offsets[operand] + distance * self.strides[operand]);
        wraps
    }
}

impl<const N: usize> Offsets<N> {
    /// Starts at the `number`th position of `sizes`, which are those of the operands' first axes.
    pub fn new(operands: [&Operand; N], sizes: &[usize], mut number: usize) -> Self {
        let next = operands.map(|operand| operand.offset(sizes, number));
        let mut counters = sizes.iter().enumerate().rev().filter(|axis| *axis.1 != 1).map(|(axis, &size)| {
            let at = number % size;
            number /= size;
            Counter { at, size, strides: operands.map(|operand| operand.strides[axis]) }
        });
        let inner = counters.next().unwrap_or(Counter { at: 0, size: 1, strides: [0; N] });
        Self { next, inner, outer: counters.collect() }
    }

    /// The offsets of one position. After the last comes the first.
    #[inline(always)]
    pub fn advance(&mut self) -> [isize; N] {
        let current = self.next;
        if self.inner.step(&mut self.next) {
            self.outer.iter_mut().all(|counter| counter.step(&mut self.next));
        }
        current
    }
}

/// Evaluates `$body` with `$type` standing for the unsigned integer as wide as `$dtype`.
macro_rules! with_bits {
    ($dtype:expr, $type:ident => $body:expr) => {
        match $dtype.size_in_bytes() {
            1 => {
                type $type = u8;
                $body
            }
            2 => {
                type $type = u16;
                $body
            }
            4 => {
                type $type = u32;
                $body
            }
            _ => {
                type $type = u64;
                $body
            }
        }
    };
}
pub(crate) use with_bits;

/// Evaluates `$body` with `$type` standing for `$dtype`, and `$add` for its addition. Sums are widened to these.
macro_rules! with_addition {
    ($dtype:expr, $type:ident, $add:ident => $body:expr) => {
        match $dtype {
            frit_ir::DType::F32 => {
                type $type = f32;
                let $add = |x: f32, y: f32| x + y;
                $body
            }
            frit_ir::DType::F64 => {
                type $type = f64;
                let $add = |x: f64, y: f64| x + y;
                $body
            }
            frit_ir::DType::I64 | frit_ir::DType::U64 => {
                type $type = i64;
                let $add = i64::wrapping_add;
                $body
            }
            other => unreachable!("a sum of {other} is widened first"),
        }
    };
}
pub(crate) use with_addition;
