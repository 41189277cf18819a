//! Running sums, products and extremes.

use std::hint::select_unpredictable;

use frit_ir::{DType, ReduceOp};

use crate::dense::simd::vectorized;
use crate::operand::Operand;
use crate::pool::Pool;

/// Elements that are worth a task.
const TASK_ELEMENTS: usize = 16 << 10;

/// Lines that advance together where they lie side by side: enough to use whole pages of each row.
const COLUMNS: usize = 512;

/// Lines that advance together elsewhere: enough to hide the latency of each step.
const ROWS: usize = 4;

/// Sums and products of `f32` are kept in `f64`, so that they do not stall.
///
/// # Safety
/// Both operands must be live, and `result` writable.
pub unsafe fn scan(pool: &Pool, op: ReduceOp, source: &Operand, result: &Operand, axis: usize) {
    let scan = Scan { pool, source, result, axis };
    macro_rules! each_op {
        ($element:ty, $total:ty, $add:expr, $multiply:expr) => {{
            let (widen, narrow) = (<$total>::from, |total: $total| total as $element);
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
    unsafe fn run<Element: Copy, Total: Copy + Default>(
        &self,
        widen: impl Fn(Element) -> Total + Sync,
        combine: impl Fn(Total, Total) -> Total + Sync,
        narrow: impl Fn(Total) -> Element + Sync,
    ) {
        let Self { pool, source, result, axis } = *self;
        let (length, mut groups) = (source.sizes[axis], source.line_starts(axis));
        // Neighbours along this axis advance together.
        let across = groups.iter().rposition(|&size| size > 1).unwrap_or(axis);
        let (lines, gaps) = (groups[across], [source.strides[across], result.strides[across]]);
        let width = if gaps == [1, 1] { COLUMNS } else { ROWS };
        groups[across] = 1;
        let (per_group, per_task) = (lines.div_ceil(width), TASK_ELEMENTS.div_ceil(length * width.min(lines)));
        let bundles = per_group * groups.iter().product::<usize>();

        pool.run(bundles.div_ceil(per_task), &|task| {
            let mut totals = [Total::default(); COLUMNS];
            for bundle in task * per_task..bundles.min((task + 1) * per_task) {
                let (group, first) = (bundle / per_group, bundle % per_group * width);
                let start =
                    |it: &Operand| it.at::<Element>(it.offset(&groups, group) + first as isize * it.strides[across]);
                let (from, to, steps) = (start(source), start(result), [source.strides[axis], result.strides[axis]]);
                macro_rules! advance {
                    ($totals:expr, $gaps:expr) => {{
                        let (totals, gaps): (&mut [Total], [isize; 2]) = ($totals, $gaps);
                        for at in 0..length as isize {
                            for (line, total) in totals.iter_mut().enumerate() {
                                // SAFETY: the position is on one of this task's own lines.
                                unsafe {
                                    let next = widen(*from.offset(at * steps[0] + line as isize * gaps[0]));
                                    *total = if at == 0 { next } else { combine(*total, next) };
                                    *to.offset(at * steps[1] + line as isize * gaps[1]) = narrow(*total);
                                }
                            }
                        }
                    }};
                }
                // Totals whose number is known here stay in registers.
                match width.min(lines - first) {
                    1 => advance!(&mut [Total::default()], gaps),
                    ROWS => advance!(&mut [Total::default(); ROWS], gaps),
                    count if gaps == [1, 1] => vectorized!(_simd => advance!(&mut totals[..count], [1, 1])),
                    count => advance!(&mut totals[..count], gaps),
                }
            }
        });
    }
}
