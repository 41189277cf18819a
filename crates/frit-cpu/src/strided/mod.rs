//! Copies between any two strided layouts.

mod spaced;
mod squares;

use std::cmp::Reverse;

use fearless_simd::prelude::*;
use smallvec::SmallVec;

use crate::vector::transpose::{LEAST_SIDE, transpose};
use crate::vector::{Element, LANES, store, vectorized};

/// One value for each axis. Kernels see more axes than tensors usually have: a convolution has up to six.
pub type AxisList<T> = SmallVec<[T; 8]>;

/// How much of the inner axis is copied before moving along the outer one, where neighbours on the outer axis share
/// cache lines. That many lines, 8 KB, are still in L1 when they are needed again.
const STRIP: usize = 128;

/// The longest row that is copied with no loop.
pub const SHORT_ROW_BYTES: usize = 128;

/// A size, with its strides on both sides.
#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    source: isize,
    target: isize,
}

impl Axis {
    const UNIT: Self = Self { size: 1, source: 0, target: 0 };

    #[inline(always)]
    fn advance<T>(self, source: *const T, target: *mut T, steps: usize) -> (*const T, *mut T) {
        (source.wrapping_offset(steps as isize * self.source), target.wrapping_offset(steps as isize * self.target))
    }
}

type Axes = AxisList<Axis>;

/// Copies a block of `sizes` on the calling thread, in whatever order is fastest. Strides count elements, and may be
/// negative. Those of the source may be zero.
///
/// # Safety
/// Every element must be aligned to its size, readable in `source` along with the gaps, and writable in `target`. No
/// element of the target may overlap another, or the source.
///
/// # Panics
/// If `element_bytes` is not 1, 2, 4 or 8.
pub unsafe fn copy(
    element_bytes: usize,
    sizes: &[usize],
    source: *const u8,
    source_strides: &[isize],
    target: *mut u8,
    target_strides: &[isize],
) {
    debug_assert!(sizes.len() == source_strides.len() && sizes.len() == target_strides.len());
    let (mut source, mut target, mut axes) = (source, target, Axes::new());
    for ((&size, &source_stride), &target_stride) in sizes.iter().zip(source_strides).zip(target_strides) {
        match size {
            0 => return,
            1 => {}
            _ if target_stride >= 0 => axes.push(Axis { size, source: source_stride, target: target_stride }),
            // Walking from the far end lets every axis write forwards.
            _ => {
                let reversed = Axis { size, source: source_stride, target: target_stride };
                (source, target) = reversed.advance(source, target, (size - 1) * element_bytes);
                axes.push(Axis { size, source: -source_stride, target: -target_stride });
            }
        }
    }
    let plane = take_plane(&mut axes);
    // Planes may be tiny, so their kernels take a stack of them.
    let plane = [axes.pop().unwrap_or(Axis::UNIT), plane[0], plane[1]];
    // SAFETY: the axes reach the same pairs of elements as the caller's.
    unsafe {
        match element_bytes {
            1 => copy_planes::<u8>(&axes, plane, source, target),
            2 => copy_planes::<u16>(&axes, plane, source.cast(), target.cast()),
            4 => copy_planes::<u32>(&axes, plane, source.cast(), target.cast()),
            8 => copy_planes::<u64>(&axes, plane, source.cast(), target.cast()),
            _ => panic!("cannot copy elements of {element_bytes} bytes"),
        }
    }
}

/// Orders and merges the axes, and removes the outer and inner one for the two innermost loops.
fn take_plane(axes: &mut Axes) -> [Axis; 2] {
    axes.sort_unstable_by_key(|axis| Reverse(axis.target));
    axes.dedup_by(|inner, outer| {
        let size = inner.size as isize;
        let continues = outer.source == inner.source * size && outer.target == inner.target * size;
        if continues {
            *outer = Axis { size: outer.size * inner.size, ..*inner };
        }
        continues
    });
    let inner = axes.pop().unwrap_or(Axis::UNIT);
    // If the inner axis jumps through the source, its partner is the one that uses the rest of those cache lines.
    let closest =
        (0..axes.len()).filter(|&index| axes[index].source != 0).min_by_key(|&index| axes[index].source.abs());
    let outer = match closest {
        Some(index) if axes[index].source.abs() < inner.source.abs() => axes.remove(index),
        _ => axes.pop().unwrap_or(Axis::UNIT),
    };
    [outer, inner]
}

unsafe fn copy_planes<T: Copy>(axes: &[Axis], plane: [Axis; 3], source: *const T, target: *mut T) {
    let Some((axis, rest)) = axes.split_first() else {
        // SAFETY: the caller's promise.
        return unsafe { copy_plane(plane, source, target) };
    };
    for index in 0..axis.size {
        let (source, target) = axis.advance(source, target, index);
        // SAFETY: `index` is on the axis.
        unsafe { copy_planes(rest, plane, source, target) };
    }
}

unsafe fn copy_plane<T: Copy>([stack, outer, inner]: [Axis; 3], source: *const T, target: *mut T) {
    let planes = (0..stack.size).map(|plane| stack.advance(source.cast::<f32>(), target.cast(), plane));
    // SAFETY: each branch visits the caller's planes.
    unsafe {
        if size_of::<T>() == 4 && outer.source == 1 && inner.target == 1 && outer.size.min(inner.size) >= LEAST_SIDE {
            planes.for_each(|(from, to)| transpose([outer.size, inner.size], from, inner.source, to, outer.target));
        } else if squares::suit::<T>([outer, inner]) {
            for plane in 0..stack.size {
                let (source, target) = stack.advance(source, target, plane);
                squares::copy([outer, inner], source, target);
            }
        } else if size_of::<T>() == 4 && spaced::suits(inner) {
            planes.for_each(|(from, to)| spaced::copy([outer, inner], from, to));
        } else if inner.size < LANES && outer.size > inner.size && (inner.target != 1 || inner.source != 1) {
            copy_strips([stack, inner, outer], STRIP, source, target);
        } else if outer.source != 0 && outer.source.abs() < inner.source.abs() {
            // Small strides touch few lines, so their strips can be longer.
            copy_strips([stack, outer, inner], if inner.source.abs() <= 4 { 8 * STRIP } else { STRIP }, source, target);
        } else {
            copy_strips([stack, outer, inner], inner.size, source, target);
        }
    }
}

/// Copies each plane in strips that cover `width` of the inner axis and all of the outer one.
#[inline(never)]
unsafe fn copy_strips<T: Copy>([stack, outer, inner]: [Axis; 3], width: usize, source: *const T, target: *mut T) {
    vectorized!(simd => for plane in 0..stack.size {
        let (source, target) = stack.advance(source, target, plane);
        let mut start = 0;
        while start < inner.size {
            let (source, target) = inner.advance(source, target, start);
            let size = width.min(inner.size - start);
            // SAFETY: the strip is part of the caller's plane.
            unsafe {
                // The compiler vectorizes the loops whose strides are constants.
                match (inner.source, inner.target) {
                    (1, 1) => copy_rows(outer, size, source, target),
                    (0, 1) => copy_runs(outer, Axis { size, source: 0, target: 1 }, source, target),
                    (-1, 1) => copy_runs(outer, Axis { size, source: -1, target: 1 }, source, target),
                    (2, 1) if size_of::<T>() == 4 && size >= LANES => {
                        copy_evens(simd, outer, size, source.cast(), target.cast());
                    }
                    (2, 1) => copy_runs(outer, Axis { size, source: 2, target: 1 }, source, target),
                    (3, 1) => copy_runs(outer, Axis { size, source: 3, target: 1 }, source, target),
                    _ => copy_runs(outer, Axis { size, ..inner }, source, target),
                }
            }
            start += width;
        }
    })
}

/// Runs that are contiguous on both sides. A short one is two moves that may overlap, where a call would take longer.
#[inline(always)]
unsafe fn copy_rows<T: Copy>(outer: Axis, length: usize, source: *const T, target: *mut T) {
    #[inline(always)]
    unsafe fn by_ends<T, const BYTES: usize>(outer: Axis, length: usize, source: *const T, target: *mut T) {
        for run in 0..outer.size {
            let (source, target) = outer.advance(source, target, run);
            for start in [0, length * size_of::<T>() - BYTES] {
                // SAFETY: the run has at least `BYTES`, so both moves lie within it.
                unsafe { source.cast::<u8>().add(start).copy_to_nonoverlapping(target.cast::<u8>().add(start), BYTES) };
            }
        }
    }
    // SAFETY: the caller's promise.
    unsafe {
        match length * size_of::<T>() {
            4..=8 => by_ends::<T, 4>(outer, length, source, target),
            9..=16 => by_ends::<T, 8>(outer, length, source, target),
            17..=32 => by_ends::<T, 16>(outer, length, source, target),
            33..=64 => by_ends::<T, 32>(outer, length, source, target),
            65..=SHORT_ROW_BYTES => by_ends::<T, 64>(outer, length, source, target),
            _ => copy_runs(outer, Axis { size: length, source: 1, target: 1 }, source, target),
        }
    }
}

/// Runs of every other element, at least a vector long. The compiler's own loop leaves long tails to single elements.
#[inline(always)]
unsafe fn copy_evens<S: Simd>(simd: S, outer: Axis, length: usize, source: *const f32, target: *mut f32) {
    for run in 0..outer.size {
        let (source, target) = outer.advance(source, target, run);
        for vector in 0..length.div_ceil(LANES) {
            let first = (vector * LANES).min(length - LANES);
            // SAFETY: the last vector steps back, and each load lies between the run's first element and its last.
            unsafe {
                let (early, late) =
                    (f32::load(simd, source.add(2 * first)), f32::load(simd, source.add(2 * first + 7)));
                let evens = [early[0], early[2], early[4], early[6], late[1], late[3], late[5], late[7]];
                store(target.add(first), SimdInto::simd_into(evens, simd));
            }
        }
    }
}

#[inline(always)]
unsafe fn copy_runs<T: Copy>(outer: Axis, inner: Axis, source: *const T, target: *mut T) {
    for run in 0..outer.size {
        let (source, target) = outer.advance(source, target, run);
        // SAFETY: every element is on both of the caller's axes, and the sides do not overlap.
        unsafe {
            match (inner.source, inner.target) {
                (1, 1) => source.copy_to_nonoverlapping(target, inner.size),
                (0, 1) => {
                    let value = source.read();
                    (0..inner.size).for_each(|index| target.add(index).write(value));
                }
                _ => {
                    for index in 0..inner.size as isize {
                        target.offset(index * inner.target).write(source.offset(index * inner.source).read());
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dense::tests::{Layout, Random, View};

    const SIZES: &[&[usize]] = &[
        &[],
        &[1],
        &[4, 0, 3],
        &[1100],
        &[8, 8],
        &[9, 15],
        &[16, 32],
        &[37, 150],
        &[1100, 3],
        &[2, 300],
        &[3, 17, 1, 19],
        &[2, 3, 2, 2, 3, 2, 2, 3],
    ];

    fn check(element_bytes: usize, from: &View, to: &View, random: &mut Random) {
        // Words keep every element aligned, and the spare ones at the end would show a stray write.
        let mut words = |length| (0..length + 8).map(|_| random.below(1 << 31) as u64 * 0x1_9e37_79b1).collect();
        let (source, mut target): (Vec<u64>, Vec<u64>) = (words(from.length), words(to.length));
        let bytes = |words: &[u64]| words.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<_>>();
        let (source_bytes, mut expected) = (bytes(&source), bytes(&target));
        for (read, written) in from.positions().into_iter().zip(to.positions()) {
            let element = &source_bytes[read * element_bytes..][..element_bytes];
            expected[written * element_bytes..][..element_bytes].copy_from_slice(element);
        }
        // SAFETY: each view lies within its own buffer.
        unsafe {
            let source = source.as_ptr().cast::<u8>().add(from.origin * element_bytes);
            let target = target.as_mut_ptr().cast::<u8>().add(to.origin * element_bytes);
            copy(element_bytes, &from.sizes, source, &from.strides, target, &to.strides);
        }
        assert!(bytes(&target) == expected, "{element_bytes} bytes from {from:?} to {to:?}");
    }

    #[test]
    fn copies_between_all_layouts() {
        let random = &mut Random(1);
        for sizes in SIZES {
            for element_bytes in [1, 2, 4, 4, 8] {
                for (from, to) in Layout::ALL.into_iter().flat_map(|from| Layout::WRITABLE.map(|to| (from, to))) {
                    check(element_bytes, &View::new(sizes, from, random), &View::new(sizes, to, random), random);
                }
            }
        }
    }
}
