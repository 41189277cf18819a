//! Sorting each line along one axis.

use frit_ir::{DType, ErrorKind, Result, error};

use crate::operand::{Operand, share, with_bits};
use crate::pool::Pool;

/// Elements that are worth a task.
const TASK_ELEMENTS: usize = 8 << 10;

/// A key whose order as an unsigned integer is that of the element. NaN is greatest, and the two zeros are equal.
#[inline]
fn sort_key(bits: u64, dtype: DType) -> u64 {
    let sign = 1 << (8 * dtype.size_in_bytes() - 1);
    let infinity = match dtype {
        DType::F16 => half::f16::INFINITY.to_bits().into(),
        DType::BF16 => half::bf16::INFINITY.to_bits().into(),
        DType::F32 => f32::INFINITY.to_bits().into(),
        DType::F64 => f64::INFINITY.to_bits(),
        _ => return if dtype.is_signed() { bits ^ sign } else { bits },
    };
    let magnitude = bits & (sign - 1);
    // Signs are as good as random, so a branch on them would be mispredicted half the time.
    let key = std::hint::select_unpredictable(bits & sign == 0, sign + magnitude, sign - magnitude);
    if magnitude > infinity { u64::MAX } else { key }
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
    let starts = source.line_starts(axis);
    share(pool, starts.iter().product(), TASK_ELEMENTS.div_ceil(length), |lines| {
        let mut order: Vec<(u64, isize)> = Vec::new();
        order
            .try_reserve_exact(room)
            .map_err(|_| error::new(ErrorKind::OutOfMemory, format!("out of memory: cannot sort {length} elements")))?;
        for line in lines {
            let [from, to_value, to_position] = [source, values, positions].map(|it| it.offset(&starts, line));
            // SAFETY: every position is on this task's own line.
            with_bits!(source.dtype, Bits => unsafe {
                let element = |at: isize| *source.at::<Bits>(from + at * source.strides[axis]);
                let key = |at| sort_key(element(at).into(), source.dtype) ^ if descending { u64::MAX } else { 0 };
                order.clear();
                let mut worst_kept = u64::MAX;
                for (key, at) in (0..length as isize).map(|at| (key(at), at)) {
                    if order.len() == room {
                        worst_kept = order.select_nth_unstable(wanted - 1).1.0;
                        order.truncate(wanted);
                    }
                    if key <= worst_kept {
                        order.push((key, at));
                    }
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
