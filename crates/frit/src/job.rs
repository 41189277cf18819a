//! The job that this process belongs to. It joins when it is first asked.

use std::sync::OnceLock;

use frit_mpi::Job;

use crate::device::set_cores;
use crate::{Error, Result};

static JOB: OnceLock<Result<Option<&'static dyn Job>>> = OnceLock::new();

/// `None` if this process is alone.
pub(crate) fn job() -> Result<Option<&'static dyn Job>> {
    let join = || frit_mpi::join().inspect(|job| job.iter().for_each(|job| set_cores(job.place().cores)));
    JOB.get_or_init(join).clone()
}

fn joined() -> Option<&'static dyn Job> {
    *JOB.get()?.as_ref().ok()?
}

/// As [`rank`](crate::distributed::rank), but 0 in a program that has not asked for other ranks, and that must not be made to wait for them.
pub(crate) fn rank_so_far() -> usize {
    joined().map_or(0, |job| job.place().rank)
}

/// Notes that an error has kept this rank from a collective, so that the others hear of it.
pub(crate) fn note_failure(error: &Error) {
    joined().iter().for_each(|job| job.note_failure(error));
}
