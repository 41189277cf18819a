//! Where this process stands in its job.

use frit_mpi::Place;

use crate::job::job;

fn place() -> Option<Place> {
    Some(job().ok()??.place())
}

/// The number of this process, from 0.
///
/// A process that fails to join its job is rank 0 of 1, and gets the error from its first collective. So a program that
/// only divides work by rank should begin with a [`barrier`](super::barrier).
pub fn rank() -> usize {
    place().map_or(0, |place| place.rank)
}

/// How many processes there are.
pub fn size() -> usize {
    place().map_or(1, |place| place.size)
}

/// The number of this process among those on its host, from 0. It is the way to choose a GPU.
pub fn local_rank() -> usize {
    place().map_or(0, |place| place.local_rank)
}
