//! Running sums, products and extremes.

use std::hint::select_unpredictable;
use std::ops::RangeInclusive;

use frit_ir::{DType, ReduceOp};

use crate::dense::simd::vectorized;
use crate::operand::{Offsets, Operand};
use crate::pool::Pool;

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
            _ => each_op!(i64, i64, i64::wrapping_add, i64::wrapping_mul),
        }
    }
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
        let width = if gaps == [1, 1] { lines.div_ceil(strips).clamp(*COLUMNS.start(), *COLUMNS.end()) } else { ROWS };
        groups[across] = 1;
        let (per_group, per_task) = (lines.div_ceil(width), TASK_ELEMENTS.div_ceil(length * width.min(lines)));
        let (steps, count) = ([source.strides[axis], result.strides[axis]], groups.iter().product::<usize>());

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
                // Totals whose number is known here stay in registers.
                match width.min(lines - line) {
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
