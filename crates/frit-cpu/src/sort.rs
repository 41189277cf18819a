//! Sorting each line along one axis.

use frit_ir::{DType, ErrorKind, Number, Result, error};

use crate::loan::{Loan, lendable};
use crate::operand::{Operand, share, with_bits};
use crate::pool::Pool;

/// Elements that are worth a task.
const TASK_ELEMENTS: usize = 8 << 10;

lendable!((u64, isize));

/// From an element's bits to a key that is in the wanted order. NaN is greatest, and the two zeros are equal.
fn sort_key(dtype: DType, descending: bool) -> impl Fn(u64) -> u64 + Copy {
    let (sign, reversal) = (1 << (8 * dtype.size_in_bytes() - 1), if descending { u64::MAX } else { 0 });
    let (infinity, is_float) = (Number::Float(f64::INFINITY).to_bits(dtype), dtype.is_float());
    let bias = if dtype.is_signed() { sign } else { 0 };
    move |bits| {
        let magnitude = bits & (sign - 1);
        // Signs are as good as random, so a branch on them would be mispredicted half the time.
        let key = std::hint::select_unpredictable(bits & sign == 0, sign + magnitude, sign - magnitude);
        reversal
            ^ if !is_float {
                bits ^ bias
            } else if magnitude > infinity {
                u64::MAX
            } else {
                key
            }
    }
}

/// A stable sort into `values` and their `positions`, which may have room for only the first few.
///
/// # Safety
/// All three operands must be live, and the results writable.
#[allow(clippy::useless_conversion, reason = "the body serves every width")]
pub unsafe fn sort(
    pool: &Pool,
    source: &Operand,
    [values, positions]: [&Operand; 2],
    axis: usize,
    descending: bool,
) -> Result<()> {
    let (length, wanted) = (source.sizes[axis], values.sizes[axis]);
    // Candidates gather until there are this many, and then the worse ones are dropped.
    let room = length.min(2 * wanted + 64);
    let key_of = sort_key(source.dtype, descending);
    let starts = source.line_starts(axis);
    share(pool, starts.iter().product(), TASK_ELEMENTS.div_ceil(length), |lines| {
        let mut order = Loan::<(u64, isize)>::empty();
        order
            .try_reserve_exact(room)
            .map_err(|_| error::new(ErrorKind::OutOfMemory, format!("out of memory: cannot sort {length} elements")))?;
        for line in lines {
            let [from, to_value, to_position] = [source, values, positions].map(|it| it.offset(&starts, line));
            // SAFETY: every position is on this task's own line.
            with_bits!(source.dtype, Bits => unsafe {
                let (first, stride) = (source.at::<Bits>(from), source.strides[axis]);
                let element = move |at: isize| *first.offset(at * stride);
                let key = move |at| key_of(element(at).into());
                order.clear();
                let mut worst_kept = u64::MAX;
                let mut next = 0;
                while let Some(at) = (next..length as isize).find(|&at| key(at) <= worst_kept) {
                    if order.len() == room {
                        worst_kept = order.select_nth_unstable(wanted - 1).1.0;
                        order.truncate(wanted);
                    }
                    order.push((key(at), at));
                    next = at + 1;
                }
                order.sort_unstable();
                for (rank, &(_, at)) in (0..).zip(&order[..wanted]) {
                    *values.at(to_value + rank * values.strides[axis]) = element(at);
                    *positions.at(to_position + rank * positions.strides[axis]) = at as i64;
                }
            });
        }
        Ok(())
    })
}
