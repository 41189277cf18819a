//! Gather and scatter.

use frit_ir::graph::Origin;
use frit_ir::{ErrorKind, Result, error};

use crate::operand::{Operand, share, with_addition, with_bits};
use crate::pool::Pool;

/// Elements that are worth a task.
const TASK_ELEMENTS: usize = 16 << 10;

/// Walks an `i64` index, a row of its last axis at a time, beside a tensor of its shape and the table that it indexes.
pub struct Indexing<'a> {
    pub index: &'a Operand,
    pub beside: &'a Operand,
    pub table: &'a Operand,
    pub axis: usize,
    pub origin: Origin,
}

impl Indexing<'_> {
    fn last(&self) -> usize {
        self.index.sizes.len() - 1
    }

    fn rows(&self) -> usize {
        self.index.line_starts(self.last()).iter().product()
    }

    /// Calls `visit` with an offset in `beside`, one in `table`, and how many elements are contiguous in both.
    ///
    /// # Safety
    /// The index must be readable.
    unsafe fn walk(&self, rows: std::ops::Range<usize>, mut visit: impl FnMut(isize, isize, usize)) -> Result<()> {
        let Self { index, beside, axis, .. } = *self;
        let (last, starts) = (self.last(), index.line_starts(self.last()));
        let (size, stride) = (self.table.sizes[axis] as i64, self.table.strides[axis]);
        let mut table = self.table.clone();
        table.strides[axis] = 0;
        let steps = [index.strides[last], beside.strides[last], table.strides[last]];
        let run = if steps == [0, 1, 1] { index.sizes[last] } else { 1 };
        for row in rows {
            let firsts = [index, beside, &table].map(|operand| operand.offset(&starts, row));
            for column in (0..index.sizes[last] as isize).step_by(run) {
                let [in_index, in_beside, in_table] = [0, 1, 2].map(|which| firsts[which] + column * steps[which]);
                // SAFETY: the position is inside the index.
                let chosen = unsafe { index.at::<i64>(in_index).read() };
                if !(-size..size).contains(&chosen) {
                    let message = format!("index {chosen} is out of range for axis {axis}, which has size {size}");
                    return Err(error::at(self.origin, ErrorKind::Index, message));
                }
                visit(in_beside, in_table + (chosen + if chosen < 0 { size } else { 0 }) as isize * stride, run);
            }
        }
        Ok(())
    }

    /// Reads from the table into `beside`.
    ///
    /// # Safety
    /// All three operands must be live, and `beside` writable.
    pub unsafe fn gather(&self, pool: &Pool) -> Result<()> {
        share(pool, self.rows(), TASK_ELEMENTS.div_ceil(self.index.sizes[self.last()]), |rows| {
            // SAFETY: `walk` gives offsets inside both operands, and each task has rows of its own.
            with_bits!(self.table.dtype, Bits => unsafe {
                self.walk(rows, |to, from, run| copy_run::<Bits>(self.table.at(from), self.beside.at(to), run))
            })
        })
    }

    /// Writes `beside` into the table in row-major order, so that the last of repeated indices wins.
    ///
    /// # Safety
    /// All three operands must be live, and the table writable.
    pub unsafe fn scatter(&self, accumulate: bool) -> Result<()> {
        let (rows, source, table) = (0..self.rows(), self.beside, self.table);
        // SAFETY: `walk` gives offsets inside both operands.
        unsafe {
            self.walk(rows.clone(), |_, _, _| {})?;
            if !accumulate {
                return with_bits!(table.dtype, Bits => {
                    self.walk(rows, |from, to, run| copy_run::<Bits>(source.at(from), table.at(to), run))
                });
            }
            with_addition!(table.dtype, Element, add => self.walk(rows, |from, to, run| {
                for element in 0..run as isize {
                    let target = table.at::<Element>(to + element);
                    *target = add(*target, *source.at(from + element));
                }
            }))
        }
    }
}

/// Single elements skip the call to `memcpy`.
unsafe fn copy_run<T>(source: *const T, target: *mut T, length: usize) {
    // SAFETY: the caller's promise that both hold `length` elements, in different buffers.
    unsafe { if length == 1 { target.write(source.read()) } else { source.copy_to_nonoverlapping(target, length) } }
}
