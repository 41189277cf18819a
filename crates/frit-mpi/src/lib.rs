//! This process's part in a job that `mpirun` or `srun` started, and collectives on bytes.
//!
//! This crate is internal to frit and may change in any release. Use the `frit` crate.

#[cfg(any(test, feature = "mpi"))]
mod cores;
#[cfg(any(test, feature = "mpi"))]
mod intent;
mod launcher;
#[cfg(feature = "mpi")]
mod transfer;
#[cfg(feature = "mpi")]
mod world;

use frit_ir::{DType, Error, Result};

/// Where a process stands in its job.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// Its number, from 0.
    pub rank: usize,
    /// How many processes there are.
    pub size: usize,
    /// Its number among those on its host.
    pub local_rank: usize,
    /// Its share of that host's cores.
    pub cores: usize,
}

/// What a collective does with each rank's bytes. Sums are of `f32`, `f64` or `i64`.
#[derive(Clone, Copy, Debug)]
pub enum Transfer {
    /// The ranks only meet.
    Nothing,
    /// Each gets the sum.
    Sum(DType),
    /// Each gets those of this rank.
    Broadcast(usize),
    /// Each gets all of them, one rank's after another's.
    Gather,
    /// Each gets its own of the equal parts of the sum.
    SumAndScatter(DType),
}

/// One rank's side of a collective.
pub struct Request<'a> {
    /// All that the ranks must agree on, in words. An error shows the first line in which they differ.
    pub description: &'a str,
    /// What it does.
    pub transfer: Transfer,
    /// How many equal parts the input and the output have. Each has a transfer of its own.
    pub items: usize,
    /// Aligned for the type of a sum.
    pub input: &'a [u8],
    /// Likewise.
    pub output: &'a mut [u8],
}

/// A job of several processes.
pub trait Job: Sync {
    /// Where this process stands.
    fn place(&self) -> Place;

    /// Waits for every rank's request, and carries them out. If they differ, each rank gets the same error instead.
    fn exchange(&self, request: Request<'_>) -> Result<()>;

    /// Notes that an error has kept this rank from a collective. Unless the same has happened to the others, every
    /// later exchange fails, since it would pair calls that do not belong together.
    fn note_failure(&self, error: &Error);
}

/// Joins the other processes. `None` if there are none. A process may call this once.
pub fn join() -> Result<Option<&'static dyn Job>> {
    let Some(launch) = launcher::Launch::from_environment() else { return Ok(None) };
    #[cfg(feature = "mpi")]
    return world::join(&launch);
    #[cfg(not(feature = "mpi"))]
    {
        if let Some(size @ 2..) = launch.size {
            use std::io::Write;
            let warning =
                format!("frit was built without its feature `mpi`, so each of the {size} processes works alone");
            let _ = writeln!(std::io::stderr(), "{warning}");
        }
        Ok(None)
    }
}
