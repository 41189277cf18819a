//! Sharing out work that may fail.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use frit_ir::Result;

use super::Pool;

/// Hands `0..count` to the pool in runs of `per_task`, and gives the error of the first run that failed, whichever
/// thread got to its own first.
pub fn share(
    pool: &Pool,
    count: usize,
    per_task: usize,
    run: impl Fn(Range<usize>) -> Result<()> + Sync,
) -> Result<()> {
    let failure = Mutex::new(None);
    pool.run(count.div_ceil(per_task), &|task| {
        if let Err(error) = run(task * per_task..count.min((task + 1) * per_task)) {
            let mut first = failure.lock().unwrap_or_else(PoisonError::into_inner);
            *first = first.take().into_iter().chain([(task, error)]).min_by_key(|(task, _)| *task);
        }
    });
    failure.into_inner().unwrap_or_else(PoisonError::into_inner).map_or(Ok(()), |(_, error)| Err(error))
}
