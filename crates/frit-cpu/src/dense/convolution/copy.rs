//! Copies boxes of any dtype and strides to f32. Their rows are often only a few elements long.

use std::cmp::Reverse;

use fearless_simd::f32x8;
use fearless_simd::prelude::*;
use frit_ir::DType;
use smallvec::SmallVec;

use super::grid::AXES;
use crate::dense::matrix::pieces;
use crate::vector::transpose::{LEAST_SIDE, transpose};
use crate::vector::{Element, LANES, prefetch, store, vectorized, with_element};

/// The shortest row that is moved in vectors, of half the usual width.
pub const HALF: usize = LANES / 2;

/// How far ahead to prefetch. Rows with gaps between them are a pattern that the processor does not predict.
const ROWS_AHEAD: isize = 8;

/// The first element of something to read.
#[derive(Clone, Copy)]
pub struct Source {
    pub data: *const u8,
    pub dtype: DType,
}

impl Source {
    pub fn floats(data: *const f32) -> Self {
        Self { data: data.cast(), dtype: DType::F32 }
    }

    pub fn offset(self, elements: isize) -> Self {
        Self { data: self.data.wrapping_offset(elements.wrapping_mul(self.dtype.size_in_bytes() as isize)), ..self }
    }
}

/// One axis of a copy: its length, and its strides in the source and in the target.
#[derive(Clone, Copy)]
pub struct Span {
    pub count: usize,
    pub from: isize,
    pub to: isize,
}

impl Span {
    const SINGLE: Self = Self { count: 1, from: 0, to: 0 };
}

/// Enough for the groups and the filters beside the axes of a block.
const MOST_SPANS: usize = AXES + 2;

type Spans = SmallVec<[Span; MOST_SPANS]>;

/// The same walk in as few axes as possible.
pub fn merged(spans: impl IntoIterator<Item = Span>) -> Spans {
    let mut merged = Spans::new();
    for span in spans.into_iter().filter(|span| span.count != 1) {
        let count = span.count as isize;
        match merged.last_mut() {
            Some(outer) if outer.from == span.from * count && outer.to == span.to * count => {
                *outer = Span { count: outer.count * span.count, ..span };
            }
            _ => merged.push(span),
        }
    }
    merged
}

/// The source's stride, if the spans are one.
pub fn single_stride(spans: &[Span]) -> Option<isize> {
    match merged(spans.iter().copied())[..] {
        [] => Some(1),
        [only] => Some(only.from),
        _ => None,
    }
}

/// Copies a box, widened.
///
/// # Safety
/// The box must be readable in `source`, along with the gaps in it, and writable in `target`. They must not overlap.
pub unsafe fn copy(source: Source, target: *mut f32, spans: impl IntoIterator<Item = Span>) {
    let mut outer = merged(spans);
    if outer.iter().any(|span| span.count == 0) {
        return;
    }
    // The source is the side that is likelier to be far away, so it is read in order.
    outer.sort_unstable_by_key(|span| Reverse(span.from.abs()));
    // Rows move in vectors if they can, or else by transposing, or else an element at a time along a long axis.
    let find = |test: fn(&Span) -> bool| outer.iter().rposition(test);
    let in_vectors = find(|span| span.to == 1 && matches!(span.from, -1 | 1 | 2) && span.count >= HALF);
    let turned = find(|span| span.to == 1 && span.count >= LEAST_SIDE)
        .zip(find(|span| span.from == 1 && span.count >= LEAST_SIDE));
    let longest = (0..outer.len()).max_by_key(|&index| outer[index].count.min(LANES - 1));

    let mut take = |index: usize| std::mem::replace(&mut outer[index], Span::SINGLE);
    if let (None, Some((columns, rows))) = (in_vectors, turned) {
        let (columns, rows) = (take(columns), take(rows));
        return with_element!(source.dtype, E => for (from, to) in Corners::new(&outer) {
            let (from, to) = (source.offset(from).data.cast::<E>(), target.wrapping_offset(to));
            // SAFETY: the matrix is part of the box.
            unsafe { transpose([rows.count, columns.count], from, columns.from, to, rows.to) }
        });
    }
    let row = in_vectors.or(longest).map_or(Span::SINGLE, take);
    outer.retain(|span| span.count > 1);
    let rows = outer.pop().unwrap_or(Span::SINGLE);
    // SAFETY: the caller's promise.
    with_element!(source.dtype, E => vectorized!(simd => unsafe {
        let planes = Planes { source: source.data.cast::<E>(), target, outer: &outer, rows, row };
        match (in_vectors, row.from) {
            (None, _) => planes.copy::<_, 0>(simd),
            (_, 1) => planes.copy::<_, 1>(simd),
            (_, 2) => planes.copy::<_, 2>(simd),
            _ => planes.copy::<_, -1>(simd),
        }
    }))
}

/// The offsets of every position of a box in the source and in the target, in row-major order.
pub struct Corners<'a> {
    spans: &'a [Span],
    position: [usize; MOST_SPANS],
    next: Option<(isize, isize)>,
}

impl<'a> Corners<'a> {
    /// No span may be empty.
    #[inline(always)]
    pub fn new(spans: &'a [Span]) -> Self {
        Self { spans, position: [0; MOST_SPANS], next: Some((0, 0)) }
    }
}

impl Iterator for Corners<'_> {
    type Item = (isize, isize);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let current @ (mut from, mut to) = self.next.take()?;
        for (span, position) in self.spans.iter().zip(&mut self.position).rev() {
            if *position + 1 < span.count {
                *position += 1;
                self.next = Some((from + span.from, to + span.to));
                break;
            }
            let back = std::mem::take(position) as isize;
            (from, to) = (from - back * span.from, to - back * span.to);
        }
        Some(current)
    }
}

struct Planes<'a, E> {
    source: *const E,
    target: *mut f32,
    outer: &'a [Span],
    rows: Span,
    row: Span,
}

impl<E: Element> Planes<'_, E> {
    /// `STEP` is the source's stride along a row that is moved in vectors, and 0 for any other.
    #[inline(always)]
    unsafe fn copy<S: Simd, const STEP: isize>(self, simd: S) {
        let Self { rows, row, .. } = self;
        for (from, to) in Corners::new(self.outer) {
            for index in 0..rows.count as isize {
                let from = self.source.wrapping_offset(from + index * rows.from);
                let to = self.target.wrapping_offset(to + index * rows.to);
                // SAFETY: every move is inside the row, since the last steps back to overlap the one before.
                unsafe {
                    if STEP == 0 {
                        for column in 0..row.count as isize {
                            to.offset(column * row.to).write(from.offset(column * row.from).read().widen());
                        }
                    } else if row.count >= LANES {
                        for (column, _) in pieces(row.count, LANES) {
                            let column = column.min(row.count - LANES);
                            let from = from.offset(column as isize * STEP);
                            prefetch(from.wrapping_offset(ROWS_AHEAD * rows.from));
                            store(to.add(column), load::<S, E, STEP>(simd, from, HALF));
                        }
                    } else {
                        let (low, high) = load::<S, E, STEP>(simd, from, row.count - HALF).split();
                        to.cast::<[f32; HALF]>().write(low.to_array());
                        to.add(row.count - HALF).cast::<[f32; HALF]>().write(high.to_array());
                    }
                }
            }
        }
    }
}

/// Half a vector from the start of a row whose elements are `STEP` apart, and half from its element `second`.
#[inline(always)]
unsafe fn load<S: Simd, E: Element, const STEP: isize>(simd: S, row: *const E, second: usize) -> f32x8<S> {
    #[inline(always)]
    unsafe fn halves<S: Simd, E: Element>(simd: S, low: *const E, distance: isize) -> f32x8<S> {
        // SAFETY: the caller's two halves are readable.
        let ([a, b, c, d], [e, f, g, h]) =
            unsafe { (low.cast::<[E; HALF]>().read(), low.offset(distance).cast::<[E; HALF]>().read()) };
        E::widen_lanes(simd, [a, b, c, d, e, f, g, h])
    }
    let distance = second as isize * STEP;
    // SAFETY: each load lies between the first element that is wanted and the last.
    unsafe {
        match STEP {
            1 => halves(simd, row, distance),
            2 => {
                let (early, late) = (halves(simd, row, distance), halves(simd, row.add(3), distance));
                [early[0], early[2], late[1], late[3], early[4], early[6], late[5], late[7]].simd_into(simd)
            }
            _ => {
                let [a, b, c, d, e, f, g, h] = halves(simd, row.sub(3), distance).to_array();
                [d, c, b, a, h, g, f, e].simd_into(simd)
            }
        }
    }
}
