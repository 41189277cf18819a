//! Gather and scatter.

use std::ops::Range;

use frit_ir::graph::Origin;
use frit_ir::{ErrorKind, Result, error};

use crate::dense::simd::vectorized;
use crate::operand::{Operand, share, with_addition, with_bits};
use crate::pool::Pool;

/// Elements that are worth a task.
const TASK_ELEMENTS: usize = 16 << 10;

/// Walks an `i64` index beside a tensor of its shape and the table that it indexes.
pub struct Indexing {
    /// In the table, the indexed axis has a stride of 0.
    operands: [Operand; 3],
    axis: usize,
    /// The size and stride of that axis in the table.
    size: i64,
    stride: isize,
    origin: Origin,
}

impl Indexing {
    pub fn new([index, beside, table]: [&Operand; 3], axis: usize, origin: Origin) -> Self {
        let (size, stride) = (table.sizes[axis] as i64, table.strides[axis]);
        let mut operands = [index, beside, table].map(|it| Operand { sizes: index.sizes.clone(), ..it.clone() });
        operands[2].strides[axis] = 0;
        // Rows are made as long as they can be, since each costs a few divisions.
        while let [.., outer, inner] = operands[0].sizes[..]
            && operands.iter().all(|it| {
                let [.., across, along] = it.strides[..] else { return false };
                outer == 1 || inner == 1 || across == along * inner as isize
            })
        {
            for Operand { sizes, strides, .. } in &mut operands {
                strides.remove(sizes.len() - 1 - usize::from(inner != 1));
                sizes.truncate(sizes.len() - 2);
                sizes.push(outer * inner);
            }
        }
        Self { operands, axis, size, stride, origin }
    }

    fn count(&self) -> usize {
        self.operands[0].sizes.iter().product()
    }

    /// For some elements of the index, in row-major order, calls `visit` with an offset in `beside`, one in the table,
    /// and how many elements are contiguous in both.
    ///
    /// # Safety
    /// The index must be readable.
    #[inline(always)]
    unsafe fn walk(&self, elements: Range<usize>, mut visit: impl FnMut(isize, isize, usize)) -> Result<()> {
        let Self { size, stride, .. } = *self;
        let (index, last) = (&self.operands[0], self.operands[0].sizes.len() - 1);
        let (length, steps) = (index.sizes[last], self.operands.each_ref().map(|it| it.strides[last]));
        let mut next = elements.start;
        while next < elements.end {
            let count = (length - next % length).min(elements.end - next);
            let [in_index, in_beside, in_table] = self.operands.each_ref().map(|it| it.offset(&index.sizes, next));
            let offset = |column: isize| {
                // SAFETY: the position is inside the index.
                let chosen = unsafe { index.at::<i64>(in_index + column * steps[0]).read() };
                let position = chosen.wrapping_add(size & (chosen >> 63));
                if position.cast_unsigned() < size as u64 {
                    Ok(position as isize * stride)
                } else {
                    Err(out_of_range(chosen, self.axis, size, self.origin))
                }
            };
            if steps == [0, 1, 1] {
                visit(in_beside, in_table + offset(0)?, count);
            } else {
                for column in 0..count as isize {
                    visit(in_beside + column * steps[1], in_table + column * steps[2] + offset(column)?, 1);
                }
            }
            next += count;
        }
        Ok(())
    }

    /// Reads from the table into `beside`.
    ///
    /// # Safety
    /// All three operands must be live, and `beside` writable.
    pub unsafe fn gather(&self, pool: &Pool) -> Result<()> {
        share(pool, self.count(), TASK_ELEMENTS, |elements| {
            let [_, beside, table] = &self.operands;
            with_bits!(table.dtype, Bits => {
                let (source, target) = (table.at::<Bits>(0), beside.at::<Bits>(0));
                // SAFETY: `walk` gives offsets inside both operands, and each task has elements of its own.
                unsafe { self.walk(elements, |to, from, run| copy_run(source.offset(from), target.offset(to), run)) }
            })
        })
    }

    /// Writes `beside` into the table in row-major order, so that the last of repeated indices wins.
    ///
    /// # Safety
    /// All three operands must be live, and the table writable.
    pub unsafe fn scatter(&self, accumulate: bool) -> Result<()> {
        let (all, [_, source, table]) = (0..self.count(), &self.operands);
        // SAFETY: `walk` gives offsets inside both operands.
        unsafe {
            self.walk(all.clone(), |_, _, _| {})?;
            if !accumulate {
                return with_bits!(table.dtype, Bits => {
                    self.walk(all, |from, to, run| copy_run::<Bits>(source.at(from), table.at(to), run))
                });
            }
            with_addition!(table.dtype, Element, add => {
                let (source, table) = (source.at::<Element>(0), table.at::<Element>(0));
                vectorized!(_simd => self.walk(all, |from, to, run| {
                    for element in 0..run as isize {
                        *table.offset(to + element) = add(*table.offset(to + element), *source.offset(from + element));
                    }
                }))
            })
        }
    }
}

#[cold]
pub fn out_of_range(chosen: i64, axis: usize, size: i64, origin: Origin) -> frit_ir::Error {
    error::at(
        origin,
        ErrorKind::Index,
        format!("index {chosen} is out of range for axis {axis}, which has size {size}"),
    )
}

/// Single elements skip the call to `memcpy`.
#[inline(always)]
unsafe fn copy_run<T>(source: *const T, target: *mut T, length: usize) {
    // SAFETY: the caller's promise that both hold `length` elements, in different buffers.
    unsafe { if length == 1 { target.write(source.read()) } else { source.copy_to_nonoverlapping(target, length) } }
}
