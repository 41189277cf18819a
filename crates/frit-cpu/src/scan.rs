//! Running sums, products and extremes.

use std::hint::select_unpredictable;
use std::ops::RangeInclusive;
use std::slice::from_raw_parts;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use frit_ir::{DType, ReduceOp};

use crate::operand::{Offsets, Operand};
use crate::pool::Pool;
use crate::vector::vectorized;

/// Elements that are worth a task.
const TASK_ELEMENTS: usize = 16 << 10;

/// Lines that advance together where they lie side by side: a page of each row, or less if the threads need that.
const COLUMNS: RangeInclusive<usize> = 64..=1024;

/// Lines that advance together elsewhere: enough to hide the latency of each step.
const ROWS: usize = 4;

/// Sums and products of `f32` are kept in `f64`, so that they do not stall. Narrow integers are only summed, into `i64`.
///
/// # Safety
/// Both operands must be live, and `result` writable.
pub unsafe fn scan(pool: &Pool, op: ReduceOp, source: &Operand, result: &Operand, axis: usize) {
    // SAFETY: the caller's promise.
    if unsafe { sum_in_pieces(pool, op, source, result, axis) } {
        return;
    }
    let scan = Scan { pool, source, result, axis };
    macro_rules! each_op {
        ($element:ty, $total:ty, $add:expr, $multiply:expr) => {{
            let (widen, narrow) = (|x: $element| <$total>::from(x), |total: $total| total as $element);
            // Only a NaN differs from itself, and once it is the total no comparison replaces it.
            let chosen = |wins: bool, total, next: $element| select_unpredictable(wins | next.ne(&next), next, total);
            match op {
                ReduceOp::Sum => scan.run(widen, $add, narrow),
                ReduceOp::Prod => scan.run(widen, $multiply, narrow),
                ReduceOp::Max => scan.run(|x: $element| x, |total, next| chosen(next >= total, total, next), |x| x),
                _ => scan.run(|x: $element| x, |total, next| chosen(next <= total, total, next), |x| x),
            }
        }};
    }
    // SAFETY: the caller's promise, and each arm names the operands' own type.
    unsafe {
        match source.dtype {
            DType::Bool => scan.run(|x: u8| i64::from(x != 0), i64::wrapping_add, |total| total),
            DType::U8 => scan.run(|x: u8| i64::from(x), i64::wrapping_add, |total| total),
            DType::I32 => scan.run(|x: i32| i64::from(x), i64::wrapping_add, |total| total),
            DType::F32 => each_op!(f32, f64, |x, y| x + y, |x, y| x * y),
            DType::F64 => each_op!(f64, f64, |x, y| x + y, |x, y| x * y),
            DType::U64 => each_op!(u64, u64, u64::wrapping_add, u64::wrapping_mul),
            DType::I64 => each_op!(i64, i64, i64::wrapping_add, i64::wrapping_mul),
            other => unreachable!("a scan of {other} is widened first"),
        }
    }
}

/// Shares one long, contiguous line of integers among the threads, if that is what the scan is. Their sums are the same
/// in any order.
unsafe fn sum_in_pieces(pool: &Pool, op: ReduceOp, source: &Operand, result: &Operand, axis: usize) -> bool {
    let (length, count) = (source.sizes[axis], source.sizes.iter().product::<usize>());
    let pieces = (length / (4 * TASK_ELEMENTS)).min(pool.threads());
    if op != ReduceOp::Sum || length != count || pieces < 2 || [source, result].map(|it| it.strides[axis]) != [1, 1] {
        return false;
    }
    // SAFETY: the caller's promise, and each arm names the source's own type.
    unsafe {
        match source.dtype {
            DType::Bool => sum_pieces(pool, [source, result], length, pieces, |x: u8| i64::from(x != 0)),
            DType::U8 => sum_pieces(pool, [source, result], length, pieces, |x: u8| i64::from(x)),
            DType::I32 => sum_pieces(pool, [source, result], length, pieces, |x: i32| i64::from(x)),
            DType::I64 | DType::U64 => sum_pieces(pool, [source, result], length, pieces, |x: i64| x),
            _ => return false,
        }
    }
    true
}

unsafe fn sum_pieces<Element: Copy>(
    pool: &Pool,
    [source, result]: [&Operand; 2],
    length: usize,
    pieces: usize,
    widen: impl Fn(Element) -> i64 + Sync,
) {
    let start = |piece: usize| (piece * length.div_ceil(pieces)).min(length);
    // SAFETY: each piece is part of the line, which nothing writes.
    let elements = |piece| unsafe { from_raw_parts(source.at(start(piece) as isize), start(piece + 1) - start(piece)) };
    let totals: Vec<AtomicI64> = (0..pieces).map(|_| AtomicI64::new(0)).collect();
    pool.run(pieces, &|piece| {
        let total = vectorized!(_simd => elements(piece).iter().fold(0, |total, &x| widen(x).wrapping_add(total)));
        totals[piece].store(total, Relaxed);
    });
    pool.run(pieces, &|piece| {
        let mut total = totals[..piece].iter().fold(0, |total, it| it.load(Relaxed).wrapping_add(total));
        let mut target = result.at::<i64>(start(piece) as isize);
        let mut add = |&x: &Element| {
            total = total.wrapping_add(widen(x));
            // SAFETY: the position is in this task's own piece of the result.
            unsafe { target.write(total) };
            target = target.wrapping_add(1);
        };
        // The compiler leaves this loop rolled, and its upkeep would take as long as its work.
        let (eights, rest) = elements(piece).as_chunks::<8>();
        eights.iter().for_each(|eight| eight.iter().for_each(&mut add));
        rest.iter().for_each(add);
    });
}

struct Scan<'a> {
    pool: &'a Pool,
    source: &'a Operand,
    result: &'a Operand,
    axis: usize,
}

impl Scan<'_> {
    unsafe fn run<Element: Copy, Total: Copy + Default, Output>(
        &self,
        widen: impl Fn(Element) -> Total + Sync,
        combine: impl Fn(Total, Total) -> Total + Sync,
        narrow: impl Fn(Total) -> Output + Sync,
    ) {
        let Self { pool, source, result, axis } = *self;
        let (length, mut groups) = (source.sizes[axis], source.line_starts(axis));
        // Neighbours along this axis advance together.
        let across = groups.iter().rposition(|&size| size > 1).unwrap_or(axis);
        let (lines, gaps) = (groups[across], [source.strides[across], result.strides[across]]);
        let strips = pool.threads().div_ceil(groups.iter().product::<usize>() / lines);
        let steps = [source.strides[axis], result.strides[axis]];
        let is_tiny = (2..=4).contains(&length) && steps == [1, 1] && gaps == [length as isize; 2];
        let width = match gaps {
            [1, 1] => lines.div_ceil(strips).clamp(*COLUMNS.start(), *COLUMNS.end()),
            _ if is_tiny => *COLUMNS.end(),
            _ => ROWS,
        };
        groups[across] = 1;
        let (per_group, per_task) = (lines.div_ceil(width), TASK_ELEMENTS.div_ceil(length * width.min(lines)));
        let count = groups.iter().product::<usize>();

        pool.run((per_group * count).div_ceil(per_task), &|task| {
            let (first, mut totals) = (task * per_task, [Total::default(); *COLUMNS.end()]);
            let mut corners = Offsets::new([source, result], &groups, first / per_group);
            let (mut corner, mut line) = (corners.advance(), first % per_group * width);
            vectorized!(_simd => for _ in first..(per_group * count).min(first + per_task) {
                let from = source.at::<Element>(corner[0] + line as isize * gaps[0]);
                let to = result.at::<Output>(corner[1] + line as isize * gaps[1]);
                macro_rules! advance {
                    ($totals:expr, $gaps:expr) => {{
                        // Copies of the steps stay in registers, where the originals would be read again after each write.
                        let (totals, gaps, steps): (&mut [Total], [isize; 2], _) = ($totals, $gaps, steps);
                        // SAFETY: every position is on one of this task's own lines.
                        unsafe {
                            for (line, total) in totals.iter_mut().enumerate() {
                                *total = widen(*from.offset(line as isize * gaps[0]));
                                *to.offset(line as isize * gaps[1]) = narrow(*total);
                            }
                            for at in 1..length as isize {
                                for (line, total) in totals.iter_mut().enumerate() {
                                    *total = combine(*total, widen(*from.offset(at * steps[0] + line as isize * gaps[0])));
                                    *to.offset(at * steps[1] + line as isize * gaps[1]) = narrow(*total);
                                }
                            }
                        }
                    }};
                }
                macro_rules! whole_lines {
                    ($count:expr, $length:literal) => {
                        for line in 0..$count {
                            // SAFETY: these are this task's own lines, which follow one another with no gaps.
                            unsafe {
                                let elements = from.cast::<[Element; $length]>().add(line).read();
                                let mut total = widen(elements[0]);
                                *to.add(line * $length) = narrow(total);
                                for at in 1..$length {
                                    total = combine(total, widen(elements[at]));
                                    *to.add(line * $length + at) = narrow(total);
                                }
                            }
                        }
                    };
                }
                // Totals whose number is known here stay in registers, and lines whose length is known unroll.
                match width.min(lines - line) {
                    count if is_tiny && length == 2 => whole_lines!(count, 2),
                    count if is_tiny && length == 3 => whole_lines!(count, 3),
                    count if is_tiny => whole_lines!(count, 4),
                    1 => advance!(&mut [Total::default()], gaps),
                    2 => advance!(&mut [Total::default(); 2], gaps),
                    3 => advance!(&mut [Total::default(); 3], gaps),
                    ROWS => advance!(&mut [Total::default(); ROWS], gaps),
                    count => advance!(&mut totals[..count], [1, 1]),
                }
                line += width;
                if line >= lines {
                    (corner, line) = (corners.advance(), 0);
                }
            });
        });
    }
}
