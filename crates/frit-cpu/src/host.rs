//! Calls a Rust function on each item of a batch.

use std::slice;

use frit_ir::Result;
use frit_ir::graph::Origin;
use frit_ir::host::{Closure, Host, Item};
use smallvec::SmallVec;

use crate::operand::Operand;
use crate::pool::{Pool, share};

/// Elements that are worth a task.
const TASK_ELEMENTS: usize = 1 << 10;

/// # Safety
/// The operands must be live. The results must be writable, and overlap nothing. Each item must be row-major.
pub unsafe fn call(
    pool: &Pool,
    host: &Host,
    function: &Closure,
    operands: &[Operand],
    results: &[Operand],
    origin: Origin,
) -> Result<()> {
    // A batch of empty items takes no memory, so it may be too long to walk.
    if !host.is_effect && results.iter().all(|result| result.sizes.contains(&0)) {
        return Ok(());
    }
    let batch = &results[0].sizes[..host.batch_rank];
    let elements = |operand: &Operand| operand.sizes[batch.len()..].iter().product::<usize>();
    let place = |operand: &Operand, number| {
        let width = operand.dtype.size_in_bytes();
        (operand.address.wrapping_offset(operand.offset(batch, number) * width as isize), elements(operand) * width)
    };
    let call_on = |number| {
        let (mut read, mut written) = (SmallVec::<[_; 8]>::new(), SmallVec::<[_; 8]>::new());
        for operand @ Operand { dtype, sizes, .. } in operands {
            let (start, length) = place(operand, number);
            // SAFETY: the item lies inside a live operand that nothing writes.
            let bytes = unsafe { slice::from_raw_parts(start, length) };
            read.push(Item { dtype: *dtype, shape: &sizes[batch.len()..], bytes });
        }
        for result @ Operand { dtype, sizes, .. } in results {
            let (start, length) = place(result, number);
            // SAFETY: the item is this call's own, and is initialised here.
            let bytes = unsafe {
                start.write_bytes(0, length);
                slice::from_raw_parts_mut(start, length)
            };
            written.push(Item { dtype: *dtype, shape: &sizes[batch.len()..], bytes });
        }
        function(&read, &mut written).map_err(|cause| host.failure(number, &cause, origin))
    };

    let count: usize = batch.iter().product();
    let per_task = TASK_ELEMENTS.div_ceil(operands.iter().chain(results).map(elements).sum::<usize>().max(1));
    share(pool, count, per_task, |mut numbers| numbers.try_for_each(call_on))
}
