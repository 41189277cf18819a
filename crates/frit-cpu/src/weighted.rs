//! Weighted sums of the slices of a table that an index chooses.

use std::ops::{Add, Mul};

use frit_ir::graph::Origin;
use frit_ir::{DType, Error, ErrorKind, Result};

use crate::loan::{Lendable, Loan, lendable};
use crate::operand::{Offsets, Operand};
use crate::pool::{Pool, share};
use crate::vector::{Element, vectorized, with_element};
use frit_ir::error::out_of_range;

/// Terms that are worth a task.
const TASK_TERMS: usize = 32 << 10;

/// The most neighbouring lines in a block.
const NEIGHBOURS: usize = 2048;

/// Lines that are summed together where they are not neighbours: enough to hide the latency of each addition.
const LINES: usize = 8;

/// An offset in the table, and the weight of what lies there.
type Tap<Float> = (isize, Float);

trait Summable: Copy + Default + Sync + Add<Output = Self> + Mul<Output = Self> {}

impl Summable for f32 {}
impl Summable for f64 {}

lendable!(Tap<f32>);
lendable!(Tap<f64>);

/// What [`Op::WeightedGather`](frit_ir::graph::Op::WeightedGather) computes.
///
/// # Safety
/// All four operands must be live, and `result` writable.
pub unsafe fn weighted_gather(
    pool: &Pool,
    [table, index, weights, result]: [&Operand; 4],
    axis: usize,
    origin: Origin,
) -> Result<()> {
    let sums = Sums { pool, table, index, weights, result, axis, origin };
    // SAFETY: the caller's promise, and each arm names the table's own type and that of the weights.
    unsafe {
        match table.dtype {
            DType::F64 => sums.run(|x: f64| x),
            DType::U8 => sums.run(|x: u8| f32::from(x)),
            dtype => with_element!(dtype, Stored => sums.run(<Stored as Element>::widen)),
        }
    }
}

struct Sums<'a> {
    pool: &'a Pool,
    table: &'a Operand,
    index: &'a Operand,
    weights: &'a Operand,
    result: &'a Operand,
    axis: usize,
    origin: Origin,
}

impl Sums<'_> {
    /// Checks every index.
    unsafe fn list_taps<Float: Copy>(&self, taps: &mut Vec<Tap<Float>>) -> Result<()> {
        let &Self { table, index, weights, axis, origin, .. } = self;
        let (count, size) = (index.sizes[0] * index.sizes[1], table.sizes[axis] as i64);
        taps.try_reserve_exact(count)
            .map_err(|_| Error::new(ErrorKind::OutOfMemory, format!("out of memory: cannot list {count} indices")))?;
        let mut offsets = Offsets::new([index, weights], &index.sizes, 0);
        for _ in 0..count {
            let [in_index, in_weights] = offsets.advance();
            // SAFETY: the position is inside both.
            let (chosen, weight) = unsafe { (*index.at::<i64>(in_index), *weights.at(in_weights)) };
            if !(-size..size).contains(&chosen) {
                return Err(out_of_range(chosen, axis, size, origin));
            }
            taps.push(((if chosen < 0 { chosen + size } else { chosen }) as isize * table.strides[axis], weight));
        }
        Ok(())
    }

    unsafe fn run<Stored: Copy, Float: Summable>(&self, widen: impl Fn(Stored) -> Float + Copy + Sync) -> Result<()>
    where
        Tap<Float>: Lendable,
    {
        let mut taps = Loan::empty();
        // SAFETY: the caller's promise.
        unsafe { self.list_taps(&mut taps)? };
        let &Self { pool, table, result, axis, .. } = self;
        let (taps, outputs, width) = (&taps[..], result.sizes[axis], self.index.sizes[1]);
        // Lines that are neighbours along this axis share their taps, and are summed together.
        let mut groups = result.line_starts(axis);
        let across = groups.iter().rposition(|&size| size > 1).unwrap_or(axis);
        let (lines, gaps) = (groups[across], [table.strides[across], result.strides[across]]);
        groups[across] = 1;
        let line_step = lines.min(if gaps == [1, 1] { NEIGHBOURS } else { LINES });
        let output_step = (TASK_TERMS / (line_step * width)).clamp(1, outputs);
        let (strips, bands) = (lines.div_ceil(line_step), outputs.div_ceil(output_step));
        let count = groups.iter().product::<usize>() * strips * bands;

        share(pool, count, TASK_TERMS.div_ceil(line_step * output_step * width), |blocks| {
            let mut corners = Offsets::new([table, result], &groups, blocks.start / (strips * bands));
            let mut corner = corners.advance();
            let (mut strip, mut band) = (blocks.start / bands % strips, blocks.start % bands);
            vectorized!(_simd => for _ in blocks {
                let (line, first) = (strip * line_step, band * output_step);
                let (count, step) = (line_step.min(lines - line), result.strides[axis]);
                let from = table.at::<Stored>(corner[0] + line as isize * gaps[0]);
                let to = result.at::<Float>(corner[1] + line as isize * gaps[1]);
                macro_rules! cover {
                    ($together:expr, $gaps:expr) => {{
                        let (gaps, taps): ([isize; 2], _) = ($gaps, &taps[first * width..]);
                        for output in 0..output_step.min(outputs - first) {
                            let (taps, to) = (&taps[output * width..][..width], to.wrapping_offset((first + output) as isize * step));
                            // The last lines step back to overlap those before them.
                            for start in (0..count.div_ceil($together)).map(|at| (at * $together).min(count - $together) as isize) {
                                let (from, to) = (from.wrapping_offset(start * gaps[0]), to.wrapping_offset(start * gaps[1]));
                                // SAFETY: the taps were checked, and the lines and the output are this block's own.
                                unsafe { sum_lines::<{ $together }, _, _>(from, to, gaps, taps, widen) };
                            }
                        }
                    }};
                }
                match (gaps, count) {
                    ([1, 1], 32..) => cover!(32, [1, 1]),
                    ([1, 1], LINES..) => cover!(LINES, [1, 1]),
                    (_, LINES..) => cover!(LINES, gaps),
                    (_, 3..) => cover!(3, gaps),
                    _ => cover!(1, gaps),
                }
                (strip, band) = if band + 1 < bands { (strip, band + 1) } else { (strip + 1, 0) };
                if strip == strips {
                    (corner, strip) = (corners.advance(), 0);
                }
            });
            Ok(())
        })
    }
}

/// One output of each of `N` lines, which are `gaps` apart in the table and in the result.
#[inline(always)]
unsafe fn sum_lines<const N: usize, Stored: Copy, Float: Summable>(
    from: *const Stored,
    to: *mut Float,
    gaps: [isize; 2],
    taps: &[Tap<Float>],
    widen: impl Fn(Stored) -> Float,
) {
    let mut sums = [Float::default(); N];
    // SAFETY: the caller's promise that each line has every tap, and room for its output.
    unsafe {
        for &(offset, weight) in taps {
            for (line, sum) in sums.iter_mut().enumerate() {
                *sum = *sum + widen(*from.offset(offset + line as isize * gaps[0])) * weight;
            }
        }
        for (line, sum) in sums.into_iter().enumerate() {
            *to.offset(line as isize * gaps[1]) = sum;
        }
    }
}
