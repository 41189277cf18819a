//! A thread pool that runs one batch of numbered tasks at a time.
//!
//! Each thread has a share of consecutive tasks, and helps with the others when its own is done. So from one kernel to
//! the next, a thread tends to get the same part of each tensor, which is still in its cache.

use std::any::Any;
use std::cell::Cell;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{hint, ptr};

use self::forecast::{Forecast, fetch_until};

/// How long an idle worker stays awake. Waking one costs tens of microseconds, more than many kernels take, so this
/// spans the gaps between the plans of a loop.
const STAY_AWAKE: Duration = Duration::from_micros(500);

/// The same during a [`Shift`]. Beside a longer wait, as for a host function that blocks, waking costs nothing.
const STAY_AWAKE_ON_SHIFT: Duration = Duration::from_millis(20);

/// Polls before a waiting thread starts to offer its core to others: ten to twenty microseconds.
const POLLS_BEFORE_YIELDING: u32 = 512;

thread_local! {
    /// The most workers that a job from this thread has had tasks for, since its shift started.
    static HELPERS_USED: Cell<usize> = const { Cell::new(0) };
}

/// Threads that help callers with their tasks. They start when first needed and end with the pool.
pub struct Pool {
    threads: usize,
    board: Arc<Board>,
    /// Locked by the caller whose job is on the board.
    crew: Mutex<Crew>,
}

struct Crew {
    workers: Vec<Worker>,
    /// How many more workers may be started.
    vacancies: usize,
}

struct Worker {
    thread: JoinHandle<()>,
    asleep: Arc<AtomicBool>,
}

/// Where a job is posted. It has a cache line to itself, so a worker learns all it needs from one transfer.
#[derive(Default)]
#[repr(align(128))]
struct Board {
    /// Whoever lowers this from a positive value owns one task, and `job` stays valid until they report it.
    unclaimed: AtomicIsize,
    unreported: AtomicUsize,
    job: AtomicPtr<Job<'static>>,
    closed: AtomicBool,
    /// How many callers want the workers kept awake.
    shifts: AtomicUsize,
    /// One for each thread, the caller's first.
    shares: Box<[Share]>,
    forecast: Forecast,
}

/// The next task in a thread's share of a job.
#[derive(Default)]
#[repr(align(128))]
struct Share(AtomicUsize);

struct Job<'a> {
    tasks: usize,
    shares: usize,
    task: &'a (dyn Fn(usize) + Sync),
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Job<'_> {
    /// The first task of a share, which is also the end of the one before.
    fn start(&self, share: usize) -> usize {
        share * (self.tasks / self.shares) + share.min(self.tasks % self.shares)
    }
}

/// A run of jobs from one thread. Until it is dropped, workers do not fall asleep between them.
pub struct Shift<'a> {
    /// `None` if no worker is expected to be needed.
    board: Option<&'a Board>,
    /// The count of the shift that this one interrupts.
    outer_helpers: usize,
}

impl Shift<'_> {
    /// The most workers that one of its jobs had tasks for.
    pub fn helpers_used(&self) -> usize {
        HELPERS_USED.get()
    }

    /// Tells of memory that a later job will stream, a consecutive part for each thread, or else of none.
    pub fn forecast(&self, addresses: Range<usize>) {
        if let Some(board) = self.board {
            board.forecast.set(addresses);
        }
    }
}

impl Drop for Shift<'_> {
    fn drop(&mut self) {
        HELPERS_USED.set(HELPERS_USED.get().max(self.outer_helpers));
        if let Some(board) = self.board {
            board.forecast.set(0..0);
            board.shifts.fetch_sub(1, Relaxed);
        }
    }
}

impl Pool {
    /// A pool of `threads` threads, the caller among them. Zero counts as one.
    pub fn new(threads: usize) -> Self {
        let threads = threads.max(1);
        let board = Arc::new(Board { shares: (0..threads).map(|_| Share::default()).collect(), ..Board::default() });
        Self { threads, board, crew: Mutex::new(Crew { workers: Vec::new(), vacancies: threads - 1 }) }
    }

    /// The most threads that work on one job, the caller among them.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Wakes this many workers ahead of the jobs that will need them.
    pub fn start_shift(&self, helpers: usize) -> Shift<'_> {
        let board = (helpers > 0).then(|| {
            self.board.shifts.fetch_add(1, Relaxed);
            // If the pool is busy, its caller has woken the workers that it needs.
            if let Ok(crew) = self.crew.try_lock() {
                crew.workers.iter().take(helpers).for_each(Worker::wake);
            }
            &*self.board
        });
        Shift { board, outer_helpers: HELPERS_USED.replace(0) }
    }

    /// Calls `task` once with each of `0..tasks`, and returns when all have ended.
    ///
    /// If the pool is busy with another caller, or this call comes from one of its tasks, the calling thread does all
    /// the work. If tasks panic, one of the panics resumes here.
    pub fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        let shareable = self.threads > 1 && (2..=isize::MAX as usize).contains(&tasks);
        let Some(Ok(mut crew)) = shareable.then(|| self.crew.try_lock()) else {
            return (0..tasks).for_each(task);
        };
        crew.hire(tasks - 1, &self.board);
        HELPERS_USED.set(HELPERS_USED.get().max(tasks.min(self.threads) - 1));

        // Workers borrow `job`, so nothing may unwind from here until every task is reported.
        let job = Job { tasks, shares: tasks.min(self.threads), task, panic: Mutex::new(None) };
        (0..job.shares).for_each(|share| self.board.shares[share].0.store(job.start(share), Relaxed));
        self.board.job.store(ptr::from_ref(&job).cast_mut().cast(), Relaxed);
        self.board.unreported.store(tasks, Relaxed);
        self.board.unclaimed.store(tasks as isize, SeqCst);
        crew.workers.iter().take(tasks - 1).for_each(Worker::wake);
        self.board.work(0);
        self.board.wait(0, || Duration::MAX, || self.board.unreported.load(Acquire) == 0);

        drop(crew);
        if let Some(payload) = job.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            panic::resume_unwind(payload);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.board.closed.store(true, SeqCst);
        let crew = self.crew.get_mut().unwrap_or_else(PoisonError::into_inner);
        crew.workers.iter().for_each(Worker::wake);
        for worker in crew.workers.drain(..) {
            // Workers catch their tasks' panics, so there is no error to pass on.
            let _ = worker.thread.join();
        }
    }
}

impl Crew {
    /// Starts workers until there are `wanted`. If the system refuses one, the pool makes do with those it has.
    fn hire(&mut self, wanted: usize, board: &Arc<Board>) {
        while self.vacancies > 0 && self.workers.len() < wanted {
            let asleep = Arc::new(AtomicBool::new(false));
            let (board, flag, number) = (Arc::clone(board), Arc::clone(&asleep), self.workers.len() + 1);
            match thread::Builder::new().name("frit-worker".into()).spawn(move || board.serve(number, &flag)) {
                Ok(thread) => {
                    self.workers.push(Worker { thread, asleep });
                    self.vacancies -= 1;
                }
                Err(_) => self.vacancies = 0,
            }
        }
    }
}

impl Worker {
    fn wake(&self) {
        if self.asleep.load(SeqCst) && self.asleep.swap(false, SeqCst) {
            self.thread.thread().unpark();
        }
    }
}

impl Board {
    /// The life of a worker.
    fn serve(&self, number: usize, asleep: &AtomicBool) {
        let needed = || self.unclaimed.load(SeqCst) > 0 || self.closed.load(SeqCst);
        let patience = || if self.shifts.load(Relaxed) > 0 { STAY_AWAKE_ON_SHIFT } else { STAY_AWAKE };
        while !self.closed.load(SeqCst) {
            if self.wait(number, patience, needed) {
                self.work(number);
                continue;
            }
            // Each side writes its own flag before reading the other's, so no wake-up is lost.
            asleep.store(true, SeqCst);
            if !needed() {
                thread::park();
            }
            asleep.store(false, SeqCst);
        }
    }

    /// As [`poll`], for the thread with this share, which first fetches its part of the forecast.
    fn wait(&self, share: usize, patience: impl Fn() -> Duration, ready: impl Fn() -> bool) -> bool {
        fetch_until(self.forecast.part(share, self.shares.len()), &ready);
        poll(patience, ready)
    }

    /// Runs tasks until none is left to claim, from this share on.
    fn work(&self, mut share: usize) {
        let mut ended = 0;
        while self.unclaimed.fetch_sub(1, Acquire) > 0 {
            // SAFETY: `run` posts the job before its tasks, and keeps it alive until this claim is reported below.
            let job = unsafe { &*self.job.load(Relaxed) };
            // There are as many claims as tasks, so some share has one left.
            let index = loop {
                share %= job.shares;
                match self.shares[share].0.fetch_add(1, Relaxed) {
                    index if index < job.start(share + 1) => break index,
                    _ => share += 1,
                }
            };
            if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| (job.task)(index))) {
                job.panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(payload);
            }
            ended += 1;
        }
        if ended > 0 {
            self.unreported.fetch_sub(ended, Release);
        }
    }
}

/// Waits for `ready` without sleeping. Returns false if `patience` runs out first.
fn poll(patience: impl Fn() -> Duration, ready: impl Fn() -> bool) -> bool {
    for _ in 0..POLLS_BEFORE_YIELDING {
        if ready() {
            return true;
        }
        hint::spin_loop();
    }
    let start = Instant::now();
    while !ready() {
        if start.elapsed() > patience() {
            return false;
        }
        thread::yield_now();
    }
    true
}

mod forecast;
mod runs;
#[cfg(test)]
mod tests;

pub use self::runs::share;
