//! MPI's world: joining it, meeting in it, and leaving it.

use std::ffi::c_int;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;
use std::{fs, thread};

use frit_ir::{Error, ErrorKind, Result};
use mpi::Threading;
use mpi::environment::{Universe, is_finalized};
use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;

use crate::intent::{Intent, conflict};
use crate::launcher::Launch;
use crate::transfer::{self, all_equal, gather_lists};
use crate::{Job, Place, Request, cores};

/// Lets every rank leave the last meeting before any ends MPI. Otherwise MPICH 4.0 over UCX may wait for ever, on a rank
/// that has stopped answering.
const LAST_PAUSE: Duration = Duration::from_millis(50);

static WORLD: OnceLock<World> = OnceLock::new();

struct World {
    place: Place,
    /// Locked around every call of MPI.
    state: Mutex<State>,
}

struct State {
    /// `None` if the program started MPI itself, and so will end it.
    universe: Option<Universe>,
    intent: Intent,
}

// SAFETY: this is the signature in the C standard, and any such function may be registered.
unsafe extern "C" {
    safe fn atexit(function: extern "C" fn()) -> c_int;
}

pub fn join(launch: &Launch) -> Result<Option<&'static dyn Job>> {
    check_running()?;
    let universe = mpi::initialize_with_threading(Threading::Serialized).map(|started| started.0);
    let state = Mutex::new(State { universe, intent: Intent::default() });
    let world = WORLD.get_or_init(|| World { place: find_place(), state });
    atexit(leave);
    match (world.place.size, launch.size) {
        (1, Some(started)) => Err(failure(format!(
            "{started} processes were started, but MPI does not connect them: use the `mpirun` of the MPI that the \
             program was built with, or give `srun` the option `--mpi=pmix` or `--mpi=pmi2`"
        ))),
        (1, None) => Ok(None),
        _ => Ok(Some(world)),
    }
}

fn find_place() -> Place {
    let world = SimpleCommunicator::world();
    let host = world.split_shared(world.rank());
    let available = thread::available_parallelism().map_or(1, usize::from);
    let own = fs::read_to_string("/proc/self/status").ok().and_then(|status| cores::allowed(&status));
    let own = own.unwrap_or_else(|| (0..available as u32).collect());
    let cores = cores::share(&own, &gather_lists(&host, &own), available);
    Place { rank: world.rank() as usize, size: world.size() as usize, local_rank: host.rank() as usize, cores }
}

/// Runs when the process ends, after `main` has printed its error, if it has one.
///
/// Ending MPI waits for every rank. One that is in a collective would never come, so until the others are ending too,
/// this rank meets them there and makes it fail.
extern "C" fn leave() {
    // If another thread is in a collective, the process just ends, and the launcher takes that as a failure.
    let Some(mut state) = WORLD.get().and_then(|world| world.state.try_lock().ok()) else { return };
    if let Some(universe) = state.universe.take().filter(|_| !is_finalized()) {
        state.intent.description.clear();
        while agree(&state.intent).is_err() {}
        thread::sleep(LAST_PAUSE);
        drop(universe);
    }
}

/// Waits for every rank. Unless they differ, only their digests are sent.
fn agree(intent: &Intent) -> Result<()> {
    let world = SimpleCommunicator::world();
    if all_equal(&world, intent.digest()) {
        return Ok(());
    }
    let intents: Vec<_> = gather_lists(&world, &intent.to_bytes()).iter().map(|it| Intent::from_bytes(it)).collect();
    let conflict = conflict(&intents);
    debug_assert!(conflict.is_some(), "only ranks of two builds give one intent two digests");
    conflict.map(failure).map_or(Ok(()), Err)
}

fn check_running() -> Result<()> {
    if is_finalized() { Err(failure("the program has already ended MPI".into())) } else { Ok(()) }
}

fn failure(message: String) -> Error {
    Error::new(ErrorKind::Distributed, message)
}

impl World {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Job for World {
    fn place(&self) -> Place {
        self.place
    }

    fn exchange(&self, Request { description, transfer, items, input, output }: Request<'_>) -> Result<()> {
        let mut state = self.state();
        check_running()?;
        description.clone_into(&mut state.intent.description);
        agree(&state.intent)?;
        if !input.is_empty() {
            for (input, output) in input.chunks(input.len() / items).zip(output.chunks_mut(output.len() / items)) {
                transfer::run(&SimpleCommunicator::world(), transfer, input, output);
            }
        }
        Ok(())
    }

    fn note_failure(&self, error: &Error) {
        // Every rank has had that one.
        if error.kind() != ErrorKind::Distributed {
            let intent = &mut self.state().intent;
            (intent.failures, intent.latest_failure) = (intent.failures + 1, error.to_string());
        }
    }
}
